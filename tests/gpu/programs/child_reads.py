"""Reports what works in a forked child: its parent's pinned memory, and its parent's NVML."""

import ctypes
import os
from typing import Callable

from driver import call, report, start

nvml = ctypes.CDLL("libnvidia-ml.so.1")
device, pinned = ctypes.c_void_p(), ctypes.c_void_p()


def read_pinned() -> bool:
    return ctypes.string_at(pinned, 4) == b"ZZZZ"


def ask_nvml() -> bool:
    return bool(nvml.nvmlDeviceGetMemoryInfo(device, (ctypes.c_ulonglong * 3)()) == 0)


def works_in_child(action: Callable[[], bool]) -> bool:
    if (pid := os.fork()) == 0:
        os._exit(0 if action() else 1)
    return os.waitpid(pid, 0)[1] == 0


nvml.nvmlInit_v2()
nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(device))
start()
call("cuMemHostAlloc", ctypes.byref(pinned), ctypes.c_size_t(2 << 20), 0)
ctypes.memset(pinned, ord("Z"), 2 << 20)
report({"pinned": works_in_child(read_pinned), "nvml": works_in_child(ask_nvml)})
