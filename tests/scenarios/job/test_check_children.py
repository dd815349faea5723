"""`check` sees a child whatever environment it is given, or says that it could not."""

import json
import platform
import shutil
import sys

import pytest
from lab import CUDACLEAN, MIB, SHIM, program

# The parent is healthy, so the job passes unless the child is judged.
PARENT = """
import ctypes, gpu, os, shlex, subprocess, sys
gpu.start()
libc = ctypes.CDLL(None)
child = [sys.executable, os.path.abspath("child.py")]
lost = [name for name in os.environ if name.startswith(("CUDACLEAN_", "LD_PRELOAD"))]
clean = {name: value for name, value in os.environ.items() if name not in lost}
def forget():
    for name in lost:
        del os.environ[name]
def array(words):
    return (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words))
"""
LEAKS = "import gpu; gpu.start(); gpu.alloc(10 << 20)"
SHOWS = "import json, os; print(json.dumps(dict(os.environ)), file=open('shown', 'w'))"
EXECVE = {"x86_64": 59, "aarch64": 221}[platform.machine()]


def parent(lab, start, child):
    lab.script(child, "child.py")
    return lab.script(PARENT + start, "parent.py")


def check(lab, start, child=LEAKS, **settings):
    result = lab.cudaclean("check", "--json", "--", *parent(lab, start, child), **settings)
    report = json.loads(result.stdout)
    assert report["command_status"] == 0, result.stderr
    found = [(finding["kind"], finding["bytes"]) for finding in report["findings"]]
    return result.returncode, found, result.stderr


def shown(lab):
    return json.loads((lab.folder / "shown").read_text())


STARTS = {
    "subprocess": "subprocess.run(child, env=clean)",
    "posix_spawn": "os.waitpid(os.posix_spawn(child[0], child, clean), 0)",
    "fork": "os.spawnve(os.P_WAIT, child[0], child, clean)",
    "env -i": "subprocess.run(['env', '-i', *map('='.join, clean.items()), *child])",
    "preload only": "subprocess.run(child, env={**clean, 'LD_PRELOAD': os.getenv('LD_PRELOAD')})",
    "empty preload": "subprocess.run(child, env={**os.environ, 'LD_PRELOAD': ''})",
    "system": "forget(); os.system('unset LD_PRELOAD; ' + shlex.join(child))",
    "popen": "forget(); libc.popen(os.fsencode(shlex.join(child)), b'r'); os.wait()",
    "under run": f"subprocess.run(['{CUDACLEAN}', 'run', '--', *child], env=clean)",
}


@pytest.mark.parametrize("start", STARTS)
def test_a_child_with_a_filtered_environment_is_judged(lab, start):
    assert check(lab, STARTS[start]) == (1, [("leak", 10 * MIB)], "")


def test_a_process_that_clears_its_own_environment_before_cuda_is_judged(lab):
    child = f"import os; [os.unsetenv(n) for n in os.environ if 'CUDACLEAN' in n]; {LEAKS}"
    assert check(lab, "subprocess.run(child)", child) == (1, [("leak", 10 * MIB)], "")


def test_a_child_keeps_its_own_preload_and_settings(lab):
    own = {"LD_PRELOAD": program("libplugin.so"), "CUDACLEAN_LOG": "error"}
    start = f"subprocess.run(child, env={{**clean, **{own}}})"
    assert check(lab, start, SHOWS, CUDACLEAN_LOG="warn", CUDACLEAN_FORK="keep") == (0, [], "")
    names = ("LD_PRELOAD", "CUDACLEAN_LOG", "CUDACLEAN_FORK")
    assert [shown(lab)[name] for name in names] == [f"{own['LD_PRELOAD']}:{SHIM}", "error", "keep"]


def test_a_null_environment_gets_the_shim(lab):
    assert check(lab, "libc.execve(os.fsencode(child[0]), array(child), None)", SHOWS)[0] == 0
    assert shown(lab)["LD_PRELOAD"] == str(SHIM)


def test_system_keeps_its_commands_text_and_status(lab):
    start = """forget(); assert os.system('''echo "it's $0" '$x' >said; exit 7''') == 7 << 8"""
    assert check(lab, start + "; assert libc.system(None)") == (0, [], "")
    assert (lab.folder / "said").read_text() == "it's sh $x\n"


def test_a_shim_that_is_out_of_reach_is_not_passed_on(lab):
    copy = shutil.copy(SHIM, lab.folder)
    start = f"os.remove('{copy}'); subprocess.run(child, env=clean)"
    assert check(lab, start, SHOWS, CUDACLEAN_LIBRARY=copy) == (0, [], "")
    assert "LD_PRELOAD" not in shown(lab)


def test_a_child_can_be_left_out_on_purpose(lab):
    start = "subprocess.run(['env', '-u', 'LD_PRELOAD', 'CUDACLEAN_CHECK=off', *child])"
    assert check(lab, start, SHOWS) == (0, [], "")
    assert "LD_PRELOAD" not in shown(lab)


@pytest.mark.parametrize("under", [[], [CUDACLEAN, "run", "--"]], ids=["preload", "run"])
@pytest.mark.parametrize("start", ["subprocess", "system"])
def test_without_check_a_child_gets_the_environment_that_it_is_given(lab, under, start):
    assert lab.run([*under, *parent(lab, STARTS[start], SHOWS)]).returncode == 0
    assert not [name for name in shown(lab) if name.startswith(("CUDACLEAN_", "LD_PRELOAD"))]


def test_a_check_inside_a_check_judges_its_own_job(lab):
    inner = lab.script(PARENT + STARTS["subprocess"], "inner.py")
    words = [str(CUDACLEAN), "check", "--", *inner]
    start = f"assert subprocess.run({words}, env=clean, stdout=subprocess.PIPE).returncode == 1"
    assert check(lab, start) == (0, [], "")


@pytest.mark.parametrize("name", ["CUDACLEAN_DIR", "CUDACLEAN_JOB"])
def test_it_cannot_tell_of_a_child_whose_ledger_goes_elsewhere(lab, name):
    status, _, errors = check(lab, f"subprocess.run(child, env={{**os.environ, '{name}': 'own'}})")
    assert status == 2 and "with a CUDACLEAN_DIR or CUDACLEAN_JOB of its own" in errors


def test_it_cannot_tell_of_a_child_that_the_shim_does_not_reach(lab):
    child = f"""
        {LEAKS}
        import glob, os, time
        print(os.getpid(), file=open("shown", "w"))
        while not glob.glob("{lab.ledgers}/*.lost"):
            time.sleep(0.01)
    """
    start = f"""if os.fork() == 0:
        entries = array(list(map("=".join, clean.items())))
        libc.syscall({EXECVE}, os.fsencode(child[0]), array(child), entries)\nos.wait()"""
    status, _, errors = check(lab, start, child)
    assert status == 2 and sys.executable in errors
    assert f"(pid {shown(lab)}) used CUDA without the shim" in errors
    assert not list(lab.ledgers.glob("*.lost"))
