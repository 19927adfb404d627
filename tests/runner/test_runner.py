# SPDX-License-Identifier: MIT
"""The runner must notice every way in which a suite can fail."""

import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from . import places, process, suites
from .__main__ import choose
from .formats import GoogleTest, Tap
from .session import run_session
from .suite import Program, Suite


@pytest.fixture
def run(tmp_path, capsys):
    """Runs programs as one suite. Returns the last line printed, and all of them."""

    def run(*programs, place=places.plain, seconds=300):
        status = run_session([Suite("sample", (), place, list(programs), seconds)], tmp_path, 1)
        output = capsys.readouterr().out
        tally = output.splitlines()[-1]
        assert status == (0 if ", 0 failed" in tally else 1)
        return tally, output

    return run


def tap(lines, then="exit 0", name=""):
    return Program(("sh", "-c", f'printf "%s\\n" "$@"; {then}', "sh", *lines), Tap, name)


def test_tap_cases_are_counted_singly(run):
    lines = ["1..5", "ok 1 a", "# why", "not ok 2 b", "ok 3 c # SKIP no disk", "ok 4 a"]
    tally, output = run(tap([*lines, "not ok 5 e # TODO"], "exit 1"))
    assert tally == "2 passed, 1 failed, 2 skipped"
    assert "FAILED sample: 2 b\n    # why\n" in output
    assert "SKIPPED sample: 3 c\n    ok 3 c # SKIP no disk\n" in output


def test_a_failed_case_fails_a_program_that_exits_with_zero(run):
    assert run(tap(["1..1", "not ok 1 a # SKIP"]))[0] == "0 passed, 1 failed, 0 skipped"


@pytest.mark.parametrize(
    ("lines", "then", "passed", "message"),
    [
        ([], "exit 0", 0, "reported no test case"),
        (["1..0 # SKIP nothing to do"], "exit 0", 0, "reported no test case"),
        (["ok 1 a"], "exit 0", 1, "printed no plan"),
        (["1..2", "ok 1 a"], "exit 0", 1, "reported 1 of 2 planned cases"),
        (["1..2", "ok 1 a", "ok 1 a"], "exit 0", 1, "reported 1 of 2 planned cases"),
        (["1..1", "ok 1 a", "ok 2 b"], "exit 0", 2, "reported 2 of 1 planned cases"),
        (["1..1", "ok 1 a"], "exit 1", 1, "exited with status 1"),
        (["1..1", "ok 1 a"], "kill -KILL $$", 1, "was killed by signal 9"),
    ],
)
def test_a_program_that_does_not_finish_cleanly_fails(run, lines, then, passed, message):
    tally, output = run(tap(lines, then))
    assert tally == f"{passed} passed, 1 failed, 0 skipped"
    assert message in output


def test_a_missing_program_fails(run, tmp_path):
    tally, output = run(Program((str(tmp_path / "absent"),), Tap))
    assert tally == "0 passed, 1 failed, 0 skipped"
    assert "could not be run" in output


def test_a_suite_without_programs_fails(run):
    assert run()[0] == "0 passed, 1 failed, 0 skipped"


def test_a_crash_does_not_stop_the_next_program(run):
    tally, output = run(tap(["1..1"], "kill -KILL $$", "first"), tap(["1..1", "ok 1"], name="next"))
    assert tally == "1 passed, 1 failed, 0 skipped"
    assert "FAILED sample: first: the program was killed" in output


def test_a_hang_fails_at_the_deadline_even_if_it_ignores_signals(run, monkeypatch):
    monkeypatch.setattr(process, "GRACE_SECONDS", 0.1)
    tally, output = run(tap(["1..1"], "trap '' INT TERM; sleep 1000"), seconds=0.5)
    assert tally == "0 passed, 1 failed, 0 skipped"
    assert "timed out after 0.5 s" in output


def test_what_a_program_leaves_running_is_ended(run, tmp_path):
    run(tap(["1..1", "ok 1"], f"sleep 1000 & echo $! >{tmp_path}/pid"))
    command_line = Path("/proc", (tmp_path / "pid").read_text().strip(), "cmdline")
    deadline = time.monotonic() + 60
    with suppress(FileNotFoundError, ProcessLookupError):
        while command_line.read_bytes():
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_a_fabric_that_ends_badly_fails_a_passing_suite(run):
    @contextmanager
    def place(log):
        yield []
        log.write_text("the last words\n")
        raise places.PlaceError("the switch died")

    tally, output = run(tap(["1..1", "ok 1"]), place=place)
    assert tally == "1 passed, 1 failed, 0 skipped"
    assert "FAILED sample: the switch died\n    the last words\n" in output


def test_control_characters_and_bad_bytes_are_escaped(run):
    _, output = run(tap(["1..1"], r"printf '\033[2J\377\nnot ok 1\n'"))
    assert "\\x1b[2J\ufffd" in output


def test_the_callers_fabric_is_hidden(run, monkeypatch):
    monkeypatch.setenv("FAM_FABRIC", "/somewhere")
    tally, _ = run(tap(["1..1", "ok 1"], 'test -z "$FAM_FABRIC"'))
    assert tally == "1 passed, 0 failed, 0 skipped"


GTEST_SOURCE = """
#include <gtest/gtest.h>
TEST(Good, Passes) { printf("no newline"); }
TEST(Good, Skips) { GTEST_SKIP() << "no disk"; }
TEST(Good, DISABLED_Off) {}
struct Bad : testing::TestWithParam<int> {};
TEST_P(Bad, Fails) { EXPECT_EQ(GetParam(), 1); }
INSTANTIATE_TEST_SUITE_P(Bad, Bad, testing::Values(1, 2));
TEST(Quits, Early) { exit(0); }
TEST(Leaks, AtExit) { atexit([] { fflush(stdout); _exit(23); }); }
"""


@pytest.fixture(scope="module")
def gtest_program(tmp_path_factory):
    program = tmp_path_factory.mktemp("gtest") / "sample"
    command = ["g++", "-xc++", "-", "-o", program, "-lgtest_main", "-lgtest"]
    subprocess.run(command, input=GTEST_SOURCE, text=True, check=True, timeout=300)
    return str(program)


@pytest.mark.parametrize(
    ("pattern", "expected", "message"),
    [
        ("Good.*", "1 passed, 0 failed, 2 skipped", "no disk"),
        ("Bad*", "1 passed, 1 failed, 0 skipped", "Which is: 2"),
        ("Good.Passes:Quits.*", "1 passed, 1 failed, 0 skipped", "reported 1 of 2"),
        ("Leaks.*", "1 passed, 1 failed, 0 skipped", "exited with status 23"),
        ("Nothing", "0 passed, 1 failed, 0 skipped", "reported no test case"),
    ],
)
def test_googletest(run, gtest_program, pattern, expected, message):
    tally, output = run(Program((gtest_program, f"--gtest_filter={pattern}"), GoogleTest))
    assert tally == expected
    assert message in output


PYTEST_MIXED = """
@pytest.mark.parametrize("word", ["a b", "c"])
def test_passes(word): pass
def test_skips(): pytest.skip("no disk")
def test_fails():
    print("test_x.py::test_quoted PASSED")
    assert 6 == 7
@pytest.fixture
def broken():
    yield
    raise OSError
def test_teardown_fails(broken): pass
"""
PYTEST_QUITS = "def test_a(): pass\ndef test_b(): os._exit(0)"
PYTEST_SKIPS_FILE = "pytest.skip('no disk', allow_module_level=True)"


@pytest.mark.parametrize(
    ("sources", "expected", "message"),
    [
        ([PYTEST_MIXED], "2 passed, 2 failed, 1 skipped", "assert 6 == 7"),
        ([PYTEST_QUITS], "1 passed, 1 failed, 0 skipped", "reported 1 of 2"),
        (["import absent_module"], "0 passed, 1 failed, 0 skipped", "absent_module"),
        ([""], "0 passed, 1 failed, 0 skipped", "reported no test case"),
        ([PYTEST_SKIPS_FILE, "def test_a(): pass"], "1 passed, 0 failed, 1 skipped", "file 1"),
    ],
    ids=["mixed", "quits", "broken", "empty", "skipped file"],
)
def test_pytest(run, tmp_path, monkeypatch, sources, expected, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    for number, source in enumerate(sources):
        (tmp_path / f"test_{number}.py").write_text(f"import os, pytest\n{source}\n")
    tally, output = run(suites.pytest("."))
    assert tally == expected
    assert message in output


def test_the_summary_has_the_cause_of_a_failure_with_long_output(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test_long.py").write_text(
        "def test_it():\n    print(999 * '\\n')\n    assert 6 == 7\n"
    )
    summary = run(suites.pytest("."))[1].partition("the logs of these failures")[2]
    assert "test_long.py:3: in test_it\n        E   assert 6 == 7\n" in summary


def test_only_takes_names_and_patterns():
    names = [suite.name for suite in choose(["base", "switch-*"])]
    assert names == ["switch-asan", "switch-tsan", "base"]


def test_only_refuses_an_unknown_suite():
    with pytest.raises(SystemExit, match=r"no suite matches 'bsae'; choose from: base "):
        choose(["base", "bsae"])
