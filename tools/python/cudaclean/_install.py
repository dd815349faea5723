"""Where the native parts are, and starting programs with or without the shim."""

from __future__ import annotations

import os
import re
import signal
import sys
import warnings
from pathlib import Path
from typing import NoReturn

SHIM = "libcudaclean.so"
PACKAGE = Path(__file__).resolve().parent


class ShimWarning(UserWarning):
    """The shim is not in this process, so a call could do only part of its work."""


def warn_of_no_shim(what_was_done: str) -> None:
    advice = (
        "start Python with `cudaclean run -- python ...`, "
        "or use the Jupyter kernel from `cudaclean install-kernel`"
    )
    message = f"cudaclean's shim is not loaded, so {what_was_done}. For the rest, {advice}."
    warnings.warn(message, ShimWarning, stacklevel=3)


def _installation() -> tuple[Path, Path]:
    """The program and the shim: the wheel's, or those of a CMake build or install on PATH."""
    for prefix in (PACKAGE, *(Path(folder).parent for folder in os.get_exec_path() if folder)):
        program = prefix / "bin/cudaclean"
        if program.is_file():
            for shim in (*prefix.glob(f"lib*/{SHIM}"), *prefix.glob(f"lib/*-linux-gnu/{SHIM}")):
                return program, shim
    raise FileNotFoundError(f"{SHIM} is missing from this installation; install cudaclean again")


def library_path() -> str:
    """The shim's path, for LD_PRELOAD."""
    return os.environ.get("CUDACLEAN_LIBRARY") or str(_installation()[1])


def program_path() -> str:
    return str(_installation()[0])


def _other_preloads() -> list[str]:
    entries = re.split("[: ]", os.environ.get("LD_PRELOAD", ""))
    return [entry for entry in entries if entry and not entry.endswith(SHIM)]


def environment_with_shim() -> dict[str, str]:
    environment = {**os.environ}
    shim = library_path()
    if " " in shim:  # LD_PRELOAD splits at spaces, but the search path does not
        folders = [os.path.dirname(shim), environment.get("LD_LIBRARY_PATH", "")]
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
        shim = os.path.basename(shim)
    environment["LD_PRELOAD"] = ":".join([shim, *_other_preloads()])
    return environment


def replace_process(argv: list[str], environment: dict[str, str]) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec would keep that
        signal.signal(number, signal.SIG_DFL)
    os.execve(argv[0], argv, environment)
