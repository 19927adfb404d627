# SPDX-License-Identifier: MIT
"""What a command consists of, and what comes of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Facts = dict[str, Any]  # anything that JSON can hold


class Refusal(Exception):
    """The command cannot run at all."""


@dataclass(frozen=True)
class Case:
    name: str
    function: str  # "module:function" within this package; it takes a Job and the arguments
    seconds: float  # a guess, by which the command's time is shared out
    arguments: Facts = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Result:
    outcome: Literal["running", "passed", "failed", "not run"] = "not run"
    seconds: float = 0
    line: str = ""  # the gist, or why it failed
    facts: Facts = field(default_factory=dict)
    output: str = ""  # the end of what it printed
    can_resume: bool = False  # a new worker would go on after the part that has ended this one


@dataclass(frozen=True)
class Plan:
    cases: Sequence[Case]
    # Of the results so far. Each conclusion has a "line", which is printed at the end.
    conclude: Callable[[Mapping[str, Result]], list[Facts]] = lambda _: []


def choose(names: Sequence[str], only: Sequence[str]) -> list[str]:
    """Those of `names` that --only asks for, in their own order."""
    for name in only:
        if name not in (*names, "all"):
            raise Refusal(f"--only: there is no {name!r}; choose from all, {', '.join(names)}")
    return [name for name in names if name in only or "all" in only or not only]
