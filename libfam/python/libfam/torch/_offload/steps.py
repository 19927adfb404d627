# SPDX-License-Identifier: MIT
"""Tells a block's tiers where updates lie and where steps end."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import torch
from torch.optim import Optimizer

from . import generation, optimizers
from .cpu import CpuTiers
from .device import DeviceTiers
from .state import Named, State, plain
from .wrapping import Call

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def _label_for(name: str) -> str:
    return ascii(name)[1:-1]


class Steps:
    """A step ends with an optimizer's update, with a generated token, or when the program says."""

    def __init__(
        self,
        state: State,
        tiers: CpuTiers | DeviceTiers,
        raise_failure: Callable[[], None],
        end_step: Callable[[], None],
        warn: Callable[[str, str], None],
    ) -> None:
        self._state, self._tiers = state, tiers
        self._raise_failure, self._end_step, self._warn = raise_failure, end_step, warn
        self._hooks = contextlib.ExitStack()
        self._gradients: list[Named] = []  # each one's label, and its parameter
        self._awaits_update = True  # an optimizer makes its state in its first
        self._has_meta = False
        self._ended_at: int | None = None  # the count of operators at the last end that was found

    @contextlib.contextmanager
    def following(self) -> Iterator[Self]:
        self._label()
        with self._hooks, generation.watching(self._after_token):
            for optimizer in self._state.given:
                self._follow(optimizer)
            if not self._state.given:
                self._hooks.enter_context(optimizers.watching(self._consider))
            yield self

    @contextlib.contextmanager
    def update_in_backward(self) -> Iterator[None]:
        self._tiers.begin_update()
        yield
        self._tiers.end_update()

    def end_by_hand(self) -> None:
        """A program may say so although the block has found the end itself."""
        ended_at, self._ended_at = self._ended_at, None
        if ended_at is None or ended_at != self._operators():
            self._end_without_update()

    def _operators(self) -> int:
        return int(self._tiers.session.stats()["operators"])

    def _follow(self, optimizer: Optimizer) -> None:
        self._hooks.enter_context(optimizer.register_step_pre_hook(self._before_step))
        self._hooks.enter_context(optimizer.register_step_post_hook(self._after_step))

    def _consider(self, optimizer: Optimizer) -> None:
        if optimizer in self._state.found or not self._tiers.session.is_open:
            return
        ours = {id(parameter) for parameter in self._state.model.parameters()}
        theirs = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        # Some tune a prompt or a copy of the weights, which the block has if it was made there.
        if any(id(each) in ours or self._tiers.has(each) for each in theirs):
            self._state.found[optimizer] = False
            self._awaits_update = True
            self._follow(optimizer)
            self._tiers.begin_update()

    def _before_step(
        self, _: Optimizer, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> Arguments | None:
        self._raise_failure()
        self._begin_update()
        if callable(closure := options.get("closure")):
            return arguments, options | {"closure": self._outside_update(closure)}
        if len(arguments) == 2 and callable(arguments[1]):
            return (arguments[0], self._outside_update(arguments[1])), options
        return None

    def _outside_update(self, closure: Call) -> Call:
        """Lightning runs the forward and backward passes in one."""

        @functools.wraps(closure)
        def wrapper(*arguments: object, **options: object) -> object:
            self._tiers.end_update()
            loss = closure(*arguments, **options)
            self._begin_update()
            return loss

        return wrapper

    def _begin_update(self) -> None:
        self._tiers.begin_update()
        self._tiers.label_gradients(
            [
                (name, tensor)
                for label, parameter in self._gradients
                if (gradient := parameter.grad) is not None
                for name, tensor in plain(label, gradient)
                if type(tensor) is torch.Tensor and tensor.layout == torch.strided
            ]
        )

    def _after_step(self, optimizer: Optimizer, *_: object) -> None:
        self._tiers.end_update()
        if not self._tiers.session.is_open or not self._state.ends_step(optimizer):
            return
        if self._tiers.session.is_paused:
            self._warn(
                "paused",
                "a step ran during paused(), outside the budget; see to it that "
                "no thread trains then, or save with torch.save, which needs no pause",
            )
        is_first, self._awaits_update = self._awaits_update, False
        is_new = self._has_meta or (is_first and not self._state.given)
        if self._tiers.end_step(self._state, is_new) or is_first or is_new:
            self._label()
        self._end_step()
        if not self._state.given:
            self._ended_at = self._operators()

    def _after_token(self, device: torch.device) -> None:
        if self._tiers.session.is_open and self._tiers.computes(device):
            self._raise_failure()
            self._end_without_update()

    def _end_without_update(self) -> None:
        # Tensors that were assigned in the place of meta ones may lie outside the tiers.
        if self._has_meta and self._tiers.session.is_open:
            self._tiers.end_step(self._state, True)
            self._label()
        self._end_step()

    def _label(self) -> None:
        tensors, parameters = self._state.tensors(), self._state.parameters()
        self._has_meta = any(tensor.is_meta for _, tensor in tensors)
        self._tiers.label([(_label_for(name), tensor) for name, tensor in tensors])
        self._gradients = [(_label_for(f"{name}.grad"), p) for name, p in parameters if p.is_leaf]
