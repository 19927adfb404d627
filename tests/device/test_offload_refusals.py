# SPDX-License-Identifier: MIT
"""Bad input on a GPU gives an exception with the numbers, and leaves the model intact."""

import errno
import threading

import libfam.torch
import pytest
import torch
from gpu import (
    BUDGET,
    DEVICE,
    MIB,
    batch,
    like_cuda,  # noqa: F401
    mlp,
    offload,
    seeded,
    step,
    steps,
)
from libfam.torch._offload.state import State
from training import state_of

from libfam import Tier


def after(count):
    model, optimizer = seeded()
    steps(model, optimizer, count)
    return state_of(model, optimizer)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("options", "code", "text"),
    [
        ({"hbm": "1T"}, errno.ENOSPC, r"the budget is 1 TiB, but .* only [\d.]+ GiB are free"),
        ({"hbm": "1M"}, errno.EINVAL, "1 MiB.*units of 2 MiB"),
        ({"hbm": "2M"}, errno.ENOSPC, r"cannot offload '0\.0\.weight' \(2\.[23] MiB\).* 2 MiB"),
        ({"slab": "64M"}, errno.EINVAL, "32 MiB.*64 MiB"),
        ({"policy": "best"}, errno.EINVAL, "'best' is no policy"),
        ({"lower": [Tier("tape", "1G")]}, errno.EINVAL, "'tape' is no kind of tier"),
        ({"lower": [Tier("file", "1G", directory="/tmp")]}, errno.ENOTSUP, "a 'file' tier"),
        ({"lower": [Tier("numa", "1G")]}, errno.ENOTSUP, "a 'numa' tier"),
        ({"lower": [Tier("ddr", "1G", link="1G")]}, errno.ENOTSUP, "cannot be paced"),
        ({"lower": [Tier("peer-hbm", "8M", node=7)]}, errno.ENXIO, "7"),
        ({"lower": [Tier("ddr", "8M")]}, errno.ENOSPC, r"cannot offload '.*' \(.*of 8 MiB"),
        ({"device": "cpu"}, errno.EINVAL, f"the model is on '{DEVICE}:0'.*to be on 'cpu'"),
        ({"device": "gpu"}, errno.EINVAL, "device: .*gpu"),
    ],
)
def test_a_bad_setting(options, code, text):
    expected = after(3)
    model, optimizer = seeded()
    steps(model, optimizer, 1)
    with pytest.raises(libfam.Error, match=text) as caught, offload(model, optimizer, **options):
        pytest.fail("the block was entered")
    assert caught.value.errno == code
    del caught
    with offload(model, optimizer):
        steps(model, optimizer, 2)
    assert state_of(model, optimizer) == expected


def test_a_model_from_the_cpu_that_the_tiers_cannot_hold_goes_back():
    model, optimizer = seeded(lambda: mlp(24), device="cpu")
    expected = state_of(model, optimizer)
    with pytest.raises(torch.OutOfMemoryError, match="of 8 MiB"):
        offload(model, optimizer, device=DEVICE, lower=[Tier("ddr", "8M")]).__enter__()
    assert all(parameter.is_cpu for parameter in model.parameters())
    assert state_of(model, optimizer) == expected


def test_a_budget_that_other_tensors_fill():
    others = torch.ones(BUDGET, dtype=torch.uint8, device=DEVICE)
    with pytest.raises(
        libfam.Error, match=r"32 MiB, and the process holds [\d.]+ MiB.*not the model's"
    ):
        offload(*seeded()).__enter__()
    assert others.all()


@pytest.mark.parametrize("rows", [6000, 12000], ids=["its operands", "one tensor"])
def test_an_operator_above_the_budget(rows):
    expected = after(3)
    model, optimizer = seeded()
    with offload(model, optimizer) as tiers:
        steps(model, optimizer, 2)
        random_state = torch.get_rng_state()
        with pytest.raises(torch.OutOfMemoryError, match=r"needs at least [\d.]+ MiB.* 32 MiB"):
            step(model, optimizer, lambda model: model(batch(rows)).sum())
        torch.set_rng_state(random_state)
        step(model, optimizer)
    assert tiers.stats().peak_hbm_bytes <= BUDGET
    assert state_of(model, optimizer) == expected


def test_a_convolution_gets_all_that_it_asks_for_and_the_next_operator_raises():
    """cuDNN would answer a refusal with another algorithm, and so with other bits."""
    with pytest.warns(libfam.torch.OffloadWarning, match="did not fit"), offload(*seeded()):
        image, kernel = torch.ones(1, 1, 2048, 2048, device=DEVICE), torch.ones(1, 1, 1, 1)
        result = torch.conv2d(image, kernel.to(DEVICE))
        with pytest.raises(torch.OutOfMemoryError, match="convolution"):
            torch.ones(1, device=DEVICE)
        assert result.eq(1).all()


def test_a_model_on_several_gpus(monkeypatch):
    class Elsewhere:
        device = torch.device(DEVICE, 1)

    model, optimizer = seeded()
    tensors = [*State(model, []).tensors(), ("far", Elsewhere)]
    monkeypatch.setattr(State, "tensors", lambda _: tensors)
    with pytest.raises(ValueError, match=f"2 GPUs.*'{DEVICE}:0'.*'far' on '{DEVICE}:1'"):
        offload(model, optimizer).__enter__()


def test_a_second_block_in_any_thread():
    refusals = []

    def enter():
        with pytest.raises(libfam.Error, match="has an offload block on a GPU already") as caught:
            offload(mlp(1), None, 4 * MIB, device=DEVICE).__enter__()
        refusals.append(caught.value.errno)

    model, optimizer = seeded()
    with offload(model, optimizer):
        enter()
        thread = threading.Thread(target=enter)
        thread.start()
        thread.join()
        step(model, optimizer)
    assert refusals == [errno.EBUSY] * 2


def test_cuda_graphs_and_compiled_models_are_refused_by_name():
    model, optimizer = seeded()
    with pytest.raises(libfam.Error, match=r"torch\.compile is not supported"):
        offload(torch.compile(model), optimizer).__enter__()
    with offload(model, optimizer):
        for call in (torch.cuda.graph.__enter__, torch.cuda.CUDAGraph.capture_begin):
            with pytest.raises(libfam.Error, match="a CUDA graph needs addresses that stay fixed"):
                call(None)


def test_a_graph_that_was_captured_before_the_block(monkeypatch):
    class Graph:
        is_captured = True

        def pool(self):
            if not self.is_captured:
                raise RuntimeError("no capture")

    graph, pair = Graph(), seeded()
    with monkeypatch.context() as patched:
        patched.setattr(torch.cuda, "is_initialized", lambda: True)
        patched.setattr(torch.cuda, "CUDAGraph", Graph)
        with pytest.raises(libfam.Error, match="has 1 captured CUDA graphs"):
            offload(*pair).__enter__()
        graph.is_captured = False
        with offload(*pair):
            step(*pair)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a driver")
def test_no_driver():
    model, optimizer = seeded(device="cpu")
    with pytest.raises(libfam.Error, match=r"libcuda\.so\.1|no GPU|driver") as caught:
        offload(model, optimizer, device="cuda").__enter__()
    assert caught.value.errno == errno.ENODEV
    assert all(parameter.is_cpu for parameter in model.parameters())
