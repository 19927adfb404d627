# SPDX-License-Identifier: MIT
"""Wraps the calls by which a tensor's address leaves PyTorch, while any block is open.

The kernel cannot wait for a move as a load or a store does: a system call would give EFAULT.
"""

import contextlib
import functools
from collections.abc import Iterator

import torch
import torch.utils.dlpack

from ..._core import Session
from . import shim, state
from .aliases import storage_of
from .wrapping import Call, Wrapped, Wrappers


@contextlib.contextmanager
def paused(session: Session) -> Iterator[None]:
    session.pause()
    try:
        yield
    finally:
        session.resume()


def _copying(write: Call) -> Call:
    """A save holds nothing in place, so that another thread can train on within its budget."""

    def readable(value: object, stack: contextlib.ExitStack) -> object:
        if not (isinstance(value, torch.UntypedStorage) and value.device.type == "cpu"):
            return value
        stack.enter_context(state.not_adopted(value))
        value.data_ptr()  # ends copy-on-write, under which it has no owner
        return shim.copy_out(value) if shim.owner(value) == shim.Owner.BLOCK else value

    @functools.wraps(write)
    def wrapper(*arguments: object, **options: object) -> object:
        with contextlib.ExitStack() as stack:
            return write(*[readable(value, stack) for value in arguments], **options)

    return wrapper


def _exporting(view: Call) -> Call:
    """An array may live for ever, and a pin for so long would eat the budget."""

    @functools.wraps(view)
    def wrapper(tensor: torch.Tensor, *arguments: object, **options: object) -> object:
        if options.get("force"):
            # Whatever copy this takes must be made first, to be exported too.
            tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
        storage = storage_of(tensor)
        if storage is None:
            return view(tensor, *arguments, **options)
        with state.not_adopted(storage):
            storage.data_ptr()  # ends copy-on-write
            # An array that was made past this wrapper points into the tiers, and must stay right.
            has_array = not storage.resizable() and storage not in state.joined_unresizable
            if shim.owner(storage) == shim.Owner.BLOCK and not has_array:
                shim.export(storage)
            return view(tensor, *arguments, **options)

    return wrapper


_WRAPPED: list[Wrapped] = [
    # Not torch.save itself, which the program may have imported by name.
    (torch._C.PyTorchFileWriter, "write_record", _copying),
    (torch.UntypedStorage, "_write_file", _copying),
    (torch.Tensor, "numpy", _exporting),
    (torch.Tensor, "__dlpack__", _exporting),
    (torch, "to_dlpack", _exporting),
    (torch.utils.dlpack, "to_dlpack", _exporting),
]

guarded = Wrappers(_WRAPPED).installed
