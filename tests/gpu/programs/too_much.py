"""too_much.py KIND BYTES: asks once for BYTES, and reports the driver's code."""

import ctypes
import struct
import sys

from driver import cuda, report, start

ON_DEVICE_0 = struct.pack("4i", 1, 0, 1, 0).ljust(32, b"\0")  # a CUmemAllocationProp
CALLS = {
    "device": ("cuMemAlloc_v2",),
    "managed": ("cuMemAllocManaged", 1),
    "stream-ordered": ("cuMemAllocAsync", None),
    "virtual": ("cuMemCreate", ON_DEVICE_0, ctypes.c_uint64(0)),
}

start()
name, *rest = CALLS[sys.argv[1]]
size = ctypes.c_size_t(int(sys.argv[2]))
report(getattr(cuda, str(name))(ctypes.byref(ctypes.c_uint64()), size, *rest))
input()
