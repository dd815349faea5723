"""What each kind of object refers to, and by what name.

None of the program's own code runs: no property, no __iter__, no __hash__, not even a metaclass's.
"""

from __future__ import annotations

import _thread
import functools
import gc
import sys
import types
from collections import deque
from itertools import islice
from typing import Any, Callable, Iterable, Iterator, Mapping, NamedTuple, Optional, Tuple

from . import _arrays

MOST_OBJECTS = 2_000_000  # for one search
SAMPLE = 256  # of each end of a container. Its middle waits, as it may be a whole dataset
PLAIN = frozenset(map(id, (type(None), bool, int, float, complex, str, bytes, types.CodeType)))
MEMBERS_OF_A_MODULE = ("_parameters", "_buffers", "_modules")
FRAME_OF = {id(types.CoroutineType): "cr_frame", id(types.AsyncGeneratorType): "ag_frame"}
CACHED_FUNCTION = type(functools.lru_cache(None)(id))

# The kinds of step. Behind a THROUGH, which is a graph or a traceback, a path gets no longer.
ROOT, ATTRIBUTE, MEMBER, ITEM, THROUGH = range(5)

# The path before the step, its kind, its name or key, and a note: a root's scope, an item's
# Container, or the table that has a module's member.
Path = Tuple[Optional["Path"], int, Any, Any]
Edge = Tuple[Path, object]
Locals = Callable[[types.FrameType], Mapping[str, object]]


class Container(NamedTuple):
    length: int
    bound: int = 0  # the most that it takes, or 0
    is_cache: bool = False


def root(name: str, value: object, scope: str = "") -> Edge:
    return (None, ROOT, name, scope), value


def is_library(file: object) -> bool:
    if type(file) is not str:
        return True
    parts = ("-packages/", "/lib/python3", "/lib64/python3", "/cudaclean/_")
    return file.startswith("<frozen") or any(part in file for part in parts)


def modules() -> list[types.ModuleType]:
    return [one for one in list(sys.modules.values()) if type(one) is types.ModuleType]


def _of_type(kind: type, name: str) -> Any:
    return vars(type)[name].__get__(kind)


def scope_of(frame: types.FrameType) -> str:
    name: str = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
    return name.rpartition("<locals>.")[2] + "()"


def as_self(value: object) -> Edge:
    """By its class, so that it has one name in all of its methods."""
    return root("self", value, _of_type(type(value), "__name__"))


def is_roundabout(path: Path | None, *other_steps: int) -> bool:
    """Whether it has only attributes, or those other steps, and a private attribute."""
    is_private = False
    for _ in range(16):
        if path is None or path[1] not in (ATTRIBUTE, *other_steps):
            return is_private and path is not None and path[1] == ROOT
        is_private |= (
            path[1] == ATTRIBUTE and path[2].startswith("._") and not path[2].endswith("__")
        )
        path = path[0]
    return False


class Shape:
    """How to read the objects of one type."""

    def __init__(self, kind: type) -> None:
        self.kind = kind  # which keeps its id taken
        members: dict[str, Any] = {}
        self.slots = []
        for base in reversed(_of_type(kind, "__mro__") or ()):  # none, if C code never readied it
            own = _of_type(base, "__dict__")
            members.update((name, one) for name, one in own.items() if type(name) is str)
            self.slots += [
                one
                for one in own.values()
                if type(one) is types.MemberDescriptorType and not one.__name__.endswith("__")
            ]
        getter = members.get("__dict__")
        is_native = type(getter) in (types.GetSetDescriptorType, types.MemberDescriptorType)
        self.dict_getter: Any = getter if is_native else None
        self.base: Any = next(
            (one for one in (dict, list, tuple, deque, set, frozenset) if issubclass(kind, one)),
            None,
        )
        package = _of_type(kind, "__module__")
        package = package if type(package) is str else ""
        module = sys.modules.get(package)
        self.is_users = type(module) is types.ModuleType and (
            package == "__main__" or not is_library(vars(module).get("__file__"))
        )
        self.is_type = issubclass(kind, type)
        self.is_module = issubclass(kind, types.ModuleType)
        self.is_traceback = issubclass(kind, (BaseException, types.TracebackType, types.FrameType))
        self.is_metric = "_reduce_states" in members  # as each of torchmetrics has
        self.node_getters = _arrays.getters_of_node(members)
        self.is_tensor = _arrays.is_tensor(kind) and not _arrays.is_wrapper(members)
        self.storage_of: Callable[[Any], _arrays.Storage | None] | None = None
        if self.is_tensor:
            self.storage_of = _arrays.storage_of_tensor
        elif "__cuda_array_interface__" in members:
            self.storage_of = {
                "cupy": _arrays.storage_of_cupy_array,
                "numba": _arrays.storage_of_numba_array,
            }.get(package.partition(".")[0])


def _items(path: Path, value: Any, base: Any, note: Container, part: slice) -> Iterator[Edge]:
    start = part.start
    for at, item in enumerate(
        list(islice(dict.items(value) if base is dict else base.__iter__(value), start, part.stop)),
        start,
    ):
        if base is not dict:
            yield (path, ITEM, at, note), item
            continue
        key, item = item
        step = (path, ITEM, key if type(key) is str or type(key) is int else (at,), note)
        yield step, item
        yield step, key


def _attributes(path: Path, names: Any, of_metric: bool) -> Iterator[Edge]:
    for name, value in list(dict.items(names) if issubclass(type(names), dict) else names.items()):
        if type(name) is not str or id(type(value)) in PLAIN:
            continue
        if name in MEMBERS_OF_A_MODULE and issubclass(type(value), dict):
            members: Any = value  # by the names that the module's user writes
            for key, member in list(dict.items(members)):
                if type(key) is str:
                    yield (path, MEMBER, f"[{key}]" if key.isdigit() else f".{key}", name), member
        else:
            yield (path, ATTRIBUTE, f".{name}", "metric" if of_metric else None), value


class Edges:
    """Without `reads_autograd` it leaves out graphs and gradients, and without `locals_of` the
    names in tasks."""

    def __init__(self, reads_autograd: bool = True, locals_of: Locals | None = None) -> None:
        self._reads_autograd = reads_autograd
        self._locals_of = locals_of
        self.middles: list[tuple[Container, Iterator[Edge]]] = []  # which were left out

    def autograd_of(self, tensor: object) -> tuple[object, object]:
        return _arrays.graph_and_gradient(tensor) if self._reads_autograd else (None, None)

    def of(self, path: Path, value: Any, shape: Shape) -> Iterable[Edge]:
        edges = self._named_edges(path, value, shape)
        return ((path, other) for _, other in edges) if path[1] == THROUGH else edges

    def _contents(self, path: Path, value: Any, base: Any, note: Container) -> Iterator[Edge]:
        length = base.__len__(value)
        if length <= 2 * SAMPLE or path[1] == THROUGH:
            yield from _items(path, value, base, note, slice(0, MOST_OBJECTS))
            return
        yield from _items(path, value, base, note, slice(0, SAMPLE))
        yield from _items(path, value, base, note, slice(length - SAMPLE, length))
        middle = slice(SAMPLE, min(length - SAMPLE, MOST_OBJECTS))
        self.middles.append((note, _items(path, value, base, note, middle)))

    def _cached(self, path: Path, function: Any) -> Iterator[Edge]:
        """With a maxsize the results hang on the function itself, and without in a dict."""
        info = CACHED_FUNCTION.cache_info(function)
        note = Container(info.currsize, info.maxsize or 0, is_cache=True)
        for at, held in enumerate(gc.get_referents(function)):
            if held is vars(function):
                yield from _attributes(path, held, False)
            elif type(held) is dict and info.maxsize is None:
                yield from self._contents(path, held, dict, note)
            else:
                yield (path, ITEM, (at,), note), held

    def _named_edges(self, path: Path, value: Any, shape: Shape) -> Iterator[Edge]:
        kind = shape.kind
        if kind is CACHED_FUNCTION:
            yield from self._cached(path, value)
            return
        if kind is types.FunctionType:
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
                for inside in gc.get_referents(cell):
                    yield (path, ATTRIBUTE, f".<closure>.{name}", None), inside
            arguments = value.__code__.co_varnames[: value.__code__.co_argcount]
            defaults = zip(arguments[::-1], (value.__defaults__ or ())[::-1])
            for name, default in (*defaults, *dict.items(value.__kwdefaults__ or {})):
                yield (path, ATTRIBUTE, f".<default>.{name}", None), default
            yield from _attributes(path, vars(value), False)
            return
        if kind is types.MethodType:
            yield (path, ATTRIBUTE, ".__self__", None), value.__self__
            yield path, value.__func__
            return
        if id(kind) in FRAME_OF and self._locals_of and is_roundabout(path, ITEM):
            # Only the event loop has this task, so its own variables say more than the way there.
            frame = getattr(value, FRAME_OF[id(kind)])
            if frame is not None and not is_library(frame.f_code.co_filename):
                for name, held in self._locals_of(frame).items():
                    yield (root(name, None, scope_of(frame))[0], ATTRIBUTE, "", "task"), held
        if issubclass(kind, _thread._local):
            for table in gc.get_referents(value):
                for names in list(table.values()) if type(table) is dict else ():
                    yield from _attributes(path, names, False) if type(names) is dict else ()
        if shape.base is not None:
            bound = deque.maxlen.__get__(value) if shape.base is deque else None
            note = Container(shape.base.__len__(value), bound or 0)
            yield from self._contents(path, value, shape.base, note)
        if shape.is_tensor:
            graph, gradient = self.autograd_of(value)
            yield path, graph
            yield (path, ATTRIBUTE, ".grad", None), gradient
            for name, hooks in _arrays.hooks_of(value):
                yield (path, ATTRIBUTE, f".{name}", None), hooks
        if shape.node_getters and self._reads_autograd:
            yield from ((path, held) for held in _arrays.held_by_node(value, shape.node_getters))
        yield from self._fields(path, value, shape)

    def _fields(self, path: Path, value: Any, shape: Shape) -> Iterator[Edge]:
        named = set()
        for slot in shape.slots:
            try:
                held = slot.__get__(value)
            except (AttributeError, TypeError):
                continue
            named.add(id(held))
            yield (path, ATTRIBUTE, f".{slot.__name__}", None), held
        try:
            own = shape.dict_getter.__get__(value) if shape.dict_getter else None
        except (AttributeError, TypeError):
            own = None
        if issubclass(type(own), (dict, types.MappingProxyType)):
            fields: Any = own
            named.update(map(id, (own, *dict.values(fields))) if not shape.is_type else ())
            yield from _attributes(path, fields, shape.is_metric)
        # What else an object written in C holds has no names.
        if shape.base is None and not shape.is_type and not shape.is_tensor:
            for held in gc.get_referents(value):
                if id(held) not in named:
                    yield (path, ATTRIBUTE, f".<{_of_type(type(held), '__name__')}>", None), held
