"""Root reads ledgers that another user made, under a memory cap."""

import fcntl
import json
import os
import random
import shutil
import signal
import struct
import subprocess
import threading
from pathlib import Path

import pytest
from lab import CUDACLEAN, MIB, program

pytestmark = pytest.mark.root

OTHER = 65534
START_TICKS, USED = 64, 1240  # offsets in the header
HEAD = struct.Struct("II")


@pytest.fixture
def ledger(lab):
    """The bytes of a real ledger. The folder is then empty, and the other user's."""
    job = lab.start([shutil.copy(program("two_sites"), lab.folder / "secret")])
    job.line()
    job.end(signal.SIGKILL)
    (path,) = lab.ledgers.iterdir()
    whole = bytearray(path.read_bytes())
    path.unlink()
    os.chown(lab.ledgers, OTHER, OTHER)
    return whole


def plant(lab, content, name="planted.ledger", size=None):
    path = lab.ledgers / name
    path.write_bytes(content)
    if size is not None:
        os.truncate(path, size)
    os.chown(path, OTHER, OTHER)
    return path


def capped(lab, *words):
    """Runs a command with 512 MiB, and sees that it removed nothing."""
    before = set(lab.ledgers.iterdir())
    cap = [] if "LAB_SANITIZED" in os.environ else ["prlimit", f"--data={512 * MIB}"]
    result = lab.run([*cap, CUDACLEAN, *words], shim=False)
    assert result.returncode == 0, result.stderr[-2000:]
    assert set(lab.ledgers.iterdir()) == before
    return result


def refusal(lab):
    seen = json.loads(capped(lab, "inspect", "--all", "--json").stdout)
    (problem,) = seen["problems"]
    assert seen["processes"] == []
    return problem["message"]


def header_of(ledger, used):
    header = ledger[: struct.unpack_from("I", ledger, 12)[0]]
    struct.pack_into("I", header, USED, used)
    return header


@pytest.mark.parametrize("kind", ["symlink", "hard link", "fifo", "folder"])
def test_only_the_users_own_regular_files_are_read(lab, ledger, kind):
    roots, path = lab.folder / "roots.ledger", lab.ledgers / "planted.ledger"
    roots.write_bytes(ledger)
    make = {"symlink": os.symlink, "hard link": os.link}.get(kind)
    make(roots, path) if make else (os.mkfifo if kind == "fifo" else os.mkdir)(path)
    assert ("not belong" if kind == "hard link" else "not a regular file") in refusal(lab)


@pytest.mark.parametrize(
    ("used", "why"), [(0xFFFFFFF8, "128 MiB"), (500 * MIB, "128 MiB"), (100 * MIB, "not valid")]
)
def test_a_huge_file_is_refused(lab, ledger, used, why):
    plant(lab, header_of(ledger, used), size=1 << 40)
    assert why in refusal(lab)


def test_a_flood_of_tiny_records_is_read_up_to_the_limit(lab, ledger):
    records = (HEAD.pack(1, 16) + b"text\0\0\0\0") * 600_000
    plant(lab, header_of(ledger, len(header_of(ledger, 0)) + len(records)) + records)
    seen = json.loads(capped(lab, "inspect", "--all", "--json").stdout)
    assert [entry["complete"] for entry in seen["processes"]] == [False]


def test_a_flood_of_files_is_cut_short(lab, ledger):
    small = header_of(ledger, len(header_of(ledger, 0)))
    for number in range(4200):
        plant(lab, small, f"{number}.ledger")
    seen = json.loads(capped(lab, "inspect", "--all", "--json").stdout)
    assert (len(seen["processes"]), len(seen["problems"])) == (4096, 1)


def test_a_file_that_shrinks_while_it_is_read(lab, ledger):
    filler = (HEAD.pack(99, 4096) + bytes(4088)) * 1024
    whole = header_of(ledger, len(header_of(ledger, 0)) + len(filler)) + filler
    path = plant(lab, whole)
    done = threading.Event()

    def shrink_and_grow():
        with path.open("r+b", buffering=0) as file:
            while not done.is_set():
                file.truncate(8192)
                os.pwrite(file.fileno(), whole, 0)

    thread = threading.Thread(target=shrink_and_grow)
    thread.start()
    try:
        seen = [json.loads(capped(lab, "inspect", "--all", "--json").stdout) for _ in range(20)]
    finally:
        done.set()
        thread.join()
    assert all(len(one["processes"]) + len(one["problems"]) == 1 for one in seen)


def test_a_ledger_that_names_anothers_process(lab, ledger):
    victim = lab.start([program("two_sites")], shim=False)
    victim.line()
    fields = Path(f"/proc/{victim.pid}/stat").read_text().rpartition(") ")[2].split()
    struct.pack_into("QQi", ledger, START_TICKS, int(fields[19]), int(fields[25]), victim.pid)
    with plant(lab, ledger).open("r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert "names another user's process" in refusal(lab)
        capped(lab, "reap", "--yes")
    assert victim.poll() is None


def test_a_file_that_the_user_may_not_read_is_not_disclosed(lab, ledger):
    (lab.folder / "secret").chmod(0o700)
    pid = struct.unpack_from("i", ledger, START_TICKS + 16)[0]
    path = plant(lab, ledger)
    assert "load_weights" not in capped(lab, "inspect", "--pid", pid).stdout
    powerless = ["setpriv", "--bounding-set=-setuid", CUDACLEAN, "inspect", "--pid", pid]
    shown = lab.run(powerless, shim=False).stdout
    assert "By stack" in shown and "load_weights" not in shown
    for owned in (path, lab.ledgers):
        os.chown(owned, 0, 0)
    assert "load_weights" in capped(lab, "inspect", "--pid", pid).stdout


def test_a_binary_cannot_make_us_wait_on_a_fifo(lab):
    fifo, link = lab.folder / "fifo", lab.folder / "link"
    os.mkfifo(fifo)
    link.write_bytes(bytes(fifo) + b"\0" + b"\x01" * 20)
    copy = shutil.copy(program("two_sites"), lab.folder)
    subprocess.run(["objcopy", f"--add-section=.gnu_debugaltlink={link}", copy], check=True)
    job = lab.start([copy])
    job.line()
    top = lab.process(job.pid)["allocations"][0]["stack"][0]
    assert (top["function"], top["line"]) == ("main", 0)


def test_ledgers_with_random_bytes_crash_no_command(lab, ledger):
    chance = random.Random(1)
    used = struct.unpack_from("I", ledger, USED)[0]
    for number in range(300):
        damaged = bytearray(ledger)
        for _ in range(60):
            damaged[chance.randrange(16, used)] = chance.choice([0, 255, chance.randrange(256)])
        plant(lab, damaged, f"{number}.ledger")
    seen = json.loads(capped(lab, "inspect", "--all", "--json").stdout)
    assert seen["processes"] and seen["problems"]
    pid = struct.unpack_from("i", ledger, START_TICKS + 16)[0]
    json.loads(capped(lab, "inspect", "--all", "--json", "--pid", pid).stdout)
    for words in (["inspect", "--all", "--pid", pid], ["report", "-o", "r.html"], ["metrics"]):
        assert "\x1b" not in capped(lab, *words).stdout
