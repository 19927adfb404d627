# SPDX-License-Identifier: MIT
"""Compiles and loads native/, and registers the device with PyTorch and with libfam."""

import ctypes
import functools
import os
from pathlib import Path
from unittest import mock

import torch
from libfam.torch._build import Library, build
from libfam.torch._offload import accelerators

from . import _device_module

PACKAGE = Path(__file__).resolve().parent
ROOT = PACKAGE.parents[2]
FOREIGN_HEADERS = (
    "tests/device/soft/driver.hpp",
    "tests/device/soft/soft.hpp",
    "libfam/pool/device/cuda/driver_api.hpp",
    "libfam/python/libfam/torch/_offload/native/backend.hpp",
)
OUT_OF_MEMORY = 2


@functools.cache
def driver_path() -> Path:
    chosen = os.environ.get("FAM_SOFTCUDA")
    usual = [ROOT / "build/tests/libsoftcuda.so", PACKAGE / "libsoftcuda.so"]
    candidates = [Path(chosen)] if chosen else usual
    for path in candidates:
        if path.is_file():
            return path.resolve()
    raise FileNotFoundError(
        f"there is no {' or '.join(map(str, candidates))}; "
        "run `tools/make/cmake.sh tests softcuda`, or set FAM_SOFTCUDA to the library's path"
    )


@functools.cache
def library_path() -> Path:
    """No option names a path, so that all checkouts share one entry of the cache."""
    parts = [*sorted(PACKAGE.glob("native/*.?pp")), *(ROOT / name for name in FOREIGN_HEADERS)]
    with mock.patch.dict(os.environ, CPATH=f"{ROOT}/tests:{ROOT}/libfam"):
        return build(Library([PACKAGE / "native/unity.cpp"], parts, ["-O0"]))


def _call(library: ctypes.CDLL, name: str, *arguments: object) -> None:
    status = getattr(library, f"softgpu_{name}")(*arguments)
    if status != 0:
        kind = torch.OutOfMemoryError if status == OUT_OF_MEMORY else RuntimeError
        raise kind(library.softgpu_error().decode(errors="replace"))


@functools.cache
def _loaded() -> ctypes.CDLL:
    ctypes.CDLL(str(driver_path()), ctypes.RTLD_GLOBAL)
    library = ctypes.CDLL(str(library_path()))
    library.softgpu_error.restype = ctypes.c_char_p
    # Observers would see the operators that a CPU kernel calls on its worker threads.
    torch.set_num_threads(1)
    _call(library, "register")
    _device_module.register()
    generator = _device_module.default_generator()
    _call(library, "set_default_generator", ctypes.c_void_p(generator._cdata))
    accelerators.KNOWN["soft"] = accelerators.Accelerator(library_path, str(driver_path()))
    return library


def load() -> None:
    """Compiles the device if need be, and registers it. Later calls do nothing."""
    _loaded()


def call(name: str, *arguments: object) -> None:
    """Calls a function of native/exports.cpp, and raises its error."""
    _call(_loaded(), name, *arguments)
