# SPDX-License-Identifier: MIT
"""Times one side of a row, in each of its variants."""

import contextlib
import dataclasses
import math
import statistics
import threading
import time
from collections.abc import Iterator

import torch

from .. import GIB, MIB
from ..case import Facts
from ..job import Job, explain, require
from ..llama import Training
from ..shapes import SHAPES
from .sides import SIDES, Fam, Plain

WARM_UP_STEPS = 2
SAMPLE_SECONDS = 0.05
# The plain run goes on for so many steps, to have losses that the others can be compared with.
REFERENCE_STEPS = 24
# On a GPU the fastest kernels are not deterministic, and a deterministic run would be slower.
LOSS_TOLERANCE = 0.02
# Of the need. A tiny model's baselines lose more to rounding, and a dry run is to run them too.
DRY_SHARE = 0.85


class Trial:
    def __init__(self, job: Job, side: Plain, context_bytes: int) -> None:
        self._job, self._side, self._context_bytes = job, side, context_bytes
        self.losses: list[float] = []
        self.variants: list[Facts] = []

    def step(self) -> float:
        """Returns its time. Copies run across the steps' ends, so nothing waits for them there."""
        start = time.perf_counter()
        self.losses.append(self._side.step())
        return time.perf_counter() - start

    def warm_up(self) -> None:
        for _ in range(WARM_UP_STEPS):
            self._side.was_steady()
            self.step()

    def time_steps(self) -> Facts:
        """Steps in a row, all steady, and after a steady one."""
        wanted = self._job.sized(4, 1)
        times: list[float] = []
        follows_steady = self._side.was_steady()
        for _ in range(self._job.sized(20, 200)):
            seconds, is_steady = self.step(), self._side.was_steady()
            times = [*times, seconds] if follows_steady and is_steady else []
            follows_steady = is_steady
            if len(times) == wanted:
                return {"seconds": statistics.mean(times), "steps": times}
        self._job.failures.append(f"no {wanted} steps in a row have followed a plan")
        return {"unplanned_seconds": seconds}

    @contextlib.contextmanager
    def watching_memory(self, variant: Facts) -> Iterator[None]:
        device, done = self._job.device, threading.Event()
        samples = [device.held_bytes()]

        def watch() -> None:
            while not done.wait(SAMPLE_SECONDS):
                samples.append(device.held_bytes())

        device.module.reset_peak_memory_stats()
        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        held = variant["held_bytes"] = max(*samples, device.held_bytes()) - self._context_bytes
        variant["allocated_bytes"] = device.module.max_memory_allocated()
        if self._side.budget and held > self._side.budget + device.context_growth:
            self._job.failures.append(f"it held {held} bytes, in a budget of {self._side.budget}")

    def fastest(self) -> float:
        return min((v["seconds"] for v in self.variants if "seconds" in v), default=math.inf)

    def run(self, variants: list[Facts]) -> None:
        """A baseline's variants need more and more memory, so the first that fails is the last."""
        took = 0.0
        for done, variant in enumerate(variants):
            if done and not self._job.has_time(took / 2):
                self._job.note("untried", variants[done:])
                return
            start = time.monotonic()
            self.variants.append(variant)
            try:
                self._side.vary(variant)
                self.warm_up()
                with self.watching_memory(variant):
                    variant |= self.time_steps()
                variant |= self._side.facts(variant.get("seconds", math.inf) <= self.fastest())
            except torch.OutOfMemoryError as error:
                if isinstance(self._side, Fam):
                    raise
                variant["no_fit"] = explain(error)[:400]
                return
            finally:
                self._job.tell(facts={"variants": self.variants, "losses": self.printed_losses()})
            took = (time.monotonic() - start) if done else 0  # the first one pins the memory

    def printed_losses(self) -> list[str]:
        """JSON has no NaN."""
        return [repr(loss) for loss in self.losses]


def compare_losses(job: Job, losses: list[float], reference: str) -> None:
    require(all(map(math.isfinite, losses)), f"the losses are {losses}")
    expected = [float(loss) for loss in job.earlier.get(reference, {}).get("losses", [])]
    if reference == job.name or not losses:
        return
    require(expected, f"{reference} has no losses to compare with")
    pairs = list(zip(losses, expected, strict=False))
    worst = max(abs(found / wanted - 1) for found, wanted in pairs)
    job.note("against_plain", {"steps": len(pairs), "largest_relative_difference": worst})
    require(worst <= job.sized(LOSS_TOLERANCE, 0), f"a loss is {worst:.3g} off the plain run's")


def choose_budget(job: Job, reference: str, limit: dict[str, float]) -> int:
    if not limit:
        return 0
    if "gib" in limit and not job.dry:
        return int(limit["gib"] * GIB)
    share = limit.get("dry_share", DRY_SHARE) if job.dry else limit["share"]
    variants = job.earlier.get(reference, {}).get("variants", [])
    needs = [v["allocated_bytes"] for v in variants if "allocated_bytes" in v]
    require(needs, f"the budget is a share of the need, which {reference} has not measured")
    return int(max(needs) * share)


def measure(
    job: Job,
    *,
    model: str,
    kind: str,
    side: str,
    variants: list[Facts],
    reference: str,
    **limit: float,
) -> str:
    shape, context_bytes = SHAPES[job.sized(model, "tiny")], job.device.held_bytes()
    budget = choose_budget(job, reference, limit)
    job.tell(facts={"shape": dataclasses.asdict(shape), "budget_bytes": budget})
    job.note("context_bytes", context_bytes)
    start = time.monotonic()
    trainer = SIDES[side](job, Training(shape, kind, job.device.name), budget)
    job.note("setup_seconds", time.monotonic() - start)
    trial = Trial(job, trainer, context_bytes)
    # In layers. In a tiny model, several come to the same.
    counted = [v | {"checkpointed": round(v["checkpointed"] * shape.layers)} for v in variants]
    trial.run([v for index, v in enumerate(counted) if v not in counted[:index]])
    if reference == job.name and trial.fastest() < math.inf:
        while len(trial.losses) < job.sized(REFERENCE_STEPS, 8) and job.has_time():
            trial.step()
        job.note("losses", trial.printed_losses())
    compare_losses(job, trial.losses, reference)
    if job.dry:  # on a GPU, the time that it takes to bring the model back is better spent
        trainer.stack.close()
    return "; ".join(map(describe, trial.variants))


def describe(variant: Facts) -> str:
    name = f"{variant['checkpointed']} checkpointed" + ", kept" * ("keeps_weights" in variant)
    if "seconds" not in variant:
        return f"{name}: {'no fit' if 'no_fit' in variant else 'no plan'}"
    return f"{name}: {variant['seconds']:.3f} s, {variant['held_bytes'] / MIB:.0f} MiB"


def operators(job: Job) -> str:
    """The host's time for each operator, in a model so narrow that the host sets the pace."""
    shape = SHAPES[job.sized("narrow", "tiny")]
    threads: set[int] = set()

    def median_step(kind: type[Plain], budget: int) -> tuple[Plain, float]:
        side = kind(job, Training(shape, "bf16", job.device.name), budget)
        hook = next(side.training.parameters()).register_hook(  # type: ignore[no-untyped-call]
            lambda _: threads.add(threading.get_ident())
        )
        trial = Trial(job, side, 0)
        with side.stack, hook:
            times = [trial.step() for _ in range(job.sized(40, 4))]
        return side, statistics.median(times[len(times) // 2 :])

    _, before = median_step(Plain, 0)
    fam, managed = median_step(Fam, job.sized(GIB, GIB // 64))
    _, after = median_step(Plain, 0)
    assert isinstance(fam, Fam)
    stats = fam.tiers.stats()
    job.note("stats", dataclasses.asdict(stats))
    job.note("step_seconds", {"before": before, "in_the_block": managed, "after": after})
    require(threading.get_ident() not in threads, "backward has not run on autograd's thread")
    require(stats.operators, "the block has seen no operator")
    count = stats.operators / stats.steps
    microseconds = (managed - min(before, after)) / count * 1e6
    job.note("microseconds_per_operator", microseconds)
    return f"{microseconds:.2f} µs for each of {count:.0f} operators (aim: 2)"
