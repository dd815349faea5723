"""Driver calls beyond those of gpu.py, for the tests of hooks and tracking."""

import ctypes
import struct

from gpu import cuda, must


def _wide(arguments: tuple) -> list:  # type: ignore[type-arg]
    return [ctypes.c_uint64(one) if isinstance(one, int) else one for one in arguments]


def attempt(name: str, *arguments: object) -> int:
    return int(getattr(cuda, name)(*_wide(arguments)))


def call(name: str, *arguments: object) -> None:
    must(attempt(name, *arguments))


def make(name: str, *arguments: object) -> int:
    """Calls a function whose first parameter receives its result."""
    out = ctypes.c_uint64()
    call(name, ctypes.byref(out), *arguments)
    return out.value


def located(on_host: bool = False, device: int = 0, shareable: bool = False) -> bytes:
    """Serves as a CUmemAllocationProp and as a CUmemPoolProps."""
    return struct.pack("4i", 1, shareable, 3 if on_host else 1, device).ljust(128, b"\0")


def managed_pool(on_device: bool) -> int:
    """Its memory prefers device 0, or no place."""
    return make("cuMemPoolCreate", struct.pack("4i", 2, 0, on_device, 0).ljust(128, b"\0"))


class IpcHandle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]
