"""Walks from variables to the arrays that they keep."""

from __future__ import annotations

import math
import time
from collections import Counter, deque
from typing import Callable, Iterable, NamedTuple

from . import _arrays, _notebook
from ._edges import (
    MOST_OBJECTS,
    PLAIN,
    ROOT,
    THROUGH,
    Edge,
    Edges,
    Path,
    Shape,
    as_self,
    is_roundabout,
    modules,
    root,
)


class Reached(NamedTuple):
    path: Path
    storage: _arrays.Storage
    has_graph: bool = False


class Search:
    """Breadth first, so each object gets its shortest path, and an array each path that ends at it.

    What lies behind a graph or a traceback waits for finish(), and so is found there only if no
    variable leads to it.
    """

    def __init__(self, seconds: float = math.inf, edges: Edges | None = None) -> None:
        self._edges = edges or Edges()
        self.found: list[Reached] = []
        self.deadline = time.monotonic() + seconds
        self.was_cut_short = False
        self._left = MOST_OBJECTS
        self._shapes: dict[int, Shape] = {}
        # Everything leads to these, and they lead to everything.
        self._avoided = {id(one): one for one in (*map(vars, modules()), _notebook.shell())}
        self._seen: dict[int, object] = {}  # which also keeps their ids taken
        self._rounds: dict[int, int] = {}  # by address, the round that first found it
        self._round = 0
        self._behind: list[Edge] = []
        self._nodes: Counter[int] = Counter()  # by the id of the path to their graph's tensor

    def reach(self, roots: Iterable[Edge], is_done: Callable[[], bool] = bool) -> None:
        queue: deque[tuple[Path, object, Shape]] = deque()
        with _arrays.without_overrides():
            self._meet(roots, queue)
            while queue and not self._is_spent():
                if self._left % 4096 == 0 and is_done():
                    return
                path, value, shape = queue.popleft()
                self._meet(self._edges.of(path, value, shape), queue)

    def settle(self) -> None:
        """The arrays that were found so far get no further paths."""
        self._round += 1

    def finish(self, every_middle: bool = False) -> None:
        """Takes up what was put off: of the middles, those whose ends had GPU arrays."""
        while True:
            fruitful = set() if not self._edges.middles else _containers_on(self.found)
            middles, self._edges.middles = self._edges.middles, []
            for middle in middles:
                if every_middle or id(middle[0]) in fruitful:
                    self.reach(middle[1])
                else:
                    self._edges.middles.append(middle)
            if not self._behind:
                return
            behind, self._behind = self._behind, []
            self.reach(behind)

    def nodes_behind(self, one: Reached) -> int:
        """Of its autograd graph, without those that an earlier tensor leads to."""
        return self._nodes[id(one.path)]

    def apart(self, value: object) -> list[_arrays.Storage]:
        """The GPU arrays of one value, whatever else keeps them too."""
        self.found, self._seen, self._rounds = [], {}, {}
        self.reach([root("", value)])
        self._behind = [edge for edge in self._behind if edge[0][2] != "graph"]
        self.finish(every_middle=True)
        storages = {one.storage.address: one.storage for one in self.found if one.storage.on_gpu}
        if not storages:
            self._avoided.update(self._seen)
        return list(storages.values())

    def _is_spent(self) -> bool:
        self._left -= 1
        if self._left <= 0 or (self._left % 64 == 0 and time.monotonic() > self.deadline):
            self.was_cut_short = True
        return self.was_cut_short

    def _meet(self, edges: Iterable[Edge], queue: deque[tuple[Path, object, Shape]]) -> None:
        for path, value in edges:
            kind = type(value)
            if id(kind) in PLAIN or id(value) in self._avoided:
                continue
            if self._is_spent():
                return
            shape = self._shapes.get(id(kind)) or self._shapes.setdefault(id(kind), Shape(kind))
            is_behind = path[1] == THROUGH
            if shape.is_module or (shape.is_type and path[1] != ROOT):
                continue
            if not is_behind and (shape.is_traceback or shape.node_getters):
                how = "graph" if shape.node_getters else "traceback"
                self._behind.append(((path, THROUGH, how, None), value))
                continue
            storage = shape.storage_of(value) if shape.storage_of else None
            if storage and self._takes_path(storage.address, is_behind):
                has_graph = shape.is_tensor and self._edges.autograd_of(value)[0] is not None
                self.found.append(Reached(path, storage, has_graph))
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                if shape.node_getters:
                    self._nodes[id(path[0])] += 1
                if shape.is_users and is_roundabout(path):
                    path = as_self(value)[0]
                queue.append((path, value, shape))

    def _takes_path(self, address: int, is_behind: bool) -> bool:
        if address in self._rounds:
            return not is_behind and self._rounds[address] == self._round
        self._rounds[address] = self._round
        return True


def _containers_on(found: Iterable[Reached]) -> set[int]:
    containers = set()
    for one in found:
        path: Path | None = one.path if one.storage.on_gpu else None
        while path is not None:
            containers.add(id(path[3]))
            path = path[0]
    return containers
