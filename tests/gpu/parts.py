"""The parts of a visit, the most important first, and the cases that each one has.

A module of checks/ has `cases(machine)`, which yields each case as a partial whose last argument is
its name, and which returns a Result.
"""

from __future__ import annotations

import importlib
from functools import partial
from typing import Iterable, NamedTuple, cast

from machine import Machine
from results import Result

PARTS = {
    "questions": [
        "record",
        "mappings",
        "lookup",
        "forked_child",
        "release",
        "pinned",
        "limit",
        "ending",
    ],
    "cleanup": ["kill", "pin_memory", "launcher", "holders", "reap", "doctor", "graph", "run"],
    "leaks": ["verdicts", "nvcc", "leak_gate", "allocators", "tensors"],
    "training": ["overhead", "arrays", "frameworks"],
}
CHECKS = [check for checks in PARTS.values() for check in checks]
PART_SECONDS = 400  # so that all four fit in half an hour, with time for a machine to start


class Case(NamedTuple):
    check: str
    name: str

    def __str__(self) -> str:
        return f"{self.check}:{self.name}"

    @property
    def seconds(self) -> int:
        """After this long it counts as hung. Some training programs compile their kernels first."""
        return 360 if self.check == "frameworks" else 180


def calls_of(check: str, machine: Machine) -> dict[Case, partial[Result]]:
    calls = importlib.import_module(f"checks.{check}").cases(machine)
    return {Case(check, call.args[-1]): call for call in calls}


def cases_of(checks: Iterable[str]) -> list[Case]:
    """Needs no machine, as `cases` only passes it on. So a GPU that hangs cannot hide the list."""
    return [case for check in checks for case in calls_of(check, cast(Machine, None))]
