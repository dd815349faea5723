"""What the tests of the history and of exports share."""

import json
import pickle
import shutil
import sys
import textwrap

from lab import BUILD

POOL = {"POOL_FOLDER": BUILD / "tests"}
PRELUDE = """
import ctypes, gpu, os, resource, signal, sys, time
from gpu import MIB
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
gpu.start()
"""
WITH_POOL = "from pools import *; pool = Pool(); pool.reserve(64 * MIB)\n"
RUNS_OUT = "gpu.alloc(600 * MIB); gpu.alloc(600 * MIB)"
WAITS = "gpu.alloc(8 * MIB); gpu.say(os.getpid()); input()"


def job(lab, *parts, name=None):
    return lab.script(PRELUDE + "\n".join(map(textwrap.dedent, parts)), name)


def launcher(lab, *parts):
    """Starts three ranks, and ends the others when one fails."""
    _, path = job(lab, "rank = int(os.environ['RANK'])", *parts, name="rank.py")
    code = f"""
        import os, subprocess, sys
        os.environ["WORLD_SIZE"] = "3"
        ranks = [
            subprocess.Popen([sys.executable, {path!r}], env={{**os.environ, "RANK": str(rank)}})
            for rank in range(3)
        ]
        for _ in ranks:
            pid, status = os.wait()
            ranks = [one for one in ranks if one.pid != pid]
            for one in ranks * (status != 0):
                os.kill(one.pid, 15)
    """
    return [sys.executable, lab.script(code, "launcher.py")[1]]


def log_out(lab):
    shutil.rmtree(lab.ledgers)


def jobs(lab, *words, **settings):
    result = lab.cudaclean("history", "--json", *words, **settings)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["jobs"]


class OnlyData(pickle.Unpickler):
    def find_class(self, module, name):
        raise AssertionError(f"the pickle would run {module}.{name}")


def exported(lab, *words):
    path = lab.folder / "snapshot.pickle"
    result = lab.cudaclean("export", "--format", "pytorch", "-o", path, *words)
    assert result.returncode == 0, result.stderr
    with path.open("rb") as file:
        return OnlyData(file).load()


def live_blocks(snapshot):
    blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    return [block for block in blocks if block["state"] == "active_allocated"]
