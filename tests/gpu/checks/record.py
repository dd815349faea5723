"""Saves what the driver does to a process, to hold the simulator to."""

from __future__ import annotations

from functools import partial
from typing import Callable, Iterator

from machine import Machine
from recording import record
from results import Result


def check(machine: Machine, name: str) -> Result:
    recording = record(machine)
    child = recording["stages"]["kill"]
    detail = (
        f"saved in recording.json; a killed job's child has {len(child['descriptors'])} "
        f"descriptors and {len(child['mappings'])} shared mappings"
    )
    return Result(name, "answer", detail, files={"recording.json": recording})


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    yield partial(check, machine, "a job's life")
