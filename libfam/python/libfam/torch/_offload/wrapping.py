# SPDX-License-Identifier: MIT
"""Replaces calls of PyTorch with wrappers, for as long as any block needs them."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Client = TypeVar("Client")
Call = Callable[..., Any]
Wrapped = tuple[object, str, Callable[[Any], object]]  # a holder, a name in it, and its decorator


@contextlib.contextmanager
def _wrapped(holder: object, name: str, wrap: Callable[[Any], object]) -> Iterator[None]:
    own = vars(holder).get(name)
    setattr(holder, name, wrap(getattr(holder, name)))
    try:
        yield
    finally:
        if own is None:
            delattr(holder, name)
        else:
            setattr(holder, name, own)


class Wrappers:
    """Every thread sees them. A call must be in one set only, since sets end in any order."""

    def __init__(self, calls: Iterable[Wrapped] | Callable[[], Iterable[Wrapped]]) -> None:
        """A function is asked at each installation, for libraries that may be imported later."""
        self._calls = calls if callable(calls) else list(calls).copy
        self._lock = threading.Lock()  # guards the next two
        self._users = 0
        self._installed = contextlib.ExitStack()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        try:
            with self._lock:
                self._users += 1
                for call in self._calls() if self._users == 1 else []:
                    self._installed.enter_context(_wrapped(*call))
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._installed.close()

    @contextlib.contextmanager
    def serving(self, clients: list[Client], client: Client) -> Iterator[None]:
        """As installed(), with `client` in the list that the wrappers read."""
        with self.installed():
            clients.append(client)
            try:
                yield
            finally:
                clients.remove(client)
