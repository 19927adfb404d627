# SPDX-License-Identifier: MIT
"""The GPU kit. Documentation/gpu-kit.md describes its commands.

The process that the user starts imports neither PyTorch nor libfam, so nothing that they do can
stop it. It runs each case in a worker process.
"""

from pathlib import Path

KIT = Path(__file__).resolve().parents[3]
KIB, MIB, GIB = 2**10, 2**20, 2**30
MAX_PINNED_BYTES = 90 * GIB
