# SPDX-License-Identifier: MIT
"""The kit's runner with cases that go wrong, its limits on files, and its verdicts."""

import json
import os
import random
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
SOURCES = HERE.parents[1] / "tools/gpu-kit"
sys.path.append(str(SOURCES))

from gpukit import MIB, bench, output, runner  # noqa: E402
from gpukit.case import Case, Result  # noqa: E402


def passes(job):
    return f"after {list(job.earlier)}"


def fails_in_part(job):
    with job.part("first"):
        raise ValueError("no")
    job.note("second", 2)
    return "done"


def crashes(job):
    job.note("before", 1)
    os.kill(os.getpid(), signal.SIGKILL)


def hangs(job):
    job.note("child", subprocess.Popen(["sleep", "600"]).pid)
    time.sleep(600)


def stops(job):
    os.kill(os.getpid(), signal.SIGSTOP)


def dies_after_each_part(job):
    done = len(job.earlier[job.name])
    if done < 2:
        job.tell(facts={str(done): True}, can_resume=True)
        os._exit(3)
    return "done"


def dies_without_progress(job):
    job.tell(can_resume=True)
    os._exit(3)


def run(scratch, *functions, seconds=600, save=lambda _: None):
    variables = os.environ | {"PYTHONPATH": f"{SOURCES}:{HERE}", "PYTHONDONTWRITEBYTECODE": "1"}
    deadline = time.monotonic() + seconds
    running = runner.Runner({"dry": True, "out": ""}, variables, scratch, deadline, save)
    running.run([Case(f.__name__, f"{Path(__file__).stem}:{f.__name__}", 100) for f in functions])
    return list(running.results.values())


def test_the_runner_goes_on_past_failures_and_keeps_their_notes(tmp_path, capsys):
    partly, crashed, passed = run(tmp_path, fails_in_part, crashes, passes)
    assert (partly.outcome, partly.line) == ("failed", "first: ValueError: no")
    assert partly.facts["second"] == 2
    assert "Traceback" in partly.output
    assert (crashed.outcome, crashed.facts) == ("failed", {"before": 1})
    assert "signal 9" in crashed.line
    assert passed.outcome == "passed"
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == ["FAILED", "FAILED", "passed"]


def test_a_case_is_resumed_for_as_long_as_it_gets_further(tmp_path):
    resumed, stuck = run(tmp_path, dies_after_each_part, dies_without_progress)
    assert (resumed.outcome, len(resumed.facts)) == ("passed", 2)
    assert (stuck.outcome, stuck.line) == ("failed", "ended early, with status 3")


def test_a_case_that_cannot_end_itself_is_killed_at_the_deadline(tmp_path):
    stopped, late = run(tmp_path, stops, passes, seconds=runner.REAP_SECONDS + 4)
    assert stopped.outcome == "failed"
    assert stopped.line.startswith("stopped at its limit")
    assert late.outcome == "not run"


def test_notes_are_saved_at_once_and_an_interrupt_ends_the_children(tmp_path):
    children = []

    def save(results):
        if not children and "child" in results["hangs"].facts:
            assert results["hangs"].outcome == "running"
            children.append(os.pidfd_open(results["hangs"].facts["child"]))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, hangs, passes, save=save)
    with open(children[0], "rb") as child:
        assert select.select([child], [], [], 300)[0]


def test_a_report_that_is_too_large_loses_only_its_largest_details(tmp_path):
    cases = {
        name: {"outcome": "failed", "facts": {"text": "x" * size}}
        for name, size in {"small": 10, "large": 17 * MIB}.items()
    }
    output.write_report(tmp_path / "report.json", {"cases": cases})
    written = json.loads((tmp_path / "report.json").read_text())["cases"]
    assert written["small"] == cases["small"]
    assert (written["large"]["outcome"], written["large"]["facts"]) == ("failed", {})


@pytest.mark.parametrize("seed", range(5))
def test_recordings_stay_within_the_limits(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(output, "MAX_FILE_BYTES", 16)
    monkeypatch.setattr(output, "MAX_RECORDED_BYTES", 48)
    chance, source, kept = random.Random(seed), tmp_path / "source", {}
    for _ in range(50):
        source.write_bytes(chance.randbytes(chance.randrange(20)))
        name = output.keep_recording(source, tmp_path, str(chance.randrange(8)))
        if not name.startswith("not kept"):
            kept[name] = source.read_bytes()
        assert {path.name: path.read_bytes() for path in tmp_path.glob("*.json")} == kept
        sizes = list(map(len, kept.values()))
        assert len(sizes) <= 5 and sum(sizes) <= 48 and max(sizes, default=0) <= 16
    assert kept


def timed(*seconds, outcome="passed", **facts):
    variants = [{"checkpointed": 0, "seconds": each} for each in seconds]
    return Result(outcome, facts={"variants": [*variants, {"no_fit": ""}], **facts})


@pytest.mark.parametrize(
    ("fam", "fsdp2", "ratio", "verdict"),
    [
        (timed(3, 1), timed(2, 4), 2, "met"),
        (timed(1), timed(4, 1.5), 1.5, "missed"),
        (timed(1, outcome="failed"), timed(4), 4, "no verdict: 7b-bf16-fam has not passed"),
        (timed(1), timed(4, untried=[{}]), 4, "no verdict: 7b-bf16-fsdp2 had no time"),
        (timed(1, untried=[{}]), timed(4), 4, "met"),
        (timed(4, untried=[{}]), timed(4), 1, "no verdict: 7b-bf16-fam had no time"),
        (timed(1), timed(), None, "no verdict: no baseline fits"),
        (timed(1), Result(), None, "no verdict: 7b-bf16-fsdp2 has not passed"),
    ],
)
def test_a_row_compares_the_best_of_each_side(fam, fsdp2, ratio, verdict):
    plan = bench.plan(["fsdp2"], dry=False)
    (row,) = plan.conclude({"7b-bf16-fam": fam, "7b-bf16-fsdp2": fsdp2})
    assert row["ratio"] == ratio
    assert row["verdict"].startswith(verdict)
