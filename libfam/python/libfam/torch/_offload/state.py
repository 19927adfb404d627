# SPDX-License-Identifier: MIT
"""Finds the tensors of a model and its optimizers."""

import errno
from collections.abc import Iterator, Sequence

import torch

from ..._errors import error

Named = tuple[str, torch.Tensor]


def _nested(name: str, value: object) -> Iterator[Named]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, list | tuple):
        yield from ((f"{name}.{i}", v) for i, v in enumerate(value) if isinstance(v, torch.Tensor))


def _moved(value: object, device: torch.device) -> object:
    if isinstance(value, list):
        return [_moved(item, device) for item in value]
    return value.to(device) if isinstance(value, torch.Tensor) else value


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

    def device(self) -> torch.device:
        """The one GPU that has any of its tensors, or else the CPU."""
        names = {tensor.device: name for name, tensor in reversed(self.tensors())}
        names.pop(torch.device("cpu"), None)
        if meta := names.get(torch.device("meta")):
            raise error(
                errno.EINVAL,
                f"{meta!r} is on the device 'meta', and has no values; move the model and its "
                "optimizer to the CPU or a GPU",
            )
        if len(names) > 1:
            (one, first), (other, second), *_ = reversed(names.items())
            raise error(
                errno.EINVAL,
                f"the model is on {len(names)} GPUs, {first!r} on '{one}' and {second!r} on "
                f"'{other}'; move it to one, and run a process for each GPU",
            )
        return next(iter(names), torch.device("cpu"))

    def move_to(self, device: torch.device) -> None:
        """One tensor at a time. Parameters stay the objects that they are."""
        self.model.to(device)
        for _, parameter in self.parameters():
            if parameter.device != device:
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
