# SPDX-License-Identifier: MIT
"""These tests run in build/python/bin/python, in a process that has the device "soft".

With FAM_TEST_DEVICE=cuda, test_offload*.py run on a real GPU instead.
"""

import gc
import os
import sys
import zlib
from pathlib import Path

import pytest

# Deterministic matrix products need it, and so small a workspace leaves the tests' budgets alone.
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":16:8"
sys.path += [str(Path(__file__).resolve().parents[1] / name) for name in ("python", "system")]
pytest.register_assert_rewrite("training", "gpu")

import softgpu  # noqa: E402
import torch  # noqa: E402
import training  # noqa: E402

training.DEVICE = os.environ.get("FAM_TEST_DEVICE", "soft")
if training.DEVICE == "soft":
    softgpu.load()


def pytest_collection_finish():
    gc.freeze()  # so that the collections of each test do not walk all that was imported


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: a few tests that stand for the rest")


@pytest.fixture(autouse=True)
def no_findings(request):
    """Each test has its own seed. One that expects findings clears them with configure()."""
    seed = zlib.crc32(request.node.name.encode())
    if training.DEVICE != "soft":
        yield seed
        return
    softgpu.configure(seed=seed)
    yield seed
    torch.accelerator.synchronize()
    assert softgpu.findings() == []


@pytest.fixture(params=[False, True], ids=["lenient", "strict"])
def strict(request):
    return request.param
