"""One GPU, real or simulated, with a private ledger folder and the jobs started on it."""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Sequence

from cudasim import Simulator
from jobs import Job, JobError, wait_until
from nvml import Nvml, NvmlError

MIB = 1 << 20
GIB = 1 << 30
PROGRAMS = Path(__file__).resolve().parent / "programs"


class NoGpu(Exception):
    pass


def program(name: str, *arguments: object, python: str = sys.executable) -> list[object]:
    """The command that runs programs/NAME.py."""
    return [python, PROGRAMS / f"{name}.py", *arguments]


def clean_up_on_signals() -> None:
    """Makes TERM and HUP unwind, as an interrupt does, so that no job is left on the GPU."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))


class Machine:
    """The GPU is the one that CUDA numbers 0, so CUDA_VISIBLE_DEVICES chooses it."""

    def __init__(self, build: Path, simulated: bool, torch_python: str | None = None) -> None:
        self.build = build.resolve()
        self.shim = self.build / "lib/libcudaclean.so"
        self.cudaclean = self.build / "bin/cudaclean"
        self.simulated = simulated
        self.torch_python = torch_python
        # A real driver's own use of memory drifts a little.
        self.slack = 0 if simulated else 64 * MIB
        self.folder = Path(tempfile.mkdtemp(prefix="cudaclean-"))
        self._jobs: list[Job] = []
        self._env = {
            name: value
            for name, value in os.environ.items()
            if name == "CUDACLEAN_DEVICE_DIR"
            or not name.startswith(("CUDACLEAN_", "LD_PRELOAD", "PYTORCH_"))
        }
        self._env.update(CUDACLEAN_DIR=str(self.folder / "ledgers"), TMPDIR=str(self.folder))
        try:
            self._nvml = self._simulate() if simulated else Nvml()
            self.uuid: str = self.start(program("identify"), shim=False).report()
            self.idle = self.used()
        except BaseException as error:
            self.close()
            if isinstance(error, (NvmlError, JobError)) and not simulated:
                raise NoGpu(str(error)) from error
            raise

    def _simulate(self) -> Nvml:
        simulator = Simulator(self.build, self.folder / "dev", [8 * GIB])
        self._cudart = simulator.cudart
        self._env.update(simulator.env(), CUDACLEAN_DEVICE_DIR=str(simulator.folder))
        self._env.pop("CUDA_VISIBLE_DEVICES", None)
        os.environ["CUDASIM_DIR"] = str(simulator.folder)  # for the NVML in this process
        return Nvml(str(simulator.nvml))

    def __enter__(self) -> Machine:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def describe(self) -> str:
        if self.simulated:
            return "simulated driver"
        return f"{self._nvml.name(self.uuid)}, driver {self._nvml.driver_version()}"

    def used(self) -> int:
        return int(self._nvml.memory(self.uuid).used)

    def free(self) -> int:
        return int(self._nvml.memory(self.uuid).free)

    def taken(self) -> int:
        """The bytes in use beyond those in use before any job started."""
        return max(0, self.used() - self.idle)

    def time_until_back(self, since: float, timeout: float) -> float | None:
        """Seconds from `since`, a time.monotonic(), until the memory is back; None if it stays."""
        if wait_until(lambda: self.taken() <= self.slack, timeout):
            return time.monotonic() - since
        return None

    def stays(self) -> bool:
        """Whether the memory is still taken after the time that a driver needs to free it."""
        return self.time_until_back(time.monotonic(), 0.2 if self.simulated else 2) is None

    def start(
        self, argv: Sequence[object], shim: bool = True, torch: bool = False, **settings: str
    ) -> Job:
        preloads = [self.shim] if shim else []
        if torch and self.simulated:
            preloads.append(self._cudart)
        env = {**self._env, "LD_PRELOAD": ":".join(map(str, preloads)), **settings}
        self._jobs.append(Job(argv, env, self.folder))
        return self._jobs[-1]

    def inspect(self, *words: object) -> str:
        job = self.start([self.build / "bin/cudaclean-inspect", *words], shim=False)
        if job.wait() != 0:
            raise JobError(f"the inspector failed: {job.messages().strip()}")
        return job.output()

    def ask(self, *words: object, **settings: str) -> tuple[int, Any]:
        """The status and the JSON of a cudaclean command."""
        job = self.start([self.cudaclean, *words, "--json"], False, False, **settings)
        status = job.wait()
        if not job.output():
            raise JobError(f"cudaclean {words[0]} gave {status}: {job.messages().strip()}")
        return status, json.loads(job.output())

    def ledger(self, job: Job) -> dict[str, Any]:
        """The inspector's entry for the job's top process, living or ended."""
        entries = json.loads(self.inspect("--json", "--pid", job.pid))["processes"]
        if not entries:
            raise JobError(f"process {job.pid} has no ledger")
        return dict(entries[0])

    def clear(self) -> None:
        """Ends every job, and takes the memory then in use as the new idle level."""
        self._end_jobs()
        self.time_until_back(time.monotonic(), 10)
        self.idle = self.used()

    def _end_jobs(self) -> None:
        while self._jobs:
            self._jobs[-1].close()
            self._jobs.pop()

    def close(self) -> None:
        self._end_jobs()
        shutil.rmtree(self.folder, ignore_errors=True)
