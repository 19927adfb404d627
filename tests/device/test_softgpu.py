# SPDX-License-Identifier: MIT
"""The device "soft" has the behaviour of CUDA that offload depends on."""

import os
import random
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import softgpu
import torch
from torch import accelerator
from torch.nn import functional
from torch.testing import assert_close

MIB = 1 << 20


def ones(*sizes):
    return torch.ones(*sizes, device="soft")


def take_findings():
    found = softgpu.findings()
    softgpu.configure()
    return found


def growth(count, work):
    before = getattr(softgpu.counts(), count)
    work()
    return getattr(softgpu.counts(), count) - before


def operators_of(work):
    with torch.autograd.profiler.profile() as profile:
        work()
    return [event.name for event in profile.function_events]


@pytest.mark.parametrize("schedule", ["latest", "earliest", "random"])
@pytest.mark.parametrize("waits", [False, True])
def test_a_missing_wait_between_streams_is_a_finding(schedule, waits):
    softgpu.configure(schedule=schedule)
    x, side = ones(64), torch.Stream()
    if waits:
        side.wait_stream(accelerator.current_stream())
    with side:
        assert accelerator.current_stream() == side
        x.sin()
    assert bool(take_findings()) != waits


@pytest.mark.parametrize("records", [False, True])
def test_memory_that_another_stream_uses_needs_record_stream(records):
    accelerator.empty_cache()
    softgpu.configure(schedule="latest")
    x, side = ones(64), torch.Stream()
    side.wait_stream(accelerator.current_stream())
    with side:
        x.sin()
    if records:
        x.record_stream(side)
    address = x.data_ptr()
    del x
    assert (ones(64).data_ptr() == address) != records
    assert bool(take_findings()) != records
    accelerator.empty_cache()
    assert accelerator.memory_reserved() == accelerator.memory_allocated()


def test_streams_may_write_different_parts_of_a_storage():
    x, side = ones(2, 64), torch.Stream()
    side.wait_event(accelerator.current_stream().record_event())
    x[0].add_(1)
    with side:
        x[1].add_(2)
    side.synchronize()
    assert x.sum().item() == 5 * 64


@pytest.mark.parametrize("schedule", ["latest", "earliest"])
def test_the_host_runs_ahead_of_the_kernels_if_the_schedule_lets_it(schedule):
    softgpu.configure(schedule=schedule)
    x = ones(4)
    event = accelerator.current_stream().record_event()
    x.sin()
    assert event.query() == (schedule == "earliest")
    accelerator.synchronize()
    assert event.query()


def test_events_give_virtual_time():
    start, end = (torch.Event(enable_timing=True) for _ in range(2))
    x = ones(8)
    start.record()
    for _ in range(10):
        x.neg()
    end.record()
    end.synchronize()
    assert end.query()
    assert start.elapsed_time(end) == pytest.approx(10 * 0.002, rel=0.05)


def test_the_host_waits_where_it_would_on_cuda():
    x = ones(8)
    waiting = [x.cpu, x[0].item, x.nonzero, lambda: x[x > 0], lambda: torch.ones(8).to("soft")]
    others = [x.sin, x.sum, lambda: x[x.long()], lambda: x.to("cpu", non_blocking=True)]
    for work in waiting + others:
        work()  # fills the caches
        assert growth("host_waits", work) == (work in waiting)
    assert x.to("cpu", non_blocking=True).is_pinned()
    assert not x.cpu().is_pinned()


def test_backward_runs_on_a_thread_of_the_device_and_the_stream_of_forward():
    seen, side = [], torch.Stream()
    with side:
        x = ones(4).requires_grad_()
        y = x.exp()
        y.register_hook(
            lambda _: seen.append((threading.get_ident(), accelerator.current_stream()))
        )
        y.sum().backward()
    [(thread, stream)] = seen
    assert thread != threading.get_ident()
    assert stream == side


def test_observers_see_one_operator_for_one_kernel():
    x, tensors = ones(4, 4), [ones(4) for _ in range(3)]
    assert operators_of(lambda: (x.mm(x), x.add(x))) == ["aten::mm", "aten::add"]
    for name in ("_foreach_add_", "_foreach_mul"):
        work = lambda name=name: getattr(torch, name)(tensors, tensors)  # noqa: E731
        assert operators_of(work) == [f"aten::{name}"]
        assert growth("now", work) // 2000 == 1
    assert operators_of(lambda: softgpu.scale(x, 2)) == ["aten::empty"]


def test_an_optimizer_chooses_foreach():
    weight = torch.nn.Parameter(ones(4))
    weight.grad, version = ones(4), weight._version
    assert "aten::_foreach_addcdiv_" in operators_of(torch.optim.Adam([weight]).step)
    assert weight._version > version


@pytest.mark.parametrize("training", [False, True])
def test_only_what_is_written_gives_its_mutable_pointer(training):
    x, weight, mean, variance = ones(4, 3).cumsum(0), ones(3), ones(3), ones(3)
    tensors = [x, weight, mean, variance]
    twins = [tensor._lazy_clone() for tensor in tensors]
    functional.batch_norm(x, mean, variance, weight, training=training)
    softgpu.scale(x, 2)
    x.cpu()
    shared = [torch._C._is_cow_tensor(tensor) for tensor in tensors]
    assert shared == [True, True, not training, not training]
    assert torch.equal(mean, twins[2]) != training


def test_a_workspace_is_kept_for_each_thread_and_stream():
    softgpu.configure(workspace=MIB)
    x, side = ones(4, 4), torch.Stream()
    accelerator.synchronize()
    before = accelerator.memory_allocated()
    for _ in range(2):
        x.mm(x)
        with side:
            x.mm(x)
    thread = threading.Thread(target=x.mm, args=[x])
    thread.start()
    thread.join(600)
    assert accelerator.memory_allocated() == before + 3 * MIB
    softgpu.free_workspaces()
    assert accelerator.memory_allocated() == before


@pytest.mark.parametrize("seed", range(3))
def test_the_statistics_are_true(seed):
    chance, live = random.Random(seed), []
    accelerator.empty_cache()
    accelerator.reset_peak_memory_stats()
    peak = base = accelerator.memory_allocated()
    on_card = softgpu.counts().device_bytes
    for _ in range(100):
        if live and chance.random() < 0.4:
            live.pop(chance.randrange(len(live)))
        else:
            live.append(torch.empty(1024 * chance.randrange(8), device="soft"))
        in_use = base + sum(tensor.nbytes for tensor in live)
        peak = max(peak, in_use)
        assert (accelerator.memory_allocated(), accelerator.max_memory_allocated()) == (
            in_use,
            peak,
        )
        assert accelerator.memory_reserved() - base == softgpu.counts().device_bytes - on_card
    live.clear()
    accelerator.empty_cache()
    assert softgpu.counts().device_bytes == on_card


def test_a_full_card_gives_up_its_cache_and_then_raises():
    accelerator.empty_cache()
    softgpu.configure(memory=softgpu.counts().device_bytes + 4 * MIB)
    torch.empty(2 * MIB // 4, device="soft")
    x = ones(3 * MIB // 4)
    for work in (x.sin, lambda: softgpu.scale(x, 2)):
        with pytest.raises(torch.OutOfMemoryError, match=f"{3 * MIB} bytes"):
            work()
    assert x.sum().item() == x.numel()


@pytest.mark.parametrize("by_stream", [False, True])
def test_a_dropped_wait_is_a_finding(by_stream):
    x = ones(4)
    with softgpu.RawStream() as stream:
        assert softgpu.streams()[-1] == stream.handle
        softgpu.drop_waits_of(stream.handle) if by_stream else softgpu.drop_wait(0)
        stream.wait_for_current()
        softgpu.raw_axpy(1, x.data_ptr(), x.data_ptr(), 4, stream)
    assert softgpu.counts().dropped_waits == 1
    assert take_findings()


def test_a_failing_call_raises():
    softgpu.fail_call("cuStreamSynchronize", 0, 700)
    with pytest.raises(RuntimeError, match="error 700"):
        ones(1).item()
    assert ones(1).item() == 1


def test_bad_operands_are_refused():
    with pytest.raises(RuntimeError, match="same device"):
        ones(3) + torch.ones(3)
    with pytest.raises(RuntimeError, match="must match"):
        ones(3) + ones(4)
    with pytest.raises(RuntimeError, match="no device soft:1"):
        torch.ones(3, device="soft:1")
    with pytest.raises(TypeError, match="no setting 'colour'"):
        softgpu.configure(colour=1)


def test_views_resizing_and_out_arguments():
    def work(device):
        x = torch.arange(24.0, device=device).view(4, 6)
        x[1:, ::2].t().mul_(2)
        x[x > 30] = -1
        out = torch.add(x.t(), 1, out=x.new_empty(0))
        grown = x.clone().resize_(40)[:24]
        spectrum = torch.view_as_complex(x.view(12, 2)).conj() * 2
        torch._foreach_copy_([x[0]], [torch.ones(6)])
        return x, out, grown, spectrum, x.unfold(1, 2, 2).sum(0), x.topk(2), x.unique()

    assert_close(work("soft"), work("cpu"), rtol=0, atol=0, check_device=False, check_stride=True)


def test_the_generator_is_seeded_and_apart_from_that_of_the_cpu():
    def draw(seed):
        torch.manual_seed(seed)
        return functional.dropout(torch.randn(64, device="soft")).tolist()

    assert draw(1) == draw(1) != draw(2)
    assert torch.equal(torch.get_rng_state(), torch.Generator().manual_seed(2).get_state())
    own = torch.rand(4, device="soft", generator=torch.Generator("soft").manual_seed(2))
    assert own.tolist() == torch.rand(4).tolist()


def test_dlpack_shares_the_memory():
    x = ones(4)
    torch.from_dlpack(x).add_(1)
    assert x.tolist() == [2] * 4


def test_the_stand_ins_compute():
    x, y, z = ones(4), ones(4), ones(4)
    softgpu.raw_axpy(2, x.data_ptr(), y.data_ptr(), 4)
    softgpu.raw_copy(z.data_ptr(), y.data_ptr(), 8)
    assert softgpu.scale(z, 2).tolist() == [6, 6, 2, 2]
    assert softgpu.scale(y, -1, out=x) is x
    assert x.tolist() == [-3] * 4


@pytest.mark.parametrize("omitted", [None, "wait_for_current", "make_current_wait"])
def test_a_raw_stream_needs_both_waits(omitted):
    x, y = ones(4), ones(4)
    with softgpu.RawStream() as stream:
        if omitted != "wait_for_current":
            stream.wait_for_current()
        softgpu.raw_axpy(2, x.data_ptr(), y.data_ptr(), 4, stream)
        if omitted != "make_current_wait":
            stream.make_current_wait()
        values = y.tolist()
    assert take_findings() if omitted else values == [3] * 4


RACE = """
import sys, torch
x = torch.ones(4, device="soft")
if sys.argv[1:] == ["--wait"]:
    torch.accelerator.synchronize()
with torch.Stream():
    print(x.sum().item())
"""


@pytest.mark.parametrize(("arguments", "status"), [(["--wait"], 0), ([], 1)])
def test_a_script_fails_by_its_findings(tmp_path, arguments, status):
    (tmp_path / "race.py").write_text(RACE)
    result = subprocess.run(
        [sys.executable, "-B", "-m", "softgpu", tmp_path / "race.py", *arguments],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (result.returncode, "softgpu: " in result.stderr) == (status, bool(status)), (
        result.stderr
    )
    assert status or result.stdout == "4.0\n"
