# SPDX-License-Identifier: MIT
"""`run probes`: what the design assumes of the driver and of PyTorch."""

from collections.abc import Sequence

from ..bench import OPERATORS, Workload, checkpointing
from ..case import Case, Plan, choose

STEPS = Workload("1B", "bf16", {"gib": 8}, effort=0.25)
# The first three decide the design.
PROBES = {
    "host-memory": [Case("host-memory", ".probes.host_memory:kernels", 25)],
    "allocator": [Case("allocator", ".probes.offloaded:allocator", 6)],
    "copies": [Case("copies", ".probes.memory:copies", 10)],
    "fixed-direction": [Case("fixed-direction", ".probes.host_memory:fixed_direction", 4)],
    "evicted": [Case("evicted", ".probes.offloaded:evicted", 6)],
    "arena": [Case("arena", ".probes.arena:arena", 15)],
    "events": [Case("events", ".probes.memory:events", 4)],
    "conformance": [Case("conformance", ".probes.conformance:conformance", 15)],
    "armed": [Case("armed", ".probes.offloaded:armed", 10)],
    "operators": [OPERATORS],
    "bits": [Case("bits", ".probes.bits:bits", 20)],
    # They also try the benchmark's code, in a fraction of its time.
    "steps": [
        STEPS.case("plain", variants=checkpointing(1, 0)),
        *(STEPS.case(side, variants=checkpointing(1)) for side in ("fam", "streamed", "fsdp2")),
    ],
    "pinning": [Case("pinning", ".probes.memory:pinning", 50)],
}


def plan(only: Sequence[str], _dry: bool) -> Plan:
    return Plan([case for name in choose(list(PROBES), only) for case in PROBES[name]])
