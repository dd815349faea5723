"""Open question: do a child's inherited mappings alone keep its dead parent's memory?"""

from __future__ import annotations

import signal
from functools import partial
from typing import Callable, Iterator

from machine import MIB, Machine, Need, program
from results import Result, answer, memory_fate, verdict


def check(machine: Machine, name: str) -> Result:
    machine.require(Need.MEMORY, Need.DEVICE_FILES)
    job = machine.start(program("mappings_only", 512 * MIB), shim=False)
    child = job.report()
    _, sent = job.end(signal.SIGKILL)
    seconds = machine.time_until_back(sent, machine.stay_seconds())
    if not child["closed"] or not job.living():
        return verdict(name, False, "the child died, or inherited no device file", **child)
    detail = f"{memory_fate(seconds)} with {child['mappings']} mappings and no descriptor"
    return answer(name, detail, keep_memory=seconds is None, **child)


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    yield partial(check, machine, "mappings alone")
