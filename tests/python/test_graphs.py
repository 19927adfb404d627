# SPDX-License-Identifier: MIT
"""The refusal of CUDA graphs. It comes before PyTorch does anything, so it needs no GPU."""

import pytest
import torch
from libfam.torch._offload import graphs

import libfam


@pytest.mark.parametrize(
    ("holder", "name"),
    [
        (torch.cuda.graph, "__enter__"),
        (torch.cuda.CUDAGraph, "capture_begin"),
        (torch.cuda.CUDAGraph, "replay"),
    ],
)
def test_graphs_are_refused_while_wrapped(holder, name):
    own = getattr(holder, name)
    with graphs.refused(), pytest.raises(libfam.Error, match=r"CUDA graph.*after the block"):
        getattr(holder, name)(None)
    assert getattr(holder, name) is own
