"""The one file that a part leaves: its results, and as much of its logs as fits."""

from __future__ import annotations

import io
import json
import os
import tarfile
import time
from pathlib import Path
from typing import Any, Mapping

# Before compression, so that with the results the archive stays under 16 MiB whatever is logged.
LOG_BYTES = 12 << 20
LONGEST_LOG = 1 << 20


def as_json(value: object) -> bytes:
    return (json.dumps(value, indent=1) + "\n").encode()


def replace_file(path: Path, content: bytes) -> None:
    """A kill leaves the old file or the new one."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_bytes(content)
    draft.replace(path)


def both_ends(path: Path, most: int) -> bytes:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size <= most:
            return file.read(most)
        start = file.read(most // 2)
        file.seek(size - most // 2)
        return start + f"\n[{size - most} bytes are left out]\n".encode() + file.read(most // 2)


def shortened_logs(logs: Path) -> dict[str, bytes]:
    """The longest lose their middles first. Empty ones are left out."""
    sizes = {path: path.stat().st_size for path in sorted(logs.rglob("*")) if path.is_file()}
    most = LONGEST_LOG
    while sum(min(size, most) for size in sizes.values()) > LOG_BYTES:
        most //= 2
    return {
        f"logs/{path.relative_to(logs)}": both_ends(path, most)
        for path, size in sizes.items()
        if size
    }


def write_archive(path: Path, folder: str, files: Mapping[str, object], logs: Path) -> None:
    """`files` are saved as JSON. All unpacks into `folder`."""
    contents = {name: as_json(value) for name, value in files.items()}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=3) as archive:
        for name, content in {**contents, **shortened_logs(logs)}.items():
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size, member.mtime = len(content), int(time.time())
            archive.addfile(member, io.BytesIO(content))
    replace_file(path, packed.getvalue())


def read_json(path: Path, name: str) -> Any:
    """`path` is an archive that has a file of that name, or is that file itself."""
    if not tarfile.is_tarfile(path):
        return json.loads(path.read_bytes())
    with tarfile.open(path) as archive:
        for member in archive:
            if member.name.partition("/")[2] == name and (file := archive.extractfile(member)):
                return json.load(file)
    raise ValueError(f"the archive has no {name}")
