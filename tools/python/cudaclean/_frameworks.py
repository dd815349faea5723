"""The caches and counters of frameworks. None is imported here, and none is made to start CUDA."""

from __future__ import annotations

import gc
import sys
from typing import Any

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
    pool = _cupy_pool()
    return _torch_sum("memory_allocated") + (pool.used_bytes() if pool else 0)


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


def tensors_in(value: object, depth: int = 3) -> dict[int, int]:
    """The sizes, by address, of the GPU arrays that a value holds directly or in containers."""
    kind = type(value)
    torch = _torch()
    found: Any = value
    if torch and issubclass(kind, torch.Tensor):
        dense = found.is_cuda and found.layout == torch.strided
        return {found.data_ptr(): found.numel() * found.element_size()} if dense else {}
    if kind.__module__.partition(".")[0] in ("cupy", "numba") and hasattr(
        kind, "__cuda_array_interface__"
    ):
        return {id(value): int(found.nbytes)}
    if torch and issubclass(kind, torch.nn.Module):
        found = [*found.parameters(), *found.buffers()]
    elif torch and issubclass(kind, torch.optim.Optimizer):
        found = list(found.state.values())
    elif issubclass(kind, dict):
        found = list(dict.values(found))
    elif kind not in (list, tuple):
        return {}
    parts = (tensors_in(part, depth - 1) for part in found[:10000] if depth > 0)
    return {address: size for part in parts for address, size in part.items()}
