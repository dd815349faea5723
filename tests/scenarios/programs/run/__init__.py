"""Commands for the tests of `cudaclean run`."""

import shlex
import sys
from pathlib import Path


def rank(*options: str) -> list[str]:
    return [sys.executable, str(Path(__file__).with_name("rank.py")), *options]


def launcher(*workers: list[str]) -> list[str]:
    """Starts the workers in the background, and exits with 3 when it reads a line."""
    starts = "".join(f"{shlex.join(worker)} & " for worker in workers)
    return ["sh", "-c", f"{starts}read line; exit 3"]
