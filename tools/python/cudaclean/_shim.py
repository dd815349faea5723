"""The shim in this process (shim/hooks/api.cpp), and the inspector's view of it."""

from __future__ import annotations

import ctypes
import functools
import json
import os
import subprocess
from typing import Any

from ._install import program_path


class Status(ctypes.Structure):
    """All 0 before CUDA is initialised, and with no shim."""

    serial: int  # rises with each allocation
    live_bytes: int
    host_bytes: int
    recent_peak_bytes: int  # since reset_peak()
    _fields_ = [
        (name, ctypes.c_uint64)
        for name in ("serial", "live_bytes", "host_bytes", "recent_peak_bytes")
    ]


class TensorStatus(ctypes.Structure):
    clock: int  # the number made so far
    live_bytes: int
    _fields_ = [(name, ctypes.c_uint64) for name in ("clock", "live_bytes")]


class Tensor(ctypes.Structure):
    address: int
    bytes: int
    born: int  # on that clock
    site: int  # its id in the inspector's JSON
    _fields_ = [(name, ctypes.c_uint64) for name in ("address", "bytes", "born", "site")]


@functools.lru_cache(maxsize=None)
def _library() -> ctypes.CDLL | None:
    library = ctypes.CDLL(None)
    if not hasattr(library, "cudaclean_status"):
        return None
    library.cudaclean_bytes_since.restype = ctypes.c_uint64
    return library


def is_loaded() -> bool:
    return _library() is not None


def _call(name: str, *arguments: object) -> int:
    """With no shim it does nothing, and gives 0."""
    library = _library()
    return int(getattr(library, name)(*arguments)) if library else 0


def status() -> Status:
    result = Status()
    _call("cudaclean_status", ctypes.byref(result))
    return result


def bytes_since(serial: int) -> int:
    """Device and pinned memory that was allocated after that serial and is still live."""
    return _call("cudaclean_bytes_since", ctypes.c_uint64(serial))


def tensor_status() -> TensorStatus:
    result = TensorStatus()
    _call("cudaclean_tensor_status", ctypes.byref(result))
    return result


def tensors_since(clock: int) -> list[Tensor]:
    """Those that were made later and are still live."""
    room = 1024
    while True:
        tensors = (Tensor * room)()
        count = _call(
            "cudaclean_tensors_since", ctypes.c_uint64(clock), tensors, ctypes.c_size_t(room)
        )
        if count <= room:
            return list(tensors[:count])
        room = 2 * count


def sees_cupy() -> bool:
    return bool(_call("cudaclean_sees_cupy"))


def reset_peak() -> None:
    _call("cudaclean_reset_peak")


def mark(name: str) -> None:
    _call("cudaclean_mark", name.encode(errors="replace"))


def name_cell(file: str, name: str, text: str) -> None:
    _call("cudaclean_name_cell", *(one.encode(errors="replace") for one in (file, name, text)))


def _run_tool(command: str, *words: str) -> str:
    argv = [program_path(), command, *words]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode not in (0, 1):  # with 1, it has an answer
        raise OSError(f"cudaclean {command} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode()


def inspect(*words: str) -> str:
    return _run_tool("inspect", *words)


def own_ledger() -> dict[str, Any] | None:
    """The inspector's entry for this process."""
    if status().serial == 0:
        return None
    seen = json.loads(inspect("--json", "--ledgers-only", "--pid", str(os.getpid())))
    return next((one for one in seen["processes"] if one["state"] in ("running", "exiting")), None)


def reap_workers(pid: int, *words: str) -> list[dict[str, Any]]:
    return list(json.loads(_run_tool("reap", "--json", f"--workers-of={pid}", *words))["holders"])
