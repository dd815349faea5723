"""The driver that this process has loaded, if it has."""

from __future__ import annotations

import ctypes
import os
from typing import Iterable


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return None


def has_current_context() -> bool:
    cuda, context = _driver(), ctypes.c_void_p()
    return cuda is not None and cuda.cuCtxGetCurrent(ctypes.byref(context)) == 0 and bool(context)


def destroy_contexts(own_handles: Iterable[int]) -> None:
    """Destroys the given contexts, and resets each active primary one."""
    cuda, count = _driver(), ctypes.c_int()
    if cuda is None or cuda.cuDeviceGetCount(ctypes.byref(count)) != 0:
        return
    for handle in own_handles:
        cuda.cuCtxDestroy_v2(ctypes.c_void_p(handle))
    for gpu in range(count.value):
        flags, active = ctypes.c_uint(), ctypes.c_int()
        cuda.cuDevicePrimaryCtxGetState(gpu, ctypes.byref(flags), ctypes.byref(active))
        if active:
            cuda.cuDevicePrimaryCtxReset_v2(gpu)
