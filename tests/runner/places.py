# SPDX-License-Identifier: MIT
"""The places where a suite can run: alone, beside a switch, or in a guest.

Each is a context manager. It takes a log for its own output, and gives the words to put
before a test's command. The environment alone chooses libfam's attachment.
"""

import os
import select
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import IO

from . import process

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
FAMVM = str(BUILD / "bin/famvm")
SWITCHD = str(BUILD / "bin/fam-switchd")
TWO_GUESTS = ("--nodes", "2", "--hbm", "1G")
KSELFTEST_TOPOLOGY = ("--config", str(ROOT / "tests/kselftest/topology.toml"))
DEBUG_KERNEL = ("--kernel", str(BUILD / "debug/kernel"), "--ram", "2G", "--timeout", "280")
FIND_LEAKS = str(ROOT / "tests/kselftest/find_leaks.sh")
FABRIC_SECONDS = 300
DEFAULT_VARIABLES = {
    "PYTHONUNBUFFERED": "1",
    # A report should be the last thing in the log. A forked child starts a thread of libfam.
    "TSAN_OPTIONS": "halt_on_error=1 die_after_fork=0",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}

Place = Callable[[Path], AbstractContextManager[list[str]]]


class PlaceError(Exception):
    """A fabric did not come up, or did not end cleanly."""


def environment() -> dict[str, str]:
    """The caller's, without anything that would point a test at the caller's fabric."""
    unwanted = ("FAM_", "MAKEFLAGS", "MAKELEVEL", "MFLAGS", "PYTHONPATH")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    return DEFAULT_VARIABLES | kept


def works(command: list[str]) -> bool:
    return subprocess.run(command, capture_output=True, timeout=FABRIC_SECONDS).returncode == 0


@contextmanager
def plain(_log: Path) -> Iterator[list[str]]:
    yield []


@contextmanager
def private_fabric(_log: Path) -> Iterator[list[str]]:
    default = Path(f"/dev/shm/fam-{os.geteuid()}/default")
    hide: list[str] = []
    if (default / "switch.sock").exists():
        # libfam would attach to the user's default fabric, so cover it.
        hide = ["unshare", "--map-current-user", "--keep-caps", "--mount"]
        hide += ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(default)]
        if not works([*hide, "true"]):
            raise PlaceError(f"a fabric is running in {default}; stop it with `famvm down`")
    yield [*hide, "env", "FAM_TEST_ATTACHMENT=private"]


def open_pipe(stack: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    reader, writer = os.pipe()
    return stack.enter_context(open(reader, "rb", 0)), stack.enter_context(open(writer, "wb", 0))


@contextmanager
def beside_switch(log: Path) -> Iterator[list[str]]:
    with ExitStack() as stack:
        fabric = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fam-")), "fabric")
        ready, its_ready = open_pipe(stack)
        its_lifeline, lifeline = open_pipe(stack)
        fds = [its_ready.fileno(), its_lifeline.fileno()]
        command = [SWITCHD, "--fabric", str(fabric), "--nodes", "2", "--hbm", "1G", "--ddr", "1G"]
        command += ["--ready-fd", str(fds[0]), "--lifeline-fd", str(fds[1])]
        switch = stack.enter_context(process.Process(command, environment(), log, fds))
        its_ready.close()
        if not (select.select([ready], [], [], FABRIC_SECONDS)[0] and ready.read(1)):
            raise PlaceError("fam-switchd did not become ready")
        yield ["env", "FAM_TEST_ATTACHMENT=host", f"FAM_FABRIC={fabric}", "FAM_NODE=0"]
        lifeline.close()
        if problem := switch.wait(FABRIC_SECONDS, interruptible=False):
            raise PlaceError(f"fam-switchd {problem}")


@contextmanager
def in_guest(log: Path, options: Sequence[str] = TWO_GUESTS) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory(prefix="fam-") as directory:
        famvm = ["env", f"FAM_FABRIC={directory}/fabric", FAMVM]
        up = [*famvm, "up", *options]
        if problem := process.run(up, environment(), log, FABRIC_SECONDS):
            raise PlaceError(f"famvm up {problem}")
        try:
            # The caller's TMPDIR may be read-only in a guest.
            yield [*famvm, "exec", "0", "--", "env", "TMPDIR=/tmp", "FAM_TEST_ATTACHMENT=driver"]
        finally:
            down = [*famvm, "down"]
            problem = process.run(down, environment(), log, FABRIC_SECONDS, interruptible=False)
        if problem:
            raise PlaceError(f"famvm down {problem}")


def in_kselftest_guest(log: Path) -> AbstractContextManager[list[str]]:
    return in_guest(log, KSELFTEST_TOPOLOGY)


@contextmanager
def in_debug_guest(log: Path) -> Iterator[list[str]]:
    """KASAN and lockdep report by kernel warnings, which famvm notices. kmemleak must be asked."""
    with in_guest(log, (*DEBUG_KERNEL, *KSELFTEST_TOPOLOGY)) as prefix:
        yield prefix
        if problem := process.run([*prefix, FIND_LEAKS], environment(), log, FABRIC_SECONDS):
            raise PlaceError(f"the search for leaks {problem}")
