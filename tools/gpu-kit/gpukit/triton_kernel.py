# SPDX-License-Identifier: MIT
"""A Triton kernel. Triton reads its source, and so it needs a file."""

# mypy: ignore-errors
# Triton takes an annotation for a type of its own language.
# ruff: noqa: ANN001, ANN202

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def _scale(source, target, factor, count, block: tl.constexpr):
    index = tl.program_id(0) * block + tl.arange(0, block)
    inside = index < count
    tl.store(target + index, tl.load(source + index, mask=inside) * factor, mask=inside)


def scale(source: torch.Tensor, factor: float, target: torch.Tensor) -> None:
    count = source.numel()
    _scale[(triton.cdiv(count, BLOCK),)](source, target, factor, count, block=BLOCK)
