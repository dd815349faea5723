"""See, check and free this process's GPU memory. Most of it needs the shim preloaded."""

from __future__ import annotations

from typing import Any

from ._free import Freed, free
from ._install import ShimWarning, library_path
from ._leaks import LeakError, assert_no_leaks
from ._snapshot import Mark, RoleBytes, Site, Snapshot, mark, snapshot

__all__ = [
    "Freed",
    "LeakError",
    "Mark",
    "RoleBytes",
    "ShimWarning",
    "Site",
    "Snapshot",
    "assert_no_leaks",
    "free",
    "library_path",
    "mark",
    "snapshot",
]


def load_ipython_extension(shell: Any) -> None:
    from ._magics import register

    register(shell)
