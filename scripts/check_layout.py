"""Fails on a circle of includes between folders, or a tool that sees more of the shim than common/.

Usage: check_layout.py [ROOT]
"""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import Iterator

import graphlib

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def includes(root: Path) -> Iterator[tuple[Path, Path]]:
    """Each file of the product with each one that it includes, both relative to the root."""
    for part in ("shim", "tools"):
        for source in sorted((root / part).glob("*/**/*")):
            if source.suffix not in (".h", ".cpp", ".inc"):
                continue
            places = [
                source.parent,
                root / part,
                root / "shim/common",
                root / "shim",
                root / "tools",
            ]
            for name in INCLUDE.findall(source.read_text()):
                found = next((place / name for place in places if (place / name).is_file()), None)
                if found is not None:
                    yield source.relative_to(root), found.resolve().relative_to(root)


def faults(root: Path) -> Iterator[str]:
    needs: defaultdict[str, set[str]] = defaultdict(set)
    for source, header in includes(root):
        ours, theirs = ("/".join(path.parts[:2]) for path in (source, header))
        if source.parts[0] != header.parts[0] and theirs != "shim/common":
            yield f"{source} includes {header}; the shim and the tools share only shim/common"
        if ours != theirs:
            needs[ours].add(theirs)
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as circle:
        yield "these folders include each other: " + " -> ".join(reversed(circle.args[1]))


if __name__ == "__main__":
    top = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]
    sys.exit("\n".join(faults(top.resolve())) or None)
