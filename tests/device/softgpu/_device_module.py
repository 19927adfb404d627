# SPDX-License-Identifier: MIT
"""The module torch.soft, which is to this device what torch.cuda is to CUDA."""

import contextlib
import functools
import sys
from collections.abc import Iterator

import torch
from torch.utils.dlpack import DLDeviceType

NAME = "soft"

Stream = torch.Stream
Event = torch.Event
current_stream = torch.accelerator.current_stream
set_stream = torch.accelerator.set_stream
set_device = torch.accelerator.set_device_index
synchronize = torch.accelerator.synchronize
empty_cache = torch.accelerator.empty_cache
mem_get_info = torch.accelerator.get_memory_info
memory_stats = torch.accelerator.memory_stats
memory_allocated = torch.accelerator.memory_allocated
memory_reserved = torch.accelerator.memory_reserved
max_memory_allocated = torch.accelerator.max_memory_allocated
max_memory_reserved = torch.accelerator.max_memory_reserved
reset_peak_memory_stats = torch.accelerator.reset_peak_memory_stats

# Checkpointing saves a device's random state only if this is set.
_initialized = True


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def _is_in_bad_fork() -> bool:
    return False


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


@contextlib.contextmanager
def device(_: object) -> Iterator[None]:
    """The only device is always current."""
    yield


def stream(chosen: torch.Stream | None) -> contextlib.AbstractContextManager[object]:
    return contextlib.nullcontext() if chosen is None else chosen


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


@functools.cache
def default_generator() -> torch.Generator:
    return torch.Generator(NAME).manual_seed(torch.initial_seed())


def manual_seed(seed: int) -> None:
    default_generator().manual_seed(seed)


manual_seed_all = manual_seed


def get_rng_state(device: object = NAME) -> torch.Tensor:
    return default_generator().get_state()


def set_rng_state(new_state: torch.Tensor, device: object = NAME) -> None:
    default_generator().set_state(new_state)


def _name_device_to_dlpack() -> None:
    """PyTorch's own method knows PrivateUse1 only by a name that no such device has."""
    original = torch.Tensor.__dlpack_device__

    def dlpack_device(self: torch.Tensor) -> object:
        return (DLDeviceType.kDLExtDev, 0) if self.device.type == NAME else original(self)

    torch.Tensor.__dlpack_device__ = dlpack_device


def register() -> None:
    torch.utils.rename_privateuse1_backend(NAME)
    torch._register_device_module(NAME, sys.modules[__name__])
    torch.utils.generate_methods_for_privateuse1_backend()
    _name_device_to_dlpack()
