"""Programs that cudaclean has no business with do not notice it."""

import pytest
from lab import CUDACLEAN, MIB, SHIM, TORCH_PYTHON, program
from programs.orphans import WORK, Family

OWN_IPC = ["unshare", "--map-root-user", "--ipc"]


def with_shm_of(size):
    mount = f'mount -t tmpfs -o size={size} none /dev/shm && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]


@pytest.mark.parametrize("mode", ["sandbox", "unmapped", "setenv"])
@pytest.mark.parametrize("shim", [False, True])
def test_a_fork_makes_no_system_v_call_and_does_not_read_the_environment(lab, mode, shim):
    result = lab.run([*OWN_IPC, program("only_forks"), mode], shim=shim)
    assert (result.returncode, result.stdout, result.stderr) == (0, "forked\n", "")
    assert not lab.ledgers.exists()


def test_a_job_that_only_forks_has_no_segment_and_one_that_spawns_has_one(lab):
    code = """
        import gpu, os, subprocess
        def segments():
            return len(open("/proc/sysvipc/shm").readlines()) - 1
        gpu.start()
        os.wait() if os.fork() else os._exit(0)
        before = segments()
        subprocess.run(["true"], env=dict(os.environ, LOCAL_RANK="0"))
        print(before, segments())
    """
    assert lab.run([*OWN_IPC, *lab.script(code)]).stdout == "0 1\n"


def test_a_launcher_that_forks_and_execs_leaves_no_note_behind(lab):
    family = Family(lab, f"forked-rank[ {WORK} ] cue leave")
    family.next_pid()
    assert len(list(lab.ledgers.glob("*.note"))) == 1
    (lab.folder / "cue").touch()
    assert (family.job.end(), list(lab.ledgers.glob("*.note"))) == (0, [])


def test_a_forked_child_has_one_thread_and_so_can_enter_a_user_namespace(lab):
    code = """
        import ctypes, gpu, os
        gpu.start(); gpu.alloc(gpu.MIB)
        if os.fork() == 0:
            gpu.say(len(os.listdir("/proc/self/task")), ctypes.CDLL(None).unshare(0x10000000))
            os._exit(0)
        os.wait()
    """
    for shim in (False, True):
        assert lab.run(lab.script(code), shim=shim).stdout == "1 0\n"


def test_an_asan_program_with_its_own_options_starts_and_keeps_them(lab):
    argv = [program("own_asan_options")]
    refused = lab.run(argv, LD_PRELOAD="libm.so.6")
    assert (refused.stdout, "does not come first" in refused.stderr) == ("", True)
    results = [lab.run(argv, shim=False), lab.run(argv, LD_PRELOAD=SHIM)]
    results += [lab.run([CUDACLEAN, tool, "--", *argv], shim=False) for tool in ("run", "check")]
    for result in results:
        assert (result.returncode, result.stdout.split()[0]) == (42, "started")
        assert "stack-buffer-overflow" in result.stderr


FILLERS = """
    import gpu, os, shutil, signal, sys
    for rank in range(6):
        if os.fork() == 0:
            gpu.start()
            for _ in range(int(sys.argv[1])):
                gpu.alloc(1)
            gpu.say("full")
            signal.pause()
    input()
    gpu.say(shutil.disk_usage("/dev/shm").free, len(os.listdir("/dev/shm/cudaclean-0")))
"""


def fill(lab, before, allocations):
    job = lab.start([*before, *lab.script(FILLERS), allocations], CUDACLEAN_DIR=None)
    assert [job.line() for _ in range(6)] == ["full"] * 6
    job.tell()
    return *map(int, job.line().split()), job.messages().splitlines()


def test_ledgers_leave_half_of_dev_shm_free_and_each_says_so_once(lab):
    free, ledgers, messages = fill(lab, with_shm_of("4m"), 20_000)
    assert (2 * MIB <= free < 3 * MIB, ledgers, len(messages)) == (True, 6, 6)
    assert all("leaves half" in message and "incomplete" in message for message in messages)


def test_where_others_have_filled_most_of_it_a_small_job_is_still_tracked(lab):
    data = ["sh", "-c", 'head -c 48M /dev/zero >/dev/shm/data && exec "$@"', "sh"]
    free, ledgers, messages = fill(lab, [*with_shm_of("64m"), *data], 1000)
    assert (free > 14 * MIB, ledgers, messages) == (True, 6, [])


@pytest.mark.torch
def test_so_do_tensor_files_with_a_new_stack_for_each_tensor(lab):
    code = """
        import shutil, torch
        def descend(path, depth):
            if depth == 0:
                return torch.empty(1, device="cuda")
            if path & 1:
                return descend(path >> 1, depth - 1)
            return descend(path >> 1, depth - 1)
        for path in range(1 << 14):
            descend(path, 14)
        free = shutil.disk_usage("/dev/shm").free
        print(free >> 20, torch.zeros(1 << 18).share_memory_().is_shared())
    """
    argv = [*with_shm_of("4m"), TORCH_PYTHON, lab.script(code)[1]]
    result = lab.run(argv, frameworks=True, CUDACLEAN_DIR=None)
    assert (result.stdout, "leaves half" in result.stderr) == ("2 True\n", True)
