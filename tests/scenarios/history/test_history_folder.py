"""The history's folder: its bounds, what may be wrong with it, and whose it is."""

import json
import os
import signal
import sys
import time

import pytest
from lab import CUDACLEAN
from programs.cluster.users import UIDS, SharedLab
from programs.history import RUNS_OUT, WAITS, job, jobs, launcher, log_out

WARNING = "cudaclean: cannot keep this job's history: "
SIGNALLED_TWICE = """
    import threading
    threading.Thread(target=time.sleep, args=[60]).start()
    os.system(f"kill {os.getpid()}; sleep 0.1; kill {os.getpid()}")
"""
MOUNTS = {
    "read-only": "mount -t tmpfs -o ro none home",
    "full": "mount -t tmpfs -o size=4k none home; head -c 4096 /dev/zero >home/all",
    # No one ever reads the descriptor, so each request waits for good.
    "hung": "test -c /dev/fuse && exec 9<>/dev/fuse && "
    "mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 x home",
}


def with_home(lab, state, argv):
    (lab.folder / "home").mkdir(exist_ok=True)
    script = f'{MOUNTS[state]} && exec "$@"'
    settings = {"CUDACLEAN_HISTORY": None, "XDG_STATE_HOME": lab.folder / "home"}
    return ["unshare", "-m", "sh", "-c", script, "sh", *argv], settings


@pytest.mark.root
@pytest.mark.parametrize("state", MOUNTS)
@pytest.mark.parametrize(
    "case", ["exit", "out-of-memory", "signal", "twice", "ranks", "killed-under-run"]
)
def test_a_bad_home_costs_the_job_one_warning(lab, state, case):
    run = [CUDACLEAN, "run", "--"]
    argv, status = {
        "exit": (job(lab, "time.sleep(2.5); sys.exit(3)"), 3),
        "out-of-memory": ([*run, *job(lab, RUNS_OUT)], 1),
        "signal": (job(lab, "os.kill(os.getpid(), 15)"), -signal.SIGTERM),
        "twice": (job(lab, SIGNALLED_TWICE), -signal.SIGTERM),
        "ranks": (launcher(lab), 0),
        "killed-under-run": ([*run, *job(lab, "os.kill(os.getpid(), 9)")], 137),
    }[case]
    argv, settings = with_home(lab, state, argv)
    result = lab.run(argv, **settings)
    assert (result.returncode, result.stderr.count(WARNING), lab.sim.used()) == (status, 1, 0)
    cause = {"read-only": "Read-only file system", "full": "No space left", "hung": "not answer"}
    assert cause[state] in result.stderr


def test_old_entries_and_those_past_the_limit_go_and_other_files_stay(lab):
    lab.run(job(lab))
    (file,) = lab.history.iterdir()
    old = time.time() - 91 * 86400
    for name in ("1-1.json", "2-1.json.new", "notes.json"):
        (lab.history / name).write_text(file.read_text())
        os.utime(lab.history / name, (old, old))
    lab.run(job(lab))
    assert {path.name for path in lab.history.glob("[12]-1*")} == set()
    assert (lab.history / "notes.json").exists()

    for pid in range(1, 20_100):
        os.link(lab.history / "notes.json", lab.history / f"{pid}-2.json")
    os.utime(lab.history / "notes.json", (old + 2 * 86400,) * 2)
    (ledger, *_) = lab.ledgers.glob("*.ledger")
    saved = lab.history / f"{ledger.stem}.json"
    for _ in range(2000):  # one new entry in 32 prunes a folder this large
        saved.unlink()
        lab.cudaclean("history", "--save", ledger)
        if not all((lab.history / f"{pid}-2.json").exists() for pid in range(1, 20_100, 7)):
            break
    assert (len([*lab.history.glob("*-*.json")]), saved.exists()) == (20_000, True)


def test_damaged_entries_are_named_and_the_rest_are_listed(lab):
    good = lab.run(job(lab))
    log_out(lab)
    (file,) = lab.history.iterdir()
    entry = json.loads(file.read_text())
    damaged = {
        "no entry": "[" * 8000,
        "format 2": json.dumps({**entry, "version": 2}),
        '"command" is not valid': json.dumps({**entry, "command": 7}),
        "larger than": " " * 20_000,
    }
    for pid, text in enumerate(damaged.values(), 1):
        (lab.history / f"{pid}-1.json").write_text(text)
    os.mkfifo(lab.history / "9-1.json")
    result = lab.cudaclean("history", "--json")
    assert [one["pid"] for one in json.loads(result.stdout)["jobs"]] == [good.pid]
    assert [cause for cause in (*damaged, "not a regular file") if cause not in result.stderr] == []


def test_a_job_on_another_machine_counts_as_running_until_its_saves_stop(lab):
    lab.run(job(lab))
    log_out(lab)
    (file,) = lab.history.iterdir()
    entry = {
        **json.loads(file.read_text()),
        "has_ended": False,
        "boot_id": "other",
        "host": "node7",
    }
    del entry["exit_status"]
    for minutes, listed in ((15, 0), (25, 1)):
        seen = time.time_ns() - minutes * 60 * 10**9
        file.write_text(json.dumps({**entry, "started_ns": seen - 10**13, "seen_ns": seen}))
        assert len(jobs(lab)) == listed


class Homes(SharedLab):
    def __init__(self, folder):
        super().__init__(folder)
        accounts = (f"{name}:x:{uid}:{uid}::/home/{name}:/bin/sh\n" for name, uid in UIDS.items())
        (folder / "passwd").write_text("".join(accounts))
        for name, uid in UIDS.items():
            (folder / "homes" / name).mkdir(0o700, parents=True)
            os.chown(folder / "homes" / name, uid, uid)

    def do(self, user, *argv, **settings):
        homes = ["unshare", "-m", "sh", "-c", 'mount --bind homes /home && exec "$@"', "sh"]
        usual = {"HOME": f"/home/{user}", "CUDACLEAN_HISTORY": None, "XDG_STATE_HOME": None}
        return self.run([*homes, *self.as_user(user, *argv)], **{**usual, **settings})

    def users_in_history(self, viewer, *words):
        result = self.do(viewer, CUDACLEAN, "history", "--json", *words, shim=False)
        return [one["user"] for one in json.loads(result.stdout)["jobs"]]

    def log_out(self):
        for file in (self.folder / "shm").glob("*/*"):
            file.unlink()

    def history_of(self, user):
        return self.folder / "homes" / user / ".local/state/cudaclean"


@pytest.fixture
def machine(tmp_path):
    made = Homes(tmp_path)
    yield made
    made.close()


@pytest.mark.root
def test_root_sees_every_users_and_the_timer_saves_as_each_user(machine):
    failed = machine.do("vision", *job(machine, "gpu.alloc(1 << 40)"))
    machine.do("speech", *job(machine, "os.kill(os.getpid(), 9)"))
    assert machine.do("root", CUDACLEAN, "reap", "--unattended", shim=False).stderr == ""
    machine.log_out()
    assert {path.stat().st_uid for path in machine.history_of("speech").rglob("*")} == {61002}
    assert machine.users_in_history("root") == ["speech", "vision"]
    assert machine.users_in_history("root", "--user", "vision") == ["vision"]
    assert machine.users_in_history("speech") == ["speech"]
    refused = machine.do("speech", CUDACLEAN, "history", "--user", "vision", shim=False)
    assert (refused.returncode, "only root" in refused.stderr) == (2, True)
    assert "Fix: " in machine.do("root", CUDACLEAN, "oom", "--pid", failed.pid, shim=False).stdout
    assert machine.do("root", CUDACLEAN, "oom", shim=False).returncode == 2


@pytest.mark.root
def test_root_follows_no_link_of_a_user_and_writes_in_no_users_home(machine):
    machine.do("vision", *job(machine))
    machine.do("root", *job(machine, "gpu.alloc(1 << 40)"), HOME="/home/vision")  # as by sudo -E
    machine.log_out()
    (own,), (roots,) = (machine.history_of(user).glob("*.json") for user in ("vision", "root"))
    (own.parent / "1-1.json").symlink_to(f"/home/root/.local/state/cudaclean/{roots.name}")
    os.link(roots, own.parent / "2-1.json")
    (machine.folder / "homes/speech/.local").symlink_to("/home/root/.local")
    assert machine.users_in_history("root") == ["root", "vision"]


@pytest.mark.root
def test_a_chosen_folder_of_another_user_is_refused_aloud(lab):
    lab.history.mkdir()
    os.chown(lab.history, UIDS["vision"], 0)
    assert "it belongs to user 61001" in lab.run(job(lab)).stderr
    assert lab.run(job(lab), CUDACLEAN_HISTORY=lab.history / "new").stderr == ""
    assert len([*lab.history.glob("new/*.json")]) == 1


def test_the_saves_give_the_job_no_child_and_no_signal(lab):
    code = f"""
        signal.signal(signal.SIGCHLD, lambda *_: gpu.say("SIGCHLD"))
        {WAITS}
        gpu.say(open(f"/proc/self/task/{{os.getpid()}}/children").read() or "no child")
    """
    running = lab.start([sys.executable, job(lab, code)[1]])
    running.line()
    while not any(lab.history.glob("*.json")):
        assert running.poll() is None
        time.sleep(0.05)
    running.tell()
    assert (running.line(), running.end(), running.messages()) == ("no child", 0, "")
