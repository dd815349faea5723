"""What a run leaves behind. All is on disk at once, since the machine may be taken away."""

from __future__ import annotations

import dataclasses
import json
import platform
import re
import shutil
import time
from collections import Counter
from pathlib import Path
from typing import Any

from machine import Machine
from results import Result


def write_json(path: Path, value: object) -> None:
    """A kill leaves the old file or the new one."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(json.dumps(value, indent=1) + "\n")
    draft.replace(path)


class Visit:
    def __init__(self, machine: Machine, folder: Path, copy: Path | None) -> None:
        self._folder = folder.resolve()
        self._folder.mkdir(parents=True, exist_ok=True)
        self._files = [self._folder / "results.json", *filter(None, [copy])]
        self._device = machine.describe()
        self._about = {
            "device": self._device,
            "simulated": machine.simulated,
            "system": platform.platform(),
        }
        self._rows: list[dict[str, Any]] = []
        print(f"On: {self._device}\n\n{'CHECK':<20}{'CASE':<28}{'RESULT':<9}DETAIL", flush=True)

    def begin(self, check: str, name: str) -> Path:
        """Notes which case runs, in case it is the last, and gives the folder for its logs."""
        self._check, self._began = check, time.monotonic()
        self._save(running=f"{check}:{name}")
        logs = self._folder / "logs" / re.sub(r"\W+", "-", f"{check} {name}")
        shutil.rmtree(logs, ignore_errors=True)
        return logs

    def add(self, result: Result) -> None:
        for name, value in result.files.items():
            write_json(self._folder / name, value)
        row = {key: value for key, value in dataclasses.asdict(result).items() if key != "files"}
        self._rows.append({"check": self._check, **row, "seconds": time.monotonic() - self._began})
        self._save(running=None)
        detail = " ".join(result.detail.split())
        print(f"{self._check:<20}{result.name:<28}{result.status:<9}{detail}", flush=True)

    def finish(self) -> bool:
        """Prints the sum, and says whether no case failed."""
        counts = Counter(row["status"] for row in self._rows)
        summary = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        print(f"\n{summary} ({self._device})\nResults and logs are in {self._folder}")
        return not counts["fail"]

    def _save(self, running: str | None) -> None:
        for path in self._files:
            write_json(path, {**self._about, "running": running, "results": self._rows})
