"""scripts/simulate.sh, as a user runs it."""

import json

import pytest
from lab import BUILD, ROOT, SHIM

pytestmark = pytest.mark.torch

SCRIPT = [ROOT / "scripts/simulate.sh", "--no-build"]
SETTINGS = {"shim": False, "CUDACLEAN_TEST_BUILD": BUILD}


def simulate(lab, *words):
    return lab.run([*SCRIPT, "--dir", "my machine", *words], timeout=200, **SETTINGS)


def test_the_streams_and_the_status_are_the_commands(lab):
    command = ["sh", "-c", 'read -r line; echo "$line [$LD_PRELOAD] $CUDACLEAN_DIR"; exit 5']
    job = lab.start([*SCRIPT, "--", *command], TMPDIR=lab.folder, **SETTINGS)
    job.tell("hello")
    assert job.wait(200) == 5
    (folder,) = lab.folder.glob("cudaclean-simulated-*")
    assert job.output() == f"hello [] {folder}/ledgers\n"
    assert f"--dir {folder}" in job.messages()


def test_a_script_trains_though_it_is_given_its_own_preload_and_path(lab):
    _, script = lab.script("""
        import torch
        labels = torch.tensor([3, 1, 2]).cuda()
        batch = torch.full((3, 8), 1e30).cuda()
        loss = torch.nn.functional.cross_entropy(torch.nn.Linear(8, 4).cuda()(batch), labels)
        del batch
        print(repr(loss)[:7], labels.to(1).tolist(), torch.cuda.mem_get_info(1)[1] >> 20)
    """)
    command = ["env", f"LD_PRELOAD={SHIM}", "PYTHONPATH=.", "python", script]
    result = simulate(lab, "--gpus", "2G, 1.5 GiB", "--", *command)
    assert (result.stdout, result.stderr) == ("tensor( [3, 1, 2] 1536\n", "")

    seen = json.loads(simulate(lab, "--", "cudaclean-inspect", "--all", "--json").stdout)
    assert [gpu["total_bytes"] >> 20 for gpu in seen["gpus"]] == [2048, 1536]
    assert [process["state"] for process in seen["processes"]] == ["exited"]
    other = simulate(lab, "--gpus=80G", "--", "true")
    assert (other.returncode, "has other GPUs" in other.stderr) == (2, True)


def test_what_is_not_simulated_is_named(lab):
    code = "import ctypes; print(ctypes.CDLL('libcudart.so.13').cudaGraphClone())"
    result = simulate(lab, "python", "-c", code)
    assert (result.stdout, result.stderr) == ("801\n", "cudasim: cudaGraphClone is not simulated\n")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "no command"),
        (["--gpus", "2", "--", "true"], '"2" is not the size'),
        (["--gpus", "80G,", "--", "true"], '"" is not the size'),
        (["--gpus", "--", "true"], "--gpus needs a value"),
        (["--gpu", "8G", "--", "true"], "unknown option --gpu"),
    ],
)
def test_bad_usage_is_2_and_names_the_cause(lab, words, cause):
    result = simulate(lab, *words)
    assert (result.returncode, result.stdout, cause in result.stderr) == (2, "", True)
