"""Real PyTorch jobs and launchers, ended at their top process. scripts/endings.sh measures the
whole tables."""

import pytest
from endings import Cell, measure_all, tables_of
from lab import PATIENCE, TORCH_PYTHON
from launchers import LAUNCHERS
from saves import measure_all as measure_saves

pytestmark = pytest.mark.torch
# Nothing that is left of these shows that the killed process meant to wait for them.
UNPROVEN = {"accelerate, one process", "DeepSpeed", "gunicorn", "uv run", "conda run"}


def test_without_cudaclean_the_memory_stays():
    """One ending for each defence: the fork guard, the launcher watch, and run."""
    cells = [
        Cell("Pool", "KILL", "none"),
        Cell("torchrun", "KILL", "none"),
        Cell("ProcessPoolExecutor", "INT", "none"),
    ]
    assert dict(measure_all(cells, TORCH_PYTHON, window=3)) == dict.fromkeys(cells)


def test_all_24_endings_give_the_memory_back():
    results = dict(measure_all(tables_of(["cudaclean"])[0].cells(), TORCH_PYTHON, PATIENCE))
    assert len(results) == 24
    assert [str(cell) for cell, seconds in results.items() if seconds is None] == []


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_killed_launcher_leaves_memory_for_reap_and_none_with_the_preload(launcher):
    cells = [Cell(launcher, "KILL", tool) for tool in ("reap", "preload")]
    way, seconds = dict(measure_all(cells, TORCH_PYTHON, PATIENCE)).values()
    assert way == ("`--pid`" if launcher in UNPROVEN else "`--yes`")
    assert seconds is not None


def test_real_jobs_save_as_late_as_without_cudaclean_and_the_memory_returns():
    """Each save comes 12 s after its signal. Orphaned ranks get theirs only from us."""
    rows = [("PyTorch, DataLoader", "TERM", "top"), ("Trainer, torchrun", "KILL", "top")]
    results = measure_saves(rows, TORCH_PYTHON)
    assert [[one.step for one in row] for row in results] == [[4, 4, 4], [2, 4, 4]]
    stays = [[one.seconds is None for one in row] for row in results]
    assert stays == [[False, False, False], [True, False, False]]
