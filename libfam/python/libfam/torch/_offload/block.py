# SPDX-License-Identifier: MIT
"""The offload block."""

import contextlib
import errno
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Literal, Self, get_args

import torch
from torch.optim import Optimizer

from ... import _core
from ..._errors import Error, error
from ..._tier import Tier
from . import escapes, shim, slices
from .aliases import storage_of
from .backward.updater import Updater, updating
from .state import Named, State, adopt
from .stats import Stats

Policy = Literal["planned", "swap", "lru"]
Update = Literal["step", "backward"]

_claims_lock = threading.Lock()
_claimed: set[int] = set()  # the ids of the models and parameters that open blocks have


class OffloadWarning(RuntimeWarning):
    """Something is used outside HBM. Results are not affected."""


@contextlib.contextmanager
def _claim(state: State) -> Iterator[None]:
    # This also keeps them alive, and so their ids unique.
    named: list[tuple[str, object]] = [("the model", state.model)]
    named += [(repr(name), parameter) for name, parameter in state.parameters()]
    ids = {id(value) for _, value in named}
    with _claims_lock:
        for name, value in named:
            if id(value) in _claimed:
                raise error(
                    errno.EBUSY,
                    f"{name} is in an offload block already, and blocks on one model cannot be "
                    "nested or concurrent; leave that block first",
                )
        _claimed.update(ids)
    try:
        yield
    finally:
        with _claims_lock:
            _claimed.difference_update(ids)


def _size(what: str, size: int | str) -> int:
    try:
        return _core.parse_size(size)
    except Error as cause:
        raise error(errno.EINVAL, f"{what}: {cause.strerror}") from None


def _label_for(name: str) -> str:
    return ascii(name)[1:-1]


class Offload:
    """A context manager that offload() makes. It can be entered once."""

    def __init__(
        self,
        state: State,
        tiers: Sequence[Tier],
        hbm: int,
        slab: int,
        policy: Policy,
        strict: bool,
        fabric: _core.Fabric | None,
        update: Update,
    ) -> None:
        self._state: State | None = state
        self._hbm = hbm
        self._tiers: list[tuple[str, int, int, str | os.PathLike[str] | None, int]] = [
            ("hbm", hbm, 0, None, 0)
        ]
        for tier in tiers:
            link = 0 if tier.link is None else _size("a tier's link", tier.link)
            size = _size("a tier's budget", tier.budget)
            self._tiers.append((tier.kind, size, tier.node, tier.directory, link))
        self._settings = (slab, policy, strict)
        self._fabric = fabric
        self._update = update
        self._updater: Updater | None = None
        self._session: _core.Session | None = None
        self._cleanup = contextlib.ExitStack()
        self._warned: set[str] = set()
        self._thread = 0
        self._unmanaged_before_update = 0
        self._unmanaged_in_backward = 0  # of this step's updates there
        self._steps_to_label = 0
        self._gradients: list[Named] = []  # each one's label, and its parameter

    def __enter__(self) -> Self:
        state = self._state
        if state is None or self._session is not None:
            raise error(errno.EBUSY, "this offload block was entered before; call offload() again")
        state.check()
        shim.load()
        with contextlib.ExitStack() as stack:
            stack.enter_context(_claim(state))
            stack.enter_context(escapes.guarded())
            stack.enter_context(slices.within(self._hbm, "cpu"))
            fabric = self._fabric or stack.enter_context(_core.Fabric())
            session = _core.open_session(fabric, self._tiers, *self._settings)
            stack.callback(session.close)
            self._session, self._thread = session, threading.get_ident()
            self._adopt(state)
            stack.enter_context(shim.observing())
            for optimizer in state.optimizers:
                stack.enter_context(optimizer.register_step_pre_hook(self._before_update))
                stack.enter_context(optimizer.register_step_post_hook(self._after_update))
            if self._update == "backward":
                self._updater = stack.enter_context(updating(state, self._update_in_backward))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        was_open = self._opened().is_open  # it is not in a forked child
        self._cleanup.close()
        updater, self._updater, self._state, self._gradients = self._updater, None, None, []
        if kind is None and was_open:
            if updater is not None:
                updater.check_stepped()
            self._raise_failure()
            self._warn_of_excess()

    def stats(self) -> Stats:
        """The counts so far, or the last ones if the block has ended."""
        return Stats(**self._opened().stats())

    def step(self) -> None:
        """End a step of a loop that has no optimizer, such as one of inference."""
        self._raise_failure()
        self._end_step()

    def paused(self) -> contextlib.AbstractContextManager[None]:
        """A context in which nothing moves, so that system calls may use any tensor's address."""
        return escapes.paused(self._opened())

    def save_recording(self, path: str | os.PathLike[str]) -> None:
        """Write the last whole step to a file, for `famctl report` and `famctl budget`."""
        self._opened().save_recording(path)

    def _opened(self) -> _core.Session:
        if self._session is None:
            raise error(errno.EINVAL, "the offload block has not begun; use it in a `with`")
        return self._session

    @contextlib.contextmanager
    def _update_in_backward(self) -> Iterator[None]:
        before = self._opened().unmanaged_bytes
        yield
        self._unmanaged_in_backward += self._opened().unmanaged_bytes - before

    def _before_update(self, *_: object) -> None:
        session = self._opened()
        self._raise_failure()
        self._unmanaged_before_update = session.unmanaged_bytes - self._unmanaged_in_backward
        # Each step has new ones, so this is kept quicker than _label().
        plain = {
            gradient.data_ptr(): label
            for label, parameter in self._gradients
            if type(gradient := parameter.grad) is torch.Tensor and gradient.layout == torch.strided
        }
        if session.is_open:
            session.label(list(plain), list(plain.values()))

    def _after_update(self, optimizer: Optimizer, *_: object) -> None:
        session, state = self._opened(), self._state
        if state is None or not session.is_open or optimizer is not state.optimizers[-1]:
            return
        if threading.get_ident() != self._thread:
            self._warn("thread", "another thread trains the model; enter the block in that one")
        elif session.is_paused:
            self._warn(
                "paused",
                "a step ran during paused(), outside the budget; see to it that "
                "no thread trains then, or save with torch.save, which needs no pause",
            )
        elif session.unmanaged_bytes != self._unmanaged_before_update:
            # Such as state that was loaded, or a parameter whose NumPy array has gone. If the
            # tiers are full, the next step says so: this one is complete, and must not raise.
            with contextlib.suppress(Error):
                self._adopt(state)
        self._unmanaged_in_backward = 0
        if self._steps_to_label:
            self._steps_to_label -= 1
            self._label(state.tensors())
        self._end_step()

    def _end_step(self) -> None:
        session = self._opened()
        session.end_step()
        if session.is_open:
            self._warn_of_excess()

    def _adopt(self, state: State) -> None:
        tensors = state.tensors()
        if left := adopt(tensors):
            self._warn(
                "shared",
                f"{len(left)} tensors, such as {left[0]!r}, share their memory with an array or "
                "a process, and are not offloaded; drop the arrays, or give the model clones",
            )
        self._label(tensors)
        self._gradients = [(_label_for(f"{n}.grad"), p) for n, p in state.parameters() if p.is_leaf]
        # An optimizer makes its state in its first update.
        self._steps_to_label = 1

    def _label(self, tensors: Sequence[Named]) -> None:
        session = self._opened()
        storages = [(name, storage_of(tensor)) for name, tensor in tensors]
        named = {storage.data_ptr(): name for name, storage in storages if storage is not None}
        if session.is_open:
            session.label(list(named), [_label_for(name) for name in named.values()])

    def _raise_failure(self) -> None:
        if failure := self._opened().take_failure():
            raise torch.OutOfMemoryError(failure)

    def _warn_of_excess(self) -> None:
        if "excess" not in self._warned and (stats := self.stats()).excess_operators:
            self._warn(
                "excess",
                f"an operator did not fit in the {_core.format_size(self._hbm)} of HBM, and used "
                "some operands where they lay; the largest so far needs "
                f"{_core.format_size(stats.largest_operator_bytes)}",
            )

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(f"libfam: {message}", OffloadWarning, stacklevel=2)


def offload(
    model: torch.nn.Module,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    hbm: int | str = "512MiB",
    *,
    strict: bool = False,
    lower: Sequence[Tier] | None = None,
    policy: Policy = "planned",
    slab: int | str | None = None,
    fabric: _core.Fabric | None = None,
    update: Update = "step",
) -> Offload:
    """Keep what this thread computes within `hbm`, for the length of a `with` block.

    optimizer: a step ends with its `step()`, or with that of the last of several.
    strict: make tensors outside HBM inaccessible, and raise if an operator does not fit.
    lower: the tiers below HBM, fastest first. By default, the machine's ordinary memory.
    policy: "planned" moves ahead of need; "swap" and "lru" move on demand.
    slab: the unit in which small tensors move.
    fabric: by default that of `libfam.Fabric()`, which is private if none is running.
    update: "backward" updates each parameter, and frees its gradient, once that is complete.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"the model is a {type(model).__name__}; give a torch.nn.Module")
    optimizers = [] if optimizer is None else [optimizer]
    if isinstance(optimizer, list | tuple):
        optimizers = list(optimizer)
    checked = [each for each in optimizers if isinstance(each, Optimizer)]
    if len(checked) != len(optimizers):
        raise TypeError("the optimizer is none of torch.optim's; give an Optimizer, or a list")
    if lower is None:
        lower = [Tier("ddr", os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))]
    if not all(isinstance(tier, Tier) for tier in lower):
        raise TypeError("`lower` holds something else than tiers; give a list of libfam.Tier")
    if update not in get_args(Update):
        raise error(errno.EINVAL, f"update: {update!r} is unknown; choose 'step' or 'backward'")
    slab_size = 0 if slab is None else _size("slab", slab)
    state = State(model, checked)
    return Offload(state, lower, _size("hbm", hbm), slab_size, policy, bool(strict), fabric, update)
