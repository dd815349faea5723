"""What the search for keepers reads of frameworks' arrays and of autograd's graphs.

It calls only getters that are written in C, so no subclass, mode or hook of the program's runs.
"""

from __future__ import annotations

import contextlib
import sys
from types import GetSetDescriptorType
from typing import Any, ContextManager, Iterator, Mapping, NamedTuple


class Storage(NamedTuple):
    address: int
    bytes: int
    used_bytes: int  # by the one array; less for a view of a part
    on_gpu: bool = True


def _torch() -> Any:
    return sys.modules.get("torch._C")


def _tensor_base() -> Any:
    return getattr(_torch(), "_TensorBase", None)


def without_overrides() -> ContextManager[object]:
    """Everything below needs this around it."""
    return getattr(_torch(), "DisableTorchFunction", contextlib.nullcontext)()


def is_tensor(kind: type) -> bool:
    return _tensor_base() is not None and type.__subclasscheck__(_tensor_base(), kind)


def is_wrapper(members: Mapping[str, object]) -> bool:
    """Such as a DTensor or a fake one. Its own code would answer for its storage."""
    unset = getattr(_torch(), "_disabled_torch_dispatch_impl", None)
    return members.get("__torch_dispatch__", unset) is not unset


def storage_of_tensor(tensor: Any) -> Storage | None:
    base = _tensor_base()
    try:
        on_gpu = base.is_cuda.__get__(tensor)
        if not on_gpu and not base.is_cpu.__get__(tensor):
            return None
        storage = base.untyped_storage(tensor)
        used = base.numel(tensor) * base.element_size(tensor)
        return Storage(storage.data_ptr(), storage.nbytes(), used, on_gpu)
    except (RuntimeError, AttributeError):  # a sparse or nested one has no storage of its own
        return None


def storage_of_cupy_array(array: Any) -> Storage | None:
    memory = getattr(getattr(array, "data", None), "mem", None)  # none while it is being made
    return None if memory is None else Storage(memory.ptr, memory.size, array.nbytes)


def storage_of_numba_array(array: Any) -> Storage | None:
    return Storage(id(array), int(array.nbytes), int(array.nbytes))


def graph_and_gradient(tensor: Any) -> tuple[object, object]:
    base = _tensor_base()
    try:
        node = base.grad_fn.__get__(tensor)
        return node, base.grad.__get__(tensor) if node is None else None
    except RuntimeError:  # a view whose base has changed in a way that autograd forbids
        return None, None


def hooks_of(tensor: Any) -> list[tuple[str, object]]:
    getters = vars(_tensor_base())
    names = ("_backward_hooks", "_post_accumulate_grad_hooks")
    return [(name, getters[name].__get__(tensor)) for name in names if name in getters]


def getters_of_node(members: Mapping[str, object]) -> list[Any]:
    """Empty unless the type is a node of a graph. `_saved_` would run the unpacking hooks."""
    if type(members.get("next_functions")) is not GetSetDescriptorType:
        return []
    return [
        getter
        for name, getter in members.items()
        if type(getter) is GetSetDescriptorType
        and (name in ("next_functions", "variable") or name.startswith("_raw_saved_"))
    ]


def held_by_node(node: object, getters: list[Any]) -> Iterator[object]:
    """The nodes before it, and what it has saved."""
    saved_tensor = _torch()._autograd.SavedTensor
    for getter in getters:
        try:
            held = getter.__get__(node)
        except RuntimeError:  # backward() has freed it
            continue
        for one in held if type(held) is tuple else (held,):
            if type(one) is saved_tensor:
                yield getattr(one, "data", None)
            else:
                yield one[0] if type(one) is tuple else one


def shows_saved_tensors() -> bool:
    """Older releases of PyTorch give them only by unpacking."""
    return hasattr(getattr(getattr(_torch(), "_autograd", None), "SavedTensor", None), "data")
