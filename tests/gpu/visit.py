"""What a part leaves behind. All is on disk at once, since the machine may be taken away."""

from __future__ import annotations

import platform
import re
import time
from collections import Counter
from pathlib import Path
from typing import Any, Sequence

from archive import as_json, replace_file, write_archive
from parts import Case
from results import Result

LONGEST_TEXT = 4000  # of a job's messages, which the logs have too


def clipped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: clipped(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [clipped(item) for item in value]
    return value[:LONGEST_TEXT] if isinstance(value, str) else value


class JsonCopy:
    """The file of --json, which has the results of every part so far."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._parts: dict[str, list[Any]] = {}

    def save(self, results: dict[str, Any]) -> None:
        self._parts[results["part"]] = results["results"]
        rows = [row for part in self._parts.values() for row in part]
        if self._path:
            replace_file(self._path, as_json({**results, "results": rows}))


class Visit:
    """Every case is `not-run` until it has a result, so each archive on the way is whole."""

    def __init__(
        self, part: str, cases: Sequence[Case], out: Path, logs: Path, copy: JsonCopy
    ) -> None:
        out.mkdir(parents=True, exist_ok=True)
        self._archive, self._logs, self._copy = out.resolve() / f"{part}.tar.gz", logs, copy
        self._started = self._began = time.monotonic()
        self._about: dict[str, Any] = {
            "part": part,
            "device": None,
            "system": platform.platform(),
            "running": None,
            "stopped": None,
        }
        self._files: dict[str, Any] = {}
        self._rows: dict[Case, dict[str, Any]] = {}
        self.waiting = list(cases)
        for case in cases:
            self._note(case, Result(case.name, "not-run", "the run was killed before its end"), 0)

    def describe(self, **about: object) -> None:
        self._about.update(about)
        self._save()

    def print_heading(self) -> None:
        print(f"Part {self._about['part']}, on: {self._about['device']}\n")
        print(f"{'CHECK':<20}{'CASE':<32}{'RESULT':<9}DETAIL", flush=True)

    def begin(self, case: Case) -> Path:
        """Notes which case runs, in case it is the last, and gives the folder for its logs."""
        self._began = time.monotonic()
        self.describe(running=str(case))
        return self._logs / re.sub(r"\W+", "-", str(case))

    def add(self, case: Case, result: Result) -> None:
        self.waiting.remove(case)
        self._files.update(result.files)
        self._note(case, result, time.monotonic() - self._began)
        self.describe(running=None)
        self._print(case)

    def stop(self, why: str) -> None:
        """Gives up the cases that have no result."""
        for case in self.waiting:
            self._note(case, Result(case.name, "not-run", why), 0)
        self.describe(running=None, stopped=why)

    def failed(self) -> bool:
        return any(row["status"] == "fail" for row in self._rows.values())

    def print_summary(self) -> None:
        for case in self.waiting:
            self._print(case)
        counts = Counter(row["status"] for row in self._rows.values())
        summary = ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
        print(f"\n{summary} in {time.monotonic() - self._started:.0f} s ({self._about['device']})")
        size = self._archive.stat().st_size
        print(f"Results and logs are in {self._archive} ({size / 1024:,.0f} KiB)\n", flush=True)

    def _note(self, case: Case, result: Result, seconds: float) -> None:
        self._rows[case] = {
            "check": case.check,
            "name": case.name,
            "status": result.status,
            "detail": clipped(result.detail),
            "data": clipped(result.data),
            "seconds": seconds,
        }

    def _print(self, case: Case) -> None:
        row = self._rows[case]
        detail = " ".join(row["detail"].split())
        print(f"{case.check:<20}{case.name:<32}{row['status']:<9}{detail}", flush=True)

    def _save(self) -> None:
        seconds = time.monotonic() - self._started
        results = {**self._about, "seconds": seconds, "results": list(self._rows.values())}
        files = {"results.json": results, **self._files}
        write_archive(self._archive, self._about["part"], files, self._logs)
        self._copy.save(results)
