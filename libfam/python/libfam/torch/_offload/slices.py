# SPDX-License-Identifier: MIT
"""Runs what PyTorch does to whole lists of tensors on one slice of the lists at a time.

A foreach or fused operator treats each position of its lists by itself, so slices give the same
bits. There are two levels:

- The foreach and fused updates of torch.optim make up to a dozen passes over their lists. All the
  passes run on one slice before the next, so that each tensor comes to HBM once. They are wrapped
  below `step()`, which hooks, schedulers and GradScaler therefore see once.
- Any other call of such an operator is sliced by itself. That covers clipping, GradScaler,
  `zero_grad()` and other libraries' optimizers, which all look the operator up in `torch`.

Slices depend only on the budget and the tensors' sizes, so they are the same in every step.
"""

import contextlib
import functools
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

import torch

from .wrapping import Call, Wrapped, Wrappers

LARGEST_SLICE = 256 << 20
# One slice is in use, the next arrives, the last leaves, and a quarter is left for all else.
_SLICES_IN_BUDGET = 4
# The most tensors of a parameter's size that an update of torch.optim makes for it.
_TEMPORARIES = 3

_UPDATE = re.compile(r"_(multi_tensor|fused)_[a-z]+")
# A grouped matrix product chooses its kernel by the whole list.
_OPERATOR = re.compile(r"_(amp_)?foreach_(?!mm$)\w+|_fused_(adam|adamw|adagrad|sgd)_")

Lists = list[Sequence[Any]]

# Each open block's slice size. A CPU block has its thread's tensors, and any other its device's.
_limits: list[tuple[int | str, int]] = []


class _Thread(threading.local):
    in_slice = False


_thread = _Thread()


def _limit_for(tensor: object) -> int | None:
    if not isinstance(tensor, torch.Tensor):
        return None
    owner = threading.get_ident() if tensor.is_cpu else tensor.device.type
    return next((limit for key, limit in tuple(_limits) if key == owner), None)


def _bytes(value: object) -> int:
    return value.numel() * value.element_size() if isinstance(value, torch.Tensor) else 0


def cut(sizes: Sequence[int], limit: int) -> list[slice]:
    """The fewest runs of `sizes` whose sums are within `limit`. A larger item is alone."""
    slices = []
    start = total = 0
    for index, size in enumerate(sizes):
        if total + size > limit and index > start:
            slices.append(slice(start, index))
            start, total = index, 0
        total += size
    return [*slices, slice(start, len(sizes))]


def is_regular(tensors: Sequence[object]) -> bool:
    """Whether the tensors at one position of the lists allow a device's foreach kernel.

    If one position does not, the whole call becomes a loop of plain operators, which may round
    differently. On the CPU it is always that loop.
    """
    first = tensors[0]
    if not isinstance(first, torch.Tensor) or first.is_cpu:
        return True
    alike = [t for t in tensors if isinstance(t, torch.Tensor) and t.shape == first.shape]
    if any(tensor.layout != torch.strided for tensor in alike):
        return False
    if all(tensor.is_contiguous() for tensor in alike):
        return True
    by_stride = sorted(range(first.dim()), key=first.stride().__getitem__, reverse=True)
    is_dense = first.permute(by_stride).is_contiguous()
    return is_dense and all(tensor.stride() == first.stride() for tensor in alike)


def is_uniform(values: Sequence[object]) -> bool:
    """Likewise for one list, whose tensors must have one type."""
    return len({t.dtype for t in values if isinstance(t, torch.Tensor) and not t.is_cpu}) < 2


def _slices(lists: Lists, temporaries: int) -> list[slice]:
    """Empty if the call is to run whole."""
    if not lists or len(lists[0]) < 2 or (limit := _limit_for(lists[0][0])) is None:
        return []
    if any(len(each) != len(lists[0]) for each in lists):
        return []  # PyTorch refuses this
    rows = list(zip(*lists, strict=True))
    # None stands for state that the first update makes.
    sizes = [sum(map(_bytes, row)) + (temporaries + _absent(row)) * _bytes(row[0]) for row in rows]
    slices = cut(sizes, limit)
    return slices if len(slices) == 1 or all(map(is_regular, rows)) else []


def _absent(values: Sequence[object]) -> int:
    return sum(value is None for value in values)


def _is_list(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, list | tuple) and len(value) > 0


def _is_separable(name: str, lists: Lists, options: dict[str, Any]) -> bool:
    """False where torch.optim decides something for all parameters from some of them."""
    if options.get("has_sparse_grad"):
        return False
    if options.get("eps1", 0) is None:  # Adafactor then takes it from the first type
        return len({parameter.dtype for parameter in lists[0]}) == 1
    return name != "_fused_sgd" or all(_absent(each) in (0, len(each)) for each in lists)


def _sliced_update(update: Call) -> Call:
    def wrapper(*arguments: object, **options: object) -> None:
        lists = [value for value in arguments if _is_list(value)]
        slices = _slices(lists, _TEMPORARIES)
        if not slices or not _is_separable(update.__name__, lists, options):
            update(*arguments, **options)
            return
        _thread.in_slice = True
        try:
            for part in slices:
                given = [value[part] if _is_list(value) else value for value in arguments]
                update(*given, **options)
                # SGD returns new momentum buffers in its list.
                for whole, piece in zip(arguments, given, strict=True):
                    if isinstance(whole, list) and _is_list(piece):
                        whole[part] = piece
        finally:
            _thread.in_slice = False

    return _disguised(wrapper, update)


def _sliced_operator(operator: Call) -> Call:
    makes_results = not operator.__name__.endswith("_")

    def wrapper(*arguments: object, **options: object) -> object:
        if _thread.in_slice:
            return operator(*arguments, **options)
        lists = [value for value in (*arguments, *options.values()) if _is_list(value)]
        slices = _slices(lists, temporaries=int(makes_results))
        if len(slices) < 2 or not all(map(is_uniform, lists)):
            return operator(*arguments, **options)

        def piece(value: object, part: slice) -> object:
            # addcdiv and addcmul take their factors in a tensor too.
            if isinstance(value, torch.Tensor) and value.shape == (len(lists[0]),):
                return value[part]
            return value[part] if _is_list(value) else value

        results = [
            operator(
                *[piece(value, part) for value in arguments],
                **{name: piece(value, part) for name, value in options.items()},
            )
            for part in slices
        ]
        if makes_results:
            return type(results[0])(tensor for result in results for tensor in result)
        return None if results[0] is None else lists[0]

    return _disguised(wrapper, operator)


def _disguised(wrapper: Call, call: Call) -> Call:
    functools.update_wrapper(wrapper, call)
    # torch.compile then sees the call itself, also in the tables that it keeps after the block.
    vars(wrapper)["_torchdynamo_inline"] = call
    return wrapper


def _calls() -> Iterator[Wrapped]:
    yield from ((torch, name, _sliced_operator) for name in dir(torch) if _OPERATOR.fullmatch(name))
    for path, module in list(sys.modules.items()):
        for name, value in vars(module).items() if path.startswith("torch.optim.") else []:
            if _UPDATE.fullmatch(name) and callable(value):
                yield module, name, _sliced_update


_wrappers = Wrappers(_calls())


def within(budget: int, device_type: str) -> contextlib.AbstractContextManager[None]:
    """Slices the calls on that device's tensors; for "cpu", only those of the calling thread."""
    owner = threading.get_ident() if device_type == "cpu" else device_type
    return _wrappers.serving(_limits, (owner, min(budget // _SLICES_IN_BUDGET, LARGEST_SLICE)))
