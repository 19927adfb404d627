# SPDX-License-Identifier: MIT
"""The sizes of the Llama models."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    hidden: int
    mlp: int
    layers: int
    heads: int
    kv_heads: int
    vocabulary: int = 32_000
    tokens: int = 4096  # of a step, in one sequence


SHAPES = {
    "1B": Shape(2048, 8192, 16, 32, 8),
    "3B": Shape(3072, 8192, 28, 24, 8),
    "7B": Shape(4096, 14336, 32, 32, 8),
    # A GPU runs its kernels faster than the host can launch them.
    "narrow": Shape(128, 256, 16, 2, 2, vocabulary=256, tokens=64),
    "small": Shape(512, 1536, 8, 8, 2, vocabulary=2048, tokens=512),
    "tiny": Shape(64, 192, 4, 2, 1, vocabulary=128, tokens=32),
}
