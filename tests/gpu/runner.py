"""Runs cases in a child process, which alone talks to NVML. Its parent can always give up on it."""

from __future__ import annotations

import contextlib
import ctypes
import multiprocessing
import os
import signal
import tempfile
import threading
import traceback
import uuid
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Callable

from jobs import JobError, kill_marked, wait_until
from machine import SIMULATED_GPUS, Machine, NoGpu, Unsupported, clean_up_on_signals
from parts import Case, calls_of
from results import Result, not_run
from survey import survey

PR_SET_PDEATHSIG = 1
ENDING_SECONDS = 10


class GaveUp(Exception):
    """The runner did not answer before its caller had to stop waiting."""


class Crashed(Exception):
    pass


def attempt(machine: Machine, case: Case) -> Result:
    try:
        return calls_of(case.check, machine)[case]()
    except Unsupported as reason:
        return not_run(case.name, str(reason))
    except Exception as error:
        traceback.print_exc()
        return Result(case.name, "fail", f"{type(error).__name__}: {error}")


def serve(pipe: Connection, build: Path, simulated: bool, idle: int | None) -> None:
    """Answers once with what the machine is like, and twice for each case."""
    with Machine(build, SIMULATED_GPUS if simulated else None, needs_memory=False) as machine:
        if idle is not None:  # the jobs of a runner that hung may not have let go yet
            machine.idle = idle
            machine.clear()
        pipe.send({"device": machine.describe(), "platform": survey(machine)})
        while True:
            pipe.send(machine.idle)
            case, machine.logs = pipe.recv()
            pipe.send(attempt(machine, case))
            machine.clear()


class Runner:
    """Each wait ends with GaveUp as soon as `enough()` is true."""

    def __init__(self, build: Path, simulated: bool, folder: Path, log: Path) -> None:
        self._build, self._simulated, self._folder, self._log = build, simulated, folder, log
        self._token = uuid.uuid4().hex
        self._pid: int | None = None
        self._idle: int | None = None

    @property
    def running(self) -> bool:
        return self._pid is not None

    def start(self, enough: Callable[[], bool]) -> dict[str, Any]:
        """Opens the machine, and tells what it is like."""
        self._pipe, theirs = multiprocessing.Pipe()
        self._log.parent.mkdir(parents=True, exist_ok=True)
        self._pid = os.fork()
        if self._pid == 0:
            try:
                self._be_the_child(theirs)
            finally:
                os._exit(1)
        theirs.close()
        about = self._answer(enough)
        if isinstance(about, Exception):
            raise about
        self.settle(enough)
        return dict(about)

    def run(self, case: Case, logs: Path, enough: Callable[[], bool]) -> Result:
        with contextlib.suppress(BrokenPipeError):  # the wait tells of a crash
            self._pipe.send((case, logs))
        result = self._answer(enough)
        if not isinstance(result, Result):
            raise Crashed(f"the runner failed: {result}")
        return result

    def settle(self, enough: Callable[[], bool]) -> None:
        """Waits until the latest case's jobs are gone and their memory is back."""
        idle = self._answer(enough)
        if isinstance(idle, Exception):
            raise Crashed(f"the runner failed: {idle}")
        self._idle = idle

    def end(self) -> None:
        """Kills the child and all that it started. What is stuck in the driver is left there."""
        if self._pid is None:
            return
        pid, self._pid = self._pid, None
        os.kill(pid, signal.SIGKILL)  # not reaped yet, so the PID is still its own
        self._pipe.close()

        def sweep() -> None:
            wait_until(lambda: not kill_marked("ACCEPTANCE_RUN", self._token), ENDING_SECONDS)
            os.waitpid(pid, 0)

        # Even reading the environment of a stuck process can hang.
        thread = threading.Thread(target=sweep, daemon=True)
        thread.start()
        thread.join(ENDING_SECONDS)

    def _answer(self, enough: Callable[[], bool]) -> Any:
        while not self._pipe.poll(0.1):
            if enough():
                raise GaveUp
        try:
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            raise Crashed(f"the runner ended; see logs/{self._log.name}") from None

    def _be_the_child(self, pipe: Connection) -> None:
        self._pipe.close()
        os.setsid()
        clean_up_on_signals()
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
        # Were it stuck with our output open, whoever reads that would wait for ever.
        log = os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.environ["ACCEPTANCE_RUN"] = self._token
        tempfile.tempdir = str(self._folder)
        try:
            serve(pipe, self._build, self._simulated, self._idle)
        except Exception as error:
            traceback.print_exc()
            no_gpu = isinstance(error, (NoGpu, JobError)) and not self._simulated
            pipe.send(NoGpu(str(error)) if no_gpu else Crashed(f"{type(error).__name__}: {error}"))
