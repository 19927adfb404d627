# SPDX-License-Identifier: MIT
"""Trains in offload blocks until its input ends, and prints what became of its laps.

Whatever the fabric does, a lap has the bits of plain PyTorch or ends with an error that names a
fault, and each parameter then has bits that it once had, or raises. All else ends the program.
"""

import contextlib
import json
import re
import select
import sys
from collections import Counter
from collections.abc import Iterator

import libfam.torch
import torch

import libfam

STEPS = 8
WIDTH = 96
FAULT = re.compile(r"stayed down|lost power|poisoned|revoked|read-only")
LOWER = [libfam.Tier("peer-hbm", "1M", node=1), libfam.Tier("peer-hbm", "4M", node=2)]

Weights = dict[str, torch.Tensor]


def weights_of(model: torch.nn.Module) -> Weights:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def train(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> Iterator[float]:
    torch.manual_seed(1)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = model(torch.randn(32, WIDTH)).square().mean()
        loss.backward()
        optimizer.step()
        yield loss.item()


def fault_in(error: Exception) -> str:
    found = FAULT.search(str(error))
    if found is None or isinstance(error, torch.OutOfMemoryError):
        raise AssertionError("this error names no fault") from error
    return found[0]


class Trainer:
    def __init__(self) -> None:
        torch.manual_seed(0)
        self.model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(8)))
        self.history = [weights_of(self.model)]
        self.losses = []
        for loss in train(self.model, torch.optim.Adam(self.model.parameters())):
            self.losses.append(loss)
            self.history.append(weights_of(self.model))
        self.outcomes: Counter[str] = Counter()
        self.last_error = ""

    def lap(self, strict: bool) -> None:
        """The same model each time, so that a checkpoint must restore what was lost."""
        self.model.zero_grad()
        optimizer = torch.optim.Adam(self.model.parameters())
        block = libfam.torch.offload(
            self.model, optimizer, "512K", lower=LOWER, slab="4K", strict=strict
        )
        losses = []
        with contextlib.ExitStack() as stack:
            try:
                self.model.load_state_dict(self.history[0])
                stack.enter_context(block)
            except (libfam.Error, RuntimeError) as error:
                self.last_error = str(error)
                self.outcomes["not begun"] += 1  # as when a peer is in another pod
                return
            try:
                with stack.pop_all():
                    for loss in train(self.model, optimizer):
                        losses.append(loss)
                self.outcomes["whole"] += 1
            except RuntimeError as error:
                self.last_error = str(error)
                self.outcomes[fault_in(error)] += 1
        if losses != self.losses[: len(losses)]:
            raise AssertionError(f"the losses are {losses}, not {self.losses}")
        self.check_parameters(self.history[len(losses) : len(losses) + 2])

    def check_parameters(self, allowed: list[Weights]) -> None:
        for name, parameter in self.model.named_parameters():
            try:
                found = parameter.tolist()
            except RuntimeError as error:
                fault_in(error)
                continue
            if not any(found == weights[name].tolist() for weights in allowed):
                raise AssertionError(f"{name} has bits that it never had")


def main() -> None:
    torch.set_num_threads(1)
    trainer = Trainer()
    print("= ready", flush=True)
    while not select.select([sys.stdin], [], [], 0.001)[0]:
        trainer.lap(strict=trainer.outcomes.total() % 2 == 1)
    # Everything has been repaired.
    whole = trainer.outcomes["whole"]
    trainer.lap(strict=False)
    if trainer.outcomes["whole"] == whole:
        raise AssertionError(f"a lap on a sound fabric has failed: {trainer.last_error}")
    print("=", json.dumps(trainer.outcomes), flush=True)


main()
