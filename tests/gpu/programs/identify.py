"""Reports the UUID of CUDA's device 0."""

import ctypes
import uuid

from driver import call, report

raw = ctypes.create_string_buffer(16)
call("cuInit", 0)
call("cuDeviceGetUuid", raw, 0)
report(f"GPU-{uuid.UUID(bytes=raw.raw)}")
