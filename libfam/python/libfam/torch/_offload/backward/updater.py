# SPDX-License-Identifier: MIT
"""Follows a block's training loop, and updates its parameters during backward.

For the length of each backward pass of the block's thread, every parameter has a hook that runs
when its gradient is complete. Hooks are added anew each time, so that they come after the
program's own, and cover what was unfrozen or added meanwhile. They run on autograd's thread for
the device, one at a time, while the block's thread waits in backward(); so nothing needs a lock.

A pass is refused when the first gradient of a parameter arrives, which is before any update. So a
pass through some other model is never refused.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.optim import Optimizer
from torch.utils.checkpoint import CheckpointFunction

from ...._errors import Error
from ..state import State
from ..wrapping import Call, Wrappers
from . import refusals
from .early_step import EarlyStep
from .freed import FreedGradient
from .readers import SavedTensors, UpdatedParameters, still_needed
from .reentrant import ParameterUses, shared_ids
from .refusals import refusal

Around = Callable[[], contextlib.AbstractContextManager[None]]
Member = tuple[str, torch.Tensor, Optimizer, dict[str, Any]]  # the last is the parameter's group

_NO_ACCUMULATION = "call step() after each backward()"

_updaters: dict[int, "Updater"] = {}  # by the thread of their block


class _Pass:
    """One call of backward(), with those that reentrant checkpoints make inside it."""

    def __init__(self, roots: Sequence[Any], obstacle: Error | None) -> None:
        self.obstacle = obstacle
        self.updated = UpdatedParameters()
        self.graphs = [SavedTensors(roots)]  # then those of the nested calls that are running
        self.steps: dict[Optimizer, EarlyStep] = {}

    @contextlib.contextmanager
    def nested(self, roots: Sequence[Any]) -> Iterator[None]:
        graph = SavedTensors(roots)
        self.graphs = [*self.graphs, graph]
        try:
            with self.updated:  # a mode is off inside the call of backward() that it has seen
                yield
        finally:
            self.graphs = [each for each in self.graphs if each is not graph]


class Updater:
    def __init__(self, state: State, around: Around) -> None:
        self._state = state
        self._around = around
        self._names: dict[int, str] = {}
        self._pending: dict[Optimizer, EarlyStep] = {}  # those that await step()
        self._forward_guard = contextlib.ExitStack()
        self._lacked_step = False
        self.has_checkpoints = False  # whether the block has run a reentrant one
        self.running: _Pass | None = None

    def members(self) -> list[Member]:
        found = [
            (parameter, optimizer, group)
            for optimizer in self._state.optimizers
            for group in optimizer.param_groups
            for parameter in group["params"]
            if parameter.requires_grad
        ]
        if any(id(parameter) not in self._names for parameter, _, _ in found):
            self._names = {id(parameter): name for name, parameter in self._state.parameters()}
        return [(self._names[id(each[0])], *each) for each in found]

    def check(self, members: Sequence[Member]) -> None:
        for optimizer in self._state.optimizers:
            refusals.check_pre_hooks(optimizer)
            for group in optimizer.param_groups:
                refusals.check_group(group)
        seen = set()
        for name, parameter, _, _ in members:
            refusals.check_parameter(name, parameter)
            if id(parameter) in seen:
                raise refusal(f"{name!r} cannot be in the optimizers twice")
            seen.add(id(parameter))

    def _obstacle(
        self, members: Sequence[Member], roots: Sequence[Any], keeps_graph: bool
    ) -> Error | None:
        if self._pending:
            cause = "a second backward before step() cannot accumulate gradients"
            return refusal(cause, _NO_ACCUMULATION)
        if keeps_graph:
            return refusal("retain_graph and create_graph would keep a graph of stale parameters")
        if self.has_checkpoints and (shared := shared_ids(roots)):
            for name in (name for name, parameter, _, _ in members if id(parameter) in shared):
                return refusals.two_gradients(name)
        try:
            self.check(members)
        except Error as found:
            return found
        return None

    @contextlib.contextmanager
    def backward(self, roots: Sequence[Any], keeps_graph: bool) -> Iterator[None]:
        members = self.members()
        self.running = running = _Pass(roots, self._obstacle(members, roots, keeps_graph))
        hooks = []
        try:
            for member in members:
                name = member[0]
                parameter: Any = member[1]  # whose hooks PyTorch has left untyped
                if type(parameter.grad) is FreedGradient:
                    hooks.append(parameter.register_hook(functools.partial(self._stale, name)))
                complete = functools.partial(self._complete, running, member)
                hooks.append(parameter.register_post_accumulate_grad_hook(complete))
            with running.updated:
                yield
        except BaseException as failure:
            _note_failure(running, failure)
            raise
        finally:
            for hook in hooks:
                hook.remove()
            self.running = None
            self._await_steps(running)

    def _stale(self, name: str, _: torch.Tensor) -> None:
        assert self.running is not None
        raise self.running.obstacle or _not_cleared(name)

    def _complete(self, running: _Pass, member: Member, _: torch.Tensor) -> None:
        name, parameter, optimizer, group = member
        if running.obstacle is not None:
            raise running.obstacle
        with torch._C.DisableTorchFunction():
            if parameter.grad is None:
                return  # a hook of the program has taken it
            if (twin := running.updated.name_of(parameter)) is not None:
                raise refusal(f"{twin!r} and {name!r} cannot share memory", "tie them as one")
            for graph in running.graphs:
                if (reader := graph.reader_of(parameter)) is not None:
                    raise still_needed(repr(name), f"{reader}, which has it detached")
            if optimizer not in running.steps:
                running.steps[optimizer] = EarlyStep(optimizer)
            with self._around():
                running.steps[optimizer].update(name, parameter, group)
            running.updated.add(name, parameter)

    def _await_steps(self, ended: _Pass) -> None:
        if steps := {optimizer: step for optimizer, step in ended.steps.items() if step.updated}:
            self._pending = steps
            # A hook on the model itself would go into its copies and pickles.
            guard = torch.nn.modules.module.register_module_forward_pre_hook(self._before_forward)
            self._forward_guard.enter_context(guard)

    def _before_forward(self, module: torch.nn.Module, _: object) -> None:
        for parameter in module.parameters(recurse=False):
            if any(id(parameter) in step.updated for step in list(self._pending.values())):
                raise refusal(
                    f"{self._names[id(parameter)]!r} is updated already, and a forward pass uses "
                    "it before step(), as for a second backward that accumulates gradients",
                    _NO_ACCUMULATION,
                )

    def before_state_dict(self, optimizer: Optimizer) -> None:
        if optimizer in self._pending:
            raise refusal(
                "state_dict() between backward and step() would have the updated state",
                "call it after step()",
            )

    def before_step(
        self, optimizer: Optimizer, arguments: Sequence[Any], options: dict[str, object]
    ) -> None:
        step = self._pending.get(optimizer)
        try:
            if any(value is not None for value in (*arguments[1:], *options.values())):
                raise refusal("step() cannot take a closure", "call backward() before step()")
            refusals.check_pre_hooks(optimizer)
            if step is not None:
                step.check()
            for parameter in (p for group in optimizer.param_groups for p in group["params"]):
                is_new = step is not None and id(parameter) in step.updated
                if not is_new and isinstance(freed := parameter.grad, FreedGradient):
                    raise _not_cleared(freed.parameter_name)
        except Error:
            self.end_step(optimizer)
            raise
        if step is not None:
            step.hide()

    def end_step(self, optimizer: Optimizer, *_: object) -> None:
        if (step := self._pending.pop(optimizer, None)) is not None:
            step.finish()
        if not self._pending:
            self._forward_guard.close()

    def close(self) -> None:
        self._lacked_step = any(step.is_whole for step in self._pending.values())
        for optimizer in self._state.optimizers:
            self.end_step(optimizer)
        for _, parameter in self._state.parameters():
            if parameter.is_leaf and isinstance(parameter.grad, FreedGradient):
                parameter.grad = None

    def check_stepped(self) -> None:
        """For after the block, unless an exception has ended it."""
        if self._lacked_step:
            cause = "the last backward has updated the parameters, and no step() followed"
            raise refusal(cause, _NO_ACCUMULATION)


def _not_cleared(name: str) -> Error:
    return refusal(
        f"the last step's gradient of {name!r} is freed, and cannot be accumulated or used again",
        "call zero_grad() after each step()",
    )


def _note_failure(failed: _Pass, failure: BaseException) -> None:
    for step in failed.steps.values():
        step.is_whole = False
    if count := sum(len(step.updated) for step in failed.steps.values()):
        if isinstance(failure, RuntimeError) and "by an inplace operation" in str(failure):
            raise still_needed("a parameter", "a node that saved it or its storage") from failure
        failure.add_note(f'libfam: update="backward" had updated {count} parameters by then')


def _running_backward(run: Call) -> Call:
    @functools.wraps(run)
    def wrapper(roots: Sequence[Any], *arguments: object, **options: object) -> object:
        with contextlib.ExitStack() as stack:
            if torch._C._current_graph_task_id() != -1:
                # A nested pass may be on autograd's thread, which does not tell whose it is.
                for running in filter(None, [each.running for each in list(_updaters.values())]):
                    stack.enter_context(running.nested(roots))
            elif options.get("accumulate_grad") and (own := _updaters.get(threading.get_ident())):
                _, retain_graph, create_graph, *_ = arguments
                stack.enter_context(own.backward(roots, bool(retain_graph or create_graph)))
            return run(roots, *arguments, **options)

    return wrapper


def _checkpointing(forward: Call) -> Call:
    @functools.wraps(forward)
    def wrapper(node: object, *arguments: object) -> object:
        if (updater := _updaters.get(threading.get_ident())) is None:
            return forward(node, *arguments)
        updater.has_checkpoints = True
        with ParameterUses() as uses:
            vars(node)["libfam_uses"] = uses
            return forward(node, *arguments)

    return staticmethod(wrapper)


def _scaling(scale: Call) -> Call:
    @functools.wraps(scale)
    def wrapper(scaler: torch.amp.GradScaler, *arguments: object, **options: object) -> object:
        if scaler.is_enabled() and threading.get_ident() in _updaters:
            raise refusal(
                "a GradScaler cannot check all gradients before the first update",
                "train in bfloat16, which needs no scaler",
            )
        return scale(scaler, *arguments, **options)

    return wrapper


def _replicating(pre_forward: Call) -> Call:
    """The block may have been given the module inside the DistributedDataParallel."""

    @functools.wraps(pre_forward)
    def wrapper(replica: torch.nn.Module, *arguments: object, **options: object) -> object:
        if updater := _updaters.get(threading.get_ident()):
            ours = {id(parameter) for _, parameter, _, _ in updater.members()}
            if not ours.isdisjoint(map(id, replica.parameters())):
                raise refusals.parallel_refusal("DistributedDataParallel")
        return pre_forward(replica, *arguments, **options)

    return wrapper


_wrappers = Wrappers(
    [
        # Not backward itself, which the program may have imported by name.
        (torch.autograd, "_engine_run_backward", _running_backward),
        (CheckpointFunction, "forward", _checkpointing),
        (torch.amp.GradScaler, "scale", _scaling),
        (torch.nn.parallel.DistributedDataParallel, "_pre_forward", _replicating),
    ]
)


@contextlib.contextmanager
def updating(state: State, around: Around) -> Iterator[Updater]:
    """Must come after the block's own hooks. Each parameter's update runs in an `around()`."""
    if not state.optimizers:
        raise refusal("the block must know the optimizer", "give it to offload()")
    refusals.check_model(state.model)
    for optimizer in state.optimizers:
        refusals.check_kind(optimizer)
    updater, thread = Updater(state, around), threading.get_ident()
    updater.check(updater.members())
    with contextlib.ExitStack() as stack:
        stack.enter_context(_wrappers.installed())
        for optimizer in state.optimizers:
            stack.enter_context(optimizer.register_state_dict_pre_hook(updater.before_state_dict))
            stack.enter_context(optimizer.register_step_pre_hook(updater.before_step))
            hook = stack.enter_context(optimizer.register_step_post_hook(updater.end_step))
            # The program's own hooks must find the step finished.
            hooks: Any = optimizer._optimizer_step_post_hooks
            hooks.move_to_end(hook.id, last=False)
        _updaters[thread] = updater
        try:
            yield updater
        finally:
            del _updaters[thread]
            updater.close()
