# SPDX-License-Identifier: MIT
"""What is compared with what. Documentation/benchmarks.md gives the method."""

import contextlib
import dataclasses
import json
import math
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cgroup
import disk
from runs import (
    DEADLINE_SECONDS,
    Infeasible,
    Policy,
    Run,
    Setting,
    Training,
    alternate,
    require,
    started,
)

Row = dict[str, Any]

CASES = ("capped", "quarter", "swap", "lru", "varying", "roomy", "checkpointing", "sweep")
# The others make no sense for that workload, or would take it too long.
CASES_OF = {
    "smollm2": {"capped", "quarter", "swap", "roomy"},
    "gpt": set(CASES) - {"capped"},
    "gpt-wide": {"quarter", "roomy"},
    "resnet": set(CASES) - {"capped", "varying"},
    "crumbs": {"roomy"},
    "tiny": set(CASES),
}
MOST_ROUNDS = {"smollm2": 3}  # its steps take seconds, and vary little
LINKS = (500_000_000, 1_000_000_000, 2_000_000_000, 4_000_000_000)  # bytes a second
LINK = LINKS[1]  # unless a case says otherwise
POLICIES: tuple[Policy, ...] = ("planned", "swap", "lru")
SWEEP = (1.0, 0.7, 0.4, 0.25, 0.15, 0.1)
SHORT_ROUNDS = 5  # for all but the targets
SEGMENTS = (1, 2, 3)  # blocks to a checkpoint
PLAIN = "plain PyTorch"
MIB = 2**20
RUNTIME = 384 * MIB  # of a cap, what Python, PyTorch and transformers take for themselves
FAMCTL = Path(__file__).resolve().parents[3] / "build/bin/famctl"


def skipped(case: str, against: str, why: str) -> Row:
    row = {"case": case, "unit": "ms", "fam": None, "baseline": None, "baseline_name": against}
    return row | {"ratio": None, "note": f"skipped: {why}"}


def median(run: Run, field: str = "seconds") -> float:
    return float(statistics.median(getattr(sample, field) for sample in run.samples))


def spread(run: Run) -> str:
    times = [sample.seconds * 1e3 for sample in run.samples]
    return f"{min(times):.0f} to {max(times):.0f} ms"


def paired(fam: Run, baseline: Run) -> float:
    """The median of each round's own ratio, which a drift of the machine's speed changes less."""
    rounds = zip(fam.samples, baseline.samples, strict=True)
    return statistics.median(theirs.seconds / ours.seconds for ours, theirs in rounds)


def bound(run: Run, budget: int, disk_speeds: tuple[float, float] | None = None) -> float | None:
    """The share of full speed that no plan could pass, for a step that the run has recorded."""
    with tempfile.TemporaryDirectory() as directory:
        run.call(Training.save_recording, path := Path(directory, "step.json"))
        recording = json.loads(path.read_text())
    # Not by what the pool measured, which would excuse a slow mover.
    tier = recording["step"]["tiers"][1]
    tier["in"]["bandwidth"], tier["out"]["bandwidth"] = disk_speeds or (run.setting.link,) * 2
    answer = subprocess.check_output(
        [FAMCTL, "budget", "-", "--at", str(budget), "--json"],
        input=json.dumps(recording).encode(),
        timeout=DEADLINE_SECONDS,
    )
    row = next(row for row in json.loads(answer)["rows"] if row["policy"] == "bound")
    return None if row["infeasible"] else float(row["speed"])


class Bench:
    """The cases of one workload, which share a plain run and its need."""

    def __init__(self, setting: Setting, rounds: int, stack: contextlib.ExitStack) -> None:
        self.setting = dataclasses.replace(setting, link=LINK)
        self.rounds = min(rounds, MOST_ROUNDS.get(setting.workload, rounds))
        self.short_rounds = min(self.rounds, SHORT_ROUNDS)
        self.need = self.peak(segment=0)
        self.plain = stack.enter_context(started(setting))

    def peak(self, segment: int) -> int:
        with started(dataclasses.replace(self.setting, segment=segment)) as run:
            return run.call(Training.peak_bytes)

    def start(self, stack: contextlib.ExitStack, **changes: Any) -> Run:  # noqa: ANN401
        return stack.enter_context(started(dataclasses.replace(self.setting, **changes)))

    def row(self, case: str, fam: Run | None, baseline: Run, name: str, note: str = "") -> Row:
        if fam:
            note += f"{spread(fam)} against {spread(baseline)}, "
            note += f"{paired(fam, baseline):.3f} by rounds; "
            note += f"moves {median(fam, 'bytes_moved') / MIB:.0f} MiB a step, "
            note += f"stalls {median(fam, 'stall_seconds') * 1e3:.0f} ms"
        if baseline.setting.budget:
            note += f"; the baseline {median(baseline, 'bytes_moved') / MIB:.0f} MiB "
            note += f"and {median(baseline, 'stall_seconds') * 1e3:.0f} ms"
        return {
            "case": f"{self.setting.workload}, {case}",
            "unit": "ms",
            "fam": fam and median(fam) * 1e3,
            "baseline": median(baseline) * 1e3,
            "baseline_name": name,
            "ratio": fam and median(baseline) / median(fam),
            "note": note,
        }

    def point(self, policy: str, budget: int, run: Run | None) -> Row:
        """The keys that `famctl plot` draws."""
        speeds = [median(self.plain) / sample.seconds for sample in run.samples] if run else []
        return {
            "workload": self.setting.workload,
            "policy": policy,
            "budget_fraction": round(budget / self.need, 4),
            "speed": run and median(self.plain) / median(run),
            "speed_low": min(speeds, default=None),
            "speed_high": max(speeds, default=None),
        }

    def bound_row(self, case: str, fam: Run, speed: float | None, name: str) -> Row:
        least = median(self.plain) / (speed or math.nan)
        row = self.row(case, fam, self.plain, name)
        note = f"computed: {speed:.3f} of plain PyTorch's speed"
        return row | {"baseline": least * 1e3, "ratio": least / median(fam), "note": note}

    def capped(self, directory: Path) -> Iterator[Row]:
        cap = max(self.need // 2, RUNTIME + self.need // 4)
        case, paging = f"a cap of {cap / MIB:.0f} MiB, on a disk", "the kernel's paging"
        try:
            with cgroup.capped(cap):
                speeds = disk.speeds(directory, self.need)
        except OSError as error:
            yield skipped(f"{self.setting.workload}, {case}", paging, f"no cap or no disk: {error}")
            return
        with contextlib.ExitStack() as stack:
            fam = self.start(stack, cap=cap, directory=directory, budget=cap - RUNTIME)
            kernel = self.start(stack, cap=cap, directory=directory)
            alternate(self.plain, [fam, kernel], self.short_rounds)
            speed = bound(fam, cap - RUNTIME, speeds)
        note = f"need {self.need / MIB:.0f} MiB, budget {fam.setting.budget / MIB:.0f} MiB; "
        yield self.row(case, fam, kernel, paging, note)
        yield self.row(case, fam, self.plain, f"{PLAIN} without a cap")
        name = f"the bound at {speeds[0] / 1e9:.1f} GB/s read and {speeds[1] / 1e9:.1f} written"
        yield self.bound_row(case, fam, speed, name)

    def quarter(self, recordings: Path | None) -> Iterator[Row]:
        """On a link that suits the workload: what swapping moves takes half of a plain step."""
        budget, case = self.need // 4, "a quarter of the need"
        with contextlib.ExitStack() as stack:
            swap = self.start(stack, budget=budget, policy="swap", link=None)
            alternate(self.plain, [swap], min(self.rounds, 3))
            link = round(median(swap, "bytes_moved") / (median(self.plain) / 2))
        with contextlib.ExitStack() as stack:
            fam = self.start(stack, budget=budget, link=link)
            alternate(self.plain, [fam], self.rounds)
            speed, largest = bound(fam, budget), fam.call(Training.stats).largest_operator_bytes
            if recordings:
                fam.call(Training.save_recording, recordings / f"{self.setting.workload}.json")
        note = f"need {self.need / MIB:.0f} MiB, largest operator {largest / MIB:.1f} MiB, "
        yield self.row(case, fam, self.plain, PLAIN, f"{note}link {link / 1e9:.2f} GB/s; ")
        yield self.bound_row(case, fam, speed, "the link's bound")

    def links(self, policies: list[Policy]) -> Iterator[Row]:
        names, budget = {"swap": "synchronous swapping", "lru": "LRU demand paging"}, self.need // 4
        for link in LINKS:
            with contextlib.ExitStack() as stack:
                fam = self.start(stack, budget=budget, link=link)
                others = [self.start(stack, budget=budget, link=link, policy=p) for p in policies]
                alternate(self.plain, [fam, *others], self.short_rounds)
                speed = bound(fam, budget)
            case = f"a quarter at {link / 1e9:g} GB/s"
            yield self.row(case, fam, self.plain, PLAIN)
            yield self.bound_row(case, fam, speed, "the link's bound")
            yield from (self.row(case, fam, run, names[run.setting.policy]) for run in others)

    def varying(self) -> Iterator[Row]:
        """Each side's time is that of a plain step of the mean length, over its share of speed."""
        shares = []
        for lengths in (0.75, 0.75), (0.5, 1):
            with contextlib.ExitStack() as stack:
                plain = self.start(stack, lengths=lengths)
                fam = self.start(stack, lengths=lengths, budget=self.need // 4)
                alternate(plain, [fam], 2 * self.rounds)
                stats = fam.call(Training.stats)
            shares.append(paired(fam, plain))
        mean = statistics.mean(sample.seconds for sample in plain.samples) * 1e3
        note = f"{shares[1]:.3f} of plain PyTorch against {shares[0]:.3f}; "
        note += f"{stats.planned_steps} of {stats.steps} steps followed one of {stats.plans} plans"
        row = self.row("lengths from a half to all", fam, plain, "fixed lengths")
        ours, theirs = mean / shares[1], mean / shares[0]
        yield row | {"fam": ours, "baseline": theirs, "ratio": theirs / ours, "note": note}

    def roomy(self) -> Iterator[Row]:
        with contextlib.ExitStack() as stack:
            fam = self.start(stack, budget=max(2 * self.need, 64 * MIB))
            alternate(self.plain, [fam], self.rounds)
        moved = sum(sample.bytes_moved for sample in fam.samples)
        require(moved == 0, "a budget of twice the need did not hold everything")
        yield self.row("a budget that holds everything", fam, self.plain, PLAIN)

    def checkpointing(self) -> Iterator[Row]:
        """At the least memory that checkpointing reaches, which fam then gets as its budget."""
        peak, segment = min((self.peak(s), s) for s in SEGMENTS)
        with contextlib.ExitStack() as stack:
            recomputing = self.start(stack, segment=segment)
            fam = self.start(stack, budget=peak)
            alternate(self.plain, [fam, recomputing], self.short_rounds)
        case = f"{peak / self.need:.0%} of the need"
        row = self.row(case, fam, recomputing, "activation checkpointing")
        yield row | self.point("checkpointing", peak, recomputing)

    def sweep(self) -> Iterator[Row]:
        for fraction in SWEEP:
            budget = math.ceil(self.need * fraction)
            runs: dict[Policy, Run] = {}
            with contextlib.ExitStack() as stack, contextlib.suppress(Infeasible):
                tried = {p: self.start(stack, budget=budget, policy=p) for p in POLICIES}
                alternate(self.plain, list(tried.values()), self.short_rounds)
                runs, speed = tried, bound(tried["planned"], budget)
            for name in POLICIES:
                run = runs.get(name)
                note = "" if run else "infeasible: an operator does not fit"
                row = self.row(f"{fraction:.0%} of the need, {name}", run, self.plain, PLAIN, note)
                yield row | self.point(name, budget, run) | {"infeasible": run is None}
            if runs and speed:
                row = self.row(
                    f"{fraction:.0%} of the need, the link's bound",
                    None,
                    self.plain,
                    PLAIN,
                    "computed",
                )
                row |= {"fam": row["baseline"] / speed, "ratio": speed}
                yield row | self.point("bound", budget, None) | {"speed": speed}
