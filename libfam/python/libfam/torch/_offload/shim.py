# SPDX-License-Identifier: MIT
"""The calls of native/cpu.cpp."""

import contextlib
import ctypes
import enum
import errno
import mmap
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ... import _core
from ..._errors import error
from .._build import Library, build

NATIVE = Path(__file__).with_name("native")
LIBRARY = Library([NATIVE / "cpu.cpp"], sorted(NATIVE.glob("*.hpp")))
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "install": (None, ctypes.c_void_p),
    "observe": (ctypes.c_uint64,),
    "unobserve": (None, ctypes.c_uint64),
    "owner": (ctypes.c_int, ctypes.c_void_p),
    "adopt": (ctypes.c_char_p, ctypes.c_void_p),
    "export": (ctypes.c_bool, ctypes.c_void_p),
    "copy_out": (None, ctypes.c_void_p, ctypes.c_void_p),
}
_calls: dict[str, Any] = {}
_loading = threading.Lock()


class Owner(enum.IntEnum):
    """Of a storage's memory."""

    OTHER = 0
    TORCH = 1
    BLOCK = 2


def load() -> None:
    """Must come before the other calls. The shim then stays, and is idle outside a block."""
    with _loading:
        if _calls:
            return
        library = ctypes.CDLL(str(build(LIBRARY)))
        for name, (result, *arguments) in _SIGNATURES.items():
            call = library[f"fam_torch_{name}"]
            call.restype, call.argtypes = result, arguments
            _calls[name] = call
        _calls["install"](_core.runtime_address())


@contextlib.contextmanager
def observing() -> Iterator[None]:
    handle = _calls["observe"]()
    try:
        yield
    finally:
        _calls["unobserve"](handle)


def owner(storage: torch.UntypedStorage) -> Owner:
    return Owner(_calls["owner"](storage._cdata))


def adopt(storage: torch.UntypedStorage, name: str) -> None:
    if failure := _calls["adopt"](storage._cdata):
        cause = failure.decode(errors="replace").removeprefix("libfam: ")
        size = _core.format_size(storage.nbytes())
        raise error(errno.ENOSPC, f"cannot offload {name!r} ({size}): {cause}")


def copy_out(storage: torch.UntypedStorage) -> torch.UntypedStorage:
    # Not from PyTorch's allocator, which inside an operator would give memory of the tiers.
    memory = mmap.mmap(-1, storage.nbytes(), mmap.MAP_PRIVATE)
    copy = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
    _calls["copy_out"](storage._cdata, copy.data_ptr())
    return copy


def export(storage: torch.UntypedStorage) -> None:
    if not _calls["export"](storage._cdata):
        raise MemoryError(f"no room for {_core.format_size(storage.nbytes())} outside the tiers")
