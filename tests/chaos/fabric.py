# SPDX-License-Identifier: MIT
"""The fabric of a chaos run, and its workers. Every wait has a deadline."""

import json
import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from .model import NODES, ViolationError

BUILD = Path(__file__).resolve().parents[2] / "build"
WORKER = (BUILD / "tests/chaos-worker",)
DEADLINE = 300
# What famctl says if the switch is killed before it has attached.
SWITCH_IS_AWAY = ("no fabric is running", "has gone")


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + DEADLINE
    while not condition():
        if time.monotonic() > deadline:
            raise ViolationError(f"hang: waited {DEADLINE} s until {what}")
        time.sleep(0.005)


class Fabric:
    def __init__(self, directory: Path, options: list[str]) -> None:
        self.directory = directory
        kept = {name: text for name, text in os.environ.items() if not name.startswith("FAM_")}
        self.environment = kept | {"FAM_FABRIC": str(directory)}
        up = self.run("famvm", "up", "--nodes", len(NODES), "--hbm", "64M", "--ddr", 0, *options)
        self.supervisor = int(re.findall(r"supervisor (\d+)", up.stderr)[0])

    def start(self, tool: str, *words: object, talks: bool = False) -> subprocess.Popen[bytes]:
        """One that `talks` has a pipe for its input, and shares our standard error."""
        command = [str(word) for word in (BUILD / "bin" / tool, *words)]
        return subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE if talks else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if talks else subprocess.PIPE,
            env=self.environment,
            cwd=self.directory.parent,
        )

    def run(
        self, tool: str, *words: object, meanwhile: Callable[[], None] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """It must succeed. If `meanwhile` keeps it from attaching, it runs again."""
        with self.start(tool, *words) as process:
            try:
                if meanwhile:
                    meanwhile()
                out, err = (text.decode() for text in process.communicate(timeout=DEADLINE))
            except subprocess.TimeoutExpired:
                raise ViolationError(f"hang: {tool} {words} took {DEADLINE} s") from None
            finally:
                process.kill()
        if process.returncode != 0 and meanwhile and any(text in err for text in SWITCH_IS_AWAY):
            return self.run(tool, *words)
        if process.returncode != 0:
            raise ViolationError(f"{tool} {words} gave {process.returncode}:\n{out}{err}")
        return subprocess.CompletedProcess(process.args, 0, out, err)

    def listing(self, *words: object) -> list[dict[str, object]]:
        return list(json.loads(self.run("famctl", *words, "--json").stdout))

    def switch_pid(self) -> int | None:
        for children in Path(f"/proc/{self.supervisor}/task").glob("*/children"):
            for pid in children.read_text().split():
                try:
                    if Path(f"/proc/{pid}/comm").read_text() == "fam-switchd\n":
                        return int(pid)
                except OSError:
                    continue  # it has just ended
        return None

    def kill_switch(self) -> None:
        """Returns once famvm has started the next, and that answers."""
        victim = self.switch_pid()
        if victim is None:
            raise ViolationError("the switch has ended by itself")
        os.kill(victim, signal.SIGKILL)
        wait_until(lambda: self.switch_pid() not in (None, victim), "famvm restarts the switch")

        def answers() -> bool:
            with self.start("famctl", "list") as process:
                process.communicate(timeout=DEADLINE)
            return process.returncode == 0

        wait_until(answers, "the new switch answers")


class Worker:
    """A program on a node, which answers lines."""

    def __init__(self, fabric: Fabric, node: int, command: Sequence[object] = WORKER) -> None:
        self.node = node
        self.unread = b""
        words = ("exec", node, "--", *command)
        self.process = fabric.start("famvm", *words, talks=True)
        self.asked = ""

    def send(self, epoch: int, words: str) -> None:
        assert self.process.stdin
        self.asked = words
        try:
            self.process.stdin.write(f"{epoch} {words}\n".encode())
        except BrokenPipeError:
            raise self.ended() from None

    def receive(self) -> tuple[list[str], str]:
        """Its log, and its answer."""
        assert self.process.stdout
        deadline = time.monotonic() + DEADLINE
        while not (found := re.search(rb"^= (.*)\n", self.unread, re.MULTILINE)):
            left = max(deadline - time.monotonic(), 0)
            if not select.select([self.process.stdout], [], [], left)[0]:
                raise ViolationError(f"hang: node {self.node} did not answer '{self.asked}'")
            data = os.read(self.process.stdout.fileno(), 1 << 16)
            if not data:
                raise self.ended()
            self.unread += data
        log, self.unread = self.unread[: found.start()], self.unread[found.end() :]
        return log.decode().splitlines(), found[1].decode()

    def ended(self) -> ViolationError:
        status = self.process.wait(DEADLINE)
        return ViolationError(f"node {self.node}'s worker ended with {status} at '{self.asked}'")

    def finish(self, expected: int) -> None:
        try:
            self.process.communicate(timeout=DEADLINE)
        except subprocess.TimeoutExpired:
            raise ViolationError(f"hang: node {self.node}'s worker does not end") from None
        if self.process.returncode != expected:
            raise self.ended()
