"""Ordinary training programs, without and with the shim. tests/gpu/checks/frameworks.py judges."""

import pytest
from lab import FRAMEWORKS_PYTHON, TORCH_PYTHON
from test_gpu_acceptance import accept


def train(lab, name, torch=TORCH_PYTHON):
    """Returns the bytes that each process reserved."""
    pythons = {
        "CUDACLEAN_TEST_TORCH_PYTHON": torch,
        "CUDACLEAN_TEST_FRAMEWORKS_PYTHON": FRAMEWORKS_PYTHON,
    }
    results = accept(lab, "--simulated", "--only", f"frameworks:{name}", **pythons)
    result = results["frameworks", name]
    assert result["status"] == "pass", result["detail"]
    assert result["data"]["ledger"] == result["data"]["reserved"]
    return result["data"]["reserved"]


@pytest.mark.torch
@pytest.mark.parametrize(
    "name", ["transformer", "DataParallel", "Trainer", "Lightning", "DDP", "CUDA graph"]
)
def test_pytorch(lab, name):
    assert len(train(lab, name)) == (2 if name == "DDP" else 1)


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["torch.compile", "JAX", "TensorFlow", "CuPy"])
def test_the_other_frameworks(lab, name):
    assert len(train(lab, name)) == 1


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["transformer", "DataParallel", "DDP", "CUDA graph"])
def test_pytorch_for_cuda_12(lab, name):
    assert len(train(lab, name, torch=FRAMEWORKS_PYTHON)) == (2 if name == "DDP" else 1)


@pytest.mark.frameworks
@pytest.mark.parametrize("check", ["leak_gate", "arrays"])
def test_cupy_and_jax_pass_the_checks_of_their_own(lab, check):
    words = ["--simulated", "--only", f"{check}:cupy", "--only", f"{check}:jax.numpy"]
    results = accept(lab, *words, CUDACLEAN_TEST_FRAMEWORKS_PYTHON=FRAMEWORKS_PYTHON)
    assert [row["status"] for row in results.values()] == ["pass", "pass"]


SAME = ["native", "expandable_segments", "cudaMallocAsync", "transformer", "DataParallel", "DDP"]


@pytest.mark.parametrize(
    ("python", "name"),
    [
        *(
            pytest.param(TORCH_PYTHON, name, id=name, marks=pytest.mark.torch)
            for name in (*SAME, "Trainer", "Lightning", "after SIGKILL")
        ),
        *(
            pytest.param(FRAMEWORKS_PYTHON, name, id=f"{name}-12", marks=pytest.mark.frameworks)
            for name in SAME
        ),
    ],
)
def test_the_tensors_equal_pytorchs_own_records(lab, python, name):
    words = ["--simulated", "--only", f"tensors:{name}"]
    result = accept(lab, *words, CUDACLEAN_TEST_TORCH_PYTHON=python)["tensors", name]
    assert result["status"] == "pass", result["detail"]


@pytest.mark.torch
def test_the_cost_of_tensors_is_reported_and_not_judged(lab):
    words = ["--simulated", "--only", "tensors:cost"]
    result = accept(lab, *words, CUDACLEAN_TEST_TORCH_PYTHON=TORCH_PYTHON)["tensors", "cost"]
    assert (result["status"], "ratio" in result["data"]) == ("answer", True)
