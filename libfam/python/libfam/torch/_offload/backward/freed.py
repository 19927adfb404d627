# SPDX-License-Identifier: MIT
"""What `.grad` holds in place of a gradient that was applied and freed.

None would let clipping and logging skip the parameter without a word.
"""

from collections.abc import Iterator, Sequence

import torch

from ...._errors import Error
from ..wrapping import Call
from .refusals import refusal, two_gradients

Options = dict[str, object] | None  # an operator's keyword arguments


def tensors_in(*values: object) -> Iterator[torch.Tensor]:
    """Among the arguments of an operator."""
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(*value)


class FreedGradient(torch.Tensor):
    """Has a gradient's shape and type, and no memory. Any use of its values raises."""

    parameter_name: str

    @staticmethod
    def of(name: str, gradient: torch.Tensor) -> "FreedGradient":
        freed = torch.Tensor._make_wrapper_subclass(
            FreedGradient, gradient.shape, dtype=gradient.dtype, device=gradient.device
        )
        freed.parameter_name = name
        return freed

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<the freed gradient of {self.parameter_name!r}>"

    @classmethod
    def __torch_function__(
        cls, func: Call, types: object, args: Sequence[object] = (), kwargs: Options = None
    ) -> object:
        if func.__name__ not in ("__get__", "size", "dim", "numel", "element_size"):
            raise _misuse(func.__name__, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Call, types: object, args: Sequence[object] = (), kwargs: Options = None
    ) -> object:
        raise _misuse(func.__name__, args, kwargs)


def _misuse(call: str, args: Sequence[object], kwargs: Options) -> Error:
    tensors = tensors_in(args, *(kwargs or {}).values())
    name = next(each.parameter_name for each in tensors if isinstance(each, FreedGradient))
    if call in ("requires_grad_", "zero_", "_foreach_zero_"):
        return refusal(
            f"the gradient of {name!r} is freed, and zero_grad(set_to_none=False) would keep it",
            "call zero_grad() without that argument",
        )
    if call in ("add_.Tensor", "add.Tensor") and torch._C._current_graph_task_id() != -1:
        return two_gradients(name)  # autograd itself adds them, past __torch_function__
    return refusal(
        f"the gradient of {name!r} was applied and freed in backward, so clipping or any other "
        f"use comes too late, such as this {call}",
        "clip or read each gradient in a hook of its parameter",
    )
