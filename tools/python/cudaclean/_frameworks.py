"""The caches and counters of frameworks. None is imported here, and none is made to start CUDA."""

from __future__ import annotations

import gc
import sys
from typing import Any

from . import _shim
from ._driver import has_current_context

# Their memory in use is told from their cache by emptying it. Names are the inspector's.
EMPTIABLE = ("PyTorch", "CuPy", "Numba")


def _torch() -> Any:
    cuda = sys.modules.get("torch.cuda")
    return sys.modules["torch"] if cuda is not None and cuda.is_initialized() else None


def _torch_sum(counter: str) -> int:
    torch = _torch()
    gpus = range(torch.cuda.device_count()) if torch else ()
    return sum(getattr(torch.cuda, counter)(gpu) for gpu in gpus)


def _cupy_pool() -> Any:
    """Only once it is in use: asking CuPy for its device would start CUDA."""
    cupy = sys.modules.get("cupy")
    return cupy.get_default_memory_pool() if cupy is not None and has_current_context() else None


def bytes_in_tensors() -> int:
    """The shim's count takes in PyTorch's and CuPy's, where it can see those."""
    pool = _cupy_pool()
    seen, in_torch = _shim.tensor_status().live_bytes, _torch_sum("memory_allocated")
    in_cupy = pool.used_bytes() if pool else 0
    if in_cupy and _shim.sees_cupy():
        return max(seen, in_torch + in_cupy)
    return max(seen, in_torch) + in_cupy


def bytes_reserved() -> int:
    pool = _cupy_pool()
    return _torch_sum("memory_reserved") + (pool.total_bytes() if pool else 0)


def reclaim() -> None:
    gc.collect()
    empty_caches()


def empty_caches() -> None:
    """Returns cached memory to the driver. Live tensors stay valid."""
    if torch := _torch():
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
        if hasattr(torch._C, "_host_emptyCache"):
            torch._C._host_emptyCache()
    if pool := _cupy_pool():
        pool.free_all_blocks()
        sys.modules["cupy"].get_default_pinned_memory_pool().free_all_blocks()
    numba = sys.modules.get("numba.cuda.cudadrv.driver")
    if numba is not None and numba.driver.is_initialized and has_current_context():
        context = sys.modules["numba.cuda"].current_context()
        context.deallocations.clear()
        if hasattr(context.memory_manager, "deallocations"):
            context.memory_manager.deallocations.clear()
