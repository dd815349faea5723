"""Reports the GPU's free and total bytes, as the driver tells them to a job."""

import ctypes

from driver import call, report, start

free, total = ctypes.c_size_t(), ctypes.c_size_t()
start()
call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
report([free.value, total.value])
