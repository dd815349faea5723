"""A private machine for one test: simulated GPUs, a ledger folder, and the processes it starts."""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from cudasim import Simulator

MIB = 1 << 20
GIB = 1 << 30
# On each of a lab's GPUs: what no process owns, what a context takes, and what that leaves one job.
UNOWNED, CONTEXT = 4 * MIB, 16 * MIB
ROOM = GIB - UNOWNED - CONTEXT
ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CUDACLEAN_TEST_BUILD", ROOT / "build")).resolve()
SHIM = BUILD / "lib/libcudaclean.so"
CUDACLEAN = BUILD / "bin/cudaclean"
INSPECT = BUILD / "bin/cudaclean-inspect"
PROGRAMS = Path(__file__).resolve().parent / "programs"
TORCH_PYTHON = os.environ.get("CUDACLEAN_TEST_TORCH_PYTHON")
FRAMEWORKS_PYTHON = os.environ.get("CUDACLEAN_TEST_FRAMEWORKS_PYTHON")
PYTHONS = Path(os.environ.get("CUDACLEAN_TEST_PYTHONS", Path.home() / ".cache/cudaclean/conda"))
VERSIONS = [*(f"3.{minor}" for minor in range(8, 16)), "3.13t", "3.14t"]
SANITIZER = os.environ.get("LAB_SANITIZED", "").split()  # a runtime that must be loaded first
PATIENCE = 60  # seconds; reached only by a test that fails


def program(name):
    """A program or library built from programs/."""
    return str(BUILD / "tests" / name)


def line_of(path, mark):
    """The number of the one line of a source file that ends with the mark."""
    lines = Path(path).read_text().splitlines()
    (number,) = [number for number, line in enumerate(lines, 1) if line.endswith(mark)]
    return number


def wait_until(condition, timeout=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def alive(pid):
    """True while any thread of the process runs."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2].split()
    except OSError:
        return False
    return bool(fields) and (fields[0] not in (b"Z", b"X") or int(fields[17]) > 1)


class Job(subprocess.Popen):
    """A process in a session of its own, which talks to the test in lines."""

    def __init__(self, argv, folder, **options):
        self._errors = Path(tempfile.mkdtemp(dir=folder)) / "stderr"
        self._unread = b""
        with self._errors.open("ab") as errors:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            options = {"cwd": folder, "start_new_session": True, **streams, **options}
            super().__init__([str(word) for word in argv], bufsize=0, **options)

    def _read(self, timeout):
        ready = select.select([self.stdout], [], [], timeout)[0]
        return os.read(self.stdout.fileno(), 65536) if ready else b""

    def line(self, timeout=PATIENCE):
        while b"\n" not in self._unread:
            more = self._read(timeout)
            assert more, f"no line from the job (status {self.poll()}): {self.messages()}"
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode()

    def output(self):
        """What has been printed and not yet read. Never waits."""
        while more := self._read(0):
            self._unread += more
        text, self._unread = self._unread, b""
        return text.decode()

    def messages(self):
        return self._errors.read_text(errors="replace")

    def tell(self, line=""):
        self.stdin.write(f"{line}\n".encode())

    def end(self, how=None):
        """Sends the signal, if one is given, and returns the status."""
        if how is not None:
            self.send_signal(how)
        return self.wait(PATIENCE)


class Lab:
    def __init__(self, folder, gpus=(GIB, GIB)):
        self.folder = folder
        self.ledgers = folder / "ledgers"
        self.history = folder / "history"
        self.sim = Simulator(BUILD, folder / "dev", gpus=list(gpus))
        self._jobs = []

    def env(self, shim=True, frameworks=False, **settings):
        """A job's environment. A setting of None is left out."""
        ours = ("CUDACLEAN_", "CUDASIM_", "LD_PRELOAD", "CUDA_VISIBLE", "SLURM_", "PYTEST_")
        env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        env.update(self.sim.env(frameworks))
        env.update(CUDACLEAN_DIR=self.ledgers, CUDACLEAN_DEVICE_DIR=self.sim.folder)
        env.update(CUDACLEAN_HISTORY=self.history)
        env.update(PYTHONPATH=PROGRAMS, LAB_FOLDER=self.folder)
        preloads = [*SANITIZER, SHIM] * shim
        env.update({"LD_PRELOAD": ":".join(map(str, preloads)) or None, **settings})
        return {name: str(value) for name, value in env.items() if value is not None}

    def script(self, code, name=None):
        """Saves Python source, and returns the command that runs it."""
        path = self.folder / (name or f"job{len(list(self.folder.glob('*.py')))}.py")
        path.write_text(textwrap.dedent(code).lstrip("\n"))
        return [sys.executable, str(path)]

    def start(self, argv, popen=None, **settings):
        job = Job(argv, self.folder, env=self.env(**settings), **(popen or {}))
        self._jobs.append(job)
        return job

    def run(self, argv, timeout=PATIENCE, popen=None, **settings):
        """Runs to the end. Output goes to files, so a child that lives on cannot stall this."""
        with tempfile.TemporaryFile() as out:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, **(popen or {})}
            job = self.start(argv, popen=streams, **settings)
            job.wait(timeout)
            out.seek(0)
            result = subprocess.CompletedProcess(argv, job.returncode, out.read().decode())
        result.stderr, result.pid = job.messages(), job.pid
        return result

    def cudaclean(self, *words, **settings):
        return self.run([CUDACLEAN, *words], **{"shim": False, **settings})

    def inspect(self, *words, **settings):
        result = self.run([INSPECT, "--json", *words], shim=False, **settings)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def process(self, pid):
        """The inspector's entry for one process, living or ended, with its allocations."""
        (entry,) = self.inspect("--pid", pid)["processes"]
        return entry

    def close(self):
        """Ends what this lab started, however far it has detached: all of it has our mark, or
        has overwritten that with a title and still works in our folder."""
        for job in self._jobs:
            job.kill()
        mark = f"LAB_FOLDER={self.folder}".encode()
        for _ in range(100):
            found = False
            for pid in filter(str.isdigit, os.listdir("/proc")):
                with contextlib.suppress(OSError, IndexError):
                    thread = os.listdir(f"/proc/{pid}/task")[-1]  # the main one may have left
                    variables = Path(f"/proc/{thread}/environ").read_bytes().split(b"\0")
                    if mark in variables or os.path.samefile(f"/proc/{thread}/cwd", self.folder):
                        found = True
                        os.kill(int(pid), signal.SIGKILL)
            if not found:
                break
            time.sleep(0.01)
        for job in self._jobs:
            job.wait()
            for stream in filter(None, (job.stdin, job.stdout)):
                stream.close()
