# SPDX-License-Identifier: MIT
"""The process of one case. Its working directory is its own, and holds the orders and the notes."""

import faulthandler
import importlib
import json
import os
import sys
import time
import traceback
from pathlib import Path

from .job import Job, explain


def main() -> None:
    faulthandler.enable()
    module, _, name = sys.argv[1].partition(":")
    function = getattr(importlib.import_module(module, __package__), name)
    if not sys.stdin.read():
        return  # the runner has died
    orders = json.loads(Path("orders").read_text())
    arguments = orders.pop("arguments")
    job = Job(**orders)
    faulthandler.dump_traceback_later(max(job.deadline - time.monotonic(), 0.1), exit=True)
    try:
        line = function(job, **arguments)
        job.finish()
        job.tell(outcome="passed", line=line)
    except Exception as error:
        traceback.print_exc()
        job.tell(outcome="failed", line=explain(error))
    sys.stdout.flush()
    # Destructors could hang on a context that has faulted, and would free gigabytes one by one.
    os._exit(0)


main()
