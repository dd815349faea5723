"""What a check yields."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Result:
    name: str
    status: str  # pass, fail, answer (to an open question) or not-run
    detail: str
    data: dict[str, Any] = field(default_factory=dict)
    files: dict[str, Any] = field(default_factory=dict)  # to save as JSON, by name


def verdict(name: str, passed: bool, detail: str, **data: Any) -> Result:
    return Result(name, "pass" if passed else "fail", detail, data)


def answer(name: str, detail: str, **data: Any) -> Result:
    return Result(name, "answer", detail, data)


def not_run(name: str, why: str) -> Result:
    return Result(name, "not-run", why)


def mib(size: int) -> str:
    return f"{size / (1 << 20):,.0f} MiB"


def memory_fate(seconds: float | None) -> str:
    return "memory stayed taken" if seconds is None else f"memory back in {seconds * 1e3:.0f} ms"
