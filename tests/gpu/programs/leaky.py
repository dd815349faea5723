"""leaky.py BYTES: does some work, and leaks BYTES if that is not 0."""

import ctypes
import sys

from driver import allocate, call, start

start()
for _ in range(2000):
    batch = allocate(1 << 20)
    call("cuMemsetD8_v2", batch, 1, ctypes.c_size_t(1 << 20))
    call("cuMemFree_v2", batch)
if int(sys.argv[1]):
    allocate(int(sys.argv[1]))
call("cuDevicePrimaryCtxRelease_v2", 0)  # compute-sanitizer looks for leaks as a context ends
