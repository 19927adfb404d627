# SPDX-License-Identifier: MIT
"""What update="backward" can refuse before it updates anything."""

import errno
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import _global_optimizer_pre_hooks

from ...._errors import Error, error

# Each updates a parameter from that parameter's gradient and state alone.
_SEPARABLE = (
    "Adadelta Adafactor Adagrad Adam Adamax AdamW ASGD Muon NAdam RAdam RMSprop Rprop SGD "
    "SparseAdam"
)
_PARALLEL = {"DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule"}


def refusal(cause: str, remedy: str = "") -> Error:
    remedies = f"{remedy}, or use" if remedy else "use"
    return error(errno.ENOTSUP, f'with update="backward", {cause}; {remedies} update="step"')


def parallel_refusal(name: str) -> Error:
    return refusal(f"{name} is not supported, since it reduces gradients after they are complete")


def two_gradients(name: str) -> Error:
    return refusal(
        f"{name!r} gets two gradients in one backward, as when a reentrant checkpoint shares it",
        "checkpoint with use_reentrant=False",
    )


def bare_step(kind: type[Optimizer]) -> Callable[..., Any]:
    """The class's `step`, without the hooks and the profiler's scope that PyTorch adds."""
    step: Any = kind.step
    while getattr(step, "hooked", False):
        step = step.__wrapped__
    return step  # type: ignore[no-any-return]


def check_model(model: torch.nn.Module) -> None:
    for module in model.modules():
        if names := _PARALLEL.intersection(kind.__name__ for kind in type(module).__mro__):
            raise parallel_refusal(min(names))
        if getattr(module, "_is_fsdp_managed_module", False):
            raise parallel_refusal("FSDP")


def check_kind(optimizer: Optimizer) -> None:
    known = [getattr(torch.optim, name, None) for name in _SEPARABLE.split()]
    if bare_step(type(optimizer)) not in [bare_step(kind) for kind in known if kind is not None]:
        raise refusal(
            f"the step() of {type(optimizer).__name__} is not known to update each parameter by "
            "itself",
            "take an optimizer of torch.optim other than LBFGS",
        )


def check_pre_hooks(optimizer: Optimizer) -> None:
    hooks = [*_global_optimizer_pre_hooks.values(), *optimizer._optimizer_step_pre_hooks.values()]
    for hook in hooks:
        if not str(getattr(hook, "__module__", "")).startswith("libfam."):
            raise refusal(
                f"the step pre-hook {getattr(hook, '__qualname__', hook)!r} would run after the "
                "update",
                "call it before backward()",
            )


def check_group(group: dict[str, Any]) -> None:
    if group.get("differentiable"):
        raise refusal("an optimizer cannot have differentiable=True")
    eps = group.get("eps")
    if isinstance(eps, tuple | list) and eps[0] is None:
        types = {str(parameter.dtype) for parameter in group["params"] if parameter.requires_grad}
        if len(types) > 1:
            raise refusal(
                f"Adafactor would take one eps for {' and '.join(sorted(types))} from either",
                "give eps[0]",
            )


def check_parameter(name: str, parameter: torch.Tensor) -> None:
    if type(parameter) not in (torch.nn.Parameter, torch.Tensor):
        raise refusal(f"{name!r} must be a plain tensor, and is a {type(parameter).__name__}")
    if type(parameter.grad) is torch.Tensor:
        raise refusal(
            f"{name!r} has a gradient already, which would be accumulated", "call zero_grad() first"
        )
