# SPDX-License-Identifier: MIT
"""Takes each storage into the tiers as torch.load reads it, so no checkpoint must fit in RAM."""

import contextlib
import functools
from collections.abc import Callable

import torch

from .wrapping import Call, Wrappers

_receivers: list[Callable[[str, torch.Tensor], None]] = []


def _offering(read: Call) -> Call:
    @functools.wraps(read)
    def wrapper(reader: object, name: str, *arguments: object) -> object:
        record = read(reader, name, *arguments)
        for receiver in tuple(_receivers):
            receiver(name, record)
        return record

    return wrapper


# Not torch.load itself, which the program may have imported by name.
_wrappers = Wrappers([(torch._C.PyTorchFileReader, "get_storage_from_record", _offering)])


def offered_to(
    receiver: Callable[[str, torch.Tensor], None],
) -> contextlib.AbstractContextManager[None]:
    """It gets each record that any thread has read, before anything else has its address."""
    return _wrappers.serving(_receivers, receiver)
