# SPDX-License-Identifier: MIT
"""The directory of results, and its limits."""

import json
import shutil
from pathlib import Path

from . import MIB
from .case import Facts, Refusal

MAX_FILE_BYTES = 16 * MIB
# With the reports of all three commands, a directory then has 8 files.
MAX_RECORDINGS = 5
MAX_RECORDED_BYTES = 48 * MIB
RECORDING = "recording-{}.json"


def write_report(path: Path, report: Facts) -> None:
    """Atomically. If it is too large, the largest cases lose their details."""
    cases = dict(report["cases"])
    by_size = sorted(cases, key=lambda name: len(json.dumps(cases[name])))
    while len(text := json.dumps(report | {"cases": cases}, indent=1)) > MAX_FILE_BYTES:
        name = by_size.pop()
        cases[name] = cases[name] | {"facts": {}, "output": "left out, for its size"}
    partial = path.with_suffix(".partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(text)
        partial.replace(path)
    except OSError as error:
        raise Refusal(f"cannot write {path}: {error.strerror}; give another --out") from None


def keep_recording(source: Path, directory: Path, name: str) -> str:
    """Returns the name of the copy, or why there is none."""
    target, size = directory / RECORDING.format(name), source.stat().st_size
    others = [p.stat().st_size for p in directory.glob(RECORDING.format("*")) if p != target]
    if size > MAX_FILE_BYTES:
        return f"not kept: it has {size} bytes, and a file may have {MAX_FILE_BYTES}"
    if len(others) >= MAX_RECORDINGS or sum(others) + size > MAX_RECORDED_BYTES:
        return f"not kept: the directory has {len(others)} recordings, of {sum(others)} bytes"
    shutil.copyfile(source, target)
    return target.name
