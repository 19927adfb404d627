# SPDX-License-Identifier: MIT
"""The ways to train that are compared."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Literal

import libfam.torch
import torch

from .. import KIB, MAX_PINNED_BYTES, MIB
from ..case import Facts
from ..job import Job
from ..llama import Training
from ..output import keep_recording
from .streamed_adam import StreamedAdamW


class Plain:
    """PyTorch as it is. A budget of 0 is all the memory."""

    optimizer: torch.optim.AdamW | StreamedAdamW

    def __init__(self, job: Job, training: Training, budget: int) -> None:
        self.job, self.training, self.budget = job, training, budget
        self.stack = contextlib.ExitStack()
        self.begin()

    def begin(self) -> None:
        self.limit()
        self.optimizer = self.training.adamw()

    def limit(self) -> None:
        self.job.device.module.empty_cache()
        if self.budget:
            self.job.device.limit(self.budget)

    def vary(self, variant: Facts) -> None:
        self.training.checkpoint(variant["checkpointed"])

    def loss(self) -> torch.Tensor:
        return self.training.loss()

    def step(self) -> float:
        loss = self.loss()
        torch.autograd.backward(loss)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()

    def was_steady(self) -> bool:
        """Whether the step since the last call may be timed."""
        return True

    def facts(self, is_fastest: bool) -> Facts:
        """After each variant."""
        return {}


class SaveOnCpu(Plain):
    def loss(self) -> torch.Tensor:
        with torch.autograd.graph.save_on_cpu(pin_memory=True, device_type=self.training.device):
            return super().loss()


class Streamed(Plain):
    def begin(self) -> None:
        self.limit()
        self.optimizer = StreamedAdamW(self.training.adamw(), self.job.sized(128 * MIB, 32 * KIB))


class Fsdp2(Plain):
    def begin(self) -> None:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard

        self.job.device.join_group()
        mesh = init_device_mesh(self.training.device, (1,))
        for module in (*self.training.layers, self.training.model):
            fully_shard(module, mesh=mesh, offload_policy=CPUOffloadPolicy(pin_memory=True))
        super().begin()

    def vary(self, variant: Facts) -> None:
        """Weights that stay on the device after forward need not be fetched for backward."""
        super().vary(variant)
        for layer in self.training.layers:
            layer.set_reshard_after_forward(not variant.get("keeps_weights"))


class Fam(Plain):
    update: Literal["step", "backward"] = "step"

    def begin(self) -> None:
        self.optimizer = optimizer = self.training.adamw()
        block = libfam.torch.offload(
            self.training.model,
            optimizer,
            hbm=self.budget,
            lower=[libfam.Tier("ddr", MAX_PINNED_BYTES)],
            update=self.update,
        )
        self.tiers = self.stack.enter_context(block)
        self._last = self.tiers.stats()

    def was_steady(self) -> bool:
        """A step that fits in the budget has no plan."""
        before, self._last = self._last, self.tiers.stats()
        planned = self._last.planned_steps > before.planned_steps
        return planned or self._last.bytes_moved == before.bytes_moved

    def facts(self, is_fastest: bool) -> Facts:
        facts: Facts = {"stats": dataclasses.asdict(self.tiers.stats())}
        if is_fastest and facts["stats"]["plans"]:
            with self.job.part("recording"):
                path = Path("recording.json")
                self.tiers.save_recording(path)
                self.job.note("recording", keep_recording(path, Path(self.job.out), self.job.name))
        return facts


class FamInBackward(Fam):
    update = "backward"


SIDES: dict[str, type[Plain]] = {
    "plain": Plain,
    "checkpointing": Plain,
    "save-on-cpu": SaveOnCpu,
    "streamed": Streamed,
    "fsdp2": Fsdp2,
    "fam": Fam,
    "fam-backward": FamInBackward,
}
