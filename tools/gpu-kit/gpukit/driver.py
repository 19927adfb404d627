# SPDX-License-Identifier: MIT
"""CUDA's driver, called without libfam, so that the probes tell about the machine alone."""

import ctypes
from ctypes import POINTER, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from .job import require

STREAM_NON_BLOCKING = 1
HOST_PORTABLE_AND_MAPPED = 3
DEFAULT_STREAM = 0


class Properties(ctypes.Structure):
    """CUmemAllocationProp."""

    _fields_ = (
        ("type", c_int),
        ("shareable_as", c_int),
        ("location_type", c_int),
        ("location_id", c_int),
        ("windows_only", c_void_p),
        ("flags", c_uint64),
    )


class Access(ctypes.Structure):
    """CUmemAccessDesc."""

    _fields_ = (("location_type", c_int), ("location_id", c_int), ("flags", c_int))


ON_GPU_0 = Properties(type=1, location_type=1)
READ_AND_WRITE = Access(location_type=1, flags=3)

# Addresses and handles are all 64 bits wide.
PARAMETERS: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuDevicePrimaryCtxRetain": [POINTER(c_uint64), c_int],
    "cuCtxPushCurrent_v2": [c_uint64],
    "cuCtxSynchronize": [],
    "cuMemHostAlloc": [POINTER(c_uint64), c_size_t, c_uint],
    "cuMemFreeHost": [c_uint64],
    "cuMemHostRegister_v2": [c_uint64, c_size_t, c_uint],
    "cuMemHostUnregister": [c_uint64],
    "cuMemcpyAsync": [c_uint64, c_uint64, c_size_t, c_uint64],
    "cuMemGetAllocationGranularity": [POINTER(c_uint64), POINTER(Properties), c_int],
    "cuMemAddressReserve": [POINTER(c_uint64), c_size_t, c_size_t, c_uint64, c_uint64],
    "cuMemAddressFree": [c_uint64, c_size_t],
    "cuMemCreate": [POINTER(c_uint64), c_size_t, POINTER(Properties), c_uint64],
    "cuMemMap": [c_uint64, c_size_t, c_size_t, c_uint64, c_uint64],
    "cuMemSetAccess": [c_uint64, c_size_t, POINTER(Access), c_size_t],
    "cuMemRelease": [c_uint64],
    "cuMemUnmap": [c_uint64, c_size_t],
    "cuStreamCreate": [POINTER(c_uint64), c_uint],
    "cuEventCreate": [POINTER(c_uint64), c_uint],
    "cuEventRecord": [c_uint64, c_uint64],
    "cuEventElapsedTime": [POINTER(c_float), c_uint64, c_uint64],
}


class Driver:
    """It makes PyTorch's context current on this thread."""

    def __init__(self, library: str) -> None:
        loaded = ctypes.CDLL(library)
        self._functions = {name: getattr(loaded, name) for name in PARAMETERS}
        for name, function in self._functions.items():
            function.argtypes = PARAMETERS[name]
        self.call("cuInit", 0)
        self.call("cuCtxPushCurrent_v2", self.make("cuDevicePrimaryCtxRetain", 0))

    def call(self, name: str, *arguments: object) -> None:
        status = self._functions[name](*arguments)
        require(status == 0, f"{name} has failed with CUresult {status}")

    def make(self, name: str, *arguments: object) -> int:
        """For a call that stores its result through its first parameter."""
        result = c_uint64()
        self.call(name, result, *arguments)
        return result.value

    def allocate_pinned(self, size: int) -> int:
        return self.make("cuMemHostAlloc", size, HOST_PORTABLE_AND_MAPPED)

    def create_stream(self) -> int:
        return self.make("cuStreamCreate", STREAM_NON_BLOCKING)

    def copy(self, target: int, source: int, size: int, stream: int = DEFAULT_STREAM) -> None:
        self.call("cuMemcpyAsync", target, source, size, stream)

    def record(self, stream: int = DEFAULT_STREAM) -> int:
        """A new event, with a time."""
        event = self.make("cuEventCreate", 0)
        self.call("cuEventRecord", event, stream)
        return event

    def synchronize(self) -> None:
        self.call("cuCtxSynchronize")

    def seconds(self, start: int, end: int) -> float:
        milliseconds = c_float()
        self.call("cuEventElapsedTime", milliseconds, start, end)
        return milliseconds.value / 1000
