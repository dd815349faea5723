"""pytest --cudaclean. Every pytest run imports this, so it only declares and starts things."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Iterator

import pytest

from . import _shim
from ._install import environment_with_shim, replace_process

RESTARTED = "CUDACLEAN_PYTEST_RESTARTED"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cudaclean")
    group.addoption("--cudaclean", action="store_true", help="fail tests that leak GPU memory")
    group.addoption(
        "--cudaclean-no-rerun",
        action="store_true",
        help="fail at once, and do not run a test again to tell a leak from a first-use cost",
    )


# Before output is captured and before any conftest.py can start CUDA.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Iterator[None]:
    restarted = os.environ.pop(RESTARTED, None)
    if early_config.known_args_namespace.cudaclean and not _shim.is_loaded():
        # A program that calls pytest.main() must not be started over.
        if restarted or list(early_config.invocation_params.args) != sys.argv[1:]:
            raise pytest.UsageError(
                "--cudaclean cannot load the shim here. Start with: cudaclean run -- python ..."
            )
        words = Path("/proc/self/cmdline").read_bytes().split(b"\0")[1:-1]
        environment = {**environment_with_shim(), RESTARTED: "1"}
        replace_process([sys.executable, *map(os.fsdecode, words)], environment)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "gpu_max_peak(size): fail if the test adds more GPU memory than this at once"
    )
    config.addinivalue_line(
        "markers", "gpu_allow_leak(size=None): let the test leave GPU memory, or this much"
    )
    if config.getoption("cudaclean"):
        from ._pytest_gate import Gate

        config.pluginmanager.register(Gate(rerun=not config.getoption("cudaclean_no_rerun")))
