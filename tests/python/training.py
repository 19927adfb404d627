# SPDX-License-Identifier: MIT
"""Tiny models, and the comparison of an offloaded run with a plain one."""

import contextlib
import gc
import warnings

import libfam.torch
import torch
from libfam.torch._offload import accelerators, device_shim
from libfam.torch._offload.aliases import storage_of
from libfam.torch._offload.state import State
from torch import nn

DEVICE = "cpu"  # tests/device runs many of these tests on a GPU
KIB = 1024
WIDTH = 96
BUDGET = 512 * KIB  # about a third of what Mlp needs with Adam
SLAB = 4 * KIB  # so that even these tensors move one by one, by the plan


def mlp(layers=8, middle=nn.Tanh):
    stages = [nn.Sequential(nn.Linear(WIDTH, WIDTH), middle()) for _ in range(layers)]
    return nn.Sequential(*stages).to(DEVICE)


def adam(model):
    return torch.optim.Adam(model.parameters(), lr=1e-2)


def batch(rows=32):
    return torch.randn(rows, WIDTH).to(DEVICE)


def loss_of(model, inputs=None):
    return model(batch() if inputs is None else inputs).square().mean()


def step(model, optimizer, inputs=None):
    optimizer.zero_grad()
    loss = loss_of(model, inputs)
    loss.backward()
    optimizer.step()
    return loss.detach()


def steps(model, optimizer, count=6):
    return [step(model, optimizer) for _ in range(count)]


def bits(value):
    """Something that compares equal only if every bit and every stride does."""
    if isinstance(value, torch.Tensor):
        dense = value.detach().to_dense()
        data = (
            dense.clone(memory_format=torch.contiguous_format).reshape(-1).cpu().view(torch.uint8)
        )
        return value.dtype, value.layout, dense.shape, dense.stride(), hash(data.numpy().tobytes())
    if isinstance(value, dict):
        return {key: bits(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [bits(item) for item in value]
    return value


def state_of(model, optimizer):
    gradients = [parameter.grad for parameter in model.parameters()]
    return bits([model.state_dict(), optimizer.state_dict(), gradients])


def seeded(make_model=mlp, make_optimizer=adam):
    torch.manual_seed(0)
    model = make_model().to(DEVICE)
    return model, make_optimizer(model)


def held_beside(model, optimizer):
    """On a GPU the budget also covers a test's other tensors, and those of tests that failed."""
    if DEVICE == "cpu":
        return 0
    gc.collect()
    device_shim.free_workspaces(accelerators.prepare(torch.device(DEVICE)))
    optimizers = optimizer if isinstance(optimizer, list) else [optimizer] if optimizer else []
    storages = [
        storage_of(t, t.device) for _, t in State(model, optimizers).tensors() if not t.is_cpu
    ]
    sizes = {storage.data_ptr(): storage.nbytes() for storage in storages if storage is not None}
    own = sum(-(-size // 512) * 512 for size in sizes.values())
    return -((own - torch.accelerator.memory_allocated()) // SLAB) * SLAB


def offload(model, optimizer, hbm=BUDGET, **options):
    if type(hbm) is int and hbm >= SLAB:
        hbm += held_beside(model, optimizer)
    return libfam.torch.offload(model, optimizer, hbm, **{"slab": SLAB} | options)


def labels(tiers, directory):
    tiers.save_recording(directory / "recording")
    return (directory / "recording").read_bytes()


def compare(train=steps, make_model=mlp, make_optimizer=adam, *, warns=None, **options):
    """Trains twice from one seed, and returns the statistics of the run that was offloaded."""

    beside = []

    def run(block):
        model, optimizer = seeded(make_model, make_optimizer)
        beside.append(held_beside(model, optimizer))
        with block(model, optimizer) as tiers:
            results = train(model, optimizer)
        return tiers, (bits(results), state_of(model, optimizer), bits(torch.get_rng_state()))

    _, expected = run(lambda *_: contextlib.nullcontext())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", libfam.torch.OffloadWarning)
        tiers, found = run(lambda *both: offload(*both, **options))
    ours = [str(w.message) for w in caught if w.category is libfam.torch.OffloadWarning]
    assert [warns in message for message in ours] == [True] if warns else ours == []
    assert found == expected
    stats = tiers.stats()
    assert 0 < stats.peak_hbm_bytes - beside[-1] <= options.get("hbm", BUDGET) < stats.need_bytes
    assert stats.bytes_moved > 0
    return stats
