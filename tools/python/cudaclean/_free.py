"""Freeing the GPU from inside Python."""

from __future__ import annotations

import contextlib
import sys
import traceback
from dataclasses import dataclass

from . import _driver, _frameworks, _keepers, _notebook, _roots, _shim, _workers
from ._install import warn_of_no_shim
from ._reach import Search
from ._snapshot import Site, list_sites, take_snapshot, tensors_first
from ._text import format_size, printable


@dataclass(frozen=True, repr=False)
class Freed:
    """What free() gave back, and what holds the rest."""

    freed_bytes: int
    remaining_bytes: int
    sites: tuple[Site, ...]
    variables: dict[str, int]  # of __main__, which is a notebook's namespace
    workers: dict[int, str]
    ended_workers: tuple[int, ...]
    tensors: tuple[Site, ...] = ()
    dropped_outputs: tuple[int, ...] = ()  # the numbers of notebook cells

    def __repr__(self) -> str:
        freed, remaining = format_size(self.freed_bytes), format_size(self.remaining_bytes)
        lines = [
            f"Freed {freed}; {remaining} is still held.",
            *list_sites(tensors_first(self.tensors, self.sites)),
        ]
        if self.dropped_outputs:
            cells = ", ".join(f"Out[{number}]" for number in self.dropped_outputs)
            lines.append(f"Dropped {cells} from the output history.")
        if self.variables:
            largest = list(self.variables.items())[:8]
            names = ", ".join(f"{name} ({format_size(size)})" for name, size in largest)
            lines.append(f"These variables hold tensors; del them and call free() again: {names}")
        if self.workers:
            pids = ", ".join(map(str, self.workers))
            lines.append(
                f"Workers hold the GPU too (pid {pids}); free(end_workers=True) ends them."
            )
        if self.ended_workers:
            lines.append(f"Ended the workers {', '.join(map(str, self.ended_workers))}.")
        return "\n".join(map(printable, lines))


def _drop_saved_traceback() -> None:
    """Empties its frames, since IPython and debuggers keep references to it of their own."""
    errors = [vars(sys).pop(name, None) for name in ("last_value", "last_exc")]
    tracebacks = [vars(sys).pop("last_traceback", None)]
    vars(sys).pop("last_type", None)
    seen = set()
    while errors:
        error = errors.pop()
        if isinstance(error, BaseException) and id(error) not in seen:
            seen.add(id(error))
            tracebacks.append(error.__traceback__)
            errors += [error.__cause__, error.__context__]
    suspends = 0x20 | 0x80 | 0x200  # generators and coroutines, which clear() would close
    for saved in tracebacks:
        for frame, _ in traceback.walk_tb(saved):
            if not frame.f_code.co_flags & suspends:
                with contextlib.suppress(RuntimeError):  # it is still running
                    frame.clear()
                    frame.f_locals  # noqa: B018 - refreshes the copy that a debugger may have made


def _drop_outputs() -> tuple[int, ...]:
    search = Search()
    return _notebook.drop_outputs(lambda value: bool(search.apart(value)))


def _variables() -> dict[str, int]:
    search = Search()
    names = _notebook.without_its_own_names(vars(sys.modules["__main__"]))
    sizes = {
        name: sum(storage.bytes for storage in search.apart(value))
        for (_, _, name, _), value in _roots.names_in(names)
    }
    return {name: sizes[name] for name in sorted(sizes, key=lambda n: -sizes[n]) if sizes[name]}


def free(*, end_workers: bool = False, destroy_contexts: bool = False) -> Freed:
    """Gives back the GPU memory that nothing uses. Live tensors stay valid.

    It drops the saved traceback (so %debug and pdb.pm() have nothing left to show) and a
    notebook's outputs that hold GPU arrays, collects garbage, and empties the caches of the
    frameworks that are imported.

    end_workers: also end every descendant process that holds the GPU. Their work is lost, and a
        pool or DataLoader that they belong to is broken.
    destroy_contexts: also destroy this process's contexts. Every GPU tensor becomes invalid, and
        frameworks cannot use the GPU again, or may crash, until Python is restarted.
    """
    shim = _shim.is_loaded()
    if not shim:
        warn_of_no_shim("only PyTorch's and CuPy's memory is counted, with no lines")
    before = _shim.status().live_bytes if shim else _frameworks.bytes_reserved()
    _drop_saved_traceback()
    dropped = _drop_outputs()
    _frameworks.reclaim()
    ended = _workers.end_workers() if end_workers else ()
    addresses = {tensor.address for tensor in _shim.tensors_since(0)}
    names = _roots.callers_names() if addresses else ()
    after = take_snapshot(_keepers.find_keepers(addresses, names, in_libraries=False))
    variables = {} if destroy_contexts else _variables()
    remaining = after.live_bytes
    if destroy_contexts:
        contexts = (_shim.own_ledger() or {}).get("contexts", [])
        _driver.destroy_contexts(
            int(one["handle"], 16) for one in contexts if not (one["primary"] or one["released"])
        )
        after = take_snapshot() if shim else after
        remaining = after.live_bytes if shim else 0
    workers = _workers.find_workers()
    freed = max(0, before - remaining)
    return Freed(freed, remaining, after.sites, variables, workers, ended, after.tensors, dropped)
