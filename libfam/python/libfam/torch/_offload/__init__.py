# SPDX-License-Identifier: MIT
"""libfam.torch.offload. block.py is the entry, and native/ has the C++ that knows PyTorch."""
