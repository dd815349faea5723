"""A process tree that a check or the demo started. Nothing else is ever signalled."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
import uuid
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

PATIENCE = 90.0  # seconds; reached only when something is wrong


class JobError(Exception):
    pass


def wait_until(condition: Callable[[], object], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.001)
    return True


def marked(name: str, value: str) -> list[int]:
    """The processes that were started with this variable."""
    mark, found = f"{name}={value}".encode(), []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if mark in Path("/proc", pid, "environ").read_bytes().split(b"\0"):
                found.append(int(pid))
    return sorted(found)


def kill_marked(name: str, value: str) -> bool:
    """Says whether there were any."""
    found = marked(name, value)
    for pid in found:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return bool(found)


def _default_signals() -> None:
    # Under nohup or in the background, these would reach the job as ignored.
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class Job:
    """Runs in a session of its own. Its descendants are known by a mark in their environment."""

    def __init__(
        self, argv: Sequence[object], env: Mapping[str, str], folder: Path, log: Path
    ) -> None:
        """It works in `folder`, and prints to `log` with the endings .out and .err."""
        self._token = uuid.uuid4().hex
        self._output, self._errors = Path(f"{log}.out"), Path(f"{log}.err")
        self._lines_read = 0
        with self._output.open("ab") as output, self._errors.open("ab") as errors:
            self._process = subprocess.Popen(
                [str(word) for word in argv],
                env={**env, "ACCEPTANCE_JOB": self._token},
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=errors,
                bufsize=0,
                start_new_session=True,
                preexec_fn=_default_signals,
            )
        self.pid = self._process.pid

    def output(self) -> str:
        return self._output.read_text(errors="replace")

    def messages(self) -> str:
        return self._errors.read_text(errors="replace")

    def line(self) -> str:
        """The next line that the job prints."""

        def lines() -> list[str]:
            return self.output().split("\n")[self._lines_read : -1]

        wait_until(lambda: lines() or self._process.poll() is not None, PATIENCE)
        if not lines():
            status = self._process.poll()
            how = "hangs" if status is None else f"ended with status {status}"
            raise JobError(f"the job {how}: {self.messages().strip()[-600:]}")
        line = lines()[0]
        self._lines_read += 1
        return line

    def report(self) -> Any:
        """The next line, as JSON."""
        return json.loads(self.line())

    def proceed(self, line: str = "") -> None:
        """Gives the job the line that it is waiting for."""
        assert self._process.stdin is not None
        self._process.stdin.write(f"{line}\n".encode())

    def send(self, number: int) -> None:
        """Signals the top process alone."""
        self._process.send_signal(number)

    def wait(self, patience: float = PATIENCE) -> int:
        """Blocks in the kernel. Popen's own timeout would poll, and add up to 50 ms."""
        deadline = time.monotonic() + patience
        timer = threading.Timer(patience, self._process.kill)
        timer.daemon = True
        timer.start()
        try:
            status = self._process.wait()
        finally:
            timer.cancel()
        if time.monotonic() >= deadline:
            raise JobError(f"the job did not end in {patience:.0f} s")
        return status

    def end(self, number: int | None) -> tuple[int, float]:
        """Sends the signal or, with None, a line. Gives the status, and when that was sent."""
        sent = time.monotonic()
        if number is None:
            self.proceed()
        else:
            self.send(number)
        return self.wait(), sent

    def living(self) -> list[int]:
        return marked("ACCEPTANCE_JOB", self._token)

    def close(self) -> None:
        def all_gone() -> bool:
            living = kill_marked("ACCEPTANCE_JOB", self._token)
            return self._process.poll() is not None and not living

        self._process.kill()
        wait_until(all_gone, 10)
        assert self._process.stdin is not None
        self._process.stdin.close()
