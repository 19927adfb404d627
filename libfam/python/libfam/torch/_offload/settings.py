# SPDX-License-Identifier: MIT
"""What offload() was asked for."""

import os
from dataclasses import dataclass
from typing import Literal

import torch

from ... import _core

Policy = Literal["planned", "swap", "lru"]
Update = Literal["step", "backward"]
# Kind, budget, node, directory and link.
TierOptions = tuple[str, int, int, str | os.PathLike[str] | None, int]


@dataclass(frozen=True)
class Settings:
    hbm: int
    lower: list[TierOptions]
    slab: int = 0  # for the default
    policy: Policy = "planned"
    update: Update = "step"
    strict: bool = False
    debug: bool = False
    fabric: _core.Fabric | None = None
    device: torch.device | None = None

    @property
    def tiers(self) -> list[TierOptions]:
        return [("hbm", self.hbm, 0, None, 0), *self.lower]
