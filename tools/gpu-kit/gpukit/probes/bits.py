# SPDX-License-Identifier: MIT
"""Whether equal bits can be had: plain against plain, and sliced against whole updates."""

import contextlib

import libfam.torch
import torch
from torch import Tensor

from .. import KIB, MIB
from ..job import Job
from ..llama import Training
from ..shapes import SHAPES
from .tensors import require_equal


def train(job: Job, form: str, budget: int = 0) -> list[Tensor]:
    training = Training(SHAPES[job.sized("small", "tiny")], "autocast", job.device.name)
    optimizer, found = training.adamw(form), []
    block = libfam.torch.offload(training.model, optimizer, hbm=budget) if budget else None
    with block or contextlib.nullcontext():
        for _ in range(job.sized(6, 2)):
            loss = training.loss()
            torch.autograd.backward(loss)
            norm = torch.nn.utils.clip_grad_norm_(training.parameters(), 0.5)
            optimizer.step()
            optimizer.zero_grad()
            found += [loss.detach().cpu(), norm.cpu()]
    return found + [parameter.detach().cpu() for parameter in training.parameters()]


def bits(job: Job) -> str:
    torch.use_deterministic_algorithms(True)
    for form in ("foreach", "fused"):
        expected = train(job, form)
        for name, budget in {"plain": 0, "sliced": job.sized(192 * MIB, 1024 * KIB)}.items():
            with job.part(f"{form}, {name}"):
                require_equal(train(job, form, budget), expected)
                job.note(f"{form}, {name}", "the same bits")
    return "foreach and fused AdamW with clipping give the same bits, whole and in slices"
