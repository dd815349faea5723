"""Arrays that the search for keepers takes for CuPy's, in a pool that reports its own blocks. They
need no framework, and so run on every Python."""

import atexit  # noqa: F401 - as every framework does
import ctypes
import itertools
import types

import gpu

report = ctypes.CDLL(None).cudaclean_pool_block
report.argtypes = [ctypes.c_char_p, ctypes.c_int, ctypes.c_void_p, ctypes.c_int64]
addresses = itertools.count(1 << 40, 1 << 24)
live = set()
gpu.start()


class Array:
    __module__ = "cupy"
    __cuda_array_interface__ = None

    def __new__(cls, size=1 << 20):  # under an __init__, it would count as a model's loading
        self = super().__new__(cls)
        self.nbytes = size
        self.data = types.SimpleNamespace(mem=types.SimpleNamespace(ptr=next(addresses), size=size))
        live.add(self.data.mem.ptr)
        report(b"CuPy", 0, self.data.mem.ptr, size)
        return self

    def __del__(self, report=report, live=live):
        live.discard(self.data.mem.ptr)
        report(b"CuPy", 0, self.data.mem.ptr, -self.nbytes)
