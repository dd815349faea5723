"""This process's GPU memory, by the line that allocated it."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any, Iterable

from . import _frameworks, _shim
from ._install import warn_of_no_shim


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(size) < 1024 or unit == "GiB":
            break
        size /= 1024
    return f"{size:.{0 if unit == 'B' else 1}f} {unit}"


@dataclass(frozen=True)
class Site:
    """The live allocations of one kind from one line of the user's code."""

    file: str
    line: int
    function: str
    kind: str
    cache: str | None  # the framework that asked the driver, whose segments these are
    bytes: int
    count: int

    def __str__(self) -> str:
        place = f"{self.file}:{self.line} in {self.function}" if self.file else "an unknown line"
        through = f", through {self.cache}" if self.cache else ""
        return f"{format_size(self.bytes)} of {self.kind} memory at {place}{through}"


def group_by_site(allocations: Iterable[dict[str, Any]]) -> tuple[Site, ...]:
    """Largest first."""
    sizes: Counter[tuple[str, int, str, str, str | None]] = Counter()
    counts = sizes.copy()
    for allocation in allocations:
        own = allocation["own_frame"] or {"file": "", "line": 0, "function": ""}
        key = (own["file"], own["line"], own["function"], allocation["kind"], allocation["cache"])
        sizes[key] += allocation["bytes"]
        counts[key] += 1
    return tuple(Site(*key, size, counts[key]) for key, size in sizes.most_common())


def list_sites(sites: tuple[Site, ...], most: int = 5) -> list[str]:
    rest = [f"  and {len(sites) - most} smaller sites"] if len(sites) > most else []
    return [f"  {site}" for site in sites[:most]] + rest


@dataclass(frozen=True)
class Snapshot:
    """Without the shim, only what PyTorch and CuPy have reserved is known."""

    live_bytes: int = 0
    peak_bytes: int = 0
    host_bytes: int = 0
    live_allocations: int = 0
    sites: tuple[Site, ...] = ()
    complete: bool = True

    def __str__(self) -> str:
        head = f"{format_size(self.live_bytes)} of GPU memory, peak {format_size(self.peak_bytes)}"
        return "\n".join([head, *list_sites(self.sites, 10)])


def take_snapshot() -> Snapshot:
    if not _shim.is_loaded():
        reserved = _frameworks.bytes_reserved()
        return Snapshot(reserved, reserved, complete=False)
    entry = _shim.own_ledger()
    if entry is None:
        status = _shim.status()
        return Snapshot(
            status.live_bytes,
            status.recent_peak_bytes,
            status.host_bytes,
            complete=not status.serial,
        )
    totals = (
        entry[name] for name in ("live_bytes", "peak_bytes", "host_bytes", "live_allocations")
    )
    live, peak, host, count = totals
    return Snapshot(live, peak, host, count, group_by_site(entry["allocations"]), entry["complete"])


def snapshot() -> Snapshot:
    """What this process holds now."""
    if not _shim.is_loaded():
        warn_of_no_shim("only PyTorch's and CuPy's totals are known")
    return take_snapshot()


@dataclass(frozen=True)
class Mark:
    """A moment, to compare with later."""

    name: str
    serial: int
    live_bytes: int  # device and pinned memory
    tensor_bytes: int

    @staticmethod
    def now(name: str = "") -> Mark:
        status = _shim.status()
        live = status.live_bytes + status.host_bytes
        return Mark(name, status.serial, live, _frameworks.bytes_in_tensors())


marks: dict[str, Mark] = {}
MOST_MARKS = 4096


def mark(name: str) -> Mark:
    """Names this moment, for the inspector, the report and assert_no_leaks(since=...)."""
    if not _shim.is_loaded():
        warn_of_no_shim("the mark is in no ledger")
    _shim.mark(name)
    marks.pop(name, None)
    if len(marks) >= MOST_MARKS:
        del marks[next(iter(marks))]
    return marks.setdefault(name, Mark.now(name))
