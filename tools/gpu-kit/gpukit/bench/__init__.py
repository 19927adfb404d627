# SPDX-License-Identifier: MIT
"""`run bench`: the rows, the cases that they need, and their ratios."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..case import Case, Facts, Plan, Result, choose

OPERATORS = Case("operators", ".bench.trial:operators", 12)
# It keeps PyTorch's allocator from losing part of the budget to fragmentation.
BASELINE_ENVIRONMENT = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


def checkpointing(*shares: float) -> list[Facts]:
    """Of the layers."""
    return [{"checkpointed": share} for share in shares]


# Each side's variants, and a guess of its seconds for the largest model.
SIDES: dict[str, tuple[list[Facts], float]] = {
    "plain": (checkpointing(0), 25),
    "checkpointing": (checkpointing(*(sixteenths / 16 for sixteenths in range(16, -1, -1))), 35),
    "save-on-cpu": (checkpointing(1, 0), 40),
    "streamed": (checkpointing(1, 0.5, 0.25, 0), 60),
    "fsdp2": (
        [v | kept for v in checkpointing(1, 0) for kept in ({}, {"keeps_weights": True})],
        105,
    ),
    "fam": (checkpointing(0.5, 1, 0), 85),
    "fam-backward": (checkpointing(0.5, 1, 0), 75),
}


@dataclass(frozen=True)
class Workload:
    model: str
    kind: str
    budget: Facts  # in "gib", or as a "share" of the plain run's need
    effort: float = 1  # the time that it takes, beside the largest

    def name(self, side: str) -> str:
        return f"{self.model}-{self.kind}-{side}".lower()

    def case(self, side: str, *, limited: bool = True, variants: Sequence[Facts] = ()) -> Case:
        usual, seconds = SIDES[side]
        limited = limited and side != "plain"
        arguments = {"model": self.model, "kind": self.kind, "side": side}
        budget = self.budget if limited else {}
        return Case(
            self.name(side if limited or side == "plain" else f"{side}-alone"),
            ".bench.trial:measure",
            seconds * self.effort,
            arguments | budget | {"variants": variants or usual, "reference": self.name("plain")},
            {} if side.startswith("fam") else BASELINE_ENVIRONMENT,
        )


@dataclass(frozen=True)
class Row:
    title: str
    target: float | None
    plain: Case  # it gives the losses and the need
    subject: Case
    baselines: Sequence[Case]


def make_rows() -> dict[str, Row]:
    full, mixed = Workload("7B", "bf16", {"gib": 40}), Workload("3B", "autocast", {"gib": 24})
    lora = Workload("7B", "lora", {"share": 0.5}, effort=0.7)
    roomy = Workload("3B", "bf16", {"gib": 64, "dry_share": 4}, effort=0.5)
    plain, backward = full.case("plain"), full.case("fam-backward")
    return {
        "fsdp2": Row(
            "7B in bf16, 40 GiB, against FSDP2's CPU offload",
            2,
            plain,
            full.case("fam"),
            [full.case("fsdp2")],
        ),
        "backward": Row(
            "The same, updating in backward, against plain PyTorch with all the memory",
            0.8,
            plain,
            backward,
            [plain],
        ),
        "streamed": Row(
            "The same against Adam's state streamed by hand",
            1.7,
            plain,
            backward,
            [full.case("streamed")],
        ),
        "autocast": Row(
            "3B in fp32 with autocast, 24 GiB, against the best of PyTorch's own options",
            2,
            mixed.case("plain"),
            mixed.case("fam"),
            [mixed.case(side) for side in ("checkpointing", "save-on-cpu", "fsdp2")],
        ),
        "lora": Row(
            "7B with LoRA in half of its need, against checkpointing alone",
            1.05,
            lora.case("plain"),
            lora.case("fam", variants=checkpointing(0.625, 0.75, 0.5, 1, 0)),
            [lora.case("checkpointing")],
        ),
        "fits": Row(
            "3B in bf16, in a budget that holds everything, against plain PyTorch",
            0.97,
            roomy.case("plain"),
            roomy.case("fam", variants=checkpointing(0)),
            [roomy.case("plain")],
        ),
        "save-on-cpu": Row(
            "save_on_cpu, without fam, against plain PyTorch: 7B in bf16, with all the memory",
            None,
            plain,
            full.case("save-on-cpu", limited=False, variants=checkpointing(0)),
            [plain],
        ),
    }


ROWS = make_rows()
DEFAULT = ("fsdp2", "backward", "streamed", "save-on-cpu", OPERATORS.name)


def fastest(cases: Sequence[Case], results: Mapping[str, Result]) -> Facts | None:
    timed = [
        {"case": case.name} | {key: variant[key] for key in ("seconds", "checkpointed")}
        for case in cases
        for variant in results.get(case.name, Result()).facts.get("variants", [])
        if "seconds" in variant
    ]
    return min(timed, key=lambda variant: variant["seconds"], default=None)


def judge(name: str, results: Mapping[str, Result], dry: bool) -> Facts:
    """There is a verdict only if each side has passed, and no untried variant could change it."""
    row = ROWS[name]
    subject, baseline = fastest([row.subject], results), fastest(row.baselines, results)
    ratio = baseline["seconds"] / subject["seconds"] if subject and baseline else None
    is_met = ratio is not None and row.target is not None and ratio >= row.target
    doubts = []
    for case in (row.subject, *row.baselines):
        result = results.get(case.name, Result())
        if result.outcome != "passed":
            doubts.append(f"{case.name} has not passed")
        elif "untried" in result.facts and (case is not row.subject) == is_met:
            doubts.append(f"{case.name} had no time for all its variants")
    if dry:
        verdict = "the software device, which says nothing about a GPU"
    elif doubts or ratio is None:
        verdict = f"no verdict: {', '.join(doubts) or 'no baseline fits'}"
    else:
        verdict = "reported" if row.target is None else "met" if is_met else "missed"
    figures = f"ratio {'none' if ratio is None else f'{ratio:.2f}'}, target {row.target or 'none'}"
    found = {"subject": subject, "baseline": baseline, "ratio": ratio, "target": row.target}
    line = f"{name:12} {figures} ({verdict}). {row.title}"
    return {"row": name, **found, "verdict": verdict, "line": line}


def conclude(names: Sequence[str], dry: bool, results: Mapping[str, Result]) -> list[Facts]:
    return [judge(name, results, dry) for name in names]


def plan(only: Sequence[str], dry: bool) -> Plan:
    chosen = choose([*ROWS, OPERATORS.name], only or DEFAULT)
    names = [name for name in chosen if name in ROWS]
    rows = [ROWS[name] for name in names]
    cases = {case.name: case for row in rows for case in (row.plain, row.subject, *row.baselines)}
    extra = [OPERATORS] if OPERATORS.name in chosen else []
    return Plan([*cases.values(), *extra], functools.partial(conclude, names, dry))
