# SPDX-License-Identifier: MIT
"""Runs cases one after another, each in a worker process, and ends by a deadline."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .case import Case, Facts, Result

POLL_SECONDS = 0.1
# A worker that is late prints its stacks and ends itself, this long before it would be killed.
GRACE_SECONDS = 2
# For a killed worker to give back its memory.
REAP_SECONDS = 8
# A case may overrun its share of the time by this factor, and a short one may take this long.
OVERRUN, LEAST_SECONDS = 2, 60
# Lest a hang use up what few cases leave over, a case gets this much of the command's time at most,
# for each second of its guess.
MOST_FOR_A_SECOND = 1 / 100
MAX_OUTPUT_BYTES = 8000


class Worker:
    """It imports its modules at once, and touches the device only after begin()."""

    def __init__(self, case: Case, environment: Mapping[str, str], parent: Path) -> None:
        self.case = case
        self._directory = Path(tempfile.mkdtemp(dir=parent))
        (self._directory / "notes").touch()
        self._notes = (self._directory / "notes").open("rb")
        self._unfinished_note = b""
        command = [sys.executable, "-P", "-m", "gpukit.worker", case.function]
        with (self._directory / "output").open("ab") as output:
            self._process = subprocess.Popen(
                command,
                cwd=self._directory,
                env={**environment, **case.environment},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
                process_group=0,
            )

    def begin(self, orders: Facts) -> None:
        """By a file, since a write to the pipe of a worker that hangs could block."""
        (self._directory / "orders").write_text(json.dumps(orders))
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError), self._process.stdin as pipe:
            pipe.write(b"\n")

    def has_ended(self) -> bool:
        # It is not reaped yet, so that no other process can take its group's id.
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        return os.waitid(os.P_PID, self._process.pid, flags) is not None

    def read_notes(self, result: Result) -> bool:
        """Returns whether there were any."""
        *lines, self._unfinished_note = (self._unfinished_note + self._notes.read()).split(b"\n")
        for note in map(json.loads, lines):
            result.facts |= note.pop("facts", {})
            vars(result).update(note)
        return bool(lines)

    def end(self, result: Result) -> int | None:
        """Kills it and its children. Returns its exit status, unless it does not die."""
        os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(REAP_SECONDS)
        self.read_notes(result)
        self._notes.close()
        with (self._directory / "output").open("rb") as output:
            output.seek(max(output.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES, 0))
            result.output += output.read().decode(errors="replace")
        return self._process.returncode


class Runner:
    def __init__(
        self,
        settings: Facts,
        environment: Mapping[str, str],
        scratch: Path,
        deadline: float,
        save: Callable[[Mapping[str, Result]], None],
    ) -> None:
        """Each worker gets `settings`. `deadline` is a time of time.monotonic()."""
        self.results: dict[str, Result] = {}
        self._settings, self._environment, self._scratch = settings, environment, scratch
        self._deadline = deadline - REAP_SECONDS
        self._save = save

    def run(self, cases: Sequence[Case], go_on: Callable[[], bool] = lambda: True) -> None:
        self.results |= {case.name: Result() for case in cases}
        queue, whole = deque(cases), self._deadline - time.monotonic()
        waiting: deque[Worker] = deque()
        try:
            while queue and go_on() and (left := self._deadline - time.monotonic()) > GRACE_SECONDS:
                share = left * queue[0].seconds / sum(case.seconds for case in queue)
                # The next one imports its modules on one core meanwhile, which saves GPU time.
                for case in list(queue)[len(waiting) : 2]:
                    waiting.append(Worker(case, self._environment, self._scratch))
                case = queue.popleft()
                result = self.results[case.name]
                known = len(result.facts)
                share = min(share, whole * case.seconds * MOST_FOR_A_SECOND / OVERRUN)
                self._run(waiting.popleft(), share, min(max(share * OVERRUN, LEAST_SECONDS), left))
                if result.can_resume and len(result.facts) > known:
                    queue.append(case)
        finally:
            for worker in waiting:
                worker.end(Result())
            self._save(self.results)

    def _run(self, worker: Worker, share: float, limit: float) -> None:
        name, start = worker.case.name, time.monotonic()
        result = self.results[name]
        result.outcome, result.line, result.can_resume = "running", "", False
        times = {"share_ends": start + share, "deadline": start + limit - GRACE_SECONDS}
        earlier = {name: each.facts for name, each in self.results.items()}
        try:
            orders = {"name": name, "arguments": worker.case.arguments, "earlier": earlier}
            worker.begin(self._settings | times | orders)
            while not worker.has_ended() and time.monotonic() < start + limit:
                time.sleep(POLL_SECONDS)
                if worker.read_notes(result):
                    self._save(self.results)
        finally:
            status = worker.end(result)
            result.seconds += time.monotonic() - start
            if result.outcome == "running":
                late = time.monotonic() >= times["deadline"]
                result.outcome = "failed"
                result.line = f"stopped at its limit of {limit:.0f} s" if late else describe(status)
        self._save(self.results)
        show(name, result)


def describe(status: int | None) -> str:
    if status is not None and status < 0:
        return f"killed by signal {-status} ({signal.strsignal(-status)})"
    return f"ended early, with status {status}"


def show(name: str, result: Result) -> None:
    line = "".join(c if c.isprintable() else " " for c in result.line[:300])
    outcome = result.outcome if result.outcome == "passed" else result.outcome.upper()
    print(f"{outcome:7} {name:28} {result.seconds:4.0f} s  {line}".rstrip(), flush=True)
