# SPDX-License-Identifier: MIT
"""Finds the tensors that autograd's unfinished graphs refer to."""

import collections
import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch


@functools.lru_cache(maxsize=1024)
def _saved_names(node_type: type) -> list[str]:
    return [name for name in dir(node_type) if name.startswith("_raw_saved_")]


def _nodes_above(outputs: Sequence[torch.Tensor], leaves: set[int]) -> set[Any]:
    parents: dict[Any, list[Any]] = collections.defaultdict(list)
    nodes: list[Any] = []
    for output in outputs:
        with contextlib.suppress(RuntimeError):  # a view whose base has changed may refuse
            nodes.append(output.grad_fn)
    seen = set()
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            for child, _ in node.next_functions:
                parents[child].append(node)
                nodes.append(child)
    accumulators = (node for node in seen if type(node).__name__ == "AccumulateGrad")
    nodes = [node for node in accumulators if node.variable._cdata in leaves]
    above = set()
    while nodes:
        if (node := nodes.pop()) not in above:
            above.add(node)
            nodes += parents[node]
    return above


def saved_for_backward(outputs: Sequence[torch.Tensor], leaves: set[int]) -> Iterator[torch.Tensor]:
    """Once for each reference. Nothing is unpacked, so no hook runs.

    It looks only at the nodes that depend on the tensors whose `_cdata` is in `leaves`, since
    another thread's backward pass may be freeing what any other node has saved.
    """
    for node in _nodes_above(outputs, leaves):
        node_type: type = type(node)
        for name in _saved_names(node_type):
            with contextlib.suppress(RuntimeError):  # backward has freed it
                found = getattr(node, name)
                for saved in found if isinstance(found, tuple) else [found]:
                    if saved.unpack_hook is None and (tensor := saved.data) is not None:
                        yield tensor
