# SPDX-License-Identifier: MIT
"""Models of a size that suits a real GPU too, whose memory comes in units of 2 MiB."""

import contextlib
import gc
import warnings

import libfam.torch
import pytest
import softgpu
import torch
import training
from torch import nn
from training import bits, state_of

DEVICE = training.DEVICE
MIB = 1 << 20
WIDTH = 768
BUDGET = 32 * MIB  # less than half of what mlp() needs with Adam

only_soft = pytest.mark.skipif(DEVICE != "soft", reason="it steers the software GPU")


@pytest.fixture(autouse=True)
def like_cuda(no_findings):
    """Deterministic, and with CUDA's unit of memory and the workspace that conftest.py asks for."""
    configure(seed=no_findings)
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def configure(**settings):
    if DEVICE == "soft":
        assert softgpu.findings() == []
        softgpu.configure(**{"granularity": 2 * MIB, "workspace": 128 << 10} | settings)


def mlp(layers=8):
    stages = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(layers)]
    return nn.Sequential(*stages)


def adamw(model):
    return torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)


def batch(rows=16):
    return torch.randn(rows, WIDTH).to(DEVICE)


def loss_of(model):
    return model(batch()).square().mean()


def step(model, optimizer, loss=loss_of):
    result = loss(model)
    result.backward()
    optimizer.step()
    optimizer.zero_grad()
    return result.detach()


def steps(model, optimizer, count=4, loss=loss_of):
    return [step(model, optimizer, loss) for _ in range(count)]


def until_planned(tiers, action):
    """Plans are made in the background, so on a busy machine this takes more steps."""
    planned = tiers.stats().planned_steps
    while tiers.stats().planned_steps < planned + 3:
        assert tiers.stats().steps < 2000
        action()


def seeded(make_model=mlp, make_optimizer=adamw, device=DEVICE):
    gc.collect()  # the budget covers whatever earlier runs have left on the GPU
    torch.manual_seed(0)
    model = make_model().to(device)
    return model, make_optimizer(model)


def offload(model, optimizer, hbm=BUDGET, **options):
    return libfam.torch.offload(model, optimizer, hbm, **options)


class NoTiers:
    def pin(self, _):
        return contextlib.nullcontext()

    def paused(self):
        return contextlib.nullcontext()


def plain(train, *makers):
    model, optimizer = seeded(*makers)
    return bits(train(model, optimizer, NoTiers())), state_of(model, optimizer)


def offloaded(train, *makers, **options):
    model, optimizer = seeded(*makers, device="cpu" if "device" in options else DEVICE)
    with warnings.catch_warnings():
        warnings.simplefilter("error", libfam.torch.OffloadWarning)
        with offload(model, optimizer, **options) as tiers:
            results = bits(train(model, optimizer, tiers))
    return tiers.stats(), (results, state_of(model, optimizer))


def same(train=lambda model, optimizer, _: steps(model, optimizer), *makers, **options):
    """Trains twice from one seed, and returns the statistics of the run that was offloaded."""
    expected = plain(train, *makers)
    stats, found = offloaded(train, *makers, **options)
    assert found == expected
    assert 0 < stats.peak_hbm_bytes <= options.get("hbm", BUDGET) < stats.need_bytes
    assert stats.bytes_moved > 0
    return stats


if DEVICE == "soft":

    def axpy_at(a, x, y, count):
        softgpu.raw_axpy(a, x, y, count)

    def copy_at(x, y, count):
        softgpu.raw_copy(y, x, 4 * count)

else:
    import triton
    import triton.language as tl

    @triton.jit
    def _axpy(a, x, y, count, ADDS: tl.constexpr, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        xs, ys = x.to(tl.pointer_type(tl.float32)) + at, y.to(tl.pointer_type(tl.float32)) + at
        tl.store(
            ys, a * tl.load(xs, at < count) + tl.load(ys, (at < count) & ADDS, 0.0), at < count
        )

    def axpy_at(a, x, y, count):
        _axpy[(triton.cdiv(count, 1024),)](a, x, y, count, ADDS=True, BLOCK=1024)

    def copy_at(x, y, count):
        _axpy[(triton.cdiv(count, 1024),)](1.0, x, y, count, ADDS=False, BLOCK=1024)


def axpy(a, x, y):
    """y += a * x by a kernel that is no operator: Triton's, or its stand-in."""
    axpy_at(a, x.data_ptr(), y.data_ptr(), y.numel())
