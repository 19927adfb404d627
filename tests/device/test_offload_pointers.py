# SPDX-License-Identifier: MIT
"""Code that takes a tensor's address past PyTorch's operators."""

import errno
import threading

import libfam.torch
import pytest
import softgpu
import torch
import torch.distributed as dist
from gpu import (
    DEVICE,
    MIB,
    axpy,
    axpy_at,
    copy_at,
    like_cuda,  # noqa: F401
    loss_of,
    mlp,
    offload,
    offloaded,
    only_soft,
    plain,
    same,
    seeded,
    step,
    steps,
)
from libfam.torch._offload import device_shim
from torch.utils.dlpack import to_dlpack


def ones():
    return torch.ones(MIB, device=DEVICE)


def push_out(count=10):
    """Uses more than the budget."""
    return [tensor.sum() for tensor in [ones() for _ in range(count)]]


def is_on_device(tiers, tensor):
    return tiers._opened().session.is_on_device(device_shim.address(tensor))


@pytest.mark.quick
@pytest.mark.parametrize("debug", [False, True])
def test_triton_reads_and_writes_wherever_a_tensor_lies(debug):
    def train(model, optimizer, _):
        averages = [torch.zeros_like(stage[0].weight) for stage in model]
        norms = []
        for _ in range(2 if debug else 8):
            step(model, optimizer)
            for average, stage in zip(averages, model, strict=True):
                norms.append(average.sum())  # it now has a clean copy
                axpy(0.5, stage[0].weight, average)
        return averages, norms

    same(train, debug=debug)


def test_another_threads_operators_leave_tritons_operands_alone_until_the_launch():
    with offload(*seeded()):
        source, target = ones(), ones()
        addresses = source.data_ptr(), target.data_ptr()
        thread = threading.Thread(target=push_out)
        thread.start()
        thread.join()
        axpy_at(2.0, *addresses, MIB)
        push_out()
        assert target.eq(3).all()


def test_a_foreach_kernel_during_a_pause_is_not_lost():
    """It takes even the addresses that it writes to as constants."""

    def train(model, optimizer, tiers):
        steps(model, optimizer, 2)
        loss_of(model).backward()
        with tiers.paused():
            torch._foreach_mul_([parameter.data for parameter in model.parameters()], 0.5)
        return steps(model, optimizer, 2)

    same(train)


def test_two_threads_that_write_to_the_same_storages_lose_nothing():
    with offload(*seeded()):
        tensors = [torch.zeros(2, MIB // 2, device=DEVICE) for _ in range(10)]

        def count(half):
            for number in range(60):
                tensors[number * (1 + 2 * half) % 10][half].add_(1)

        threads = [threading.Thread(target=count, args=(half,)) for half in (0, 1)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert all(tensor.eq(6).all() for tensor in tensors)


@only_soft
def test_plans_bring_tritons_operands_to_the_gpu():
    model, optimizer = seeded()
    with offload(model, optimizer) as tiers:
        averages = [torch.zeros_like(stage[0].weight) for stage in model]
        while tiers.stats().planned_steps < 4:
            assert tiers.stats().steps < 2000
            before = softgpu.counts().kernel_host_bytes
            for average, stage in zip(averages, model, strict=True):
                torch.ones(1, device=DEVICE)
                axpy(0.5, stage[0].weight, average)
            step(model, optimizer)
        assert softgpu.counts().kernel_host_bytes == before > 0


@only_soft
def test_an_extension_may_hold_a_pointer_while_it_allocates():
    def train(model, optimizer, _):
        steps(model, optimizer, 2)
        return [softgpu.scale(stage[0].weight.detach(), 3) for stage in model for _ in range(3)]

    same(train)


@pytest.mark.parametrize("debug", [False, True])
def test_a_pinned_tensor_keeps_its_address(debug):
    def train(model, optimizer, tiers):
        source, target = ones(), ones()
        push_out()
        with tiers.pin(source), tiers.pin(target):
            addresses = source.data_ptr(), target.data_ptr()
            for _ in range(2):
                push_out()
                axpy_at(2.0, *addresses, MIB)
        steps(model, optimizer, 1)
        assert isinstance(tiers, libfam.torch.Offload) <= (target.data_ptr() != addresses[1])
        return target

    same(train, debug=debug)


@only_soft
def test_a_pin_covers_a_stream_that_pytorch_does_not_know():
    def train(model, optimizer, tiers):
        source, target = ones(), ones()
        with softgpu.RawStream() as stream, tiers.pin(source), tiers.pin(target):
            stream.wait_for_current()
            softgpu.raw_axpy(2.0, source.data_ptr(), target.data_ptr(), MIB, stream)
            if not isinstance(tiers, libfam.torch.Offload):
                stream.synchronize()
        steps(model, optimizer, 2)
        return target

    same(train)


def test_debug_mode_names_a_tensor_that_was_written_through_a_kept_pointer():
    model, optimizer = seeded()
    with pytest.raises(libfam.Error, match=r"'7\.0\.weight'.*tiers\.pin") as caught:  # noqa: SIM117
        with offload(model, optimizer, debug=True):
            weight = model[7][0].weight
            address = weight.data_ptr()
            source = ones()
            copy_at(source.data_ptr(), address, 16)
    assert caught.value.errno == errno.EFAULT


def test_debug_mode_gives_nan_to_a_read_through_a_kept_pointer():
    def train(_model, _optimizer, _):
        address = (source := ones()).data_ptr()
        target = ones()
        axpy_at(1.0, address, target.data_ptr(), source.numel())
        return target.isnan().all().item()

    assert not plain(train)[0]
    assert not offloaded(train)[1][0]
    assert offloaded(train, debug=True)[1][0]


EXPORTS = {
    "__dlpack__": lambda tensor: torch.from_dlpack(tensor.detach()),
    "to_dlpack": lambda tensor: torch.from_dlpack(torch.utils.dlpack.to_dlpack(tensor.data)),
    "imported by name": lambda tensor: torch.from_dlpack(to_dlpack(tensor.data)),
}


@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_an_export_stays_a_view_in_the_block_and_after_it(export):
    model, optimizer = seeded()
    weight = model[0][0].weight
    with offload(model, optimizer) as tiers:
        steps(model, optimizer, 2)
        view = export(weight)
        steps(model, optimizer, 4)
        assert view.data_ptr() == weight.data_ptr()
        assert view.equal(weight)
    assert tiers.stats().excess_operators == 0
    steps(model, optimizer, 1)
    assert view.equal(weight)
    del model, optimizer
    torch.accelerator.empty_cache()
    assert torch.accelerator.memory_reserved() <= 8 * MIB, "it keeps no more of the budget"


@pytest.mark.parametrize("export", [torch.Tensor.detach, to_dlpack], ids=["detached", "itself"])
def test_a_parameter_that_was_exported_before_the_block_stays_where_it_is(export):
    model, optimizer = seeded()
    view = torch.from_dlpack(export(model[0][0].weight))
    with pytest.warns(libfam.torch.OffloadWarning, match="1 tensors, such as '0.0.weight'"):  # noqa: SIM117
        with offload(model, optimizer, 56 * MIB):
            steps(model, optimizer, 2)
    assert view.data_ptr() == model[0][0].weight.data_ptr()


@pytest.mark.skipif(DEVICE != "cuda", reason="only CUDA tensors have that interface")
def test_the_cuda_array_interface_pins():
    with offload(*seeded()):
        tensor = ones()
        address = tensor.__cuda_array_interface__["data"][0]
        push_out()
        assert tensor.data_ptr() == address


def test_lazy_clones_keep_their_values():
    def train(model, optimizer, _):
        steps(model, optimizer, 2)
        model[1][0].weight.sum()  # it is now watched
        kept = [model[1][0].weight.detach()._lazy_clone() for _ in range(2)]
        push_out(4)
        steps(model, optimizer, 2)
        return kept

    # CUDA's foreach kernels would write to a lazy clone's memory.
    same(
        train, mlp, lambda model: torch.optim.AdamW(model.parameters(), foreach=False), hbm=40 * MIB
    )


@pytest.mark.skipif(DEVICE != "cuda", reason="it needs NCCL")
@pytest.mark.parametrize("async_op", [False, True])
def test_nccl_finds_its_operand_on_the_gpu(async_op):
    dist.init_process_group("nccl", rank=0, world_size=1, store=dist.HashStore())
    try:
        with offload(*seeded()) as tiers:
            tensor = ones()
            push_out()
            assert not is_on_device(tiers, tensor)
            work = dist.all_reduce(tensor, async_op=async_op)
            assert is_on_device(tiers, tensor)
            if work:
                work.wait()
            torch.accelerator.synchronize()
            push_out()
            assert not is_on_device(tiers, tensor)
            assert tensor.eq(1).all()
    finally:
        dist.destroy_process_group()


@pytest.fixture
def collective():
    """An operator of c10d that gives the work which the test chooses, and makes its own buffer."""
    library = torch.library.Library("c10d", "FRAGMENT")
    library.define("famtest_(Tensor[] tensors) -> __torch__.torch.classes.c10d.Work")

    works, buffers = [], []

    def kernel(tensors):
        buffers.append(tensors[0].clone())
        return works.pop().boxed()

    library.impl("famtest_", kernel, "CompositeExplicitAutograd")

    def call(tensor, future):
        works.append(torch._C._distributed_c10d._create_work_from_future(future))
        torch.ops.c10d.famtest_([tensor])
        return buffers.pop()

    yield call
    library._destroy()


def test_a_collectives_tensors_stay_until_its_work_has_ended(collective):
    with offload(*seeded()) as tiers:
        tensor, future = ones(), torch.futures.Future()
        push_out()
        assert not is_on_device(tiers, tensor)
        buffer = collective(tensor, future)  # as DDP does, it keeps the future alone
        addresses = [device_shim.address(each) for each in (tensor, buffer)]
        for _ in range(3):
            push_out()
            torch.accelerator.synchronize()
        assert is_on_device(tiers, tensor)
        assert [device_shim.address(each) for each in (tensor, buffer)] == addresses
        future.set_result([])
        push_out()
        assert not any(is_on_device(tiers, each) for each in (tensor, buffer))


def test_works_that_never_end_keep_their_tensors_in_place_but_not_alive(collective):
    with offload(*seeded()) as tiers:
        tensor, small = ones(), torch.ones(1, device=DEVICE)
        for each in [tensor] + 1024 * [small]:
            collective(each, torch.futures.Future())
        push_out()
        assert is_on_device(tiers, tensor)
        before = torch.accelerator.memory_allocated()
        del tensor
        assert torch.accelerator.memory_allocated() == before - 4 * MIB
