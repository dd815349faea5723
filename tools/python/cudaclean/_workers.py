"""This process's descendants that hold GPU memory."""

from __future__ import annotations

import os

from . import _shim


def find_workers() -> dict[int, str]:
    """Their commands by PID. Shared services and MPS clients are left out."""
    return {holder["pid"]: holder["command"] for holder in _shim.reap_workers(os.getpid())}


def end_workers() -> tuple[int, ...]:
    """Ends them as `cudaclean reap` does. Returns those that ended."""
    return tuple(
        holder["pid"]
        for holder in _shim.reap_workers(os.getpid(), "--yes")
        if holder["outcome"] in ("terminated", "killed", "was-gone")
    )
