"""The few driver calls that the scenarios' Python programs need, through ctypes."""

import ctypes
import os

MIB = 1 << 20
cuda = ctypes.CDLL("libcuda.so.1")


def must(result):
    if result != 0:
        raise RuntimeError(f"CUDA error {result}")


def start(device=0):
    context = ctypes.c_void_p()
    must(cuda.cuInit(0))
    must(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device))
    must(cuda.cuCtxSetCurrent(context))
    return context


def alloc(size):
    address = ctypes.c_uint64()
    must(cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)))
    return address


def free(address):
    must(cuda.cuMemFree_v2(address))


def say(*words):
    """One write, so that the lines of several processes do not mix."""
    os.write(1, (" ".join(map(str, words)) + "\n").encode())
