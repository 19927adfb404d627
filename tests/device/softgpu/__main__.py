# SPDX-License-Identifier: MIT
"""Runs a script with the device "soft" loaded, and fails if the software GPU has findings."""

import argparse
import atexit
import os
import runpy
import sys
from pathlib import Path

import torch

from . import findings, load


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m softgpu", description=__doc__)
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.script.exists():
        parser.error(f"{options.script} does not exist")
    load()
    sys.argv = [str(options.script), *options.arguments]
    sys.path.insert(0, str(options.script.resolve().parent))
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as request:
        if request.code:
            raise
    finally:
        torch.accelerator.synchronize()
        found = findings()
        for finding in found:
            print(f"softgpu: {finding}", file=sys.stderr)
    # Autograd's thread may still be waiting for the interpreter, and aborts if that ends first.
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1 if found else 0)


main()
