"""The search for keepers as the shim runs it inside a job (shim/keepers/).

The shim carries this module and those that it imports, and enters none of them in sys.modules.
docs/internals/keepers.md gives the rules.
"""

from __future__ import annotations

import gc
import opcode
import sys
import time
import traceback
import types
from typing import Mapping, Protocol

from ._edges import Edges, root
from ._keepers import Keeper, graphs_to_guess, guess_graph, keepers_of, search_from
from ._pause import pause
from ._reach import Reached, Search
from ._roots import Roots, frames_from, variables_of

SECONDS = 2.0  # for one search
SECONDS_IN_LIBRARIES = 1.0
SECONDS_FOR_BACKWARD = 1.0  # to end
MOST_FOR_A_SITE = 4
SETS_ATTRIBUTE = [opcode.opmap[name] for name in ("STORE_ATTR", "DELETE_ATTR", "EXTENDED_ARG")]
LINKS = ("__traceback__", "__context__")
# As ledger::Keeper::How and ledger::Searches::Outcome number them.
HOWS = (
    "variable",
    "container",
    "graph",
    "view",
    "traceback",
    "hook",
    "cache",
    "metric",
    "task",
    "guess",
)
DONE, CUT_SHORT = 1, 2


class Shim(Protocol):
    """The functions of shim/keepers/python_side.cpp."""

    def note_paused(self) -> None: ...

    def wanted(self) -> list[tuple[int, int, int]]:
        """The sites that are worth a search of the libraries too: their bytes, and if they grow."""

    def block_at(self, address: int) -> tuple[int, int, float]:
        """Its site or 0, its bytes, and when in that site's life it was made, from 0 to 1."""

    def variable_of(self, frame: types.FrameType, slot: int) -> object: ...

    def note_keeper(self, site: int, texts: object, numbers: object) -> None: ...


def _running_frames() -> list[types.FrameType]:
    """Not the search's own. A frame that held itself would keep all until the next collection."""
    return [
        frame
        for top in list(sys._current_frames().values())[::-1]
        for frame in frames_from(top)
        if not frame.f_code.co_filename.startswith("<cudaclean>")
    ]


def _changes_autograd(frame: types.FrameType) -> bool:
    """PyTorch does that without the GIL: in backward(), and as it frees a gradient that is being
    set to None, to which .grad still points meanwhile."""
    code = frame.f_code
    if code.co_filename.endswith("torch/autograd/__init__.py"):
        return True
    if "grad" in code.co_names or "_grad" in code.co_names:
        return code.co_code[frame.f_lasti] in SETS_ATTRIBUTE
    texts = [one for one in code.co_consts if type(one) is str]
    return "grad" in texts and ("setattr" in code.co_names or "delattr" in code.co_names)


def _locals_of(frame: types.FrameType, shim: Shim) -> Mapping[str, object]:
    """Before 3.13, f_locals would change what locals() gave the program, and keep its tensors."""
    if sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    code = frame.f_code
    cells = (*code.co_cellvars, *code.co_freevars)
    own_slots = [
        name for name in cells if sys.version_info < (3, 11) or name not in code.co_varnames
    ]
    variables = {}
    for slot, name in enumerate((*code.co_varnames, *own_slots)):
        value = shim.variable_of(frame, slot)
        if name in cells and type(value) is types.CellType:
            value = next(iter(gc.get_referents(value)), None)
        variables[name] = value
    return variables


def _uncaught() -> BaseException | None:
    error = vars(sys).get("last_value")
    return error if issubclass(type(error), BaseException) else None


def _roots(frames: list[types.FrameType], shim: Shim, is_at_exit: bool) -> Roots:
    error = _uncaught()
    saved = [root("sys.last_value", error)]
    if is_at_exit and error is not None:
        # Its frames are those that were running. It may have come while another was being handled.
        tail, earlier = (vars(BaseException)[name].__get__(error) for name in LINKS)
        frames = [frame for frame, _ in traceback.walk_tb(tail)] + frames
        saved = [root("sys.last_value.__context__", earlier)]
    own, others = variables_of(frames, lambda frame: _locals_of(frame, shim))
    return Roots([*own, saved], others)


class Tally:
    """What a search has found, by the site that made it."""

    def __init__(self, search: Search, shim: Shim) -> None:
        self._search, self._shim = search, shim
        wanted = shim.wanted()
        self._wanted = {site: size for site, size, _ in wanted}
        self._growing = {site for site, _, grows in wanted if grows}
        self._missing = dict(self._wanted)
        self._by_site: dict[int, list[Reached]] = {}
        self._sizes: dict[int, int] = {}
        self._times: dict[int, float] = {}
        self._counted = 0

    def unexplained(self) -> list[int]:
        for one in self._search.found[self._counted :]:
            site, size, when = self._shim.block_at(one.storage.address)
            if site:
                self._by_site.setdefault(site, []).append(one)
                if one.storage.address not in self._sizes and site in self._missing:
                    self._missing[site] -= size
                self._sizes[one.storage.address] = size
                self._times[one.storage.address] = when
        self._counted = len(self._search.found)
        return [site for site, size in self._missing.items() if 2 * size > self._wanted[site]]

    def write_down(self) -> None:
        # A guess comes first, as it stands for more than the same variable is seen to keep.
        unexplained = self._growing.intersection(self.unexplained())
        if unexplained and (guess := guess_graph(self._search)):
            for site in unexplained:
                self._write(site, guess._replace(how="guess", gathers=True), self._missing[site], 0)
        for site, reached in self._by_site.items():
            for keeper in keepers_of(reached, MOST_FOR_A_SITE, self._times):
                sizes = [self._sizes[address] for address in keeper.addresses]
                self._write(site, keeper, sum(sizes), len(sizes))

    def _write(self, site: int, keeper: Keeper, size: int, count: int) -> None:
        texts = (keeper.path, keeper.variable, keeper.scope)
        container = (keeper.holders, keeper.length, keeper.bound)
        self._shim.note_keeper(
            site,
            tuple(text[:300].replace("\0", "").encode(errors="backslashreplace") for text in texts),
            (HOWS.index(keeper.how), keeper.gathers, size, count, *container),
        )


not_in_libraries: set[int] = set()  # sites, which so do not use up the time of later searches


def _search(shim: Shim, is_thorough: bool, is_at_exit: bool) -> int:
    if is_thorough:
        not_in_libraries.clear()
    frames = _running_frames()
    is_steady = not any(map(_changes_autograd, frames))
    search = Search(SECONDS, Edges(is_steady, lambda frame: _locals_of(frame, shim)))
    tally = Tally(search, shim)

    def is_done() -> bool:
        return not_in_libraries.issuperset(tally.unexplained()) or bool(
            graphs_to_guess(search.found)
        )

    roots = _roots(frames, shim, is_at_exit)
    is_whole = search_from(search, roots, is_done, SECONDS_IN_LIBRARIES)
    not_in_libraries.update(tally.unexplained())
    tally.write_down()
    return DONE if is_whole else CUT_SHORT


def look(shim: Shim, is_thorough: bool, is_at_exit: bool) -> int:
    patience = time.monotonic() + SECONDS_FOR_BACKWARD
    try:
        pause.begin()
        shim.note_paused()
        while any(map(_changes_autograd, _running_frames())) and time.monotonic() < patience:
            pause.end()
            time.sleep(0.002)
            pause.begin()
        return _search(shim, is_thorough, is_at_exit)
    except Exception as error:  # its traceback has the program's objects, and must end in the pause
        failure = repr(error)
    finally:
        pause.end()
    raise RuntimeError(failure)
