"""`cudaclean check` passes healthy PyTorch programs, and names the line of a leaking one.

The programs are those of the scenarios, where "# guilty" marks the lines that may be named.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Callable, Iterator

from checks.frameworks import OFFLINE
from leak_check import guilty_lines, require_that_it_runs, run_check, summary
from machine import Machine
from results import Result, not_run, verdict
from trainers import NO_TORCH

FOLDER = Path(__file__).resolve().parents[2] / "scenarios/programs/tensors"
# What each needs beside PyTorch. Those with a ResNet or a MobileNet take cuDNN's workspaces.
PROGRAMS = {
    "healthy_progressive_resizing": ("torchvision",),
    "leak_running_statistics": (),
    "healthy_policy_gradient": (),
    "leak_gradcam_hooks": ("torchvision",),
    "healthy_gradual_unfreezing": ("torchvision",),
    "leak_validation_graphs": (),
    "healthy_trainer_metrics": ("transformers", "accelerate"),
    "leak_trainer_logits": ("transformers", "accelerate"),
    "healthy_ddp_accumulation": (),
    "leak_ddp_gathered_embeddings": (),
}


def check(machine: Machine, name: str) -> Result:
    python, path = machine.torch_python, FOLDER / f"{name}.py"
    if python is None:
        return not_run(name, NO_TORCH)
    if not machine.has_modules(python, *PROGRAMS[name]):
        return not_run(name, f"it needs {', '.join(PROGRAMS[name])}")
    if "_ddp_" in name and len(machine.uuids) < 2:
        return not_run(name, "it needs two GPUs in CUDA_VISIBLE_DEVICES")
    settings = {**OFFLINE, "CUDASIM_PAUSE_AT_EXIT": "1"} if machine.simulated else OFFLINE
    _, status, report = run_check(machine, [python, path], **settings)
    if report["command_status"] != 0:
        require_that_it_runs(machine, [python, path], **settings)
    guilty = {("growth", str(path), line) for line in guilty_lines(path)}
    named = {(one["kind"], one.get("file"), one.get("line")) for one in report["findings"]}
    # A pass counts only if the tensors were seen.
    saw_tensors = any(process["peak_tensor_bytes"] for process in report["processes"])
    right = status == int(bool(guilty)) and bool(named) == bool(guilty) and named <= guilty
    passed = right and saw_tensors and report["command_status"] == 0
    detail = summary(report) + ("" if saw_tensors else "; no tensor was seen")
    return verdict(name, passed, detail, result=report["result"], named=sorted(named, key=str))


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    for name in PROGRAMS:
        yield partial(check, machine, name)
