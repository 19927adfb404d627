# SPDX-License-Identifier: MIT
"""NVIDIA's management library, which counts a GPU's memory whoever has allocated it."""

import ctypes

from .job import require

DRIVER_VERSION_BYTES = 80


class Memory(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_ulonglong) for name in ("total", "free", "used"))


class Nvml:
    def __init__(self, uuid: str) -> None:
        """By UUID, because NVML's numbers of GPUs ignore CUDA_VISIBLE_DEVICES."""
        self._library = ctypes.CDLL("libnvidia-ml.so.1")
        self._gpu = ctypes.c_void_p()
        self._call("nvmlInit_v2")
        self._call("nvmlDeviceGetHandleByUUID", f"GPU-{uuid}".encode(), ctypes.byref(self._gpu))

    def driver_version(self) -> str:
        text = ctypes.create_string_buffer(DRIVER_VERSION_BYTES)
        self._call("nvmlSystemGetDriverVersion", text, ctypes.c_uint(len(text)))
        return text.value.decode()

    def used_bytes(self) -> int:
        """By all processes: in a container, NVML may not know this one's id."""
        memory = Memory()
        self._call("nvmlDeviceGetMemoryInfo", self._gpu, ctypes.byref(memory))
        return int(memory.used)

    def _call(self, name: str, *arguments: object) -> None:
        status = getattr(self._library, name)(*arguments)
        require(status == 0, f"{name} has failed with status {status}")
