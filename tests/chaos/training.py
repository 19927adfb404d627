# SPDX-License-Identifier: MIT
"""trainer.py on node 0, beside the workers. It keeps its own pace, outside the schedule."""

import json
import random
from pathlib import Path

from .fabric import BUILD, DEADLINE, Fabric, Worker

PAGE = 4096
# Its tiers take their pages from the start on, and fill about so many.
USED_PAGES = 128


class Training:
    def __init__(self, fabric: Fabric, seed: int) -> None:
        self.fabric = fabric
        self.random = random.Random(seed)
        script = Path(__file__).with_name("trainer.py")
        self.worker = Worker(fabric, 0, (BUILD / "python/bin/python", "-B", script))
        self.worker.receive()

    def poison(self, pod: str) -> None:
        """At times. No other fault of a window reaches those without a name."""
        if self.random.random() > 0.2:
            return
        holders = self.fabric.listing("--pod", pod, "holders")
        if windows := [holder["window"] for holder in holders if holder["name"] is None]:
            target = ("--id", self.random.choice(windows), self.random.randrange(USED_PAGES) * PAGE)
            for fault in ("poison", "clear-poison"):
                # It fails if the lap has ended meanwhile.
                with self.fabric.start("famctl", "--pod", pod, "inject", fault, *target) as famctl:
                    famctl.communicate(timeout=DEADLINE)

    def finish(self) -> dict[str, int]:
        self.worker.send(0, "end")
        outcomes: dict[str, int] = json.loads(self.worker.receive()[1])
        self.worker.finish(0)
        return outcomes
