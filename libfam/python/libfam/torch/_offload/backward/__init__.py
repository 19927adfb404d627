# SPDX-License-Identifier: MIT
"""update="backward": each parameter is updated once its gradient is complete. See updater.py."""
