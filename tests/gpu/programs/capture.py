"""Captures a stream that allocates and frees, in the mode that forbids most other calls."""

import ctypes

from driver import allocate, call, cuda, report, start

GLOBAL_MODE, NON_BLOCKING = 0, 1

start()
allocate(2 << 20)
stream, graph, address = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint64()
call("cuStreamCreate", ctypes.byref(stream), NON_BLOCKING)
call("cuStreamBeginCapture_v2", stream, GLOBAL_MODE)
call("cuMemAllocAsync", ctypes.byref(address), ctypes.c_size_t(4 << 20), stream)
call("cuMemFreeAsync", address, stream)
report(cuda.cuStreamEndCapture(stream, ctypes.byref(graph)))
input()
