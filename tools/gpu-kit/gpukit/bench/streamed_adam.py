# SPDX-License-Identifier: MIT
"""The baseline that a careful user would write: AdamW whose state stays in pinned host memory.

The parameters are cut into chunks. One stream brings a chunk's state into a slot on the device, the
compute stream updates it with PyTorch's fused kernel, and a third stream takes it back, so both
directions of the link stay busy. The first chunks arrive during backward, and the last ones leave
during the next forward pass. The host never waits.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.adamw import adamw

SLOTS = 4


@dataclass(frozen=True)
class Piece:
    parameter: Tensor
    in_parameter: slice
    in_chunk: slice


def cut(parameters: Iterable[Tensor], elements: int) -> Iterator[list[Piece]]:
    """Into chunks that are all full, but for the last."""
    pieces, used = [], 0
    for parameter in parameters:
        done = 0
        while done < parameter.numel():
            count = min(parameter.numel() - done, elements - used)
            pieces.append(Piece(parameter, slice(done, done + count), slice(used, used + count)))
            done, used = done + count, used + count
            if used == elements:
                yield pieces
                pieces, used = [], 0
    if pieces:
        yield pieces


class StreamedAdamW:
    def __init__(self, whole: torch.optim.AdamW, chunk_bytes: int) -> None:
        """It takes the place of `whole`. PyTorch pins in powers of two, so make chunk_bytes one."""
        (self._group,) = whole.param_groups
        like = self._group["params"][0]
        size = (2, chunk_bytes // 2 // like.element_size())
        self._module = torch.get_device_module(like.device)
        self._chunks = list(cut(self._group["params"], size[1]))
        self._homes = [torch.zeros(size, dtype=like.dtype, pin_memory=True) for _ in self._chunks]
        self._steps = [[torch.zeros((), device=like.device) for _ in c] for c in self._chunks]
        self._slots = [like.new_empty(size) for _ in self._chunks[:SLOTS]]
        self._inward, self._outward = self._module.Stream(), self._module.Stream()
        self._arrivals: dict[int, torch.Event] = {}
        # The slots' memory may have had a use on the compute stream.
        self._outward.wait_stream(self._module.current_stream())
        self._fetch_first()
        self.zero_grad = whole.zero_grad

    @torch.no_grad()
    def step(self) -> None:
        compute = self._module.current_stream()
        for index, home in enumerate(self._homes):
            compute.wait_event(self._arrivals.pop(index))
            self._update(index)
            self._outward.wait_stream(compute)
            with self._module.stream(self._outward):
                home.copy_(self._slot(index), non_blocking=True)
            if index + SLOTS < len(self._chunks):
                self._fetch(index + SLOTS)
        self._fetch_first()

    def _slot(self, index: int) -> Tensor:
        slot: Tensor = self._slots[index % SLOTS]
        return slot

    def _fetch_first(self) -> None:
        for index in range(len(self._slots)):
            self._fetch(index)

    def _fetch(self, index: int) -> None:
        """The slot's last owner is the last chunk that was sent out, or an earlier one."""
        self._inward.wait_stream(self._outward)
        with self._module.stream(self._inward):
            self._slot(index).copy_(self._homes[index], non_blocking=True)
        self._arrivals[index] = self._inward.record_event()

    def _update(self, index: int) -> None:
        pieces, (means, squares) = self._chunks[index], self._slot(index)
        gradients = []
        for piece in pieces:
            assert piece.parameter.grad is not None
            gradients.append(piece.parameter.grad.view(-1)[piece.in_parameter])
        adamw(
            [piece.parameter.view(-1)[piece.in_parameter] for piece in pieces],
            gradients,
            [means[piece.in_chunk] for piece in pieces],
            [squares[piece.in_chunk] for piece in pieces],
            [],
            self._steps[index],
            fused=True,
            beta1=self._group["betas"][0],
            beta2=self._group["betas"][1],
            **{
                key: self._group[key]
                for key in ("amsgrad", "lr", "weight_decay", "eps", "maximize")
            },
        )
