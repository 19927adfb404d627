# SPDX-License-Identifier: MIT
"""A real cap on a process's memory, page cache included."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/sys/fs/cgroup")


def _parent() -> tuple[Path, dict[str, bool]]:
    """Where one may be made, and its files: those that take the cap, and those that take 0."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    paths = {controllers: path.lstrip("/") for _, controllers, path in lines}
    if "memory" in paths:
        files = {"memory.limit_in_bytes": True, "memory.memsw.limit_in_bytes": True}
        return ROOT / "memory" / paths["memory"], files
    # In version 2, a group that has processes can give its children no controller.
    return ROOT / Path(paths[""]).parent, {"memory.max": True, "memory.swap.max": False}


@contextlib.contextmanager
def capped(size: int) -> Iterator[Path]:
    """A new control group without swap. Raises OSError where this user can make none."""
    parent, files = _parent()
    group = parent / f"fambench-{os.getpid()}-{os.urandom(4).hex()}"
    group.mkdir()
    try:
        for index, (name, takes_cap) in enumerate(files.items()):
            if index == 0 or (group / name).exists():
                (group / name).write_text(str(size if takes_cap else 0))
        yield group
    finally:
        group.rmdir()
