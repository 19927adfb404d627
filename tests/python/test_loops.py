# SPDX-License-Identifier: MIT
"""Training loops of every kind give the same bits as without offload."""

import copy
import ctypes
import gc
import os
import threading
from pathlib import Path

import pytest
import torch
from harness import DEADLINE
from training import (
    KIB,
    adam,
    batch,
    bits,
    compare,
    loss_of,
    mlp,
    offload,
    seeded,
    state_of,
    step,
    steps,
)

import libfam

OPTIMIZERS = {
    "SGD": (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.01}),
    "Adam": (torch.optim.Adam, {"amsgrad": True}),
    "AdamW": (torch.optim.AdamW, {}),
}


def optimizer_maker(name, **implementation):
    kind, options = OPTIMIZERS[name]
    return lambda model: kind(model.parameters(), lr=0.01, **options, **implementation)


@pytest.mark.parametrize("way", ["loop", "foreach", "fused"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizer(name, way, strict):
    options = {"foreach": False} if way == "loop" else {way: True}
    stats = compare(make_optimizer=optimizer_maker(name, **options), strict=strict)
    assert (stats.steps, stats.touches, stats.excess_bytes, stats.unmanaged_bytes) == (6, 0, 0, 0)


def test_an_optimizer_with_a_closure(strict):
    def train(model, optimizer):
        inputs = batch()

        def closure():
            optimizer.zero_grad()
            loss = loss_of(model, inputs)
            loss.backward()
            return loss

        return [optimizer.step(closure) for _ in range(3)]

    def lbfgs(model):
        return torch.optim.LBFGS(model[0].parameters(), max_iter=3)

    compare(train, make_optimizer=lbfgs, strict=strict)


@pytest.mark.parametrize("foreach", [False, True], ids=["loop", "foreach"])
def test_accumulation_and_clipping(foreach, strict):
    def train(model, optimizer):
        norms = []
        for parts in (3, 3, 3, 3, 2, 3):
            for _ in range(parts):
                loss_of(model).backward()
            norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1e-3, foreach=foreach))
            torch.nn.utils.clip_grad_value_(model.parameters(), 1e-5, foreach=foreach)
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
        return norms

    assert compare(train, strict=strict).touches == 0


def test_retain_graph_and_second_derivatives(strict):
    def train(model, optimizer):
        for _ in range(5):
            optimizer.zero_grad()
            loss = loss_of(model)
            loss.backward(retain_graph=True)
            gradients = torch.autograd.grad(loss, model.parameters(), create_graph=True)
            sum(gradient.square().sum() for gradient in gradients).backward()
            optimizer.step()

    assert compare(train, strict=strict).touches == 0


def test_autocast_with_bf16(strict):
    def train(model, optimizer):
        for _ in range(5):
            optimizer.zero_grad()
            with torch.autocast(batch().device.type, torch.bfloat16):
                # The later passes find the weights in autocast's cache.
                y = model(batch()) + model(batch())
                y = y + torch.mm(batch(), model[0][0].weight)
            assert y.dtype == torch.bfloat16
            y.float().square().mean().backward()
            optimizer.step()

    assert compare(train, strict=strict).touches == 0


@pytest.mark.parametrize("policy", ["planned", "swap", "lru"])
def test_shapes_that_vary_between_steps(policy, strict):
    def train(model, optimizer):
        rows = (32, 32, 32, 32, 7, 32, 90, 1, 32, 64, 64, 64, 32)
        return [step(model, optimizer, batch(count)) for count in rows]

    compare(train, policy=policy, strict=strict)


def test_a_schedule_an_average_and_a_look_at_the_weights(strict):
    def train(model, optimizer):
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
        average = torch.optim.swa_utils.AveragedModel(model)
        seen = []
        for _ in range(5):
            step(model, optimizer)
            schedule.step()
            average.update_parameters(model)
            seen += [model[0][0].weight.tolist(), repr(model[1][0].weight)]
        return seen, copy.deepcopy(average).state_dict()

    compare(train, strict=strict)


def test_steady_steps_follow_a_plan():
    model, optimizer = seeded()
    with offload(model, optimizer, strict=True) as tiers:
        # Plans are made in the background, so on a busy machine this takes more steps.
        while tiers.stats().planned_steps < 3:
            assert tiers.stats().steps < 5000
            step(model, optimizer)
    stats = tiers.stats()
    assert (stats.touches, stats.excess_bytes, stats.unmanaged_bytes) == (0, 0, 0)
    assert stats.plans >= 1
    assert stats.stall_seconds > 0


def test_nothing_moves_in_a_budget_that_holds_everything():
    model, optimizer = seeded()
    with libfam.torch.offload(model, optimizer, hbm="64MiB") as tiers:
        steps(model, optimizer)
    weights = sum(parameter.nbytes for parameter in model.parameters())
    assert tiers.stats().bytes_moved == 0
    assert tiers.stats().peak_hbm_bytes >= 4 * weights


def test_the_default_slab_size(strict):
    compare(hbm=768 * KIB, slab=None, strict=strict)


def test_every_kind_of_lower_tier(tmp_path, strict):
    lower = [libfam.Tier("peer-hbm", "256K", node=1), libfam.Tier("pooled-ddr", "256K", node=1)]
    lower += [libfam.Tier("ddr", "256K", link="1G"), libfam.Tier("file", "8M", directory=tmp_path)]
    compare(lower=lower, strict=strict)


def test_a_running_fabric_gets_its_hbm_back(switch):
    fabric = libfam.Fabric(switch.directory)
    model, optimizer = seeded()
    with offload(model, optimizer, "64M", fabric=fabric):
        step(model, optimizer)
        with pytest.raises(libfam.Error, match="HBM"):
            fabric.create(None, "2M")
    assert fabric.create(None, "64M").size == 64 << 20


def test_several_optimizers_make_one_step():
    def run(block):
        model, _ = seeded()
        optimizers = [adam(model[:4]), torch.optim.SGD(model[4:].parameters(), 0.1, momentum=0.9)]
        with block(model, optimizers) as tiers:
            for _ in range(4):
                loss_of(model).backward()
                for optimizer in optimizers:
                    optimizer.step()
        return tiers, state_of(model, optimizers[1])

    tiers, found = run(offload)
    assert found == run(lambda *_: torch.enable_grad())[1]
    assert tiers.stats().steps == 4
    assert tiers.stats().bytes_moved > 0


def test_inference_needs_no_optimizer():
    model, inputs = mlp(24), batch()
    with torch.no_grad():
        expected = bits(model(inputs))
        with offload(model, None, strict=True) as tiers:
            for _ in range(4):
                assert bits(model(inputs)) == expected
                tiers.step()
    assert tiers.stats().steps == 4
    assert tiers.stats().bytes_moved > 0
    assert tiers.stats().unmanaged_bytes == 4 * inputs.nbytes


def test_two_threads_offload_a_model_each():
    inputs = batch()
    both_inside = threading.Barrier(2, timeout=DEADLINE)
    pairs, moved = [seeded() for _ in range(3)], []

    def train(model, optimizer):
        with offload(model, optimizer, strict=True) as tiers:
            both_inside.wait()
            for _ in range(8):
                step(model, optimizer, inputs)
        moved.append(tiers.stats().bytes_moved > 0)

    threads = [threading.Thread(target=train, args=pair) for pair in pairs[1:]]
    for thread in threads:
        thread.start()
    for _ in range(8):
        step(*pairs[0], inputs)
    for thread in threads:
        thread.join()
    assert moved == [True, True]
    assert state_of(*pairs[0]) == state_of(*pairs[1]) == state_of(*pairs[2])


class MallocInfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in ("a", "b", "c", "d", "mapped", "e", "f", "used", "g", "h")
    )


def resources():
    """Bytes of the heap in use, resident bytes, mappings, descriptors and threads."""
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    heap = mallinfo()
    return (
        heap.used + heap.mapped,
        int(Path("/proc/self/statm").read_text().split()[1]) * 4096,
        len(Path("/proc/self/maps").read_text().splitlines()),
        len(os.listdir("/proc/self/fd")),
        len(os.listdir("/proc/self/task")),
    )


def assert_no_growth(before):
    growth = [after - earlier for earlier, after in zip(before, resources(), strict=True)]
    limits = (512 * KIB, 8192 * KIB, 200, 0, 1)
    assert all(grown <= limit for grown, limit in zip(growth, limits, strict=True)), growth


def test_memory_does_not_grow_over_1000_steps():
    marks = []

    def train(model, optimizer):
        for number in range(1100):
            if number == 100:
                marks.append(resources())
            step(model, optimizer, batch(32 if number % 50 else 1 + number // 50))
        assert_no_growth(marks[-1])

    stats = compare(train, lambda: mlp(3), hbm=320 * KIB)
    assert stats.steps == 1100
    assert stats.need_bytes < 1024 * KIB


def test_blocks_leave_nothing_behind():
    model, optimizer = seeded()
    for number in range(45):
        if number == 5:
            before = resources()
        with offload(model, optimizer):
            steps(model, optimizer, 2)
    assert_no_growth(before)
