# SPDX-License-Identifier: MIT
"""Finds a parameter that reentrant checkpoints would give two gradients, before it has either.

Such a checkpoint runs its forward pass with no graph, and makes a backward pass of its own later.
Autograd then calls a gradient complete after each part of it. So the forward pass notes which
parameters it uses.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..wrapping import Call
from .freed import Options
from .readers import nodes_from, operands_read


class ParameterUses(TorchFunctionMode):
    """Of one checkpoint's forward pass. Its node keeps this as `libfam_uses`."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()  # parameters outlive the pass, so no other tensor has theirs

    def __torch_function__(
        self, func: Call, types: object, args: Sequence[object] = (), kwargs: Options = None
    ) -> object:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") != "detach":
            self.ids.update(map(id, operands_read(func, args, kwargs, result)))
        return result


def shared_ids(roots: Sequence[Any]) -> set[int]:
    """Those of the tensors that a checkpoint shares with another, or with the rest of the graph."""
    seen: set[int] = set()
    shared: set[int] = set()
    for node in nodes_from(roots):
        if (uses := getattr(node, "libfam_uses", None)) is not None:
            # A parameter that is an argument gets its gradient through the outer graph.
            ids = uses.ids - {
                id(getattr(each, "variable", None)) for each, _ in node.next_functions
            }
        elif isinstance(variable := getattr(node, "variable", None), torch.Tensor):
            ids = {id(variable)}
        else:
            continue
        shared |= seen & ids
        seen |= ids
    return shared
