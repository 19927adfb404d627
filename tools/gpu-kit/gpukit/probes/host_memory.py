# SPDX-License-Identifier: MIT
"""Storages that point to pinned host memory, as those of evicted tensors do. libfam has no part."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adamw import adamw

from ..driver import Driver
from ..job import Job, require
from .tensors import copy_on_host, require_equal

Kernel = tuple[Callable[..., object], list[Tensor]]


def fused_adamw(weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, at: Tensor) -> None:
    lists = [weight], [gradient], [mean], [square]
    adamw(
        *lists,
        [],
        [at],
        fused=True,
        amsgrad=False,
        maximize=False,
        beta1=0.9,
        beta2=0.999,
        lr=0.01,
        weight_decay=0.01,
        eps=1e-8,
    )


def make_kernels(job: Job) -> dict[str, Kernel]:
    device, n = job.device, job.sized(4096, 32)

    def single(*size: int) -> Tensor:
        return torch.randn(size, device=device.name)

    def half(*size: int) -> Tensor:
        return single(*size).bfloat16()

    # With no index twice, the order of the additions does not matter.
    indices = torch.randperm(n).to(device.name)
    attention = functools.partial(functional.scaled_dot_product_attention, is_causal=True)
    moments = [single(n, n), single(n, n).abs(), torch.zeros((), device=device.name)]
    return {
        "copy_": (Tensor.copy_, [single(n, n), half(n, n)]),
        "embedding": (functional.embedding, [indices, half(n, n)]),
        "fused AdamW": (fused_adamw, [single(n, n), single(n, n), *moments]),
        "mm": (torch.mm, [half(n, n), half(n, n)]),
        "mm into": (lambda a, b, out: torch.mm(a, b, out=out), [half(n, n) for _ in range(3)]),
        "SDPA": (attention, [half(1, 8, n // 2, 128) for _ in range(3)]),
        "convolution": (functional.conv2d, [single(8, 16, 32, n // 8), single(16, 16, 3, 3)]),
        "Triton": (lambda x, out: device.scale(x, 3.0, out), [single(n, n), single(n, n)]),
        # These come last, because an atomic operation across PCIe is the likeliest to fault.
        "index_add_": (
            lambda x, at, y: x.index_add_(0, at, y),
            [single(n, 8), indices, single(n, 8)],
        ),
        "index_add_ in bf16": (
            lambda x, at, y: x.index_add_(0, at, y),
            [half(n, 8), indices, half(n, 8)],
        ),
    }


def kernels(job: Job) -> str:
    driver, slowdowns = Driver(job.device.driver_library), {}
    for name, (kernel, operands) in make_kernels(job).items():
        with job.part(name):
            on_host = [copy_on_host(driver, operand) for operand in operands]
            expected, found = kernel(*operands), kernel(*on_host)
            require_equal(on_host, operands)
            if isinstance(found, Tensor) and isinstance(expected, Tensor):
                require_equal([found], [expected])
            near, far = (
                job.device.seconds(functools.partial(kernel, *o)) for o in (operands, on_host)
            )
            job.note(name, {"seconds_in_hbm": near, "seconds_on_host": far})
            slowdowns[name] = far / near
    return "the same bits; slower by " + ", ".join(f"{k} {v:.0f}" for k, v in slowdowns.items())


def try_copies(job: Job, take: Callable[[], tuple[Tensor, Tensor]]) -> None:
    """PyTorch names a direction for these copies, which is wrong for a storage on the host.

    `take` gives such a tensor, and one with its values that is in HBM.
    """
    with job.part("item"):
        tensor, expected = take()
        require(tensor[5].item() == expected[5].item(), "item() has read another value")
        job.note("item", "right")
    with job.part("cpu"):
        tensor, expected = take()
        require_equal([tensor.cpu()], [expected.cpu()])
        job.note("cpu", "right")
    for place in ("pageable", "pinned", "device"):
        for non_blocking in (False, True):
            name = f"copy_ with {place} memory" + ", non-blocking" * non_blocking
            with job.part(name):
                tensor, expected = take()
                where = job.device.name if place == "device" else "cpu"
                other = torch.zeros(tensor.shape, device=where, pin_memory=place == "pinned")
                other.copy_(tensor, non_blocking)
                job.device.check()
                require_equal([other.to(job.device.name)], [expected])
                tensor.copy_(other.neg_(), non_blocking)
                require_equal([tensor], [expected.neg()])
                job.note(name, "right")


def fixed_direction(job: Job) -> str:
    driver = Driver(job.device.driver_library)

    def take() -> tuple[Tensor, Tensor]:
        values = torch.randn(job.sized(2**20, 256), device=job.device.name)
        return copy_on_host(driver, values), values

    try_copies(job, take)
    with job.part("copy_ within the host"):
        (target, _), (source, expected) = take(), take()
        require_equal([target.copy_(source)], [expected])
        job.note("copy_ within the host", "right")
    return "item(), cpu() and copy_ are right on host memory"
