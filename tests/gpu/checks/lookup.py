"""Open question: after cuInit, does cuGetProcAddress still give the exported functions?

The shim swaps a pointer only if it equals an export, so any other pointer would bypass it.
"""

from __future__ import annotations

from functools import partial
from typing import Callable, Iterator

from machine import Machine, program
from results import Result, verdict


def check(machine: Machine, name: str) -> Result:
    seen = machine.start(program("lookups"), shim=False).report()
    others = seen["not_exports"]
    detail = f"{seen['pointers']} pointers; not exports: {', '.join(others[:8]) or 'none'}"
    return verdict(name, seen["pointers"] > 0 and not others, detail, **seen)


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    yield partial(check, machine, "after cuInit")
