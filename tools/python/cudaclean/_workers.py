"""This process's descendants that hold the GPU."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from pathlib import Path

from . import _shim

GRACE_SECONDS = 10


def _stat(pid: int) -> list[bytes]:
    """The fields after the name; none if the process has ended."""
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
        if fields and (fields[0] != b"Z" or int(fields[17]) > 1):
            return fields
    return []


def _descends_from_us(pid: int) -> bool:
    while pid != os.getpid() and (fields := _stat(pid)):
        pid = int(fields[1])
    return pid == os.getpid()


def find_workers() -> dict[int, str]:
    """Their commands by PID. Shared services and MPS clients are left out."""
    return {
        holder["pid"]: holder["command"]
        for holder in _shim.holders()
        if holder["pid"] != os.getpid()
        and holder["verdict"] != "protected"
        and _descends_from_us(holder["pid"])
    }


def end_workers() -> tuple[int, ...]:
    """TERM, the grace period, then KILL. Returns those that ended."""
    started = {pid: _stat(pid)[19:20] for pid in find_workers()}

    def living() -> list[int]:  # the start time tells a process from the next with its PID
        return [pid for pid, start in started.items() if start and _stat(pid)[19:20] == start]

    for number in (signal.SIGTERM, signal.SIGKILL):
        for pid in living():
            with contextlib.suppress(OSError):
                os.kill(pid, number)
        deadline = time.monotonic() + GRACE_SECONDS
        while living() and time.monotonic() < deadline:
            time.sleep(0.01)
    return tuple(sorted(set(started) - set(living())))
