# SPDX-License-Identifier: MIT
"""These tests run in build/python/bin/python, in a process that has the device "soft"."""

import pytest
import softgpu
import torch

softgpu.load()


@pytest.fixture(autouse=True)
def no_findings():
    """A test that expects findings clears them with softgpu.configure()."""
    softgpu.configure()
    yield
    torch.accelerator.synchronize()
    assert softgpu.findings() == []
