# SPDX-License-Identifier: MIT
"""The calls of native/cpu.cpp."""

import contextlib
import ctypes
import mmap
import threading

import torch

from ... import _core
from . import shims
from .shims import Owner

LIBRARY = shims.library("cpu.cpp")
_SIGNATURES: shims.Signatures = {
    "install": (None, ctypes.c_void_p),
    "export": (ctypes.c_bool, ctypes.c_void_p),
    "copy_out": (None, ctypes.c_void_p, ctypes.c_void_p),
}
_calls: shims.Calls = {}
_loading = threading.Lock()


def load() -> None:
    """Must come before the other calls. The shim then stays, and is idle outside a block."""
    with _loading:
        if not _calls:
            calls = shims.load(LIBRARY, _SIGNATURES)
            calls["install"](_core.runtime_address())
            _calls.update(calls)


def observing() -> contextlib.AbstractContextManager[None]:
    return shims.observing(_calls)


def owner(storage: torch.UntypedStorage) -> Owner:
    return Owner(_calls["owner"](storage._cdata)) if _calls else Owner.OTHER


def adopt(storage: torch.UntypedStorage, name: str) -> None:
    shims.adopt(_calls, storage, name)


def copy_out(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    # Not from PyTorch's allocator, which inside an operator would give memory of the tiers.
    memory = mmap.mmap(-1, storage.nbytes(), mmap.MAP_PRIVATE)
    copy = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
    _calls["copy_out"](storage._cdata, copy.data_ptr())
    return copy


def export(storage: torch.UntypedStorage) -> None:
    if not _calls["export"](storage._cdata):
        raise MemoryError(f"no room for {_core.format_size(storage.nbytes())} outside the tiers")
