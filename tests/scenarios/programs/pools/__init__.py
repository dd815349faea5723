"""Drives the stand-in for PyTorch's pool, which starts in milliseconds and can misbehave."""

import ctypes
import functools
import itertools
import os

FOLDER = os.environ["POOL_FOLDER"]
CPU, CUDA = 0, 1
c10 = ctypes.CDLL(f"{FOLDER}/libc10.so")
addresses = itertools.count(1 << 40, 512)


class Pool:
    """Its methods are no Python functions, so the innermost frame is the caller's."""

    def __init__(self, file=f"{FOLDER}/libc10_cuda.so", mode=os.RTLD_NOW):
        load = ctypes.CDLL(None).dlopen
        load.restype = ctypes.c_void_p
        library = ctypes.CDLL(file, handle=load(file.encode(), mode))
        self.reserve, self.report = library.reserve, library.report
        self.reserve.argtypes = [ctypes.c_size_t]
        self.report.argtypes = [ctypes.c_void_p, ctypes.c_int64, ctypes.c_int8, ctypes.c_int8]
        self.give_up = functools.partial(self.report, None)


def block(size, gpu=0):
    """The arguments of report() for a new tensor."""
    return next(addresses), size, CUDA, gpu


def freeing(made):
    return (made[0], -made[1], *made[2:])
