# SPDX-License-Identifier: MIT
"""Every optimizer of torch.optim that updates parameters one by one, in each of its ways."""

import pytest
import torch

OPTIONS = {
    "Adadelta": {"weight_decay": 0.01},
    "Adafactor": {"weight_decay": 0.01},
    "Adagrad": {"lr_decay": 0.1, "maximize": True},
    "Adam": {"amsgrad": True, "weight_decay": 0.01},
    "Adamax": {},
    "AdamW": {},
    "ASGD": {"weight_decay": 0.01},
    "NAdam": {},
    "RAdam": {"betas": (0.9, 0.9)},
    "RMSprop": {"centered": True, "momentum": 0.5},
    "Rprop": {},
    "SGD": {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.01},
}
FUSED = ("Adagrad", "Adam", "AdamW", "SGD")


def maker(name, **way):
    kind = getattr(torch.optim, name)
    return lambda model: kind(model.parameters(), lr=0.01, **OPTIONS[name], **way)


def each(names, **way):
    label = "-".join(f"{key}={value}" for key, value in way.items())
    return [pytest.param(maker(name, **way), id=f"{name}-{label}") for name in names]


LIST_WISE = each(OPTIONS, foreach=True) + each(FUSED, fused=True)
ALL = each(OPTIONS, foreach=False) + LIST_WISE


class Several:
    """Steps two optimizers as one."""

    def __init__(self, *optimizers):
        self.optimizers = list(optimizers)

    def __getattr__(self, name):
        return lambda: [getattr(optimizer, name)() for optimizer in self.optimizers]


def scaler_for(model, **options):
    return torch.amp.GradScaler(next(model.parameters()).device.type, **options)
