# SPDX-License-Identifier: MIT
"""Finds what would read a parameter later in the backward pass that updates it.

Autograd completes a gradient only after every node that leads to the parameter. Two kinds of
reader lead elsewhere: a node that saved a detached alias, and Python code that runs in backward,
such as a checkpoint's recomputation. Version counters miss `.data` and all of the second kind.
"""

import collections
import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...._errors import Error
from ..wrapping import Call
from .freed import Options, tensors_in
from .refusals import refusal

Held = Callable[[], Iterator[torch.Tensor]]

_READS_NUMBERS = {"item", "tolist", "numpy", "data_ptr", "__bool__", "__float__", "__int__"}


def still_needed(name: str, reader: str) -> Error:
    return refusal(
        f"{name} is still needed after its gradient is complete, by {reader}",
        "give that use a clone",
    )


def operands_read(
    func: object, args: Sequence[object], kwargs: Options, result: object
) -> Iterator[torch.Tensor]:
    """Of a call that a mode sees. One that only asks for a shape or the like reads none."""
    call = getattr(func, "__name__", "")
    if call != "__get__" and (call in _READS_NUMBERS or any(True for _ in tensors_in(result))):
        yield from tensors_in(args, *(kwargs or {}).values())


def nodes_from(roots: Sequence[Any]) -> Iterator[Any]:
    unvisited = [root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in roots]
    seen = set()
    while unvisited:
        node = unvisited.pop()
        if node is not None and node not in seen:
            seen.add(node)
            unvisited += [following for following, _ in node.next_functions]
            yield node


def _storage(tensor: torch.Tensor) -> int:
    if not torch._C._has_storage(tensor):
        return 0
    return int(torch._C._storage_address(tensor))  # type: ignore[attr-defined]


def _span(tensor: torch.Tensor) -> range:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    start = int(tensor.storage_offset()) * tensor.element_size()
    return range(start, start + (last + 1) * tensor.element_size() if tensor.numel() else start)


def _overlap(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Of two tensors in one storage."""
    first, second = _span(one), _span(other)
    return max(first.start, second.start) < min(first.stop, second.stop)


class UpdatedParameters(TorchFunctionMode):
    """As a mode, raises when Python code reads one. Autograd takes the mode to its own threads.

    Unlike a dispatch mode, it costs autograd's own nodes nothing and does not change their kernels.
    """

    def __init__(self) -> None:
        super().__init__()
        self._by_storage: dict[int, list[tuple[str, torch.Tensor]]] = {}

    def add(self, name: str, parameter: torch.Tensor) -> None:
        self._by_storage.setdefault(_storage(parameter), []).append((name, parameter))

    def name_of(self, tensor: torch.Tensor) -> str | None:
        """Of an updated parameter that shares bytes with the tensor."""
        for name, parameter in self._by_storage.get(_storage(tensor), ()):
            if _overlap(parameter, tensor):
                return name
        return None

    def __torch_function__(
        self, func: Call, types: object, args: Sequence[object] = (), kwargs: Options = None
    ) -> object:
        # The call comes first. A recomputation may stop inside it, short of a bias that it has.
        result = func(*args, **(kwargs or {}))
        for tensor in operands_read(func, args, kwargs, result):
            if (name := self.name_of(tensor)) is not None:
                raise still_needed(repr(name), "a recomputation, a hook or a custom backward")
        return result


@functools.cache
def _saved_attributes(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def _saved_by(node: object) -> Iterator[Any]:
    """Autograd's SavedTensor objects. They are valid only until the node runs."""
    kind: type = type(node)
    for attribute in _saved_attributes(kind):
        try:
            saved = getattr(node, attribute)
        except RuntimeError:
            continue  # they were released
        yield from saved if isinstance(saved, tuple) else [saved]


def _peek(node: object) -> Iterator[torch.Tensor]:
    """Unpacking would start a checkpoint's recomputation, and this does not."""
    for saved in _saved_by(node):
        with contextlib.suppress(RuntimeError):
            yield from tensors_in(saved.data)


def _watch(node: object) -> Held:
    """Gives a call that lists what the node has saved, and nothing once the node has run."""
    if hasattr(torch._C._autograd.SavedTensor, "data"):
        return functools.partial(_peek, node)
    # In older versions only a pack hook can look. The node is then the one owner of its result.
    packed = []

    def pack(tensor: torch.Tensor) -> torch.Tensor:
        packed.append(weakref.ref(alias := tensor.detach()))
        return alias

    for saved in _saved_by(node):
        with contextlib.suppress(RuntimeError):  # it is released, or has hooks already
            saved.register_hooks(pack, lambda alias: alias)
    return lambda: tensors_in([reference() for reference in packed])


class SavedTensors:
    """Those of one backward pass's graph."""

    def __init__(self, roots: Sequence[Any]) -> None:
        self._unvisited = roots
        self._by_storage: dict[int, list[tuple[str, Held]]] = collections.defaultdict(list)

    def reader_of(self, parameter: torch.Tensor) -> str | None:
        """The name of a node that has yet to run, and has saved the parameter's bytes."""
        storage = parameter.untyped_storage()
        # As a rule only the parameter and this object use the storage, and no search is needed.
        if torch._C._storage_Use_Count(storage._cdata) <= 2:
            return None
        self._visit()
        for name, held in self._by_storage.get(storage._cdata, ()):
            if any(_storage(t) == storage._cdata and _overlap(t, parameter) for t in held()):
                return name
        return None

    def _visit(self) -> None:
        roots, self._unvisited = self._unvisited, []
        for node in nodes_from(roots):
            held = _watch(node)
            for storage in set(map(_storage, held())):
                self._by_storage[storage].append((node.name(), held))
