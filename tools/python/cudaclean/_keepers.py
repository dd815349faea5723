"""Who keeps a tensor: the path to it from a name that the user knows, and how it is kept."""

from __future__ import annotations

import time
from collections import Counter
from typing import Any, Callable, Collection, Iterable, List, Mapping, NamedTuple, Tuple

from . import _arrays
from ._edges import ITEM, MEMBER, THROUGH, Edge, Path
from ._reach import Reached, Search
from ._roots import Roots, modules_names

MOST_STEPS = 64  # of a path, such as one along a linked list

Members = List[Tuple[List[Path], Reached]]
Times = Mapping[int, float]  # by address: when it was made, from 0 to 1


class Keeper(NamedTuple):
    """Arrays whose paths differ only in their keys."""

    path: str
    variable: str  # the start of the path, up to the container that grows
    scope: str  # such as main(), or the class of `self`
    how: str
    addresses: frozenset[int]
    gathers: bool  # they were made over a long time
    holders: int = 1  # the tracebacks, graphs, views or items
    length: int = 0  # these two are of that container
    bound: int = 0


def _steps_of(path: Path) -> list[Path]:
    """Each run of a model's members, such as .layers[3].norm, is one step."""
    steps: list[Path] = []
    step: Path | None = path
    while step is not None:
        if steps and step[1] == steps[-1][1] == MEMBER:
            steps[-1] = (None, MEMBER, step[2] + steps[-1][2], steps[-1][3])
        else:
            steps.append(step)
        step = step[0]
    return steps[::-1][:MOST_STEPS]


def _text_of(step: Path, keys: set[Any]) -> str:
    _, kind, key, note = step
    if kind == THROUGH:
        return ""
    if kind == ITEM:
        if len(keys) > 1 or type(key) is tuple:
            return "[*]"
        return '["' + key.replace('"', '\\"') + '"]' if type(key) is str else f"[{key}]"
    if len(keys) == 1:
        return str(key)
    names = {one.rpartition(".")[2] for one in keys}
    return f".*.{names.pop()}" if note == "_buffers" and len(names) == 1 else ".*"


def _joined(texts: list[str]) -> str:
    while texts[-1] in ("", "[*]", ".*") and len(texts) > 1:
        texts = texts[:-1]
    return "".join(texts)


def _how(steps: list[Path], variable: str, has_container: bool, is_view: bool) -> str:
    through = steps[-1][2] if steps[-1][1] == THROUGH else ""
    if through == "traceback":
        return "traceback"
    if any(step[1] != ITEM and str(step[2]).endswith("_hooks") for step in steps[1:]):
        return "hook"
    for owner in ("metric", "task"):
        if any(step[3] == owner for step in steps[1:]):
            return owner
    name = variable.rpartition(".")[2].lower()
    if any(step[1] == ITEM and step[3].is_cache for step in steps) or (
        has_container and "cache" in name
    ):
        return "cache"
    return through or ("view" if is_view else "container" if has_container else "variable")


def _span(members: Members, times: Times) -> float:
    made = [times.get(one.storage.address, 0) for _, one in members]
    return max(made) - min(made)


def _parts_by_time(members: Members, at: int, times: Times) -> bool:
    """Whether each of that container's items was made in a short while, as when it grows."""
    items: dict[object, Members] = {}
    for member in members:
        items.setdefault(member[0][at][2], []).append(member)
    return 2 * max(_span(item, times) for item in items.values()) < _span(members, times)


def _keeper_of(members: Members, times: Times) -> Keeper:
    steps = members[0][0]
    keys = [{one[at][2] for one, _ in members} for at in range(len(steps))]
    counts = list(map(len, keys))
    texts = list(map(_text_of, steps, keys))
    # One text key is a field's name, and no sign of a collection.
    items = [
        at
        for at, step in enumerate(steps)
        if step[1] == ITEM and (counts[at] > 1 or type(step[2]) is not str)
    ]
    widest = max(reversed(items), key=counts.__getitem__, default=None)
    chief = next((at for at in items if _parts_by_time(members, at, times)), widest)
    owned = next(
        (at for at, step in enumerate(steps) if at and step[3] in ("metric", "task")), None
    )
    variable = _joined(texts[: min(owned or len(steps), chief or len(steps))])
    storages = {one.storage.address: one.storage.bytes for _, one in members}
    is_view = 2 * sum(one.storage.used_bytes for _, one in members) <= sum(storages.values())
    how = _how(steps, variable, chief is not None, is_view)
    gathers = len(storages) >= 3 and _span(members, times) >= 1 / 3
    keeper = Keeper(_joined(texts), variable, steps[0][3], how, frozenset(storages), gathers)
    if chief is None:
        return keeper
    container = steps[chief][3]
    return keeper._replace(holders=counts[chief], length=container.length, bound=container.bound)


def keepers_of(
    reached: Iterable[Reached], most: int = 64, times: Times | None = None
) -> list[Keeper]:
    """Largest first. An array counts for the first that has it, and the shorter path wins a tie."""
    groups: dict[tuple[object, ...], Members] = {}
    sizes = {}
    for one in reached:
        steps = _steps_of(one.path)
        shape = [kind if kind in (ITEM, MEMBER) else key for _, kind, key, _ in steps]
        groups.setdefault((steps[0][3], *shape), []).append((steps, one))
        sizes[one.storage.address] = one.storage.bytes

    def rank(pattern: tuple[object, ...]) -> tuple[int, int]:
        addresses = {one.storage.address for _, one in groups[pattern]}
        return -sum(map(sizes.__getitem__, addresses)), len(pattern)

    keepers: list[Keeper] = []
    taken: set[int] = set()
    for pattern in sorted(groups, key=rank):
        members = [one for one in groups[pattern] if one[1].storage.address not in taken]
        if members and len(keepers) < most:
            keepers.append(_keeper_of(members, times or {}))
            taken |= keepers[-1].addresses
    return keepers


def search_from(
    search: Search,
    roots: Roots,
    is_done: Callable[[], bool],
    seconds_in_libraries: float,
) -> bool:
    """False if the time ran out before it came to libraries' modules. Those would take seconds, so
    they are searched only for what is still missing."""
    for names in (*roots.own, modules_names(libraries=False)):
        search.reach(names)
    for names in roots.of_libraries:
        search.settle()  # a function that is given a tensor is only passing it on
        search.reach(names)
    search.finish()
    is_whole = not search.was_cut_short
    if seconds_in_libraries and not is_done():
        search.deadline = min(search.deadline, time.monotonic() + seconds_in_libraries)

        def follow_up() -> bool:
            search.finish()
            return is_done()

        search.reach(modules_names(libraries=True), follow_up)
        search.finish(every_middle=not follow_up())
    return is_whole


def find_keepers(
    addresses: Collection[int], roots: Iterable[Edge], in_libraries: bool
) -> list[Reached]:
    """All arrays that the roots and the user's modules reach, and more until these are found."""
    search = Search()

    def is_done() -> bool:
        return {one.storage.address for one in search.found}.issuperset(addresses) or any(
            one.storage.address in addresses for one in graphs_to_guess(search.found)
        )

    search_from(search, Roots([list(roots)], []), is_done, float("inf") if in_libraries else 0)
    return search.found


def graphs_to_guess(reached: Iterable[Reached]) -> list[Reached]:
    """Where PyTorch does not show what autograd saved: the tensors whose graphs may have it."""
    return [] if _arrays.shows_saved_tensors() else [one for one in reached if one.has_graph]


def guess_graph(search: Search) -> Keeper | None:
    """The keeper of the most nodes. A loss is tiny beside a layer's input, but its graph is not."""
    candidates = graphs_to_guess(search.found)
    nodes: Counter[int] = Counter()
    for one in candidates:
        nodes[one.storage.address] += search.nodes_behind(one)
    return max(
        keepers_of(candidates),
        key=lambda keeper: sum(map(nodes.__getitem__, keeper.addresses)),
        default=None,
    )


def paths_to(addresses: Collection[int], reached: Collection[Reached]) -> tuple[str, ...]:
    words = {"graph": "the autograd graph of ", "traceback": "the traceback of "}
    if keepers := keepers_of(one for one in reached if one.storage.address in addresses):
        return tuple(words.get(keeper.how, "") + keeper.path for keeper in keepers)
    guesses = keepers_of(graphs_to_guess(reached))
    return tuple(f"{words['graph']}{keeper.path} (probably)" for keeper in guesses)
