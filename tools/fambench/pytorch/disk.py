# SPDX-License-Identifier: MIT
"""A disk's own speed, and tensors that the kernel pages to it."""

import ctypes
import mmap
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

BLOCK = 4 << 20
AT_ONCE = 4
PASSES = 3


def speeds(directory: Path, size: int) -> tuple[float, float]:
    """The best bytes a second that direct I/O reads and writes in such a file, each alone."""
    blocks = max(size // BLOCK, AT_ONCE)
    file = os.open(directory, os.O_TMPFILE | os.O_RDWR | os.O_DIRECT)
    memory = memoryview(mmap.mmap(-1, AT_ONCE * BLOCK, mmap.MAP_PRIVATE))
    memory[:] = os.urandom(len(memory))

    def speed(transfer: Callable[[int, Sequence[memoryview], int], int]) -> float:
        def share(first: int) -> None:
            for block in range(first, blocks, AT_ONCE):
                transfer(file, [memory[first * BLOCK :][:BLOCK]], block * BLOCK)

        start = time.perf_counter()
        with ThreadPoolExecutor(AT_ONCE) as threads:
            list(threads.map(share, range(AT_ONCE)))
        return blocks * BLOCK / (time.perf_counter() - start)

    try:
        os.posix_fallocate(file, 0, blocks * BLOCK)
        writing = max(speed(os.pwritev) for _ in range(PASSES))
        return max(speed(os.preadv) for _ in range(PASSES)), writing
    finally:
        os.close(file)


def _mapped_like(tensor: torch.Tensor, directory: Path) -> torch.Tensor:
    """Zeros in a shared mapping of a file."""
    with tempfile.NamedTemporaryFile(dir=directory) as file:
        os.posix_fallocate(file.fileno(), 0, tensor.nbytes)
        flat = torch.from_file(file.name, shared=True, size=tensor.numel(), dtype=tensor.dtype)
    return flat.view(tensor.shape)


def page_to(directory: Path, optimizer: torch.optim.Optimizer) -> None:
    """Puts the parameters of an AdamW that has not stepped, their gradients and its state there.

    Activations stay in RAM, which is faster than paging them too.
    """
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            parameter.data = _mapped_like(parameter, directory).copy_(parameter.detach())
            parameter.grad = _mapped_like(parameter, directory)
            optimizer.state[parameter] = {
                "step": torch.tensor(0.0),
                "exp_avg": _mapped_like(parameter, directory),
                "exp_avg_sq": _mapped_like(parameter, directory),
            }
    ctypes.CDLL(None).malloc_trim(0)  # so that the page cache gets what the weights have left
