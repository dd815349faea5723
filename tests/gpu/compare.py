"""compare.py BUILD RECORDING: lists where a recorded driver differs from the simulator.

RECORDING is a recording.json, or the archive of a part that has one.
Exits with 0 if it does not, 1 if it does, and 2 if the file is no recording.
"""

from __future__ import annotations

import re
import sys
import tarfile
from collections import Counter
from pathlib import Path
from typing import Any, Iterator

from archive import read_json
from machine import Machine, clean_up_on_signals
from recording import FORMAT, record
from results import mib

# Of VmFlags, those that decide what a fork or a core dump does with a mapping.
FLAGS = {"dc", "wf", "dd", "io", "pf", "mm", "de"}
ON_EXEC = {True: "closed on exec", False: "kept on exec", None: "no flags"}


def file_kind(path: str, minor: int) -> str:
    """Without what differs from one run or machine to the next."""
    name = path.rpartition("/")[2]
    if name == f"nvidia{minor}":
        return "the GPU's file"
    if re.fullmatch(r"nvidia\d+", name):
        return "another GPU's file"
    return name if name.startswith("nvidia") else re.sub(r"\d+", "N", path)


def facts(recording: Any, stage: str) -> Counter[str]:
    seen, minor = recording["stages"][stage], recording["minor"]
    found: Counter[str] = Counter()
    for entry in seen["descriptors"]:
        on_exec = ON_EXEC[entry["cloexec"]]
        found[f"descriptor of {file_kind(entry['file'], minor)}, {on_exec}"] += 1
    for entry in seen["mappings"]:
        if "/gconv/" in entry["file"] or entry["file"].endswith("/dev/state"):
            continue  # the C library's, and the simulator's own books
        flags = " ".join([entry["access"], *sorted(FLAGS & set(entry["flags"] or ()))])
        size = f"{entry['bytes'] >> 10:,} KiB"
        found[f"mapping of {file_kind(entry['file'], minor)}, {size}, {flags}"] += 1
    found.update(f"thread {re.sub(r'[0-9][0-9a-f]*$', 'N', name)}" for name in seen["threads"])
    found.update(f"NVML lists: {entry['who']}" for entry in seen["nvml"]["processes"])
    return found


def figures(recording: Any, stage: str) -> dict[str, str]:
    nvml = recording["stages"][stage]["nvml"]
    sizes = {"NVML's used memory": nvml["used_bytes"]}
    sizes.update({f"NVML's figure for: {e['who']}": e["bytes"] for e in nvml["processes"]})
    return {what: "not available" if size is None else mib(size) for what, size in sizes.items()}


def differences(recorded: Any, simulated: Any) -> Iterator[str]:
    """Each is given at the stage where it appears or changes."""
    before: set[str] = set()
    for stage in simulated["stages"]:
        theirs, ours = facts(recorded, stage), facts(simulated, stage)
        pairs: dict[str, tuple[object, object]] = {k: (theirs[k], ours[k]) for k in theirs + ours}
        their_sizes, our_sizes = figures(recorded, stage), figures(simulated, stage)
        pairs.update({k: (size, our_sizes.get(k, size)) for k, size in their_sizes.items()})
        now = {f"{k}: {a} recorded, {b} simulated" for k, (a, b) in pairs.items() if a != b}
        yield from (f"{stage:<10}{line}" for line in sorted(now - before))
        # What the child has is news, even if its parent had it too.
        before = set() if stage == "pinned" else now


def main(build: str, path: str) -> int:
    clean_up_on_signals()
    try:
        recorded = read_json(Path(path), "recording.json")
        if recorded["format"] != FORMAT:
            raise ValueError(f"it has format {recorded['format']}, not {FORMAT}")
        with Machine(Path(build), [recorded["total_bytes"]] * recorded["gpus"]) as machine:
            lines = list(differences(recorded, record(machine)))
    except (OSError, EOFError, tarfile.TarError, ValueError, KeyError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        print(f"gpu-acceptance.sh: {path} is no usable recording.json: {cause}", file=sys.stderr)
        return 2
    print(*lines, f"{len(lines)} differences from the simulator ({recorded['device']})", sep="\n")
    return 1 if lines else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
