# SPDX-License-Identifier: MIT
"""Refuses CUDA graphs, whose kernels keep the addresses that they were captured with.

The allocator refuses a capture too, but only when PyTorch has changed the current stream and, in
2.11, marked the random generator as capturing, and it undoes neither. A replay it never sees.
"""

import errno
import functools

import torch

from ..._errors import error
from .wrapping import Call, Wrapped, Wrappers


def _refusing(call: Call) -> Call:
    @functools.wraps(call)
    def wrapper(*arguments: object, **options: object) -> object:
        cause = "a CUDA graph needs addresses that stay fixed, and an offload block moves tensors"
        raise error(errno.ENOTSUP, f"{cause}; capture and replay graphs outside the block")

    return wrapper


_WRAPPED: list[Wrapped] = [
    (torch.cuda.graph, "__enter__", _refusing),
    (torch.cuda.CUDAGraph, "capture_begin", _refusing),
    (torch.cuda.CUDAGraph, "replay", _refusing),
]

refused = Wrappers(_WRAPPED).installed
