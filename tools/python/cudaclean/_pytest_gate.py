"""Judges each test by what is left once its fixtures are torn down."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any, Iterator

import pytest
from _pytest.runner import runtestprotocol

from . import _edges, _frameworks, _roots, _shim
from ._leaks import Leak, Stretch, begin, find_leak
from ._snapshot import Mark
from ._text import format_size, printable

LEFT = "cudaclean_left"
MOST_IN_SUMMARY = 5


def _limit(item: pytest.Item, name: str, unmarked: float, bare: float | None) -> float:
    marker = item.get_closest_marker(name)
    if marker is None:
        return unmarked
    size = marker.args[0] if marker.args else marker.kwargs.get("size", bare)
    if isinstance(size, (int, float)):
        return size
    match = re.fullmatch(r"\s*(\d+\.?\d*)\s*(?:([kmgt])i?)?b?\s*", str(size).lower())
    if match is None:
        raise ValueError(f'{name}({size!r}): give a size such as "512MiB"')
    return float(match[1]) * (1 << 10 * " kmgt".index(match[2] or " "))


@dataclass
class Run:
    reports: list[pytest.TestReport]
    leak: Leak | None = None
    has_grown: bool = False
    problem: str | None = None

    @property
    def passed(self) -> bool:
        return all(report.passed for report in self.reports)


class Gate:
    def __init__(self, rerun: bool) -> None:
        self._rerun = rerun
        self._excused: list[Stretch] = []
        self._peak = 0
        self._left: list[tuple[int, str, str]] = []  # bytes, the test, and its largest site
        self._wider_fixtures: set[Any] = set()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Iterator[None]:
        """What a wider-scoped fixture makes belongs to no one test."""
        if fixturedef.scope == "function":
            yield
            return
        self._wider_fixtures.add(fixturedef)
        start, nested = Mark.now(), len(self._excused)
        yield
        self._excused[nested:] = [(start, Mark.now())]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Iterator[None]:
        before = _shim.status().live_bytes
        _shim.reset_peak()
        yield
        self._peak = _shim.status().recent_peak_bytes - before

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        run = self._run(item, nextitem)
        left = run.leak
        # A first-use cost is paid once; a leak comes again.
        if run.leak is not None and run.problem is None and self._rerun:
            again = self._run(item, nextitem)
            if again.passed and not (again.leak and again.has_grown):
                run.leak = None
        if problem := run.problem or run.leak:
            (call,) = (report for report in run.reports if report.when == "call")
            call.outcome, call.longrepr = "failed", f"cudaclean: {problem}"
        if left is not None:
            # On the report, so that it reaches the summary from pytest-xdist's workers too.
            vars(run.reports[-1])[LEFT] = (left.bytes, str(left.sites[0]) if left.sites else "")
        for report in run.reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if hasattr(report, LEFT):
            size, site = getattr(report, LEFT)
            self._left.append((size, report.nodeid, site))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """A test that fills a cache passes, as its second run leaves no more. They can add up."""
        if not self._left:
            return
        total = format_size(sum(size for size, _, _ in self._left))
        count = f"{len(self._left)} test{'' if len(self._left) == 1 else 's'}"
        terminalreporter.section(f"cudaclean: {count} left {total} of GPU memory")
        for size, test, site in sorted(self._left, key=lambda one: -one[0])[:MOST_IN_SUMMARY]:
            terminalreporter.line(f"{format_size(size):>10}  {printable(test)}")
            if site:
                terminalreporter.line(f"{'':12}  {site}")

    def _names(self, item: pytest.Item) -> Iterator[_edges.Edge]:
        """What outlives a test, by the names that the test knows."""
        for fixture in self._wider_fixtures:
            if fixture.cached_result is not None:
                yield _edges.root(fixture.argname, fixture.cached_result[0])
        if module := getattr(item, "module", None):
            yield from _roots.names_in(vars(module))

    def _run(self, item: pytest.Item, nextitem: pytest.Item | None) -> Run:
        self._excused = []
        start = begin()
        run = Run(runtestprotocol(item, log=False, nextitem=nextitem))
        if not run.passed or not any(report.when == "call" for report in run.reports):
            _frameworks.reclaim()  # so that what its traceback held is not freed in the next test
            return run
        try:
            most = _limit(item, "gpu_max_peak", unmarked=math.inf, bare=None)
            allowed = _limit(item, "gpu_allow_leak", unmarked=0, bare=math.inf)
            leak = (
                find_leak(start, self._excused, lambda: self._names(item))
                if allowed != math.inf
                else None
            )
        except (ValueError, OSError) as error:
            run.problem = str(error)
            return run
        if self._peak > most:
            peak, limit = format_size(self._peak), format_size(most)
            run.problem = f"the test added {peak} at its peak, over its limit of {limit}"
        if leak is not None and leak.bytes > allowed:
            end = Mark.now()
            run.leak = leak
            run.has_grown = (
                end.live_bytes > start.live_bytes or end.tensor_bytes > start.tensor_bytes
            )
        return run
