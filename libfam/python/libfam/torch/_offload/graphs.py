# SPDX-License-Identifier: MIT
"""Refuses CUDA graphs, whose kernels keep the addresses that they were captured with.

The allocator refuses a capture too, but only when PyTorch has changed the current stream and, in
2.11, marked the random generator as capturing, and it undoes neither. A replay it never sees.
"""

import errno
import functools
import gc

import torch

from ..._errors import error
from .wrapping import Call, Wrapped, Wrappers


def _refusing(call: Call) -> Call:
    @functools.wraps(call)
    def wrapper(*arguments: object, **options: object) -> object:
        cause = "a CUDA graph needs addresses that stay fixed, and an offload block moves tensors"
        raise error(errno.ENOTSUP, f"{cause}; capture the graph after the block")

    return wrapper


def _is_captured(graph: torch.cuda.CUDAGraph) -> bool:
    try:
        graph.pool()
    except RuntimeError:
        return False
    return True


def require_none() -> None:
    """One that is older than a block would use, after it, the addresses that tensors had before."""
    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return
    objects = gc.get_objects()
    graphs = (each for each in objects if issubclass(type(each), torch.cuda.CUDAGraph))
    if count := sum(map(_is_captured, graphs)):
        raise error(
            errno.ENOTSUP,
            f"the process has {count} captured CUDA graphs, and an offload block gives tensors new "
            "addresses; delete the graphs or reset() them, and capture again after the block",
        )


_WRAPPED: list[Wrapped] = [
    (torch.cuda.graph, "__enter__", _refusing),
    (torch.cuda.CUDAGraph, "capture_begin", _refusing),
    (torch.cuda.CUDAGraph, "replay", _refusing),
]

refused = Wrappers(_WRAPPED).installed
