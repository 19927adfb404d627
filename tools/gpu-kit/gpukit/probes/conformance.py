# SPDX-License-Identifier: MIT
"""The conformance suite of devices, on this machine's driver."""

import json
import os
import subprocess
from pathlib import Path

from .. import KIT
from ..job import Job, require


def conformance(job: Job) -> str:
    command = [str(KIT / "build/tests/device-conformance-test"), "--gtest_output=json:gtest.json"]
    # Without a name, it uses the software GPU that lies beside it.
    driver = {"FAM_TEST_CUDA_DRIVER": job.sized("libcuda.so.1", "")}
    status = subprocess.run(command, env=os.environ | driver).returncode
    require(Path("gtest.json").exists(), f"the program has ended early, with status {status}")
    report = json.loads(Path("gtest.json").read_text())
    tests = [test for suite in report["testsuites"] for test in suite["testsuite"]]
    job.note("tests", tests)
    failed = [test["name"] for test in tests if "failures" in test]
    require(tests and status == 0, f"{len(failed)} of {len(tests)} failed: {', '.join(failed)}")
    skipped = sum(test["result"] == "SKIPPED" for test in tests)
    return f"{len(tests) - skipped} passed, {skipped} skipped"
