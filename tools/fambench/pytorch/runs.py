# SPDX-License-Identifier: MIT
"""Training runs, each in a process of its own, that take turns."""

import contextlib
import ctypes
import dataclasses
import itertools
import multiprocessing
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal, TypeVar

import cgroup
import disk
import libfam.torch
import torch
from workloads import make_trainer

Policy = Literal["planned", "swap", "lru"]
Result = TypeVar("Result")

DEADLINE_SECONDS = 900
LEARNING_STEPS = 2  # the first makes the optimizer's state, and so is unlike the rest
VARYING_LEARNING_STEPS = 30
MAX_STEPS_TO_PLAN = 200
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


class Failure(Exception):
    """A run has failed, or has broken a rule of the benchmark."""


class Infeasible(Failure):
    """An operator does not fit the budget."""


@dataclass(frozen=True)
class Setting:
    workload: str
    threads: int
    budget: int = 0  # 0 for plain PyTorch
    policy: Policy = "planned"
    link: int | None = None
    segment: int = 0  # blocks to a checkpoint
    lengths: tuple[float, float] = (1, 1)  # the range of a batch's, as shares of the longest
    cap: int = 0  # on the process's memory
    directory: Path | None = None  # of the lower tier, or of the tensors that the kernel pages

    @property
    def varies(self) -> bool:
        return self.lengths[0] != self.lengths[1]


@dataclass(frozen=True)
class Sample:
    """Of one step."""

    seconds: float
    bytes_moved: float = 0
    stall_seconds: float = 0


def require(condition: bool, message: str) -> None:
    if not condition:
        raise Failure(message)


class Training:
    """The part in the run's process."""

    def __init__(self, setting: Setting, stack: contextlib.ExitStack) -> None:
        # By default malloc gives large blocks back, and plain PyTorch would pay for page faults.
        if not setting.cap:
            libc = ctypes.CDLL(None)
            libc.mallopt(M_MMAP_MAX, 0)
            libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        torch.set_num_threads(setting.threads)
        self.setting = setting
        self.trainer = make_trainer(setting.workload, setting.segment)
        self.history: list[float] = []
        self.lengths = random.Random(0)
        self.tiers: libfam.torch.Offload | None = None
        if setting.budget:
            lower = libfam.Tier("ddr", "16GiB", link=setting.link)
            if setting.directory:
                lower = libfam.Tier("file", "16GiB", directory=setting.directory)
            block = libfam.torch.offload(
                self.trainer.model,
                self.trainer.optimizer,
                hbm=setting.budget,
                strict=True,
                lower=[lower],
                policy=setting.policy,
            )
            self.tiers = stack.enter_context(block)
        elif setting.directory:
            disk.page_to(setting.directory, self.trainer.optimizer)
            self.trainer = dataclasses.replace(self.trainer, keeps_gradients=True)

    def step(self) -> None:
        self.history.append(self.trainer.step(self.lengths.uniform(*self.setting.lengths)))

    def is_steady(self, before: libfam.torch.Stats, after: libfam.torch.Stats) -> bool:
        """Whether every step followed a plan. One that fits in HBM has none, and nor has LRU."""
        planned = after.planned_steps - before.planned_steps == after.steps - before.steps
        return planned or after.bytes_moved == before.bytes_moved or self.setting.policy == "lru"

    def warm_up(self) -> bool:
        """Takes a step, and says whether the run is ready to be timed."""
        require(len(self.history) < MAX_STEPS_TO_PLAN, "the pool follows no plan")
        before = self.tiers and self.tiers.stats()
        self.step()
        if self.setting.varies:
            return len(self.history) >= VARYING_LEARNING_STEPS
        return len(self.history) > LEARNING_STEPS and (
            not before or self.is_steady(before, self.stats())
        )

    def turn(self) -> Sample:
        # During the others' turns, planned moves go on and caches go cold. A step that is not timed
        # undoes both.
        self.step()
        before = self.tiers and self.tiers.stats()
        start = time.perf_counter()
        self.step()
        seconds = time.perf_counter() - start
        if not (self.tiers and before):
            return Sample(seconds)
        after = self.tiers.stats()
        outside = (after.touches, after.excess_bytes, after.unmanaged_bytes)
        require(not any(outside), f"operands were used outside HBM: {after}")
        require(after.peak_hbm_bytes <= self.setting.budget, f"the budget was passed: {after}")
        is_steady = self.setting.varies or self.is_steady(before, after)
        require(is_steady, f"a timed step followed no plan: {after}")
        moved = after.bytes_moved - before.bytes_moved
        return Sample(seconds, moved, after.stall_seconds - before.stall_seconds)

    def peak_bytes(self) -> int:
        """Of the model, and by PyTorch's own profiler, of what its first two steps allocate."""
        model = self.trainer.model
        size = sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            self.step()
            self.step()
        events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns())
        return size + int(max(itertools.accumulate(event.nbytes() for event in events)))

    def losses(self, least: int = 0) -> list[float]:
        while len(self.history) < least:
            self.step()
        return self.history

    def stats(self) -> libfam.torch.Stats:
        assert self.tiers
        return self.tiers.stats()

    def save_recording(self, path: Path) -> None:
        assert self.tiers
        self.tiers.save_recording(path)


def serve(setting: Setting, pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()
    with contextlib.suppress(KeyboardInterrupt, EOFError), contextlib.ExitStack() as stack:
        training = None
        while True:
            method, arguments = pipe.recv()
            try:
                training = training or Training(setting, stack)
                pipe.send(method(training, *arguments))
            except torch.OutOfMemoryError as error:
                pipe.send(Infeasible(str(error)))
            except (Failure, libfam.Error) as error:
                pipe.send(Failure(f"{setting}: {error}"))


class Run:
    def __init__(self, setting: Setting, pipe: Connection) -> None:
        self.setting = setting
        self.samples: list[Sample] = []
        self._pipe = pipe

    def call(self, method: Callable[..., Result], *arguments: object) -> Result:
        """Runs a method of Training."""
        self._pipe.send((method, arguments))
        require(self._pipe.poll(DEADLINE_SECONDS), f"{self.setting} gave no answer in time")
        try:
            result: Result | Failure = self._pipe.recv()
        except EOFError:
            raise Failure(f"{self.setting} has died") from None
        if isinstance(result, Failure):
            raise result
        return result


@contextlib.contextmanager
def started(setting: Setting) -> Iterator[Run]:
    """By fork, which is safe because this process computes nothing.

    One with a cap begins afresh, since memory that it had inherited would not count.
    """
    with contextlib.ExitStack() as stack:
        group = stack.enter_context(cgroup.capped(setting.cap)) if setting.cap else None
        ours, theirs = multiprocessing.Pipe()
        stack.callback(ours.close)
        context = (
            multiprocessing.get_context("spawn") if group else multiprocessing.get_context("fork")
        )
        process = context.Process(target=serve, args=(setting, theirs, ours), daemon=True)
        process.start()
        stack.callback(process.join, DEADLINE_SECONDS)
        stack.callback(process.kill)
        theirs.close()
        if group:
            (group / "cgroup.procs").write_text(str(process.pid))
        yield Run(setting, ours)


def warm_up(runs: list[Run]) -> None:
    """Gives all the same steps, until each is ready."""
    while not all([run.call(Training.warm_up) for run in runs]):
        pass


def alternate(plain: Run, others: list[Run], rounds: int) -> None:
    """Gives each run new samples, one from each round, and checks that all compute the same."""
    # The plain run is in the middle, since the machine's speed drifts.
    runs = [*others[::2][::-1], plain, *others[1::2]]
    warm_up(runs)
    for run in runs:
        run.samples = []
    for number in range(rounds):
        for run in reversed(runs) if number % 2 else runs:
            run.samples.append(run.call(Training.turn))
    histories = [run.call(Training.losses) for run in others]
    expected = plain.call(Training.losses, max(map(len, histories), default=0))
    for run, losses in zip(others, histories, strict=True):
        require(
            losses == expected[: len(losses)], f"{run.setting} has other losses than a plain run"
        )
