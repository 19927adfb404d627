# SPDX-License-Identifier: MIT
"""Runs suites side by side, and prints their progress and results."""

import re
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from pathlib import Path

from . import process
from .formats import Case, Outcome
from .suite import Suite, progress, run_suite

PROGRESS_SECONDS = 30
MAX_LINES_SHOWN = 300
# Where pytest and GoogleTest say that a check has failed, and how.
CAUSE = re.compile(r"E   \S|\S+:\d+: (in test_|Failure$)")
MAX_CAUSES_SHOWN = 6
MAX_CAUSE_LENGTH = 200


def say(text: str) -> None:
    """Tests print control characters on purpose; the terminal must not obey them."""
    print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda m: ascii(m[0])[1:-1], text), flush=True)


def tally(cases: Sequence[Case]) -> str:
    order = (Outcome.PASSED, Outcome.FAILED, Outcome.SKIPPED)
    return ", ".join(f"{sum(c.outcome == o for c in cases)} {o.name.lower()}" for o in order)


def show_case(suite: Suite, case: Case, logs: Path) -> None:
    if case.outcome == Outcome.SKIPPED:
        reason = [line.strip() for line in case.output[-2:] if line.strip()]
        say(f"SKIPPED {suite.name}: {case.name}")
        say("\n".join(f"    {line}" for line in reason))
    elif case.outcome == Outcome.FAILED:
        say(f"FAILED {suite.name}: {case.name}")
        if len(case.output) > MAX_LINES_SHOWN:
            say(f"    (earlier lines are in {logs})")
        say("\n".join(f"    {line}" for line in case.output[-MAX_LINES_SHOWN:]))


def run_session(suites: Sequence[Suite], logs: Path, workers: int) -> int:
    """Returns the exit status. The last line printed is the tally of all cases."""
    started: dict[str, float] = {}
    results: list[tuple[Suite, Case]] = []

    def run(suite: Suite) -> list[Case]:
        started[suite.name] = time.monotonic()
        return run_suite(suite, logs)

    with ThreadPoolExecutor(workers) as pool:
        pending = {pool.submit(run, suite): suite for suite in suites}
        while pending:
            done, _ = wait(pending, PROGRESS_SECONDS, FIRST_COMPLETED)
            if not done:
                running = [suite for suite in pending.values() if suite.name in started]
                say("[test] running " + ", ".join(f"{s.name} {progress(s, logs)}" for s in running))
            for future in done:
                suite, cases = pending.pop(future), future.result()
                results += [(suite, case) for case in cases]
                if process.interrupted.is_set():
                    continue
                for case in cases:
                    show_case(suite, case, logs)
                seconds = time.monotonic() - started[suite.name]
                say(f"[test] {suite.name:20} {seconds:4.0f} s  {tally(cases).replace(',', ' ')}")

    failures = [(suite, case) for suite, case in results if case.outcome == Outcome.FAILED]
    if failures:
        say(f"[test] the logs of these failures are in {logs}:")
    for suite, case in failures:
        say(f"    {suite.name}: {case.name}")
        for line in [line for line in case.output if CAUSE.match(line)][:MAX_CAUSES_SHOWN]:
            say(f"        {line[:MAX_CAUSE_LENGTH]}")
    say(tally([case for _, case in results]))
    return 1 if failures else 0
