# SPDX-License-Identifier: MIT
"""Keeps the addresses that an unfinished collective has valid, on the CPU.

native/cpu.cpp sees the collectives that pass through the dispatcher. A backend that is written in
Python bypasses it, and makes a Hold itself.
"""

import time
import weakref
from collections.abc import Callable, Iterable

import torch

from ..._core import Session
from . import cpu_shim

PATIENCE_SECONDS = 3.0  # of a block that ends while collectives have its tensors

_holds: dict[int, weakref.ref["Hold"]] = {}  # threads share it, and so only iterate over copies


class Hold:
    """Until it is released or dropped, the tensors stay in place and open to system calls."""

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        self._buffers: list[int] = []
        self.storages = [tensor.untyped_storage() for tensor in tensors]
        self._poll: weakref.WeakMethod[Callable[[], bool]] | None = None
        self._buffers += filter(None, map(cpu_shim.hold, self.storages))
        _holds[id(self)] = weakref.ref(self)

    def ends_by(self, method: Callable[[], bool]) -> None:
        """Names what releases it once the work is over, for when nobody waits for that."""
        self._poll = weakref.WeakMethod(method)

    def poll(self) -> None:
        if self._poll is not None and (method := self._poll()) is not None:
            method()

    def release(self) -> None:
        while self._buffers:
            cpu_shim.let_go(self._buffers.pop())
        self.storages = []

    def __del__(self, holds: dict[int, weakref.ref["Hold"]] = _holds) -> None:
        holds.pop(id(self), None)
        self.release()


def _live() -> list[Hold]:
    return [hold for reference in _holds.copy().values() if (hold := reference()) is not None]


def held_storages() -> set[int]:
    """The `_cdata` of each that a Hold has, whether a block does or not."""
    return {storage._cdata for hold in _live() for storage in hold.storages}


def wait_for(session: Session) -> int:
    """Gives the bytes that are still held. A peer may be waiting for what follows the block."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while session.is_open and session.held_bytes:
        cpu_shim.poll()
        for hold in _live():
            hold.poll()
        if time.monotonic() > deadline:
            return session.held_bytes
        time.sleep(1e-3)
    return 0
