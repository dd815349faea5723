"""Real PyTorch jobs, ended at their top process. scripts/endings.sh measures the whole table."""

import importlib.util

import pytest
from lab import PATIENCE, ROOT, TORCH_PYTHON

spec = importlib.util.spec_from_file_location("endings", ROOT / "tests/bench/endings.py")
endings = importlib.util.module_from_spec(spec)
spec.loader.exec_module(endings)


@pytest.mark.torch
def test_without_cudaclean_the_memory_stays():
    """One ending for each defence: the fork guard, the launcher watch, and run."""
    cells = [
        endings.Cell("Pool", "KILL", "none"),
        endings.Cell("torchrun", "KILL", "none"),
        endings.Cell("ProcessPoolExecutor", "INT", "none"),
    ]
    assert dict(endings.measure_all(cells, TORCH_PYTHON, window=3)) == dict.fromkeys(cells)


@pytest.mark.torch
def test_all_24_endings_give_the_memory_back():
    results = dict(endings.measure_all(endings.cells_of(["cudaclean"]), TORCH_PYTHON, PATIENCE))
    assert len(results) == 24
    assert [str(cell) for cell, seconds in results.items() if seconds is None] == []
