"""What a driver does to a process that has no shim, stage by stage, by /proc and NVML."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from pathlib import Path
from typing import Any, Callable

from machine import MIB, Machine, program
from nvml import NvmlError

FORMAT = 1
SIZE = 256 * MIB


def descriptors(process: Path) -> list[dict[str, Any]]:
    found = []
    for number in sorted(map(int, os.listdir(process / "fd"))):
        with contextlib.suppress(FileNotFoundError):  # the driver's threads open and close files
            flags = re.search(r"flags:\s*(\d+)", (process / f"fdinfo/{number}").read_text())
            cloexec = bool(int(flags[1], 8) & os.O_CLOEXEC) if flags else None
            file = os.readlink(process / f"fd/{number}")
            found.append({"number": number, "file": file, "cloexec": cloexec})
    return [entry for entry in found if entry["number"] > 2]


def mappings(process: Path) -> list[dict[str, Any]]:
    """Those that are shared or of a device. The rest is the program's own code and heap."""
    found = []
    for entry in re.split(r"\n(?=[0-9a-f]+-[0-9a-f]+ )", (process / "smaps").read_text()):
        span, access, _, _, _, *path = entry.partition("\n")[0].split(maxsplit=5)
        file = "".join(path)
        flags = re.search(r"VmFlags:(.*)", entry)
        if access.endswith("s") or "/nvidia" in file[file.rfind("/") :]:
            start, end = (int(address, 16) for address in span.split("-"))
            found.append(
                {
                    "file": file,
                    "bytes": end - start,
                    "access": access,
                    "flags": flags[1].split() if flags else None,
                }
            )
    return found


def threads(process: Path) -> list[str]:
    """All but the main one."""
    names = []
    for thread in (process / "task").iterdir():
        if thread.name != process.name:
            with contextlib.suppress(FileNotFoundError):
                names.append((thread / "comm").read_text().strip())
    return sorted(names)


def if_nvml_tells(ask: Callable[[], Any]) -> Any:
    """The rest of the recording is worth having without it."""
    try:
        return ask()
    except NvmlError:
        return None


def look(machine: Machine, pid: int, job_pid: int) -> dict[str, Any]:
    process = Path("/proc", str(pid))
    roles = {pid: "child", job_pid: "job"}
    listed = if_nvml_tells(lambda: machine.nvml.processes(machine.uuid)) or {}
    return {
        "descriptors": descriptors(process),
        "mappings": mappings(process),
        "threads": threads(process),
        "nvml": {
            "used_bytes": if_nvml_tells(lambda: machine.nvml.memory(machine.uuid).used),
            "processes": [{"who": roles.get(p, "other"), "bytes": n} for p, n in listed.items()],
        },
    }


def record(machine: Machine) -> dict[str, Any]:
    """After "fork" and "kill" it is the child that is looked at."""
    total = machine.total()
    job = machine.start(program("stages", SIZE), shim=False, CUDA_VISIBLE_DEVICES=machine.cuda_name)
    stages: dict[str, Any] = {}
    while "fork" not in stages:
        stage, pid = job.report()
        stages[stage] = look(machine, pid, job.pid)
        job.proceed()
    job.end(signal.SIGKILL)
    time.sleep(machine.stay_seconds())  # for whatever the driver does free
    stages["kill"] = look(machine, pid, job.pid)
    return {
        "format": FORMAT,
        "device": machine.describe(),
        "gpus": machine.nvml.count(),
        "minor": if_nvml_tells(lambda: machine.nvml.minor(machine.uuid)),
        "total_bytes": total,
        "stages": stages,
    }
