"""The variables from which the search for keepers starts."""

from __future__ import annotations

import sys
import types
from typing import Iterable, Iterator, Mapping, NamedTuple

from . import _notebook
from ._edges import PLAIN, Edge, Locals, as_self, is_library, modules, root, scope_of

IS_FUNCTION = 1  # a flag of code. Any other's f_locals is its real namespace


def names_in(namespace: Mapping[str, object], prefix: str = "", scope: str = "") -> Iterator[Edge]:
    for name, value in list(namespace.items()):
        if id(type(value)) not in PLAIN and type(name) is str and not name.startswith("__"):
            yield root(prefix + name, value, scope)


def modules_names(libraries: bool) -> Iterator[Edge]:
    for names in map(vars, modules()):
        if is_library(names.get("__file__")) == libraries and type(names.get("__name__")) is str:
            yield from names_in(names, names["__name__"] + ".")


def frames_from(frame: types.FrameType | None) -> list[types.FrameType]:
    """Outermost first, as a caller's name for a thing outlasts an argument's."""
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


class Roots(NamedTuple):
    """Each list is searched in turn, in the order of how much its names tell a user."""

    own: list[list[Edge]]
    of_libraries: list[list[Edge]]  # one for each running function


def variables_of(frames: Iterable[types.FrameType], locals_of: Locals) -> Roots:
    main = vars(sys.modules["__main__"])
    namespaces = {id(main): main}
    own: list[Edge] = []
    selves: list[Edge] = []
    others: list[list[Edge]] = []
    for frame in frames:
        is_own = not is_library(frame.f_code.co_filename)
        if is_own:
            namespaces[id(frame.f_globals)] = frame.f_globals
        else:
            others.append([])
        if frame.f_code.co_flags & IS_FUNCTION:
            for path, value in names_in(locals_of(frame), scope=scope_of(frame)):
                if path[2] == "self":
                    (selves if is_own else others[-1]).append(as_self(value))
                elif path[2].isidentifier():  # a comprehension's iterator is called .0
                    (own if is_own else others[-1]).append((path, value))
    shared = [
        edge
        for namespace in namespaces.values()
        for edge in names_in(_notebook.without_its_own_names(namespace))
    ]
    outputs = [root(name, value) for name, value in _notebook.outputs()]
    return Roots([shared + own + outputs, selves], others)


def _locals_of_caller(frame: types.FrameType) -> Mapping[str, object]:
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
    frames = [one for one in frames_from(sys._getframe()) if not is_library(one.f_code.co_filename)]
    own, selves = variables_of(frames, _locals_of_caller).own
    return own + selves
