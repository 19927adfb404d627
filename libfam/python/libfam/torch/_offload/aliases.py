# SPDX-License-Identifier: MIT
"""Tells whether anything may hold a pointer into a storage, which a new address would leave stale.

A tensor finds its bytes through its storage, and so follows. A NumPy array or a DLPack export
does not. Neither is listed anywhere, but each keeps a tensor alive, which the counts show.
"""

import collections
import gc
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

_CPU = torch.device("cpu")

# The counts at which a storage was found to have such a user. A search takes too long to repeat.
_searched: weakref.WeakKeyDictionary[torch.UntypedStorage, tuple[int, int]]
_searched = weakref.WeakKeyDictionary()


def storage_of(tensor: torch.Tensor, device: torch.device = _CPU) -> torch.UntypedStorage | None:
    """None for one that has no plain bytes of its own there: sparse, lazy, empty or a wrapper."""
    if (
        torch.nn.parameter.is_lazy(tensor)
        or tensor.device != device
        or tensor.layout != torch.strided
        or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        or not torch._C._has_storage(tensor)
        or torch._is_functional_tensor(tensor)
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    ):
        return None
    storage = tensor.untyped_storage()
    return storage if storage.nbytes() else None


@dataclass(eq=False)
class Users:
    """The tensors that are known to lie in one storage."""

    storage: torch.UntypedStorage
    tensors: dict[int, torch.Tensor] = field(default_factory=dict)

    def add(self, tensor: torch.Tensor) -> None:
        self.tensors[tensor._cdata] = tensor

    def unknown(self) -> int:
        # One reference is that of the storage's Python object.
        return torch._C._storage_Use_Count(self.storage._cdata) - 1 - len(self.tensors)

    def extra_references(self, gradients: set[int]) -> int:
        """To these tensors, beside those of Python, of their views and of `.grad`."""
        bases = [tensor._base for tensor in self.tensors.values()]
        views = collections.Counter(base._cdata for base in bases if base is not None)
        extra = 0
        for key, tensor in self.tensors.items():
            # Autograd refers to those that require a gradient, and __dlpack__ refuses them.
            if not tensor.requires_grad:
                count: int = tensor._use_count()  # type: ignore[attr-defined]
                extra += max(count - 1 - views[key] - (key in gradients), 0)
        return extra


def _find_tensors(wanted: Sequence[Users]) -> None:
    by_storage = {users.storage._cdata: users for users in wanted}
    device = wanted[0].storage.device
    with torch._C.DisableTorchFunctionSubclass():
        for value in gc.get_objects():
            storage = storage_of(value, device) if issubclass(type(value), torch.Tensor) else None
            if storage is not None and (users := by_storage.get(storage._cdata)):
                users.add(value)
                users.add(value if value._base is None else value._base)


def pointed_into(everyone: Sequence[Users], gradients: set[int]) -> set[Users]:
    """Those that may be. `gradients` has the `_cdata` of each tensor that is a `.grad`."""
    found: set[Users] = set()
    doubtful: dict[Users, tuple[int, int]] = {}
    for users in everyone:
        counts = (users.unknown(), users.extra_references(gradients))
        # Tensor.numpy() makes a storage unresizable for good, but its array may be gone.
        if (counts[0] and not users.storage.resizable()) or _searched.get(users.storage) == counts:
            found.add(users)
        elif any(counts):
            doubtful[users] = counts
    if doubtful:
        _find_tensors(list(doubtful))
    for users, counts in doubtful.items():
        if users.unknown() or users.extra_references(gradients):
            _searched[users.storage] = counts
            found.add(users)
    return found
