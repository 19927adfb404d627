# SPDX-License-Identifier: MIT
"""Finds the tensors of a model and its optimizers."""

import errno
import weakref
from collections.abc import Iterator, Sequence

import torch

from ..._errors import error

Named = tuple[str, torch.Tensor]


def _nested(name: str, value: object) -> Iterator[Named]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, list | tuple):
        yield from ((f"{name}.{i}", v) for i, v in enumerate(value) if isinstance(v, torch.Tensor))


def plain(name: str, tensor: torch.Tensor) -> Iterator[Named]:
    """The tensor, or those that it wraps, as a DTensor or a quantised weight does."""
    if not hasattr(tensor, "__tensor_flatten__"):
        yield name, tensor
        return
    for field in tensor.__tensor_flatten__()[0]:
        if isinstance(inner := getattr(tensor, field), torch.Tensor):
            yield from plain(name if field == "_local_tensor" else f"{name}.{field}", inner)


def _moved(value: object, device: torch.device) -> object:
    if isinstance(value, list):
        return [_moved(item, device) for item in value]
    return value.to(device) if isinstance(value, torch.Tensor) and not value.is_meta else value


class State:
    """What lasts from step to step."""

    def __init__(self, model: torch.nn.Module, optimizers: Sequence[torch.optim.Optimizer]) -> None:
        self.model = model
        self.given = optimizers
        # Each with whether it has stepped in this step. Their state is freed with them.
        self.found: weakref.WeakKeyDictionary[torch.optim.Optimizer, bool]
        self.found = weakref.WeakKeyDictionary()

    @property
    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [*self.given, *self.found]

    def ends_step(self, optimizer: torch.optim.Optimizer) -> bool:
        """After its update. One that was found becomes the last if it steps twice before that."""
        if self.given:
            return optimizer is self.given[-1]
        self.found[optimizer] = self.found.pop(optimizer) if self.found[optimizer] else True
        if optimizer is not self.optimizers[-1]:
            return False
        self.found.update(dict.fromkeys(self.found, False))
        return True

    def parameters(self) -> list[Named]:
        named: dict[int, Named] = {id(p): (name, p) for name, p in self.model.named_parameters()}
        for optimizer in self.optimizers:
            for number, group in enumerate(optimizer.param_groups):
                for index, parameter in enumerate(group["params"]):
                    named.setdefault(id(parameter), (f"group{number}.{index}", parameter))
        return list(named.values())

    def tensors(self) -> list[Named]:
        found, optimizers = self.parameters(), self.optimizers
        for name, parameter in found[:]:
            if parameter.is_leaf and parameter.grad is not None:
                found.append((f"{name}.grad", parameter.grad))
            for optimizer in optimizers:
                for key, value in optimizer.state.get(parameter, {}).items():
                    found += _nested(f"{name}.{key}", value)
        found += self.model.named_buffers()
        return [each for name, tensor in found for each in plain(name, tensor)]

    def require_uncompiled(self) -> None:
        for name, module in self.model.named_modules():
            if hasattr(module, "_torchdynamo_orig_callable") or (
                "_orig_mod" in module._modules or module._compiled_call_impl is not None
            ):
                raise error(
                    errno.ENOTSUP,
                    f"torch.compile is not supported on a GPU, and {name or 'the model'!r} is "
                    "compiled, which hides its operators; offload the model as it was before",
                )

    def device(self) -> torch.device:
        """The one GPU that has any of its tensors, or else the CPU."""
        names = {tensor.device: name for name, tensor in reversed(self.tensors())}
        names.pop(torch.device("cpu"), None)
        names.pop(torch.device("meta"), None)
        if len(names) > 1:
            (one, first), (other, second), *_ = reversed(names.items())
            raise error(
                errno.EINVAL,
                f"the model is on {len(names)} GPUs, {first!r} on '{one}' and {second!r} on "
                f"'{other}'; move it to one, and run a process for each GPU",
            )
        return next(iter(names), torch.device("cpu"))

    def move_to(self, device: torch.device) -> None:
        """One tensor at a time. Parameters stay the objects that they are, and meta ones meta."""
        self.model._apply(lambda tensor: _moved(tensor, device))  # type: ignore[no-untyped-call]
        for _, parameter in self.parameters():
            if parameter.device != device and not parameter.is_meta:
                gradient, parameter.grad = parameter.grad, None
                parameter.data = parameter.data.to(device)
                parameter.grad = None if gradient is None else gradient.to(device)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                # As in load_state_dict(), a count of steps is on the CPU unless a kernel reads it.
                stay = () if group.get("fused") or group.get("capturable") else ("step",)
                for parameter in group["params"]:
                    state = optimizer.state.get(parameter, {})
                    for key in state:
                        if key not in stay or device.type == "cpu":
                            state[key] = _moved(state[key], device)
