"""Who keeps a tensor: the path to it from a name that the user knows."""

from __future__ import annotations

import contextlib
import gc
import inspect
import json
import re
import sys
import types
from collections import deque
from dataclasses import dataclass
from typing import Any, Collection, Iterable, Iterator, Mapping, Tuple

from . import _frameworks, _notebook

Edge = Tuple[str, object]
PLAIN = frozenset((type(None), bool, int, float, complex, str, bytes, range, types.CodeType))
MOST_OBJECTS = 2_000_000  # for one search


@dataclass(frozen=True)
class Reached:
    """A GPU array. A view counts with all of the storage that it pins."""

    path: str
    address: int
    bytes: int
    has_graph: bool


def _key_step(key: object) -> str:
    if type(key) is str:
        return f"[{json.dumps(key, ensure_ascii=False)}]"
    return f"[{key}]" if type(key) is int else "[...]"


def _attributes(names: Mapping[Any, object]) -> Iterator[Edge]:
    for name, value in list(names.items()):
        if name in ("_parameters", "_buffers", "_modules") and issubclass(type(value), dict):
            members: Any = value  # of a torch.nn.Module, by the names that its user writes
            for key, member in list(members.items()):
                yield f"[{key}]" if str(key).isdigit() else f".{key}", member
        else:
            yield f".{name}", value


def _edges(value: Any) -> Iterator[Edge]:
    """What the value refers to. None of the program's own code runs: no property, no __iter__."""
    kind = type(value)
    if kind is types.FunctionType:
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
            yield from ((f".<closure>.{name}", inside) for inside in gc.get_referents(cell))
        yield ".__defaults__", value.__defaults__
        yield from _attributes(vars(value))
        return
    if issubclass(kind, dict):
        for key, item in list(dict.items(value)):
            if type(item) not in PLAIN:
                yield _key_step(key), item
            if type(key) not in PLAIN:
                yield ".keys()", key
    for sequence in (list, tuple, deque):
        if issubclass(kind, sequence):
            items = list(sequence.__iter__(value))
            yield from (
                (f"[{at}]", item) for at, item in enumerate(items) if type(item) not in PLAIN
            )
    if kind in (dict, list, tuple):
        return
    for base in kind.__mro__:
        for name, member in list(vars(base).items()) if "__slots__" in vars(base) else ():
            if type(member) is types.MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    yield f".{name}", member.__get__(value)
    own = None
    getter = next(
        (vars(base)["__dict__"] for base in kind.__mro__ if "__dict__" in vars(base)), None
    )
    if type(getter) in (types.GetSetDescriptorType, types.MemberDescriptorType):
        with contextlib.suppress(AttributeError, TypeError):
            own = getter.__get__(value)  # type: ignore[union-attr]
            yield from _attributes(own)
    yield ".grad", _frameworks.gradient_of(value)
    if kind is types.MethodType:
        yield ".__self__", value.__self__
    yield from (("", other) for other in gc.get_referents(value) if other is not own)


class Search:
    """Breadth first, so each array gets its shortest path."""

    def __init__(self) -> None:
        # Everything leads to these, and they lead to everything.
        self._avoided = {id(one): one for one in (*map(vars, _modules()), _notebook.shell())}
        self._left = MOST_OBJECTS

    def reach(self, roots: Iterable[Edge]) -> list[Reached]:
        queue = deque(roots)
        seen = {id(value): value for _, value in queue}  # which also keeps their ids taken
        found = []
        while queue and self._left > 0:
            self._left -= 1
            path, value = queue.popleft()
            if id(value) in self._avoided or type(value) is types.ModuleType:
                continue
            if storage := _frameworks.storage_of(value):
                found.append(Reached(path, *storage))
            for step, other in _edges(value):
                kind = type(other)
                if kind not in PLAIN and id(other) not in seen and not issubclass(kind, type):
                    seen[id(other)] = other
                    queue.append((path + step, other))
        if not found:
            self._avoided.update(seen)
        return found


def _is_library(file: str) -> bool:
    return bool(re.search(r"-packages/|/lib(64)?/python3|^<frozen|/cudaclean/_\w+\.py$", file))


def names_in(namespace: Mapping[str, object], prefix: str = "") -> Iterator[Edge]:
    for name, value in list(namespace.items()):
        if type(value) not in PLAIN and not str(name).startswith("__"):
            yield f"{prefix}{name}", value


def _locals_of(frame: types.FrameType) -> dict[str, object]:
    """Only for a function's frame: a module's or a class's f_locals is its real namespace."""
    names = frame.f_locals
    copy = dict(names)
    # Before 3.13 the frame keeps that snapshot, and so would keep a tensor past its `del`.
    if type(names) is dict:
        code = frame.f_code
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            names.pop(name, None)
    return copy


def callers_names() -> list[Edge]:
    """The variables of the user's functions that are running, and of their modules."""
    roots: list[Edge] = []
    frame = inspect.currentframe()
    namespaces = {}
    while frame is not None:
        if not _is_library(frame.f_code.co_filename):
            if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                roots += names_in(_locals_of(frame))
            namespaces[id(frame.f_globals)] = frame.f_globals
        frame = frame.f_back
    main = vars(sys.modules["__main__"])
    for namespace in {**namespaces, id(main): main}.values():
        roots += names_in(_notebook.without_its_own_names(namespace))
    return roots + _notebook.outputs()


def _modules() -> list[types.ModuleType]:
    return [one for one in list(sys.modules.values()) if type(one) is types.ModuleType]


def _modules_names(libraries: bool) -> Iterator[Edge]:
    for names in map(vars, _modules()):
        if _is_library(str(names.get("__file__") or "<frozen")) == libraries:
            yield from names_in(names, f"{names.get('__name__')}.")


def _paths_of(reached: Iterable[Reached]) -> list[str]:
    """Largest first. The members of one list or table share that one's path."""
    groups: dict[str, dict[int, Reached]] = {}
    for one in reached:
        pattern = re.sub(r"(\[\*\])+$", "", re.sub(r"\[(\d+|\.\.\.)\]", "[*]", one.path))
        groups.setdefault(pattern, {}).setdefault(one.address, one)
    sizes = {}
    for pattern, group in groups.items():
        members = list(group.values())
        sizes[members[0].path if len(members) == 1 else pattern] = sum(m.bytes for m in members)
    return sorted(sizes, key=lambda path: -sizes[path])


def find_keepers(
    addresses: Collection[int], roots: Iterable[Edge], in_libraries: bool
) -> list[Reached]:
    """All arrays that the roots reach, and any module's that are at the other addresses.

    Searching the libraries' modules takes seconds.
    """
    reached = Search().reach(roots)
    for libraries in (False, True) if in_libraries else (False,):
        missing = set(addresses) - {one.address for one in reached}
        if missing and not any(one.has_graph and one.address in addresses for one in reached):
            found = Search().reach(_modules_names(libraries))
            reached += [one for one in found if one.address in missing]
    return reached


def paths_to(addresses: Collection[int], reached: Collection[Reached]) -> tuple[str, ...]:
    """What autograd saved is no Python object. It belongs to a tensor that has a graph."""
    direct = [one for one in reached if one.address in addresses]
    if direct:
        return tuple(_paths_of(direct))
    graphs = _paths_of(one for one in reached if one.has_graph)
    return tuple(f"the autograd graph of {path} (probably)" for path in graphs)
