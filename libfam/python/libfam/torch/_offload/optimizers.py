# SPDX-License-Identifier: MIT
"""Finds the optimizers that frameworks wrap, or make where the program cannot see them."""

import contextlib
import functools
from collections.abc import Callable

from torch.optim import Optimizer

from .wrapping import Call, Wrappers

_watchers: list[Callable[[Optimizer], None]] = []


def unwrapped(optimizer: Optimizer) -> Optimizer:
    """The wrappers of accelerate and Lightning pass for optimizers, but have no hooks."""
    fields = vars(optimizer)
    if "_optimizer_step_pre_hooks" not in fields:
        for name in ("optimizer", "_optimizer"):
            if isinstance(inner := fields.get(name), Optimizer):
                return unwrapped(inner)
    return optimizer


def _watched(step_code: Call) -> Call:
    @functools.wraps(step_code)
    def wrapper(self: Optimizer) -> None:  # the profiler looks this argument up by its name
        step_code(self)
        for watcher in tuple(_watchers):
            watcher(self)

    return wrapper


# Not a global step hook: to remove one would raise in any thread that is running the hooks.
_wrappers = Wrappers([(Optimizer, "_optimizer_step_code", _watched)])


def watching(watcher: Callable[[Optimizer], None]) -> contextlib.AbstractContextManager[None]:
    """Tells of every optimizer of the process, after each update and before its post-hooks."""
    return _wrappers.serving(_watchers, watcher)
