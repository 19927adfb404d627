# SPDX-License-Identifier: MIT
"""One optimizer's step, taken a parameter at a time ahead of the call of `step()`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.optim import Optimizer

from ..slices import is_regular
from .freed import FreedGradient
from .refusals import bare_step, refusal


def _frozen(value: object) -> object:
    """Compares equal for as long as the value is unchanged, and makes no device wait."""
    if isinstance(value, torch.Tensor):
        return id(value), value._version
    return [_frozen(item) for item in value] if isinstance(value, list | tuple) else value


def _settings(optimizer: Optimizer) -> list[dict[str, object]]:
    return [
        {key: _frozen(value) for key, value in group.items() if key in optimizer.defaults}
        for group in optimizer.param_groups
    ]


@dataclass(slots=True)
class _Updated:
    parameter: torch.Tensor
    version: int
    freed: FreedGradient


class EarlyStep:
    """Lasts from a backward pass to the end of the optimizer's next `step()`."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.updated: dict[int, _Updated] = {}  # by the parameter's id
        self.is_whole = True  # false if the backward pass raised
        self._settings = _settings(optimizer)
        self._state, self._known = optimizer.state, len(optimizer.state)
        self._step = bare_step(type(optimizer))
        # It shares the optimizer's state, and has one parameter at a time.
        self._stand_in = object.__new__(type(optimizer))
        vars(self._stand_in).update(vars(optimizer))
        # No allocation fails in a scope of this name, so no parameter is left half updated.
        self._scope = f"Optimizer.step#{type(optimizer).__name__}.backward"

    def update(self, name: str, parameter: torch.Tensor, group: dict[str, Any]) -> None:
        gradient = parameter.grad
        assert gradient is not None
        self._check_kernel(name, parameter, gradient, group)
        self._stand_in.param_groups = [{**group, "params": [parameter]}]
        with torch.autograd.profiler.record_function(self._scope), torch._C._DisableAutocast():
            self._step(self._stand_in)
        # A fused update does not count as a write by itself.
        torch.autograd.graph.increment_version(parameter)
        parameter.grad = freed = FreedGradient.of(name, gradient)
        self.updated[id(parameter)] = _Updated(parameter, parameter._version, freed)

    def _check_kernel(
        self, name: str, parameter: torch.Tensor, gradient: torch.Tensor, group: dict[str, Any]
    ) -> None:
        foreach = group.get("foreach", False)
        if foreach is None:
            foreach = not (parameter.is_cpu or group.get("fused"))
        if not foreach or len(group["params"]) == 1:
            return
        state = self._state.get(parameter, {})
        if gradient.is_sparse or not is_regular([parameter, gradient, *state.values()]):
            raise refusal(
                f"{name!r} is sparse or oddly strided in its gradient or state, which changes the "
                "kernels of a foreach update for its whole group",
                "give it a group of its own",
            )

    def check(self) -> None:
        """That `step()` would now have done what was done early."""
        if not self.is_whole:
            raise refusal(
                f"backward raised after it had updated {len(self.updated)} parameters, so the "
                "step cannot be completed",
                "load a checkpoint",
            )
        for change in self._changes():
            raise refusal(
                f"{change} between backward and step(), when the update was made already",
                "do that before backward() or after step()",
            )

    def _changes(self) -> Iterator[str]:
        if self.optimizer.state is not self._state:
            yield "the optimizer's state was replaced"
        for before, now in zip(self._settings, _settings(self.optimizer), strict=False):
            for key in (key for key, value in before.items() if now.get(key) != value):
                yield f"a scheduler or the program changed {key!r}"
        for each in self.updated.values():
            if each.parameter.grad is not each.freed:
                yield f"the gradient of {each.freed.parameter_name!r} was replaced or cleared"
            if each.parameter._version != each.version:
                yield f"{each.freed.parameter_name!r} was written"

    def hide(self) -> None:
        """Makes `step()` skip the parameters that were updated."""
        for each in self.updated.values():
            each.parameter.grad = None

    def finish(self) -> None:
        """Leaves things as `step()` would: gradients until zero_grad(), and state in order."""
        for each in self.updated.values():
            each.parameter.grad = each.freed
        if new := {id(key) for key in list(self._state)[self._known :]}:
            for group in self.optimizer.param_groups:
                for parameter in (p for p in group["params"] if id(p) in new):
                    self._state[parameter] = self._state.pop(parameter)
