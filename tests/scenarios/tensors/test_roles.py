"""What tensors are for, against PyTorch's own objects; and where every byte is."""

import json
import re
import signal

import pytest
from lab import FRAMEWORKS_PYTHON, GIB, MIB, PROGRAMS, TORCH_PYTHON, Lab, line_of
from test_verdicts import OFFLINE

TRAIN = PROGRAMS / "roles/train.py"
SETTINGS = {**OFFLINE, "frameworks": True, "NCCL_SOCKET_IFNAME": "lo"}


@pytest.fixture
def lab(tmp_path):
    made = Lab(tmp_path, [8 * GIB, 8 * GIB])
    yield made
    made.close()


def train(lab, kind):
    """The first rank, as it waits in its third step, and what PyTorch's objects hold there."""
    is_distributed = kind in ("ddp", "fsdp", "fully_shard")
    ranks = [{"RANK": 0}, {"RANK": 1}] if is_distributed else [{"CUDA_VISIBLE_DEVICES": 0}]
    jobs = [lab.start([TORCH_PYTHON, TRAIN, kind], **SETTINGS, **rank) for rank in ranks]
    return jobs[0], json.loads(jobs[0].line(240))[1]


def roles_of(process, figure):
    return {role: sizes[figure] for role, sizes in process["tensors"]["roles"].items()}


@pytest.mark.torch
@pytest.mark.parametrize("kind", ["trainer", "lora", "lightning", "ddp", "fsdp", "fully_shard"])
def test_the_roles_are_what_pytorchs_objects_hold_also_after_sigkill(lab, kind):
    job, held = train(lab, kind)
    living = lab.process(job.pid)
    now, at_peak = roles_of(living, "live_bytes"), roles_of(living, "bytes_at_peak")
    print({role: f"{now[role] / held[role] - 1:+.2%}" for role in held})
    assert {role: now[role] for role in held} == pytest.approx(held, rel=0.03)
    assert sum(now.values()) == living["tensors"]["live_bytes"]
    assert sum(at_peak.values()) == living["tensors"]["peak_bytes"]
    assert at_peak["gradients"] <= 1.03 * held["gradients"]

    account = {row["what"]: row["bytes"] for row in living["account"]}
    (holder,) = [one for one in lab.inspect()["holders"] if one["pid"] == job.pid]
    assert sum(account.values()) == holder["nvml_bytes"]
    assert account["live tensors"] == living["tensors"]["live_bytes"]
    assert ("libnccl" in account) == (kind in ("ddp", "fsdp", "fully_shard"))

    job.end(signal.SIGKILL)
    killed = lab.process(job.pid)
    assert (killed["tensors"]["roles"], killed["account"]) == (living["tensors"]["roles"], None)
    if kind == "trainer":
        assert_shows_what_is_below_the_line(lab, job.pid)


def assert_shows_what_is_below_the_line(lab, pid):
    shown = lab.cudaclean("inspect", "--pid", pid).stdout
    below = shown.partition("at the peak on cuda:0\n")[2]
    assert f"train.py:{line_of(TRAIN, '# trains')}\n" in below
    assert re.search(r"MiB  activations: NewGELUActivation, in forward at activations.py", below)
    assert re.search(r"MiB  activations: GPT2LMHeadModel, in \w+ at loss_utils.py", below)
    (process,) = json.loads(lab.cudaclean("report", "--json").stdout)["processes"]
    parts = [part for site in process["tensor_sites"] for part in site["parts"]["peak_bytes"]]
    assert {"weights", "optimizer", "activations"} <= {part["role"] for part in parts}
    assert len({part["taker"] for part in parts}) > 5


@pytest.mark.torch
def test_the_activations_at_the_peak_are_near_those_of_mem_tracker(lab):
    words = ["check", "--json-out", "report.json", "--", TORCH_PYTHON]
    result = lab.cudaclean(*words, PROGRAMS / "roles/mem_tracker.py", timeout=240, **SETTINGS)
    theirs = json.loads(result.stdout.splitlines()[0])
    (process,) = json.loads((lab.folder / "report.json").read_text())["processes"]
    ours = roles_of(process, "bytes_at_peak")
    print(theirs, ours)
    assert ours["activations"] == pytest.approx(theirs["Activation"] + theirs["Temp"], rel=0.03)
    assert re.search(r"^At the peak: weights .* activations [\d.]+ GiB", result.stdout, re.M)


ONE_STEP = """
    import os, signal, sys, torch
    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(4 << 20, device="cuda"))
        def forward(self, x):
            return (x * self.weight).sin()
    class Replay:
        def __init__(self):
            self.frames = torch.ones(16, 4 << 20, device="cuda")
    def main():
        model, replay = Scale(), Replay()
        optimizer = torch.optim.AdamW(model.parameters())
        for step in range(2):
            output = model(replay.frames)
            if step == 1:  # dies in the middle of backward(), with no gradient made yet
                output.register_hook(lambda _: os.kill(os.getpid(), signal.SIGKILL))
            output.square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    main()
"""


@pytest.mark.torch
def test_what_backward_frees_again_is_no_gradient_and_only_a_module_makes_weights(lab):
    result = lab.run([TORCH_PYTHON, lab.script(ONE_STEP)[1]], frameworks=True)
    process = lab.process(result.pid)
    now, at_peak = roles_of(process, "live_bytes"), roles_of(process, "bytes_at_peak")
    assert (now["weights"], now["optimizer"], now["other"] >> 20) == (16 * MIB, 32 * MIB, 256)
    assert max(now["gradients"], at_peak["gradients"]) <= 16 * MIB
    assert at_peak["activations"] >= 4 * 256 * MIB


@pytest.mark.frameworks
def test_the_workspace_that_an_older_pytorch_keeps_is_no_gradient(lab):
    code = """
        import torch
        model = torch.nn.Sequential(*[torch.nn.Linear(128, 128) for _ in range(2)]).cuda()
        for _ in range(4):
            model.zero_grad()
            model(torch.rand(8, 128, device="cuda")).sum().backward()
    """
    result = lab.run([FRAMEWORKS_PYTHON, lab.script(code)[1]], frameworks=True)
    now = roles_of(lab.process(result.pid), "live_bytes")
    assert (now["gradients"], now["other"] > MIB) == (now["weights"], True)


def test_the_account_has_the_programs_own_calls_and_adds_up_with_managed_memory(lab):
    code = """
        import ctypes, gpu
        gpu.start(), gpu.alloc(100 << 20), gpu.say(), input()
        address = ctypes.c_uint64()
        gpu.must(gpu.cuda.cuMemAllocManaged(ctypes.byref(address), ctypes.c_size_t(64 << 20), 1))
        gpu.say(), input()
    """
    job = lab.start(lab.script(code))
    job.line()
    context = lab.inspect()["holders"][0]["nvml_bytes"] - 100 * MIB
    assert lab.process(job.pid)["account"] == [
        {"what": "your own calls of the driver", "bytes": 100 * MIB},
        {"what": "the context, and all that cudaclean cannot see", "bytes": context},
    ]
    assert (
        f"{100 + context // MIB}.0 MiB  in all" in lab.cudaclean("inspect", "--pid", job.pid).stdout
    )
    job.tell(), job.line()
    (holder,) = lab.inspect()["holders"]
    assert sum(row["bytes"] for row in lab.process(job.pid)["account"]) == holder["nvml_bytes"]
