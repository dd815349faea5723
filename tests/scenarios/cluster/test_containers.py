"""Jobs with PID and mount namespaces of their own, seen from inside and from outside.

The containers and the observer outside each have a private /dev/shm, and no CUDACLEAN_DIR.
Observers need root. Without it they lack the containers' capabilities, and may not look into them.
"""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from lab import CUDACLEAN, MIB, alive, wait_until
from programs.cluster import NSENTER, UNSHARE

OWN_SHM = ["sh", "-c", 'mount -t tmpfs shm /dev/shm && exec "$@"', "sh"]
HOLDS = """
    import gpu, os, sys
    gpu.start(); gpu.alloc(int(sys.argv[1]) << 20)
    gpu.say(os.getpid()); input()
"""
TRAINER = """
    import gpu, os, time
    gpu.start(); gpu.alloc(64 << 20)
    if os.fork() == 0:
        gpu.say(os.getpid())
        time.sleep(600)
    input()
    os.kill(os.getpid(), 9)
"""
# PID 1 outlives the job, as in a container that people work in.
STAYS = ["sh", "-c", '"$@"; echo ended; exec sleep 600', "sh"]


class Container:
    def __init__(self, lab, argv, **settings):
        self.lab = lab
        namespaces = [*UNSHARE, "--pid", "--fork", "--mount-proc"]
        self.job = lab.start([*namespaces, *OWN_SHM, *argv], CUDACLEAN_DIR=None, **settings)
        self.printed = int(self.job.line())
        self.init = int(Path(f"/proc/{self.job.pid}/task/{self.job.pid}/children").read_text())
        self.shm = Path(f"/proc/{self.init}/root/dev/shm")

    def inside(self, *words):
        return ask(self.lab, [*NSENTER, "--pid", "--mount", "--target", self.init], words)

    def outside(self, *words):
        return ask(self.lab, [*UNSHARE, "--mount", *OWN_SHM], words)


def ask(lab, enter, words):
    result = lab.run([*enter, CUDACLEAN, *words, "--json"], shim=False, CUDACLEAN_DIR=None)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def live(seen):
    return {entry["pid"]: entry["live_bytes"] // MIB for entry in seen["processes"]}


def verdicts(seen):
    return {entry["pid"]: entry["verdict"] for entry in seen["holders"]}


@pytest.mark.root
def test_each_side_sees_the_ledger_under_its_own_pid(lab):
    first, second = (Container(lab, [*lab.script(HOLDS), size]) for size in (8, 16))
    assert (first.printed, second.printed) == (1, 1)
    assert live(first.inside("inspect")) == {1: 8}
    assert live(first.outside("inspect")) == {first.init: 8, second.init: 16}
    (entry,) = first.outside("inspect", "--pid", second.init)["processes"]
    assert [allocation["bytes"] for allocation in entry["allocations"]] == [16 * MIB]
    assert lab.inspect()["processes"] == []  # CUDACLEAN_DIR names the only folder


@pytest.mark.root
def test_a_link_in_the_container_is_not_followed(lab):
    box = Container(lab, [*lab.script(HOLDS), 8])
    (folder,) = box.shm.iterdir()
    folder.rename(box.shm / "moved")
    folder.symlink_to("moved")
    seen = box.outside("inspect")
    assert (live(seen), list(verdicts(seen))) == ({}, [box.init])


@pytest.mark.root
def test_a_container_cannot_speak_for_another(lab):
    honest, other = (Container(lab, [*lab.script(HOLDS), size]) for size in (8, 16))
    (source,), (target,) = (list(box.shm.glob("*/*.ledger")) for box in (honest, other))
    with source.open("rb") as original, target.open("r+b") as copy:
        shutil.copyfileobj(original, copy)
    seen = honest.outside("inspect")
    assert [(entry["pid"], entry["ledger"]) for entry in seen["processes"]] == [
        (honest.init, str(source))
    ]


@pytest.mark.root
@pytest.mark.parametrize("side", ["inside", "outside"])
def test_reap_frees_what_a_killed_trainer_left(lab, side):
    box = Container(lab, [*STAYS, *lab.script(TRAINER)], shim=False)
    look = getattr(box, side)
    assert look("reap", "--yes")["holders"] == []
    box.job.tell()
    assert (box.job.line(), lab.sim.used()) == ("ended", 64 * MIB)
    (ended,) = look("reap", "--yes")["holders"]
    assert (ended["pid"] == box.printed) == (side == "inside")
    assert (lab.sim.used(), alive(box.init)) == (0, True)


def test_with_the_shim_a_killed_trainer_leaves_nothing(lab):
    box = Container(lab, [*STAYS, *lab.script(TRAINER)])
    box.job.tell()
    assert (box.job.line(), lab.sim.used()) == ("ended", 0)


@pytest.mark.root
@pytest.mark.parametrize("shim", [False, True])
def test_a_trainer_as_pid_1_is_in_use_and_ignores_term(lab, shim):
    code = TRAINER.replace("input()", "input(); gpu.alloc(1 << 20); gpu.say('works'); input()")
    box = Container(lab, lab.script(code), shim=shim)
    for look in (box.inside, box.outside):
        assert set(verdicts(look("inspect")).values()) == {"in-use"}
        assert look("reap", "--yes")["holders"] == []
    os.kill(box.init, signal.SIGTERM)
    box.job.tell()
    assert (box.job.line(), lab.sim.used()) == ("works", 65 * MIB)
    os.kill(box.init, signal.SIGKILL)
    wait_until(lambda: lab.sim.used() == 0)


def test_run_as_pid_1_passes_term_on(lab):
    box = Container(lab, [CUDACLEAN, "run", "--", *lab.script(TRAINER)], shim=False)
    os.kill(box.init, signal.SIGTERM)
    assert (box.job.end(), lab.sim.used()) == (128 + signal.SIGTERM, 0)
