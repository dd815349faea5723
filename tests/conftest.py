import signal

import pytest
from lab import GIB, PYTHONS, TORCH_PYTHON, VERSIONS, Lab
from programs.report.browser import Browser


def pytest_configure():
    # A run in the background or under nohup would pass these on to every job as ignored.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(config, items):
    if TORCH_PYTHON is None:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("torch")])
        items[:] = [item for item in items if not item.get_closest_marker("torch")]


@pytest.fixture
def lab(tmp_path):
    made = Lab(tmp_path)
    yield made
    made.close()


@pytest.fixture
def large_lab(tmp_path):
    """With room for hundreds of contexts."""
    made = Lab(tmp_path, [128 * GIB])
    yield made
    made.close()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    made = Browser(tmp_path_factory.mktemp("chromium"))
    yield made
    made.close()


@pytest.fixture(params=VERSIONS)
def python(request):
    """Each supported CPython in turn."""
    return PYTHONS / f"python{request.param}/bin/python"
