"""Other people's runtimes and tools, with CUDA up, behave the same without and with the shim."""

import re
import signal
import subprocess

import pytest
from lab import PROGRAMS, SHIM, program

HOSTS = PROGRAMS / "hosts"
CUDA_UP = program("libcuda_up.so")
JEMALLOC = "libjemalloc.so.2"
TERM = signal.SIGTERM
both_endings = pytest.mark.parametrize("ending", [None, TERM], ids=["exit", "term"])


def run_to_end(lab, argv, ending, preloads, **settings):
    """Ends the job once it is ready. Returns its PID, and all that a user would see."""
    job = lab.start(argv, LD_PRELOAD=":".join(map(str, preloads)) or None, **settings)
    lines = list(iter(job.line, "ready"))
    assert lab.sim.used_by_pid()[job.pid] > 0
    if ending is None:
        job.tell()
    status = job.end(ending)
    # In a forked child, LeakSanitizer has such a line for each thread of the parent.
    messages = re.sub(r"==\d+==Running thread \d+ was not suspended.*\n", "", job.messages())
    return job.pid, (status, lines + job.output().splitlines(), messages)


def same_with_shim(lab, argv, ending, preloads=(SHIM,), release="done", **settings):
    """Returns the status and the lines printed."""
    others = [preload for preload in preloads if preload != SHIM]
    _, without = run_to_end(lab, argv, ending, others, **settings)
    for mode in ("auto", "on"):
        pid, with_shim = run_to_end(lab, argv, ending, preloads, CUDACLEAN_RELEASE=mode, **settings)
        assert with_shim == without, mode
    assert lab.process(pid)["release"] == release
    return with_shim[:2]


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    classes = tmp_path_factory.mktemp("classes")
    subprocess.run(["javac", "-d", classes, HOSTS / "Host.java"], check=True)
    return ["java", "-XX:-UsePerfData", "-cp", classes, "Host", CUDA_UP]


@both_endings
def test_jvm(lab, java, ending):
    assert same_with_shim(lab, java, ending) == (143 if ending else 3, ["child 4", "hook"])


@both_endings
def test_node(lab, ending):
    # Node's own handler lets the kernel reset the disposition, and raises the signal again.
    release = "not-tried" if ending else "done"
    argv = ["node", HOSTS / "host.js", CUDA_UP]
    status, lines = same_with_shim(lab, argv, ending, release=release)
    assert status == (-TERM if ending else 3)
    assert lines == ["child 4", "worker"] + ([] if ending else ["exit 3"])


@both_endings
@pytest.mark.parametrize("trap", ["trap", "none"])
def test_bash(lab, trap, ending):
    argv = ["bash", "-c", 'source "$0" "$1" 2>/dev/null', HOSTS / "host.sh", trap]
    status, lines = same_with_shim(lab, argv, ending, [CUDA_UP, SHIM], CUDA_UP_IN="bash")
    assert status == (-TERM if ending else 3)
    expected = ["usr1", "subshell 4", "killed 143", "y", "pipeline 141 0 0", "substituted text"]
    assert lines == [*expected, "background 5"] + ["leaving"] * (trap == "trap")


@both_endings
@pytest.mark.parametrize("preloads", [[SHIM, JEMALLOC], [JEMALLOC, SHIM]], ids=["after", "before"])
@pytest.mark.parametrize("tuning", ["background_thread:true", "narenas:1,tcache:false"])
def test_jemalloc(lab, preloads, tuning, ending):
    argv = [program("heap_user"), "wait"]
    status, lines = same_with_shim(lab, argv, ending, preloads, MALLOC_CONF=tuning)
    assert (status, lines) == (-TERM if ending else 3, ["child 4", "halfway"])


@both_endings
def test_address_sanitizer_finds_nothing_in_a_healthy_program(lab, ending):
    status, lines = same_with_shim(lab, [program("heap_user_asan"), "wait"], ending)
    assert (status, lines) == (-TERM if ending else 3, ["child 4", "halfway"])


@pytest.mark.parametrize(
    ("mistake", "finding"),
    [("overflow", "heap-buffer-overflow"), ("null", "SEGV"), ("leak", "24 byte(s) leaked in 1 ")],
)
def test_address_sanitizer_still_finds_the_programs_mistakes(lab, mistake, finding):
    def report(shim):
        result = lab.run(
            [program("heap_user_asan"), mistake], shim=shim, ASAN_OPTIONS="symbolize=0"
        )
        return result.returncode, result.stdout, re.findall("SUMMARY: (.*)", result.stderr)

    status, _, (summary,) = without = report(shim=False)
    assert status == 1
    assert finding in summary
    assert report(shim=True) == without


@pytest.mark.parametrize(
    ("mode", "last_stop", "release"),
    [
        ("exit", "exited with code 03", "done"),
        ("terminate", "received signal SIGTERM", "not-tried"),
    ],
)
def test_gdb_stops_only_where_it_would_have(lab, mode, last_stop, release):
    def session(shim):
        commands = ["break halfway", "run", "backtrace", "continue", "continue", "continue"]
        argv = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off", "-readnever"]
        argv += [word for command in commands for word in ("-ex", command)]
        result = lab.run(
            [*argv, "--args", program("heap_user"), mode], shim=shim, CUDACLEAN_RELEASE="on"
        )
        stop = r"Breakpoint 1,|in main|received signal \w+|exited with code \d+"
        return re.findall(stop, result.stdout)

    assert session(shim=False) == ["Breakpoint 1,", "in main", last_stop]
    assert session(shim=True) == ["Breakpoint 1,", "in main", last_stop]
    assert [entry["release"] for entry in lab.inspect("--all")["processes"]] == [release]


@pytest.mark.parametrize("shim", [False, True])
def test_a_thread_sanitizer_program_whose_thread_allocates_and_ends(lab, shim):
    result = lab.run([program("two_sites_tsan")], shim=shim)
    assert (result.returncode, result.stdout, result.stderr) == (0, "ready\n", "")
