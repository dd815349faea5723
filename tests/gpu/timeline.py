"""What /proc and NVML show of a job from its signal until it is gone and its memory is back."""

from __future__ import annotations

import os
import threading
import time
from pathlib import Path
from typing import Any, Callable

from machine import MIB, Machine
from nvml import NvmlError

PF_EXITING = 4
INTERVAL = 0.005  # seconds
MOST_CHANGES = 200


def _if_readable(read: Callable[[], int]) -> int | None:
    try:
        return read()
    except OSError:
        return None


def in_proc(pid: int) -> dict[str, Any]:
    """The process must be our child and not yet reaped, so that it is there to be read."""
    process = Path("/proc", str(pid))
    fields = (process / "stat").read_text().rpartition(") ")[2].split()
    return {
        "state": fields[0],
        "exiting": bool(int(fields[6]) & PF_EXITING),
        "threads": int(fields[17]),
        "descriptors": _if_readable(lambda: len(os.listdir(process / "fd"))),
        "has_mappings": _if_readable(lambda: (process / "maps").read_bytes() != b""),
    }


def has_ended(seen: dict[str, Any]) -> bool:
    """The main thread is a zombie already while another one closes the files."""
    return seen["state"] in "ZX" and seen["threads"] <= 1


def in_nvml(machine: Machine, pid: int) -> dict[str, Any]:
    try:
        listed = machine.nvml.processes(machine.uuid)
    except NvmlError:
        listed = {}
    return {
        "taken_mib": machine.taken() // MIB,
        "lists_job": pid in listed,
        "job_bytes": listed.get(pid),
    }


class Timeline:
    """Each change in what `look` gives, with the seconds from `since`."""

    def __init__(self, look: Callable[[], dict[str, Any]], since: float) -> None:
        self._look, self._since = look, since
        self.changes: list[dict[str, Any]] = []
        self.longest_look = 0.0
        self.ended: float | None = None

    def follow(self, is_end: Callable[[dict[str, Any]], bool], limit: Callable[[], float]) -> None:
        before = None
        while self.ended is None and time.monotonic() < self._since + limit():
            asked = time.monotonic()
            seen = self._look()
            now = time.monotonic()
            self.longest_look = max(self.longest_look, now - asked)
            if seen != before:
                del self.changes[MOST_CHANGES - 1 :]  # the latest is always kept
                self.changes.append({"seconds": now - self._since, **seen})
            if is_end(seen):
                self.ended = now - self._since
            before = seen
            time.sleep(INTERVAL)


def watch_the_end(
    machine: Machine, pid: int, end: Callable[[], None], process_wait: float, memory_wait: float
) -> dict[str, Any]:
    """Calls `end`. The wait for the memory starts anew when the process has gone."""
    before = {"proc": in_proc(pid), "nvml": in_nvml(machine, pid)}
    sent = time.monotonic()
    end()
    proc = Timeline(lambda: in_proc(pid), sent)
    nvml = Timeline(lambda: in_nvml(machine, pid), sent)

    def is_back(seen: dict[str, Any]) -> bool:
        return bool(seen["taken_mib"] * MIB <= machine.slack)

    # In a thread of its own, because NVML may not answer while the driver frees.
    thread = threading.Thread(
        target=proc.follow, args=(has_ended, lambda: process_wait), daemon=True
    )
    thread.start()
    nvml.follow(is_back, lambda: (proc.ended or process_wait) + memory_wait)
    thread.join()
    return {
        "seconds_to_exit": proc.ended,
        "seconds_to_memory": nvml.ended,
        "longest_nvml_wait": nvml.longest_look,
        "before": before,
        "proc": proc.changes,
        "nvml": nvml.changes,
    }
