"""How much of the host's memory is free for us, in a container too."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path
from typing import Iterator

# Below the cgroup mount: the folder, and the files of the limit and of what is used.
VERSION_2 = ("", "memory.max", "memory.current")
VERSION_1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes")


def _room_in_cgroups(root: Path) -> Iterator[int]:
    """In ours and each above it. A container may see its own as the top one."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit, used = VERSION_1 if controllers else VERSION_2
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / mount / group
            with contextlib.suppress(OSError, ValueError):  # no such group here, or no limit
                yield int((folder / limit).read_text()) - int((folder / used).read_text())


def available_bytes(root: Path = Path("/")) -> int:
    """0 if the kernel does not tell."""
    found = re.search(r"MemAvailable:\s*(\d+) kB", (root / "proc/meminfo").read_text())
    room = [int(found[1]) << 10 if found else 0]
    with contextlib.suppress(OSError):
        room.extend(_room_in_cgroups(root))
    return max(0, min(room))
