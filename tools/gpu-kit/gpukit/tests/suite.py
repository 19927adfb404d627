# SPDX-License-Identifier: MIT
"""Runs one file of tests, and notes each outcome as it comes.

A fault on a GPU ruins the process's context. So a worker ends after a test that has faulted or
hung, and the runner starts another for the tests that are left.
"""

import faulthandler
import os
import time
from collections import Counter

import pytest
import torch

from ..job import MAX_TEXT, Job, require

TEST_SECONDS = 60


class Notes:
    """A plugin of pytest."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.tests = dict(job.earlier[job.name])

    def note(self, name: str, outcome: str, **details: object) -> None:
        self.tests[name] = {"outcome": outcome, **details}
        self._job.note(name, self.tests[name])

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.note(report.nodeid, report.outcome, why=report.longreprtext[-MAX_TEXT:])

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if item.nodeid not in self.tests]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self.note(nodeid, "failed", why="its process has died, or was stopped")
        self._job.tell(can_resume=True)
        self._reports: list[pytest.TestReport] = []
        left = self._job.deadline - time.monotonic()
        limit = max(min(left, self._job.sized(TEST_SECONDS, left)), 0.1)
        faulthandler.dump_traceback_later(limit, exit=True)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        seconds = sum(report.duration for report in self._reports)
        odd = next((report for report in self._reports if report.failed), None)
        odd = odd or next((report for report in self._reports if report.skipped), None)
        if odd is None:
            self.note(nodeid, "passed", seconds=seconds)
            return
        self.note(nodeid, odd.outcome, seconds=seconds, why=odd.longreprtext[-MAX_TEXT:])
        try:
            if odd.failed and torch.accelerator.is_available():
                torch.accelerator.synchronize()
        except RuntimeError as error:
            self._job.tell(outcome="failed", line=f"{nodeid} has ruined the context: {error}")
            os._exit(0)


def run_file(job: Job, path: str) -> str:
    notes = Notes(job)
    # Capturing by descriptor would swallow the stacks of a test that hangs.
    options = [
        "-q",
        "--tb=short",
        "--capture=sys",
        "-p",
        "no:cacheprovider",
        "-p",
        "no:faulthandler",
    ]
    status = pytest.main([*options, *job.sized([], ["-m", "quick"]), path], plugins=[notes])
    job.tell(can_resume=False)
    counts = Counter(test["outcome"] for test in notes.tests.values())
    tally = ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))
    failed = [name.split("::")[-1] for name, t in notes.tests.items() if t["outcome"] == "failed"]
    require(not failed, f"{tally}: {', '.join(failed)}")
    if status == pytest.ExitCode.NO_TESTS_COLLECTED and (job.dry or notes.tests):
        return tally if notes.tests else "none of its tests is marked as quick"
    require(status == pytest.ExitCode.OK, f"pytest has ended with status {status!r}")
    return tally
