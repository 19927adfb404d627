# SPDX-License-Identifier: MIT
"""fambench-torch: the benchmarks that need PyTorch, with the rows of `fambench`."""

import argparse
import contextlib
import importlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import collectives
import serving
from cases import CASES, CASES_OF, FAMCTL, POLICIES, Bench, Row
from runs import Failure, Setting
from workloads import WORKLOADS

LINE = "{:<44} {:<7} {:>9} {:>9} {:>7}  {}"
MAX_COUNT = 1000


def count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= MAX_COUNT):
        raise argparse.ArgumentTypeError(f"{text!r} is no number from 1 to {MAX_COUNT}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="fambench-torch",
        description="Measures libfam.torch beside baselines. A ratio above 1 means that "
        "fam is better.",
        epilog="Example: fambench-torch --model gpt --case quarter swap",
    )
    parser.add_argument("name", nargs="?", choices=BENCHMARKS, default="offload")
    parser.add_argument("--ratings", type=Path, metavar="FILE", help="MovieLens, for `embedding`")
    parser.add_argument("--model", nargs="+", choices=WORKLOADS, default=list(WORKLOADS)[:-1])
    parser.add_argument("--case", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=count, default=15, help="turns for each run (default 15)")
    parser.add_argument("--threads", type=count, default=1, help="that compute (default 1)")
    parser.add_argument(
        "--directory", type=Path, default=Path("/var/tmp"), help="on the disk for `capped`"
    )
    parser.add_argument("--json", action="store_true", help="print a JSON array of rows")
    parser.add_argument(
        "--recordings", type=Path, metavar="DIRECTORY", help="save a step at a quarter there"
    )
    return parser.parse_args()


def offload(options: argparse.Namespace) -> Iterator[Row]:
    if not FAMCTL.exists():
        raise Failure(f"the bounds need {FAMCTL}; run `make host`")
    if options.recordings:
        options.recordings.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler reports its start and end
    # Optimizers import it on first use, which would take each run seconds.
    importlib.import_module("torch._dynamo")
    for workload in options.model:
        if cases := CASES_OF[workload] & set(options.case):
            with contextlib.ExitStack() as stack:
                bench = Bench(Setting(workload, options.threads), options.rounds, stack)
                yield from rows_of(bench, cases, options)


def rows_of(bench: Bench, cases: set[str], options: argparse.Namespace) -> Iterator[Row]:
    if "capped" in cases:
        yield from bench.capped(options.directory)
    if "quarter" in cases:
        yield from bench.quarter(options.recordings)
    if policies := [policy for policy in POLICIES if policy in cases]:
        yield from bench.links(policies)
    if "varying" in cases:
        yield from bench.varying()
    if "roomy" in cases:
        yield from bench.roomy()
    if "checkpointing" in cases:
        yield from bench.checkpointing()
    if "sweep" in cases:
        yield from bench.sweep()


BENCHMARKS: dict[str, Callable[[argparse.Namespace], Iterator[Row]]] = {
    "offload": offload,
    "embedding": lambda options: serving.embedding_rows(options.ratings, options.rounds),
    "prefix": lambda options: serving.prefix_rows(options.rounds),
    "collectives": lambda _: collectives.rows(),
}


def cell(number: float | None) -> str:
    return "-" if number is None else f"{number:.0f}" if number >= 99.95 else f"{number:#.3g}"


def main() -> None:
    options = parse_arguments()
    measure = BENCHMARKS[options.name]
    if options.json:
        print(json.dumps(list(measure(options)), indent=2))
        return
    print(LINE.format("CASE", "UNIT", "FAM", "BASELINE", "RATIO", "AGAINST"), flush=True)
    for row in measure(options):
        figures = (cell(row[key]) for key in ("fam", "baseline", "ratio"))
        print(LINE.format(row["case"], row["unit"], *figures, row["baseline_name"]))
        print(f"  {row['note']}\n" if row["note"] else "", end="", flush=True)


try:
    main()
except (Failure, OSError, ValueError) as failure:
    sys.exit(f"fambench-torch: {failure}")
except KeyboardInterrupt:
    sys.exit(130)
