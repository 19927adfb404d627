# SPDX-License-Identifier: MIT
"""Finds the steps of transformers' generate(), which asks after each token whether to stop."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator

import torch

from .wrapping import Call, Wrapped, Wrappers

_watchers: list[Callable[[torch.device], None]] = []


def _watched(should_stop: Call) -> Call:
    @functools.wraps(should_stop)
    def wrapper(
        criteria: object, input_ids: torch.Tensor, *arguments: object, **options: object
    ) -> object:
        stops = should_stop(criteria, input_ids, *arguments, **options)
        for watcher in tuple(_watchers):
            watcher(input_ids.device)
        return stops

    return wrapper


def _calls() -> Iterator[Wrapped]:
    # The class of a model that can generate has imported it.
    if module := sys.modules.get("transformers.generation.stopping_criteria"):
        yield module.StoppingCriteriaList, "__call__", _watched


_wrappers = Wrappers(_calls)


def watching(watcher: Callable[[torch.device], None]) -> contextlib.AbstractContextManager[None]:
    """Tells the device of each token that any thread generates."""
    return _wrappers.serving(_watchers, watcher)
