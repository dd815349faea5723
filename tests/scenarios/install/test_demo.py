"""scripts/demo.sh, as a user runs it."""

import re

import pytest
from lab import BUILD, ROOT, wait_until

DEMO = [ROOT / "scripts/demo.sh", "--no-build"]
SETTINGS = {"shim": False, "CUDACLEAN_TEST_BUILD": BUILD}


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


@pytest.mark.torch
def test_with_a_pytorch_model_and_dataloader(lab):
    result = lab.run([*DEMO, "--torch", "--simulated"], timeout=300, **SETTINGS)
    assert_fault_then_cure(result)
    assert "on GPUs [0, 1]" in result.stdout
