"""Who keeps a tensor: the path to it from a name that the user knows, and how it is kept."""

from __future__ import annotations

import time
from typing import Any, Callable, Collection, Iterable, NamedTuple, Sequence

from . import _arrays
from ._reach import ITEM, MEMBER, THROUGH, Edge, Path, Reached, Search
from ._roots import modules_names

MOST_STEPS = 64  # of a path, such as one along a linked list


class Keeper(NamedTuple):
    """Arrays whose paths differ only in their keys."""

    path: str
    variable: str  # the start of the path, up to the container that has the most of them
    scope: str  # the function whose variable it is, if any
    how: str
    addresses: frozenset[int]
    holders: int  # the tracebacks, graphs, views or items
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
    if any(step[3] == "metric" for step in steps[1:]):
        return "metric"
    name = variable.rpartition(".")[2].lower()
    if any(step[1] == ITEM and step[3].is_cache for step in steps) or (
        has_container and "cache" in name
    ):
        return "cache"
    return through or ("view" if is_view else "container" if has_container else "variable")


def _keeper_of(members: list[tuple[list[Path], Reached]]) -> Keeper:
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
    chief = max(reversed(items), key=counts.__getitem__, default=None)
    of_metric = next((at for at, step in enumerate(steps) if at and step[3] == "metric"), None)
    variable = _joined(texts[: min(of_metric or len(steps), chief or len(steps))])
    storages = {one.storage.address: one.storage.bytes for _, one in members}
    is_view = 2 * sum(one.storage.used_bytes for _, one in members) <= sum(storages.values())
    how = _how(steps, variable, chief is not None, is_view)
    keeper = Keeper(_joined(texts), variable, steps[0][3], how, frozenset(storages), 1)
    if chief is None:
        return keeper
    container = steps[chief][3]
    return keeper._replace(holders=counts[chief], length=container.length, bound=container.bound)


def keepers_of(reached: Iterable[Reached], most: int = 64) -> list[Keeper]:
    """Largest first. An array counts for the first that has it, and the shorter path wins a tie."""
    groups: dict[tuple[object, ...], list[tuple[list[Path], Reached]]] = {}
    sizes = {}
    for one in reached:
        steps = _steps_of(one.path)
        pattern = (kind if kind in (ITEM, MEMBER) else key for _, kind, key, _ in steps)
        groups.setdefault((steps[0][3], *pattern), []).append((steps, one))
        sizes[one.storage.address] = one.storage.bytes

    def rank(pattern: tuple[object, ...]) -> tuple[int, int]:
        addresses = {one.storage.address for _, one in groups[pattern]}
        return -sum(map(sizes.__getitem__, addresses)), len(pattern)

    keepers: list[Keeper] = []
    taken: set[int] = set()
    for pattern in sorted(groups, key=rank):
        members = [one for one in groups[pattern] if one[1].storage.address not in taken]
        if members and len(keepers) < most:
            keepers.append(_keeper_of(members))
            taken |= keepers[-1].addresses
    return keepers


def search_from(
    search: Search,
    roots: Sequence[Iterable[Edge]],
    is_done: Callable[[], bool],
    seconds_in_libraries: float,
) -> bool:
    """The last roots are those of libraries' functions. Libraries' modules would take seconds, so
    they are searched only for what is still missing. False if the time ran out before those."""
    for names in (*roots[:-1], modules_names(libraries=False)):
        search.reach(names)
    search.settle()  # a library's variable for the same tensor is only passing it on
    search.reach(roots[-1])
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

    search_from(search, [roots, ()], is_done, float("inf") if in_libraries else 0)
    return search.found


def graphs_to_guess(reached: Iterable[Reached]) -> list[Reached]:
    """Where PyTorch does not show what autograd saved: the tensors whose graphs may have it."""
    return [] if _arrays.shows_saved_tensors() else [one for one in reached if one.has_graph]


def paths_to(addresses: Collection[int], reached: Collection[Reached]) -> tuple[str, ...]:
    words = {"graph": "the autograd graph of ", "traceback": "the traceback of "}
    if keepers := keepers_of(one for one in reached if one.storage.address in addresses):
        return tuple(words.get(keeper.how, "") + keeper.path for keeper in keepers)
    guesses = keepers_of(graphs_to_guess(reached))
    return tuple(f"{words['graph']}{keeper.path} (probably)" for keeper in guesses)
