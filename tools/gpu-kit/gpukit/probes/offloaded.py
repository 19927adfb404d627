# SPDX-License-Identifier: MIT
"""libfam's hooks in PyTorch, each on a few bare tensors."""

import dataclasses
import random

import libfam.torch
import torch
from torch import Tensor, nn

from .. import KIB, MIB
from ..job import Job, require
from .host_memory import try_copies
from .tensors import require_equal

TENSORS, TENSORS_IN_BUDGET = 48, 12
PLANNED_STEPS, MOST_STEPS = 10, 200


class Bank(nn.Module):
    """Four times as many tensors as the budget holds."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self.size = job.sized(16 * MIB, 64 * KIB)
        self.budget = TENSORS_IN_BUDGET * self.size
        torch.manual_seed(0)
        self.tensors = [torch.randn(self.size // 4, device=job.device.name) for _ in range(TENSORS)]
        for index, tensor in enumerate(self.tensors):
            self.register_buffer(f"tensor{index}", tensor)

    def values(self) -> list[Tensor]:
        return [tensor.cpu() for tensor in self.tensors]


def allocator(job: Job) -> str:
    """The forwarding allocator comes after PyTorch's own has been in use."""
    module, bank = job.device.module, Bank(job)
    expected, old = bank.values(), torch.ones_like(bank.tensors[0])
    with libfam.torch.offload(bank, hbm=bank.budget) as tiers:
        with job.part("an old tensor"):
            require(int(old.sum()) == old.numel(), "it has changed")
            before = module.memory_reserved()
            del old
            module.empty_cache()
            job.note("an old tensor", {"reserved": [before, module.memory_reserved()]})
        with job.part("statistics"):
            module.reset_peak_memory_stats()
            fresh = [tensor + 1 for tensor in bank.tensors]
            peak, reserved = module.max_memory_allocated(), module.memory_reserved()
            job.note("statistics", {"peak": peak, "reserved": reserved, "budget": bank.budget})
            require(bank.size <= peak <= reserved <= bank.budget, "they are not within the budget")
        with job.part("record_stream"):
            side, source = module.Stream(), bank.tensors[0] + 1
            side.wait_stream(module.current_stream())
            with module.stream(side):
                for _ in range(job.sized(200, 2)):
                    doubled = source * 2
            source.record_stream(side)
            del source
            torch.zeros_like(doubled)  # it may take the place of `source`
            module.current_stream().wait_stream(side)
            require_equal([doubled.cpu()], [(expected[0] + 1) * 2])
            job.note("record_stream", "right")
    job.note("stats", dataclasses.asdict(tiers.stats()))
    require_equal(bank.values(), expected)
    require_equal([tensor.cpu() for tensor in fresh], [tensor + 1 for tensor in expected])
    del bank, fresh, doubled, tiers
    module.empty_cache()
    left = module.memory_allocated()
    require(left == 0, f"{left} bytes are still allocated after all tensors have gone")
    return "old frees, statistics, empty_cache, record_stream and leaving are right"


def evicted(job: Job) -> str:
    """PyTorch's copies with a fixed direction, on tensors that libfam has evicted."""
    bank = Bank(job)
    expected = bank.values()
    with libfam.torch.offload(bank, hbm=bank.budget) as tiers:
        # The budget then holds only later ones.
        for tensor in bank.tensors:
            tensor.mul_(1)
        cold = iter(zip(bank.tensors[: TENSORS // 2], expected, strict=False))

        def take() -> tuple[Tensor, Tensor]:
            tensor, values = next(cold)
            return tensor, values.to(job.device.name)

        with tiers.paused():
            moved = tiers.stats().bytes_moved
            try_copies(job, take)
            for name in ("resize_", "the storage's resize_"):
                with job.part(name):
                    tensor, values = take()
                    if name == "resize_":
                        tensor.resize_(2 * len(values))
                    else:
                        tensor.untyped_storage().resize_(2 * values.nbytes)
                    require_equal([tensor[: len(values)]], [values])
                    job.note(name, "right")
            require(tiers.stats().bytes_moved == moved, "something has moved during the pause")
    return "item(), cpu(), copy_ and resize_ are right on evicted tensors"


def armed(job: Job) -> str:
    """A kernel that is no operator reads and writes tensors, while planned moves are in flight."""
    bank = Bank(job)

    def step(tensors: list[Tensor], number: int) -> None:
        """The operators are the same in each step, and the kernel's operands are not."""
        chance = random.Random(number)
        for index, tensor in enumerate(tensors):
            tensor.sum()
            # Those that are near are on their way out or in.
            source, target = (
                tensors[(index + d) % TENSORS] for d in chance.sample(range(-8, 9), 2)
            )
            if chance.random() < 0.25:
                job.device.scale(source, -0.8 if index % 2 else 1.25, target)

    with libfam.torch.offload(bank, hbm=bank.budget) as tiers:
        while (stats := tiers.stats()).planned_steps < PLANNED_STEPS and stats.steps < MOST_STEPS:
            step(bank.tensors, stats.steps)
            tiers.step()
            job.device.check()
    job.note("stats", dataclasses.asdict(stats))
    plain = Bank(job)
    for number in range(stats.steps):
        step(plain.tensors, number)
    require_equal(bank.values(), plain.values())
    require(stats.planned_steps, "the bits are the same, but no step has followed a plan")
    return f"the same bits after {stats.steps} steps, {stats.planned_steps} of them planned"
