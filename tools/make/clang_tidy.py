# SPDX-License-Identifier: MIT
"""Run clang-tidy on the given files, except those that have passed unchanged before.

Usage: clang_tidy.py FILE...

lint.sh runs this in the checkout's root. A header is checked through a source file
that includes it. A pass is remembered in the per-user cache, under a hash of the tool,
its configuration, the compile command and every file that the compiler reads.
"""

import functools
import hashlib
import itertools
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

TOOL = "clang-tidy-22"
# The commands are g++'s, and g++ already treats its own warnings as errors.
TOOL_FLAGS = ["--quiet", "--extra-arg=-Wno-error", "--extra-arg=-Wno-unknown-warning-option"]
# A function whose paths the analyser cannot exhaust would else take it seconds.
ANALYSER_FLAGS = ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=25000"]
TOOL_FLAGS += [f"--extra-arg={flag}" for flag in ANALYSER_FLAGS]
GCC_ONLY = ("-fvect-cost-model=",)
DEADLINE_SECONDS = 1200
ROOT = Path.cwd()
# The second is there after `make python`, and the third after `cuda.sh configure`.
TREES = ("cmake", "python/cmake", "cuda/cmake")
DATABASES = [ROOT / f"build/{tree}/compile_commands.json" for tree in TREES]


@dataclass(frozen=True)
class Unit:
    """One source file, and how it is compiled."""

    source: Path
    directory: str
    arguments: tuple[str, ...]


def load_units() -> dict[Path, Unit]:
    units: dict[Path, Unit] = {}
    databases = [json.loads(path.read_text()) for path in DATABASES if path.exists()]
    for entry in itertools.chain(*databases):
        arguments = shlex.split(entry["command"])
        output = arguments.index("-o")
        del arguments[output : output + 2]
        source = Path(entry["file"]).resolve()
        units.setdefault(source, Unit(source, entry["directory"], tuple(arguments)))
    return units


def output_of(command: list[str], directory: str | None = None) -> str:
    return subprocess.check_output(command, cwd=directory, text=True, timeout=DEADLINE_SECONDS)


@functools.cache
def inputs_of(unit: Unit) -> list[Path]:
    rule = output_of([*unit.arguments, "-M"], unit.directory).replace("\\\n", " ")
    return [Path(unit.directory, name).resolve() for name in rule.split()[1:]]


@functools.cache
def hash_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def tool_version() -> str:
    return output_of([TOOL, "--version"])


def cache_key(unit: Unit) -> str:
    configurations = [parent / ".clang-tidy" for parent in unit.source.parents]
    files = inputs_of(unit) + [path for path in configurations if path.exists()]
    parts = [tool_version(), *TOOL_FLAGS, *unit.arguments]
    parts += [f"{path} {hash_of(path)}" for path in files]
    # Without the checkout's path, so that checkouts share their results.
    return hashlib.sha256("\n".join(parts).replace(f"{ROOT}/", "").encode()).hexdigest()


def check(unit: Unit) -> bool:
    passed = Path(os.environ["FAM_CACHE"], "clang-tidy", cache_key(unit))
    if passed.exists():
        return True
    print(f"[lint] clang-tidy {unit.source.relative_to(ROOT)}", flush=True)
    result = subprocess.run(
        [TOOL, *TOOL_FLAGS, str(unit.source), "--", *compile_flags(unit)],
        cwd=unit.directory,
        capture_output=True,
        text=True,
        timeout=DEADLINE_SECONDS,
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, end="", flush=True)
        return False
    passed.parent.mkdir(parents=True, exist_ok=True)
    passed.touch()
    return True


def compile_flags(unit: Unit) -> list[str]:
    """The command without its compiler, and without the "-c FILE" that CMake puts last."""
    flags = unit.arguments[1 : unit.arguments.index("-c")]
    return [flag for flag in flags if not flag.startswith(GCC_ONLY)]


def unit_for(path: Path, units: dict[Path, Unit], preferred: list[Path]) -> Unit | None:
    if path.suffix not in (".h", ".hpp"):
        return units.get(path)
    candidates = sorted(units, key=lambda s: (s not in preferred, s.stem != path.stem))
    return next((units[source] for source in candidates if path in inputs_of(units[source])), None)


def main() -> int:
    units = load_units()
    paths = [Path(name).resolve() for name in sys.argv[1:]]
    with ThreadPoolExecutor(int(os.environ["FAM_JOBS"])) as pool:
        list(pool.map(inputs_of, [units[path] for path in paths if path in units]))
        chosen = {path: unit_for(path, units, paths) for path in paths}
        results = list(pool.map(check, dict.fromkeys(unit for unit in chosen.values() if unit)))
    unbuilt = [path for path, unit in chosen.items() if unit is None]
    for path in unbuilt:
        print(
            f"{path.relative_to(ROOT)}: no target compiles this file; add it to one, or remove it"
        )
    return 0 if all(results) and not unbuilt else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.SubprocessError as error:
        sys.exit(f"[lint] {error}")
