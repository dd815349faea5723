"""The ledger as a file, and a job's fate when the shim's input is bad."""

import os
import resource
import shutil
import signal
import stat

import pytest
from lab import MIB, PATIENCE, program, wait_until

CLIENT = [program("linked_client")]
HOARDER = """
    import gpu
    gpu.start()
    kept = [gpu.alloc(512) for _ in range(4000)]
    gpu.say("done")
"""


def ledger_of(lab, pid):
    return next(lab.ledgers.glob(f"{pid}-*.ledger"), None)


def only_warning(result):
    """The job ran as without us, but for one line."""
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    (line,) = result.stderr.splitlines()
    assert line.startswith("cudaclean: ")
    return line


def file_limit(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))}


@pytest.mark.parametrize("mask", [0, 0o277])
def test_the_ledger_is_private_whatever_the_umask(lab, mask):
    result = lab.run(CLIENT, popen={"preexec_fn": lambda: os.umask(mask)})
    assert stat.S_IMODE(lab.ledgers.stat().st_mode) == 0o700
    assert stat.S_IMODE(ledger_of(lab, result.pid).stat().st_mode) == 0o600


def test_size_follows_what_is_live(lab):
    brief, long = (lab.run([program("churn"), rounds]) for rounds in (1, 10000))
    assert ledger_of(lab, long.pid).stat().st_size == ledger_of(lab, brief.pid).stat().st_size


def test_the_ledger_grows_to_hold_every_allocation(lab):
    entry = lab.process(lab.run(lab.script(HOARDER)).pid)
    assert (entry["complete"], len(entry["allocations"])) == (True, 4000)


def test_a_new_job_prunes_old_ended_ledgers(lab):
    running = lab.start(lab.script("import gpu; gpu.start(); gpu.say('up'); input()"))
    running.line()
    old = lab.ledgers / "1-1.ledger"
    old.touch()
    for file in lab.ledgers.iterdir():
        os.utime(file, (0, 0))
    lab.run(CLIENT)
    assert not old.exists()
    assert ledger_of(lab, running.pid)


def test_a_ledger_that_cannot_grow_is_incomplete_with_exact_totals(lab):
    result = lab.run(lab.script(HOARDER), popen=file_limit(64 << 10))
    assert "incomplete" in only_warning(result)
    entry = lab.process(result.pid)
    assert (entry["complete"], entry["live_bytes"]) == (False, 4000 * 512)


def test_no_room_for_a_ledger_at_all(lab):
    assert str(lab.ledgers) in only_warning(lab.run(CLIENT, popen=file_limit(4096)))
    assert not list(lab.ledgers.iterdir())


def test_a_removed_ledger_is_written_again_whole(lab):
    job = lab.start(
        lab.script("""
        import gpu
        gpu.start()
        for _ in range(3):
            gpu.alloc(gpu.MIB), gpu.say("more"), input()
    """)
    )
    for _ in range(2):
        job.line()
        shutil.rmtree(lab.ledgers)
        wait_until(lambda: ledger_of(lab, job.pid))
        job.tell()
    job.line()
    entry = lab.process(job.pid)
    assert (entry["state"], entry["complete"], entry["live_bytes"]) == ("running", True, 3 * MIB)
    assert len(entry["allocations"]) == 3
    job.end(signal.SIGKILL)
    (warning,) = job.messages().splitlines()
    assert "removed" in warning


@pytest.mark.parametrize("folder", ["missing/ledgers", "file"])
def test_a_folder_that_cannot_be_made(lab, folder):
    (lab.folder / "file").touch()
    assert folder in only_warning(lab.run(CLIENT, CUDACLEAN_DIR=lab.folder / folder))


def test_a_folder_of_another_user_is_not_used(lab):
    folder = "/"
    if os.geteuid() == 0:
        folder = lab.ledgers
        folder.mkdir()
        os.chown(folder, 65534, 65534)
    assert "belongs to user" in only_warning(lab.run(CLIENT, CUDACLEAN_DIR=folder))
    assert not list(lab.ledgers.glob("*"))


def test_bad_settings_get_one_warning_that_names_them(lab):
    names = [f"CUDACLEAN_{n}" for n in ("LOG", "FORK", "RELEASE", "RELEASE_DEADLINE", "STACKS")]
    result = lab.run(CLIENT, **dict.fromkeys(names, "odd\n%s%n"))
    warning = only_warning(result)
    assert all(f"{name}=" in warning for name in names)
    assert lab.process(result.pid)["allocations"][0]["stack"]


def test_stacks_can_be_turned_off(lab):
    result = lab.run(CLIENT, CUDACLEAN_STACKS="OFF")
    assert result.stderr == ""
    assert [one["stack"] for one in lab.process(result.pid)["allocations"]] == [[]]


def test_messages_go_to_the_log_file(lab):
    result = lab.run(CLIENT, CUDACLEAN_LOG="info", CUDACLEAN_LOG_FILE="log")
    assert result.stderr == ""
    assert f"cudaclean[{result.pid}]: tracking in" in (lab.folder / "log").read_text()


def test_a_log_file_that_cannot_be_opened_gives_way_to_stderr(lab):
    result = lab.run(CLIENT, CUDACLEAN_FORK="bad", CUDACLEAN_LOG_FILE="missing/log")
    assert "CUDACLEAN_FORK" in only_warning(result)


def test_a_warning_into_a_closed_pipe_does_not_end_the_job(lab):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = lab.run(CLIENT, popen={"stderr": pipe}, CUDACLEAN_FORK="bad")
    assert (result.returncode, result.stdout) == (0, "done\n")


def test_past_the_formats_limit_a_ledger_loses_detail_says_so_and_still_reads(lab):
    code = """
        import gpu
        gpu.start()
        for number in range(130_000):
            exec(compile("gpu.free(gpu.alloc(512))", f"<generated {number}>", "exec"))
        gpu.alloc(gpu.MIB)
    """
    checked = lab.cudaclean("check", "--", *lab.script(code), timeout=3 * PATIENCE)
    assert checked.returncode == 2
    assert checked.stderr.count("no new stack fits") == 1
    assert "no process" not in checked.stderr
    seen = lab.inspect("--all")
    (entry,) = seen["processes"]
    assert (seen["problems"], entry["complete"], entry["live_bytes"]) == ([], False, MIB)


def test_a_new_stack_through_known_binaries_reads_no_file(lab):
    code = """
        import gpu
        def reads_for(numbers):
            def reads():
                return int(open("/proc/thread-self/io").read().split("syscr:")[1].split()[0])
            before = reads()
            for number in numbers:
                exec(compile("gpu.alloc(512)", f"<generated {number}>", "exec"))
            return reads() - before
        gpu.start()
        reads_for(range(1))
        print(reads_for(range(1, 101)))
    """
    job = lab.script(code)
    plain, tracked = lab.run(job, shim=False), lab.run(job)
    assert int(tracked.stdout) == int(plain.stdout)
    stacks = {str(one["stack"]) for one in lab.process(tracked.pid)["allocations"]}
    assert len(stacks) == 101
