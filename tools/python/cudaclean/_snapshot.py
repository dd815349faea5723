"""This process's GPU memory, by the line that allocated it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Collection, Iterable, Mapping

from . import _frameworks, _keepers, _notebook, _shim
from ._install import warn_of_no_shim
from ._reach import Reached
from ._text import format_size, printable


@dataclass(frozen=True)
class Site:
    """The live allocations of one kind from one line of the user's code."""

    file: str
    line: int
    function: str
    kind: str  # "tensor", or a kind of the driver's memory
    cache: str | None  # the framework whose tensors or segments these are
    bytes: int
    count: int
    kept_by: tuple[str, ...] = ()  # paths such as trainer.history["loss"], in a leak or in free()

    def __str__(self) -> str:
        place = f"{self.file}:{self.line} in {self.function}" if self.file else "an unknown line"
        if self.kind != "tensor":
            through = f", through {self.cache}" if self.cache else ""
            kind = "pinned host" if self.kind == "pinned" else self.kind
            return printable(f"{format_size(self.bytes)} of {kind} memory at {place}{through}")
        tensors = f"{self.count} tensor{'' if self.count == 1 else 's'}"
        more = [f"{len(self.kept_by) - 3} more"] if len(self.kept_by) > 3 else []
        kept = f", kept by {', '.join([*self.kept_by[:3], *more])}" if self.kept_by else ""
        return printable(f"{format_size(self.bytes)} in {tensors} at {place}{kept}")


def _by_line(
    parts: Iterable[tuple[dict[str, Any], str, str | None, int, int]],
    reached: Collection[Reached] = (),
) -> tuple[Site, ...]:
    """Each part is an entry of the inspector's, its kind, pool, id and size. Largest first."""
    lines: dict[tuple[str, int, str, str, str | None], dict[int, int]] = {}
    for entry, kind, pool, name, size in parts:
        own = entry["own_frame"] or {"file": "", "line": 0, "function": ""}
        key = (_notebook.name_cells(own["file"]), own["line"], own["function"], kind, pool)
        lines.setdefault(key, {})[name] = size
    sites = (
        Site(*key, sum(sizes.values()), len(sizes), _keepers.paths_to(sizes, reached))
        for key, sizes in lines.items()
    )
    return tuple(sorted(sites, key=lambda site: -site.bytes))


def group_by_site(allocations: Iterable[dict[str, Any]]) -> tuple[Site, ...]:
    return _by_line(
        (one, one["kind"], one["cache"], one["serial"], one["bytes"]) for one in allocations
    )


def group_tensors(
    ledger: dict[str, Any] | None,
    tensors: Iterable[_shim.Tensor],
    reached: Collection[Reached] = (),
) -> tuple[Site, ...]:
    sites = {site["id"]: site for site in ((ledger or {}).get("tensors") or {}).get("sites", ())}
    known = ((sites[one.site], one) for one in tensors if one.site in sites)
    return _by_line(
        ((site, "tensor", site["framework"], one.address, one.bytes) for site, one in known),
        reached,
    )


def tensors_first(tensors: tuple[Site, ...], sites: tuple[Site, ...]) -> tuple[Site, ...]:
    """Leaves out the segments that only hold those tensors."""
    pools = {site.cache for site in tensors}
    return tensors + tuple(one for one in sites if one.cache not in pools or one.kind == "pinned")


def list_sites(sites: tuple[Site, ...], most: int = 5) -> list[str]:
    rest = [f"  and {len(sites) - most} smaller sites"] if len(sites) > most else []
    return [f"  {site}" for site in sites[:most]] + rest


@dataclass(frozen=True)
class RoleBytes:
    live_bytes: int
    bytes_at_peak: int


@dataclass(frozen=True)
class Snapshot:
    """Without the shim, only what PyTorch and CuPy have reserved is known."""

    live_bytes: int = 0
    peak_bytes: int = 0
    host_bytes: int = 0
    live_allocations: int = 0
    sites: tuple[Site, ...] = ()
    complete: bool = True
    tensors: tuple[Site, ...] = ()  # inside the pools, whose segments are among `sites`
    # weights, gradients, optimizer, activations and other; empty if no tensors are seen
    roles: Mapping[str, RoleBytes] = field(default_factory=dict, hash=False)

    @property
    def tensor_bytes(self) -> int:
        return sum(site.bytes for site in self.tensors)

    def __str__(self) -> str:
        head = f"{format_size(self.live_bytes)} of GPU memory, peak {format_size(self.peak_bytes)}"
        head += f", {format_size(self.tensor_bytes)} in tensors" if self.tensors else ""
        now = {role: one.live_bytes for role, one in self.roles.items() if one.live_bytes}
        roles = "   ".join(f"{role} {format_size(size)}" for role, size in now.items())
        lines = list_sites(tensors_first(self.tensors, self.sites), 10)
        return "\n".join([head, *([f"  {roles}"] if now.keys() - {"other"} else []), *lines])


def take_snapshot(reached: Collection[Reached] = ()) -> Snapshot:
    if not _shim.is_loaded():
        reserved = _frameworks.bytes_reserved()
        return Snapshot(reserved, reserved, complete=False)
    tensors = _shim.tensors_since(0)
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
    sites, lines = group_by_site(entry["allocations"]), group_tensors(entry, tensors, reached)
    sizes = entry["tensors"]["roles"] if entry["tensors"] else {}
    roles = {
        role: RoleBytes(one["live_bytes"], one["bytes_at_peak"]) for role, one in sizes.items()
    }
    return Snapshot(live, peak, host, count, sites, entry["complete"], lines, roles)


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
    tensor_clock: int

    @staticmethod
    def now(name: str = "") -> Mark:
        status = _shim.status()
        live = status.live_bytes + status.host_bytes
        clock = _shim.tensor_status().clock
        return Mark(name, status.serial, live, _frameworks.bytes_in_tensors(), clock)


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
