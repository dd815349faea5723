import re
import sys
import sysconfig
from xml.etree import ElementTree

import pytest
from lab import TORCH_PYTHON, line_of
from python_package import PACKAGE

SUITE = """
    import ctypes, functools, gpu, pytest
    gpu.start()
    def alloc(size):
        address = ctypes.c_uint64()
        gpu.cuda.cuMemAlloc_v2(ctypes.byref(address), size << 20)  # allocates
        return address
    workspace = functools.lru_cache(None)(lambda: alloc(4))

    @pytest.fixture(scope="module")
    def model():
        weights = alloc(16)
        yield
        gpu.free(weights)

    @pytest.fixture
    def batch(model):
        data = alloc(2)
        yield
        gpu.free(data)

    def test_fixtures(batch): gpu.free(alloc(1))
    def test_first_use(): workspace()
    def test_leaks(): alloc(1)
    def test_fails_anyway(): alloc(1); assert False, "its own failure"
    @pytest.mark.gpu_allow_leak
    def test_allowed(): alloc(1)
    @pytest.mark.gpu_allow_leak("1MiB")
    def test_over_allowance(): alloc(2)
    @pytest.mark.gpu_max_peak("8 MiB")
    def test_under_peak(model): gpu.free(alloc(8))
    @pytest.mark.gpu_max_peak("8M")
    def test_over_peak(): gpu.free(alloc(9))
    @pytest.mark.gpu_max_peak("lots")
    def test_bad_size(): pass
    def test_leaks_as_the_module_ends(model): alloc(1)
"""
FAILING = {
    "leaks",
    "fails_anyway",
    "over_allowance",
    "over_peak",
    "bad_size",
    "leaks_as_the_module_ends",
}


def failures(lab, suite, *words, python=sys.executable, **settings):
    """Each failed test's message, by its name without "test_"."""
    lab.script(suite, "test_suite.py")
    argv = [python, "-m", "pytest", "-p", "cudaclean.pytest_plugin", "--junitxml=out.xml", *words]
    # In the shared temporary folder it would remove earlier runs' files, however long that takes.
    result = lab.run(
        [*argv, "--basetemp=tmp", "test_suite.py"], shim=False, **{**PACKAGE, **settings}
    )
    assert result.returncode == 1, result.stdout + result.stderr
    cases = ElementTree.parse(lab.folder / "out.xml").iter("testcase")
    return {case.get("name")[5:]: case[0].text for case in cases if len(case)}


def test_without_the_option_nothing_changes(lab):
    assert set(failures(lab, SUITE)) == {"fails_anyway"}
    assert not lab.ledgers.exists()


@pytest.mark.parametrize("workers", ["0", "2"])
def test_it_loads_the_shim_and_fails_just_the_tests_that_leak(lab, workers):
    failed = failures(lab, SUITE, "--cudaclean", "-n", workers)
    assert set(failed) == FAILING
    assert (
        f"test_suite.py:{line_of(lab.folder / 'test_suite.py', '# allocates')}" in failed["leaks"]
    )
    assert "its own failure" in failed["fails_anyway"]
    assert "9.0 MiB at its peak" in failed["over_peak"]


def test_with_no_rerun_a_first_use_counts(lab):
    assert set(failures(lab, SUITE, "--cudaclean", "--cudaclean-no-rerun")) == {
        *FAILING,
        "first_use",
    }


def test_a_program_that_calls_pytest_is_not_started_over(lab):
    words = ["-p", "cudaclean.pytest_plugin", "--cudaclean"]
    code = f"import pytest; print('once'); pytest.main({words})"
    result = lab.run(lab.script(code), shim=False, **PACKAGE)
    assert (result.stdout.count("once"), "cudaclean run --" in result.stderr) == (1, True)


@pytest.mark.torch
def test_pytorchs_cache_is_allowed_and_a_kept_tensor_is_not(lab):
    suite = """
        import pytest, torch
        kept = []
        @pytest.fixture(scope="session")
        def model(): return torch.nn.Linear(512, 512).cuda()
        def test_only_caches(model): torch.empty(64 << 20, device="cuda")
        def test_keeps(model):
            kept.append(torch.empty(8 << 20, device="cuda"))  # keeps
        def test_keeps_a_small_one(model):
            vars(model).setdefault("losses", []).append(torch.empty(8, device="cuda"))  # small
        def test_after(model): torch.empty(8 << 20, device="cuda")
    """
    # That Python has no pytest of its own, and must find its own packages first.
    theirs = lab.run([TORCH_PYTHON, "-c", "import site; print(site.getsitepackages()[0])"]).stdout
    path = f"{PACKAGE['PYTHONPATH']}:{theirs.strip()}:{sysconfig.get_path('purelib')}"
    failed = failures(
        lab, suite, "--cudaclean", python=TORCH_PYTHON, frameworks=True, PYTHONPATH=path
    )
    assert set(failed) == {"keeps", "keeps_a_small_one"}
    assert f"test_suite.py:{line_of(lab.folder / 'test_suite.py', '# keeps')}" in failed["keeps"]
    assert "kept by kept[0]" in failed["keeps"]
    small = f"test_suite.py:{line_of(lab.folder / 'test_suite.py', '# small')}"
    assert (
        f"{small} in test_keeps_a_small_one, kept by model.losses[0]" in failed["keeps_a_small_one"]
    )


@pytest.mark.parametrize("workers", [[], ["-n", "2"]], ids=["alone", "xdist"])
def test_the_summary_names_the_tests_that_left_the_most_although_they_pass(lab, workers):
    suite = """
        import functools, gpu, pytest
        gpu.start()
        model = functools.lru_cache(None)(lambda size: gpu.alloc(size << 20))
        @pytest.mark.parametrize("size", range(1, 8))
        def test_model(size): model(size)
        def test_nothing(): pass
    """
    words = ["-m", "pytest", "-p", "cudaclean.pytest_plugin", "--cudaclean", *workers]
    result = lab.run([sys.executable, *words, lab.script(suite, "test_it.py")[1]], **PACKAGE)
    summary = result.stdout.partition("cudaclean: 7 tests left 28.0 MiB of GPU memory")[2]
    assert result.returncode == 0, result.stdout
    assert re.findall(r"(\d).0 MiB  test_it.py::test_model\[\1\]", summary) == list("76543")
