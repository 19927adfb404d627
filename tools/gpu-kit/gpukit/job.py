# SPDX-License-Identifier: MIT
"""What a case's function is given, in its worker."""

import contextlib
import functools
import json
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from .case import Facts

if TYPE_CHECKING:
    from .device import Device

Value = TypeVar("Value")
MAX_TEXT = 4000


class Failure(Exception):
    """What was checked does not hold."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Failure(message)


def explain(error: BaseException) -> str:
    kind = "" if isinstance(error, Failure) else f"{type(error).__name__}: "
    return f"{kind}{error}"[:MAX_TEXT]


@dataclass
class Job:
    name: str
    dry: bool
    out: str
    earlier: dict[str, Facts]  # by case
    share_ends: float
    deadline: float
    notes: Path = field(default_factory=lambda: Path("notes").absolute())
    failures: list[str] = field(default_factory=list)

    @functools.cached_property
    def device(self) -> "Device":
        from .device import Cuda, Soft

        return Soft() if self.dry else Cuda()

    def sized(self, real: Value, dry: Value) -> Value:
        return dry if self.dry else real

    def has_time(self, seconds: float = 0) -> bool:
        """Whether so much is left of the case's share. It is stopped only some time after that."""
        return time.monotonic() + seconds < self.share_ends

    def tell(self, **fields: object) -> None:
        """Sets fields of the case's Result. They survive this process."""
        with self.notes.open("a") as file:
            print(json.dumps(fields), file=file)

    def note(self, name: str, fact: object) -> None:
        self.tell(facts={name: fact})

    @contextlib.contextmanager
    def part(self, name: str) -> Iterator[None]:
        """A part of the case. If it fails, the case fails, but goes on."""
        self.note(name, "began")
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.note(f"{name}: failure", explain(error))
            self.failures.append(f"{name}: {explain(error)}")

    def finish(self) -> None:
        if "device" in vars(self):
            self.device.check()
        require(not self.failures, "; ".join(self.failures))
