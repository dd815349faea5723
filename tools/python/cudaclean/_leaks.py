"""What a stretch of code left allocated."""

from __future__ import annotations

import warnings
from contextlib import ContextDecorator
from dataclasses import dataclass
from typing import Any, Callable, Iterable, Sequence, Tuple

from . import _edges, _frameworks, _keepers, _roots, _shim
from ._install import warn_of_no_shim
from ._snapshot import (
    Mark,
    Site,
    group_by_site,
    group_tensors,
    list_sites,
    marks,
    tensors_first,
)
from ._text import format_size

Stretch = Tuple[Mark, Mark]


@dataclass(frozen=True)
class Leak:
    bytes: int
    sites: tuple[Site, ...]

    def __str__(self) -> str:
        unplaced = ["  in tensors whose line is not known, as their pool cannot be seen into"]
        head = f"{format_size(self.bytes)} of GPU memory leaked:"
        return "\n".join([head, *(list_sites(self.sites) or unplaced)])


class LeakError(AssertionError):
    def __init__(self, leak: Leak) -> None:
        super().__init__(leak)
        self.bytes = leak.bytes
        self.sites = leak.sites


def _is_accountable(allocation: dict[str, Any]) -> bool:
    """Not a cache that we cannot empty, another process's memory, or the cost of an import."""
    if allocation["kind"].startswith("imported"):
        return False
    if allocation["cache"] is not None and (
        allocation["cache"] not in _frameworks.EMPTIABLE or allocation["kind"] == "pinned"
    ):
        return False
    return not any(frame["function"] == "_find_and_load" for frame in allocation["stack"])


def find_leak(
    start: Mark,
    excused: Sequence[Stretch] = (),
    roots: Callable[[], Iterable[_edges.Edge]] = _roots.callers_names,
) -> Leak | None:
    """What was allocated since `start`, outside the excused stretches, and is still in use."""

    def at_the_driver() -> int:
        spared = sum(_shim.bytes_since(a.serial) - _shim.bytes_since(b.serial) for a, b in excused)
        return _shim.bytes_since(start.serial) - spared

    def in_tensors() -> int:
        spared = sum(b.tensor_bytes - a.tensor_bytes for a, b in excused)
        return _frameworks.bytes_in_tensors() - start.tensor_bytes - spared

    if at_the_driver() <= 0 and in_tensors() <= 0:
        return None
    _frameworks.reclaim()
    tensor_bytes = max(0, in_tensors())
    tensors = [
        tensor
        for tensor in (_shim.tensors_since(start.tensor_clock) if tensor_bytes else ())
        if not any(a.tensor_clock < tensor.born <= b.tensor_clock for a, b in excused)
    ]
    ledger = _shim.own_ledger() if at_the_driver() > 0 or tensors else None
    if at_the_driver() > 0 and (ledger is None or not ledger["complete"]):
        raise OSError("cudaclean cannot tell what leaked: the ledger is incomplete or missing")
    sites = group_by_site(
        allocation
        for allocation in (ledger["allocations"] if ledger else ())
        if allocation["serial"] > start.serial
        and not any(a.serial < allocation["serial"] <= b.serial for a, b in excused)
        and _is_accountable(allocation)
    )
    # A framework that counts its tensors knows better than its segments show.
    counted = ("PyTorch", "CuPy")
    size = tensor_bytes + sum(site.bytes for site in sites if site.cache not in counted)
    addresses = {tensor.address for tensor in tensors}
    reached = _keepers.find_keepers(addresses, roots(), in_libraries=True) if tensors else ()
    sites = tuple(site for site in sites if tensor_bytes or site.cache not in counted)
    sites = tensors_first(group_tensors(ledger, tensors, reached), sites)
    return Leak(size, sites) if size else None


def begin() -> Mark:
    """With the caches empty, the driver sees the peak, and an unseen pool's leak gets a line."""
    if _frameworks.bytes_reserved() > _frameworks.bytes_in_tensors():
        _frameworks.empty_caches()
    return Mark.now()


class _NoLeaks(ContextDecorator):
    def __init__(self, tolerance: int, used: bool) -> None:
        self._tolerance = tolerance
        self._used = used
        self._starts: list[Mark] = []

    def check(self, start: Mark) -> None:
        leak = find_leak(start)
        if leak is not None and leak.bytes > self._tolerance:
            raise LeakError(leak)

    def __enter__(self) -> None:
        self._used = True
        _frameworks.reclaim()
        self._starts.append(Mark.now())

    def __exit__(self, kind: object, *_: object) -> None:
        start = self._starts.pop()
        if kind is None:  # a traceback keeps tensors alive, and its error matters more
            self.check(start)

    def __call__(self, function: Any) -> Any:
        self._used = True
        return super().__call__(function)

    def __del__(self) -> None:
        if not self._used:
            message = "assert_no_leaks() checked nothing: use it in `with`, or give it since=..."
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def assert_no_leaks(since: Mark | str | None = None, tolerance: int = 0) -> _NoLeaks:
    """Raises LeakError if more than `tolerance` bytes stay allocated.

    Use it in `with` or as a decorator. Given a mark, or a mark's name, it checks at once.
    """
    if not _shim.is_loaded():
        warn_of_no_shim("only PyTorch's and CuPy's tensors are checked, with no lines")
    if isinstance(since, str) and since not in marks:
        raise KeyError(f"there is no mark {since!r}; call cudaclean.mark({since!r}) first")
    guard = _NoLeaks(tolerance, used=since is not None)
    if since is not None:
        guard.check(marks[since] if isinstance(since, str) else since)
    return guard
