# SPDX-License-Identifier: MIT
"""What an offload block counts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stats:
    """Counts since the block was entered."""

    peak_hbm_bytes: int
    """Never above the budget."""
    need_bytes: int
    """The peak of all tiers together: the budget with which nothing would move."""
    bytes_moved: int
    stall_seconds: float
    """For which operators have waited for moves."""
    steps: int
    plans: int
    planned_steps: int
    """That followed a plan from start to end."""
    departures: int
    """Steps that were unlike the earlier ones."""
    operators: int
    largest_operator_bytes: int
    excess_operators: int
    """That did not fit in HBM."""
    excess_bytes: int
    """That those used where they lay."""
    touches: int
    """In strict mode: accesses outside any operator that had to fetch a tensor."""
    unmanaged_bytes: int
    """Of operands in memory that is not the block's, such as batches from outside it."""
