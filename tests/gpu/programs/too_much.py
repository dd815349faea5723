"""too_much.py KIND BYTES: asks once for BYTES, and reports the driver's code.

With a third argument the request grows past the GPU's size, as the shim makes it under a limit.
"""

import ctypes
import struct
import sys
import time

from driver import call, cuda, report, start

STEP = 1 << 32
ON_DEVICE_0 = struct.pack("4i", 1, 0, 1, 0).ljust(32, b"\0")  # a CUmemAllocationProp
CALLS = {
    "device": ("cuMemAlloc_v2",),
    "managed": ("cuMemAllocManaged", 1),
    "stream-ordered": ("cuMemAllocAsync", None),
    "virtual": ("cuMemCreate", ON_DEVICE_0, ctypes.c_uint64(0)),
}

start()
size = int(sys.argv[2])
if sys.argv[3:]:
    total = ctypes.c_size_t()
    call("cuDeviceTotalMem_v2", ctypes.byref(total), 0)
    size += (total.value // STEP + 1) * STEP
name, *rest = CALLS[sys.argv[1]]
began = time.perf_counter()
code = getattr(cuda, str(name))(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(size), *rest)
report({"code": code, "seconds": time.perf_counter() - began})
input()
