"""GPUs, real or simulated, with a private ledger folder and the jobs started on them."""

from __future__ import annotations

import enum
import json
import os
import shlex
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
SIMULATED_GPUS = (8 * GIB, 8 * GIB)
LONGEST_RELEASE = 120  # seconds; with much memory pinned, half a minute and more is reported


class NoGpu(Exception):
    pass


class Unsupported(Exception):
    """The case cannot work on this machine, through no fault of cudaclean's."""


class Need(enum.Enum):
    MEMORY = "memory"  # NVML tells how much of the GPU is used
    DEVICE_FILES = "device files"  # /proc shows who has them open
    FORKS = "forks"  # /proc shows which processes are forks


def program(name: str, *arguments: object, python: str = sys.executable) -> list[object]:
    """The command that runs programs/NAME.py."""
    return [python, PROGRAMS / f"{name}.py", *arguments]


def clean_up_on_signals() -> None:
    """Makes TERM and HUP unwind, as an interrupt does, so that no job is left on the GPU."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))


class Machine:
    """The GPU is the one that CUDA numbers 0. A second is used if CUDA_VISIBLE_DEVICES names it.

    `simulated` is None for hardware, or else the sizes of the GPUs to simulate. Without
    `needs_memory`, a GPU whose memory NVML cannot tell will do, and asking is Unsupported.
    """

    def __init__(
        self, build: Path, simulated: Sequence[int] | None, needs_memory: bool = True
    ) -> None:
        self.build = build.resolve()
        self.shim = self.build / "lib/libcudaclean.so"
        self.cudaclean = self.build / "bin/cudaclean"
        self.simulated = simulated is not None
        own = None if self.simulated else sys.executable
        self.torch_python = os.environ.get("CUDACLEAN_TEST_TORCH_PYTHON", own)
        self.frameworks_python = os.environ.get("CUDACLEAN_TEST_FRAMEWORKS_PYTHON", own)
        # A real driver's own use of memory drifts a little.
        self.slack = 0 if simulated else 64 * MIB
        self.lacks: dict[Need, str] = {}  # with the reason
        self.usual_release: float | None = None  # seconds after a lone job's death, once measured
        self.idle = 0
        self.folder = Path(tempfile.mkdtemp(prefix="cudaclean-"))
        self._jobs: list[Job] = []
        self._started = 0
        self.logs = self.folder  # where the next jobs' output goes
        self._env = {
            name: value
            for name, value in os.environ.items()
            if name == "CUDACLEAN_DEVICE_DIR"
            or not name.startswith(("CUDACLEAN_", "LD_PRELOAD", "PYTORCH_"))
        }
        self._env.update(CUDACLEAN_DIR=str(self.folder / "ledgers"), TMPDIR=str(self.folder))
        self._env.update(CUDACLEAN_HISTORY=str(self.folder / "history"))
        try:
            self.nvml = Nvml() if simulated is None else self._simulate(simulated)
            visible: list[str] = self.start(program("identify"), shim=False).report()
            named = self.simulated or "CUDA_VISIBLE_DEVICES" in self._env
            self.uuids = visible[: 2 if named else 1]
            self.uuid = visible[0]
            # A MIG instance gives its parent's UUID, by which CUDA might choose another instance.
            chosen = self._env.get("CUDA_VISIBLE_DEVICES", "").split(",")[0]
            if chosen.startswith("MIG-"):
                self.uuids = [self.uuid]
            self.cuda_name = chosen if chosen.startswith("MIG-") else self.uuid
            self._env["CUDA_VISIBLE_DEVICES"] = ",".join([self.cuda_name, *self.uuids[1:]])
            try:
                self.idle = self.used()
            except NvmlError as error:
                if needs_memory:
                    raise
                self.lacks[Need.MEMORY] = f"NVML cannot tell this GPU's memory: {error}"
        except BaseException as error:
            self.close()
            if isinstance(error, (NvmlError, JobError)) and not self.simulated:
                raise NoGpu(str(error)) from error
            raise

    def _simulate(self, gpus: Sequence[int]) -> Nvml:
        simulator = Simulator(self.build, self.folder / "dev", gpus)
        self._env.update(simulator.env(frameworks=True), CUDACLEAN_DEVICE_DIR=str(simulator.folder))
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
        try:
            name = self.nvml.name(self.uuid)
        except NvmlError:
            name = "a GPU that NVML cannot name"
        return f"{name}, driver {self.nvml.driver_version()}"

    def has(self, need: Need) -> bool:
        return need not in self.lacks

    def require(self, *needs: Need) -> None:
        for need in needs:
            if need in self.lacks:
                raise Unsupported(self.lacks[need])

    def used(self) -> int:
        self.require(Need.MEMORY)
        return sum(int(self.nvml.memory(uuid).used) for uuid in self.uuids)

    def free(self) -> int:
        return self._free_and_total()[0]

    def total(self) -> int:
        return self._free_and_total()[1]

    def _free_and_total(self) -> tuple[int, int]:
        if self.has(Need.MEMORY):
            memory = self.nvml.memory(self.uuid)
            return memory.free, memory.total
        job = self.start(program("gpu_memory"), shim=False)
        free, total = job.report()
        job.wait()
        return free, total

    def taken(self) -> int:
        """The bytes in use beyond those in use before any job started."""
        return max(0, self.used() - self.idle)

    def time_until_back(self, since: float, timeout: float | None = None) -> float | None:
        """Seconds from `since`, a time.monotonic(), until the memory is back; None if it stays.

        The default timeout is for memory that should come back, however slowly.
        """
        if timeout is None:
            timeout = max(45, 4 * (self.usual_release or 0))
        if wait_until(lambda: self.taken() <= self.slack, timeout):
            return time.monotonic() - since
        return None

    def comes_back(self) -> bool:
        """True also where NVML cannot tell, for a case that has other things to judge."""
        return not self.has(Need.MEMORY) or self.time_until_back(time.monotonic()) is not None

    def stay_seconds(self) -> float:
        """Memory that is still taken after this long is kept, and not just slow to return."""
        return max(0.2 if self.simulated else 3, 2 * (self.usual_release or 0))

    def stays(self) -> bool:
        return self.time_until_back(time.monotonic(), self.stay_seconds()) is None

    def start(self, argv: Sequence[object], shim: bool = True, **settings: str) -> Job:
        env = {**self._env, "LD_PRELOAD": str(self.shim) if shim else "", **settings}
        self._started += 1
        self.logs.mkdir(parents=True, exist_ok=True)
        log = self.logs / str(self._started)
        words = [f"{name}={value}" for name, value in settings.items()] + list(map(str, argv))
        Path(f"{log}.command").write_text(f"{'(shim) ' * shim}{shlex.join(words)}\n")
        self._jobs.append(Job(argv, env, self.folder, log))
        return self._jobs[-1]

    def has_modules(self, python: str, *modules: str) -> bool:
        code = f"import importlib.util as u; exit(not all(map(u.find_spec, {modules})))"
        return self.start([python, "-c", code], shim=False).wait() == 0

    def inspect(self, *words: object) -> str:
        job = self.start([self.build / "bin/cudaclean-inspect", *words], shim=False)
        if job.wait() != 0:
            raise JobError(f"the inspector failed: {job.messages().strip()}")
        return job.output()

    def ask(self, *words: object, **settings: str) -> tuple[int, Any]:
        """The status and the JSON of a cudaclean command."""
        job = self.start([self.cudaclean, *words, "--json"], False, **settings)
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

    def clear(self, timeout: float | None = None) -> bool:
        """Ends every job, and says whether its memory came back. What stays then counts as idle."""
        self._end_jobs()
        if not self.has(Need.MEMORY):
            return True
        back = self.time_until_back(time.monotonic(), timeout) is not None
        self.idle = self.used()
        return back

    def _end_jobs(self) -> None:
        while self._jobs:
            self._jobs[-1].close()
            self._jobs.pop()

    def close(self) -> None:
        self._end_jobs()
        shutil.rmtree(self.folder, ignore_errors=True)
