"""scripts/demo.sh, as a user runs it."""

import re

import pytest
from lab import BUILD, ROOT, wait_until

DEMO = [ROOT / "scripts/demo.sh", "--no-build"]
SETTINGS = {"shim": False, "CUDACLEAN_TEST_BUILD": BUILD}
TEST_LIBRARIES = ["GTest", "rapidcheck", "benchmark"]
PYTHON_LISTS = ["conda", "demo", "uv"]


def assert_fault_then_cure(result):
    assert result.returncode == 0, result.stdout + result.stderr
    without, _, under = result.stdout.partition("2. With")
    assert "is still taken" in without
    assert re.search(r"(?i)next run fails: .*out.of.memory", without)
    assert re.search(r"memory is back after [\d.]+ ms.*\n  2 forked workers are still alive", under)
    assert "killed" in under.partition("$ cudaclean-inspect")[2]
    assert "The next run starts" in under
    assert "still hold" not in under


def test_with_no_gpu_it_says_so_and_uses_the_simulator(lab):
    result = lab.run(DEMO, CUDASIM_DIR=None, **SETTINGS)
    assert_fault_then_cure(result)
    assert "Using the simulated driver" in result.stdout


def test_a_gpu_that_it_finds_is_used_and_left_as_it_was(lab):
    bystander = lab.start(
        lab.script("import gpu; gpu.start(); gpu.alloc(64 << 20); gpu.say('up'); input()"),
        shim=False,
    )
    bystander.line()
    result = lab.run(DEMO, **SETTINGS)
    assert_fault_then_cure(result)
    assert "measured by NVML" in result.stdout
    assert lab.sim.used_by_pid() == {bystander.pid: 64 << 20}


def test_a_job_that_cannot_start_is_named_and_not_taken_for_the_fault(lab):
    result = lab.run(DEMO, CUDASIM_FAULTS="cuMemAlloc=error:999", **SETTINGS)
    assert result.returncode == 2
    assert "CUDA_ERROR_UNKNOWN" in result.stderr


def test_ending_the_demo_leaves_nothing_on_the_gpu(lab):
    demo = lab.start(DEMO, **SETTINGS)
    while "kill -KILL" not in demo.line():
        pass
    demo.terminate()
    assert demo.end() == 143
    wait_until(lambda: lab.sim.used() == 0)


def test_on_a_bare_system_it_asks_only_for_what_builds_the_product(lab):
    """dpkg knows no package here, and the demo stops where it would configure."""
    stand_ins = lab.folder / "bin"
    stand_ins.mkdir()
    for name, script in {
        "dpkg-query": "exit 1",
        "sudo": 'exec "$@"',
        "apt-get": 'echo "$@" >>asked',
        "cmake": 'echo "$@" >configured; exit 1',
    }.items():
        (stand_ins / name).write_text(f"#!/bin/sh\n{script}\n")
        (stand_ins / name).chmod(0o755)
    path = f"{stand_ins}:/usr/bin:/bin"
    lab.run(DEMO[:1], shim=False, PATH=path, CUDACLEAN_TEST_BUILD=lab.folder / "build")
    asked = (lab.folder / "asked").read_text().partition("--no-install-recommends")[2].split()
    documented = (ROOT / "docs/install.md").read_text().partition("| apt |")[2].splitlines()[0]
    assert asked == re.findall(r"`(.*?)`", documented)
    assert len(asked) <= 15

    # With those options, the build needs none of the tests' libraries.
    options = re.findall(r"-D\S+", (lab.folder / "configured").read_text())
    options += [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in TEST_LIBRARIES]
    headers = ";".join(map(str, BUILD.glob("nvidia/*/nvidia/cu13/include")))
    options += [f"-DCUDACLEAN_NVIDIA_INCLUDE={headers}", f"-DCUDACLEAN_ARCHIVES={BUILD}/archives"]
    result = lab.run(["cmake", "-S", ROOT, "-B", "build", "-GNinja", *options], shim=False)
    assert result.returncode == 0, result.stderr
    assert "build simulator:" in (lab.folder / "build/build.ninja").read_text()


def test_what_a_build_fetches_from_pypi_is_pinned_and_alike_in_both_places():
    project = (ROOT / "pyproject.toml").read_text()
    required = re.findall(r'^  "(.*)",', project.partition("build-backend")[0], re.MULTILINE)
    lists = [(ROOT / f"scripts/packages/python-{name}.txt").read_text() for name in PYTHON_LISTS]
    listed = re.findall(r"^\w.*", "".join(lists), re.MULTILINE)
    assert [line for line in required + listed if not re.match(r"[\w-]+==\d", line)] == []
    ours, theirs = ([line for line in lines if "rattler" in line] for lines in (required, listed))
    assert ours == theirs != []


@pytest.mark.torch
def test_with_a_pytorch_model_and_dataloader(lab):
    result = lab.run([*DEMO, "--torch", "--simulated"], timeout=300, **SETTINGS)
    assert_fault_then_cure(result)
    assert "on GPUs [0, 1]" in result.stdout
