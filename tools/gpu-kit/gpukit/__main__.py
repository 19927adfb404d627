# SPDX-License-Identifier: MIT
"""The kit's command line."""

import argparse
import dataclasses
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from . import KIT, bench, probes, tests
from .case import Case, Plan, Refusal, Result
from .output import write_report
from .runner import Runner, show

COMMANDS = {"probes": probes.plan, "tests": tests.plan, "bench": bench.plan}
PREPARE = Case("prepare", ".prepare:prepare", 100)
DEFAULT_SECONDS, LEAST_SECONDS, MOST_SECONDS = 480, 30, 7200
# To end the waiting worker, and to remove the temporary directory.
SPARE_SECONDS = 5
DRY_NOTICE = "This is a dry run on the software device, at a tiny size. No figure is a GPU's."


def seconds(text: str) -> int:
    if not (text.isdecimal() and LEAST_SECONDS <= int(text) <= MOST_SECONDS):
        raise argparse.ArgumentTypeError(
            f"{text!r} is no number from {LEAST_SECONDS} to {MOST_SECONDS}"
        )
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="run",
        description="Probes, tests and measures libfam's offload on this machine's GPU.",
        epilog="Example: run bench --only lora fits --out results",
    )
    add = parser.add_argument
    add("command", choices=COMMANDS)
    add("--only", nargs="+", action="extend", default=[], metavar="NAME", help="cases, rows or all")
    add("--dry", action="store_true", help="use the software device, at a tiny size")
    add("--out", type=Path, default=Path("gpu-results"), metavar="DIR", help="for the JSON files")
    add("--seconds", type=seconds, default=DEFAULT_SECONDS, help="to end within (default 480)")
    return parser.parse_args()


def install(site: Path, timeout: float) -> str:
    """Returns the wheel's name."""
    wheel = next(KIT.glob("*.whl"), None)
    if wheel is None:
        raise Refusal(f"{KIT} has no wheel; use the kit that `make gpu-kit` packs")
    command = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "install"]
    command += ["--no-index", "--no-deps", "--no-cache-dir", "--target", str(site), str(wheel)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        raise Refusal(f"pip has not installed {wheel.name} in {timeout:.0f} s") from None
    if done.returncode != 0:
        raise Refusal(
            f"{sys.executable} cannot install {wheel.name}: {done.stderr.strip()[-500:]}; "
            "set PYTHON to a Python that has pip, and that the wheel suits"
        )
    return wheel.name


def environment(site: Path, scratch: Path, dry: bool) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith("FAM_")}
    paths = [site, KIT / "tools/gpu-kit", KIT / "tests/device", kept.get("PYTHONPATH")]
    return kept | {
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "PYTHONUNBUFFERED": "1",
        "TMPDIR": str(scratch),
        "HF_HUB_OFFLINE": "1",
        # Deterministic algorithms need it. It is the size that PyTorch chooses for an H100 anyway.
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        **({} if dry else {"FAM_TEST_DEVICE": "cuda"}),
    }


def run(options: argparse.Namespace, plan: Plan, scratch: Path, deadline: float) -> bool:
    path = options.out.absolute() / f"{options.command}.json"
    wheel = install(scratch / "site", deadline - time.monotonic())
    heading = {"command": options.command, "dry": options.dry, "wheel": wheel}
    heading["commit"] = (KIT / "commit").read_text().strip()
    if options.dry:
        heading["notice"] = DRY_NOTICE
        print(DRY_NOTICE, flush=True)

    def save(results: Mapping[str, Result]) -> None:
        cases = {name: dataclasses.asdict(result) for name, result in results.items()}
        machine = results[PREPARE.name].facts.get("machine") if results else None
        found = {"machine": machine, "conclusions": plan.conclude(results), "cases": cases}
        write_report(path, heading | found)

    def has_device() -> bool:
        prepared = runner.results[PREPARE.name]
        if prepared.outcome == "failed" and "machine" not in prepared.facts:
            raise Refusal(f"there is no device to run on; see {path}")
        return True

    save({})
    settings = {"dry": options.dry, "out": str(path.parent)}
    variables = environment(scratch / "site", scratch, options.dry)
    runner = Runner(settings, variables, scratch, deadline, save)
    runner.run([PREPARE, *plan.cases], has_device)
    for name, result in runner.results.items():
        if result.outcome == "not run":
            show(name, dataclasses.replace(result, line="the time is up"))
    for conclusion in plan.conclude(runner.results):
        print(conclusion["line"])
    passed = sum(result.outcome == "passed" for result in runner.results.values())
    where = " on the software device" if options.dry else ""
    print(f"{passed} of {len(runner.results)} cases passed{where}; see {path}")
    return passed == len(runner.results)


def main() -> bool:
    start, options = time.monotonic(), parse_arguments()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    plan = COMMANDS[options.command](options.only, options.dry)
    with tempfile.TemporaryDirectory(prefix="fam-", ignore_cleanup_errors=True) as scratch:
        return run(options, plan, Path(scratch), start + options.seconds - SPARE_SECONDS)


try:
    sys.exit(0 if main() else 1)
except Refusal as refusal:
    print(f"run: {str(refusal).strip()}", file=sys.stderr)
    sys.exit(2)
except KeyboardInterrupt:
    sys.exit(130)
