"""`cudaclean doctor` passes the idle GPU, and names the workers that a killed trainer left."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Iterator

from machine import Machine, Need
from results import Result, verdict
from trainers import abandon_workers, start_trainer


def consult(machine: Machine) -> tuple[int, Any, str]:
    status, report = machine.ask("doctor", CUDA_VISIBLE_DEVICES=machine.cuda_name)
    causes = ", ".join(finding["cause"] for finding in report["findings"])
    return status, report, f"status {status}, findings: {causes or 'none'}"


def idle(machine: Machine, name: str) -> Result:
    status, report, detail = consult(machine)
    tried = [(gpu["uuid"], gpu["probe"]["status"]) for gpu in report["gpus"] if gpu["probe"]]
    passed = status == 0 and tried == [(machine.uuid, "worked")] and machine.comes_back()
    return verdict(name, passed, detail, report=report)


def abandoned(machine: Machine, name: str) -> Result:
    machine.require(Need.MEMORY, Need.DEVICE_FILES, Need.FORKS)
    job = start_trainer(machine, "driver", shim=False)
    workers = abandon_workers(job)
    status, report, detail = consult(machine)
    named = {pid for f in report["findings"] if f["cause"] == "abandoned" for pid in f["pids"]}
    passed = status == 1 and named >= set(workers) and job.living() == workers
    return verdict(name, passed, detail, report=report)


def cases(machine: Machine) -> Iterator[Callable[[], Result]]:
    yield partial(idle, machine, "idle GPU")
    yield partial(abandoned, machine, "abandoned workers")
