"""Forks a child that leaves by the C library's exit(), and so runs the driver's exit handler."""

import ctypes
import os
import signal
import time

from driver import allocate, cuda, report, start

start()
kept = allocate(2 << 20)
began = time.monotonic()
if (child := os.fork()) == 0:
    signal.alarm(10)  # the handler may wait for threads that the child does not have
    ctypes.CDLL(None).exit(7)
status = os.waitpid(child, 0)[1]
seconds = time.monotonic() - began

echo = ctypes.create_string_buffer(4)
errors = [
    cuda.cuMemcpyHtoD_v2(kept, b"ZZZZ", ctypes.c_size_t(4)),
    cuda.cuMemcpyDtoH_v2(echo, kept, ctypes.c_size_t(4)),
    cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(2 << 20)),
]
report(
    {
        "status": os.WEXITSTATUS(status) if os.WIFEXITED(status) else -os.WTERMSIG(status),
        "seconds": seconds,
        "parent_works": not any(errors) and echo.raw == b"ZZZZ",
    }
)
