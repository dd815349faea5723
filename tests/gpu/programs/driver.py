"""The driver API by ctypes, and the programs' way of reporting."""

from __future__ import annotations

import ctypes
import json
import sys

cuda = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    if result := getattr(cuda, name)(*arguments):
        sys.exit(f"{name} gave error {result}")


def start() -> None:
    context = ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)


def allocate(size: int) -> ctypes.c_uint64:
    address = ctypes.c_uint64()
    call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
    return address


def report(value: object) -> None:
    print(json.dumps(value), flush=True)
