# SPDX-License-Identifier: MIT
"""Finds the tensors of a model and its optimizers, and brings them into the tiers."""

import contextlib
import errno
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from ..._errors import error
from . import shim
from .aliases import Users, pointed_into, storage_of
from .shim import Owner

Named = tuple[str, torch.Tensor]

# Those that were unresizable when they joined a block. Any other got so by giving an array there.
joined_unresizable: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

_adopting = threading.RLock()  # guards the next
_in_use: list[torch.UntypedStorage] = []
os.register_at_fork(
    before=_adopting.acquire, after_in_parent=_adopting.release, after_in_child=_adopting.release
)


@contextlib.contextmanager
def not_adopted(storage: torch.UntypedStorage) -> Iterator[None]:
    """For a thread that uses the storage's address while another may end a step."""
    with _adopting:
        _in_use.append(storage)
    try:
        yield
    finally:
        with _adopting:
            _in_use.remove(storage)


def _nested(name: str, value: object) -> Iterator[Named]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, list | tuple):
        yield from ((f"{name}.{i}", v) for i, v in enumerate(value) if isinstance(v, torch.Tensor))


class State:
    """What lasts from step to step."""

    def __init__(self, model: torch.nn.Module, optimizers: Sequence[torch.optim.Optimizer]) -> None:
        self.model = model
        self.optimizers = optimizers

    def parameters(self) -> list[Named]:
        named: dict[int, Named] = {id(p): (name, p) for name, p in self.model.named_parameters()}
        for optimizer in self.optimizers:
            for number, group in enumerate(optimizer.param_groups):
                for index, parameter in enumerate(group["params"]):
                    named.setdefault(id(parameter), (f"group{number}.{index}", parameter))
        return list(named.values())

    def tensors(self) -> list[Named]:
        found = self.parameters()
        for name, parameter in found[:]:
            if parameter.is_leaf and parameter.grad is not None:
                found.append((f"{name}.grad", parameter.grad))
            for optimizer in self.optimizers:
                for key, value in optimizer.state.get(parameter, {}).items():
                    found += _nested(f"{name}.{key}", value)
        return found + list(self.model.named_buffers())

    def check(self) -> None:
        for name, module in self.model.named_modules():
            if hasattr(module, "_torchdynamo_orig_callable") or (
                "_orig_mod" in module._modules or module._compiled_call_impl is not None
            ):
                raise error(
                    errno.ENOTSUP,
                    f"torch.compile is not supported, and {name or 'the model'!r} is compiled, "
                    "which hides its operators; offload the model as it was before",
                )
        for name, tensor in self.tensors():
            if tensor.device.type != "cpu":
                raise error(
                    errno.EINVAL,
                    f"{name!r} is on the device '{tensor.device}', and only 'cpu' is supported; "
                    "move the model and its optimizer there",
                )


def _span(users: Users) -> range:
    return range(users.storage.data_ptr(), users.storage.data_ptr() + users.storage.nbytes())


def _private_file_mappings() -> list[range]:
    ranges = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, _, _, inode = line.split()[:5]
        if permissions.endswith(b"p") and inode != b"0":
            ranges.append(range(*(int(address, 16) for address in addresses.split(b"-"))))
    return ranges


def _mapped_alone(candidates: list[Users]) -> list[Users]:
    """Those that lie in a mapped checkpoint and overlap no other. Nobody else sees their stores."""
    mappings = _private_file_mappings() if candidates else []
    alone = []
    reached = 0
    ordered = sorted(candidates, key=lambda candidate: _span(candidate).start)
    for index, candidate in enumerate(ordered, 1):
        span = _span(candidate)
        following = _span(ordered[index]).start if index < len(ordered) else span.stop
        if reached <= span.start and span.stop <= following:
            alone += [candidate] if any(span.start in mapping for mapping in mappings) else []
        reached = max(reached, span.stop)
    return alone


def adopt(tensors: Sequence[Named]) -> list[str]:
    """Returns the names of those that must stay, because something else may share their bytes."""
    outside: dict[int, Users] = {}
    names: dict[Users, str] = {}
    gradients = {t.grad._cdata for _, t in tensors if t.is_leaf and t.grad is not None}
    with _adopting:
        for name, tensor in tensors:
            storage = storage_of(tensor)
            if storage is None or storage in _in_use:
                continue
            storage.data_ptr()  # ends copy-on-write, under which it has no owner
            if shim.owner(storage) != Owner.BLOCK:
                users = outside.setdefault(id(storage), Users(storage))
                users.add(tensor)
                names.setdefault(users, name)

        staying = pointed_into(list(names), gradients)
        free = [users for users in names if users not in staying]
        movable = [users for users in free if shim.owner(users.storage) == Owner.TORCH]
        foreign = [users for users in free if shim.owner(users.storage) == Owner.OTHER]
        for users in movable + _mapped_alone(foreign):
            shim.adopt(users.storage, names.pop(users))
            if not users.storage.resizable():
                joined_unresizable.add(users.storage)
    return list(names.values())
