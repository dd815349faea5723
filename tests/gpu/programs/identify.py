"""Reports the UUID of each GPU that CUDA offers."""

import ctypes
import uuid

from driver import call, report

raw, count = ctypes.create_string_buffer(16), ctypes.c_int()
call("cuInit", 0)
call("cuDeviceGetCount", ctypes.byref(count))
uuids = []
for ordinal in range(count.value):
    call("cuDeviceGetUuid", raw, ordinal)
    uuids.append(f"GPU-{uuid.UUID(bytes=raw.raw)}")
report(uuids)
