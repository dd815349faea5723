"""The cross-built shim under qemu-user, on the simulated driver. Native tools read its ledger."""

import re
import signal
import subprocess

import pytest
from exports import exported, with_wrappers, wrapped
from lab import BUILD, MIB, alive

pytestmark = pytest.mark.aarch64
ARM = BUILD / "aarch64"
SHIM = ARM / "lib/libcudaclean.so"
INTERPOSER = ARM / "tests/libinterposer.so"
ROOT_OF_ARM = "/usr/aarch64-linux-gnu"


def emulated(name, *words, preload=SHIM, driver=True):
    """The loader's variables go through qemu, or they would apply to qemu itself."""
    libraries = [f"{ROOT_OF_ARM}/lib"] + [str(ARM / "simulator")] * driver
    settings = ["-E", "LD_LIBRARY_PATH=" + ":".join(libraries), "-E", f"LD_PRELOAD={preload}"]
    return ["qemu-aarch64", "-L", ROOT_OF_ARM, *settings, ARM / "tests" / name, *words]


def run(lab, argv, **settings):
    result = lab.run(argv, shim=False, **settings)
    assert (result.returncode, result.stderr) == (0, "")
    return result


def functions(allocation):
    return [frame["function"] for frame in allocation["stack"]]


def test_it_needs_only_glibc_and_exports_what_the_native_one_does():
    def binutils(tool, *words):
        return subprocess.check_output([f"aarch64-linux-gnu-{tool}", *words, SHIM], text=True)

    headers = binutils("readelf", "-hd")
    assert "AArch64" in headers
    needed = set(re.findall(r"NEEDED.*\[(.*)\]", headers))
    assert "libc.so.6" in needed and needed <= {"libc.so.6", "libm.so.6", "ld-linux-aarch64.so.1"}
    names = {line.split()[-1] for line in binutils("nm", "-D", "--defined-only").splitlines()}
    assert names == exported()


def test_a_linked_program_is_tracked_with_its_stack(lab):
    entry = lab.process(run(lab, emulated("linked_client")).pid)
    assert (entry["live_bytes"], entry["peak_bytes"]) == (3 * MIB, 7 * MIB)
    assert functions(entry["allocations"][0])[:2] == ["make_buffer", "main"]


def test_a_stack_is_followed_from_the_shims_own_back_to_a_fibers(lab):
    result = lab.run(emulated("small_stacks", "fiber"), shim=False)
    assert (result.returncode, result.stderr) == (7, "")
    assert functions(lab.process(result.pid)["allocations"][0])[:2] == ["take", "use_gpu"]


def test_each_version_and_stream_form_gets_its_own_wrapper(lab):
    names = {name.split("_")[0] for name in wrapped()} | {"cuLaunchKernel", "cuNoSuchThing"}
    questions = lab.folder / "questions"
    questions.write_text(
        "".join(f"{n} {v} {f}\n" for n in names for v in (3020, 11040, 13000) for f in (0, 2))
    )
    plain, shimmed = (run(lab, emulated("look_up", questions, preload=p)) for p in ("", SHIM))
    assert shimmed.stdout.splitlines() == with_wrappers(plain.stdout)
    assert f"{SHIM.name} cuMemAllocAsync_ptsz" in shimmed.stdout


@pytest.mark.parametrize(
    ("we_are_first", "by_handle", "seen"),
    [(True, None, 3 * MIB), (True, 1, 3 * MIB), (False, 1, 3 * MIB), (False, None, 0)],
)
def test_dlsym_by_handle_and_rtld_next_beside_another_interposer(
    lab, we_are_first, by_handle, seen
):
    preload = f"{SHIM}:{INTERPOSER}" if we_are_first else f"{INTERPOSER}:{SHIM}"
    result = run(lab, emulated("linked_client", preload=preload), BY_HANDLE=by_handle)
    assert result.stdout.split() == ["interposed", "interposed", "done"]
    assert lab.process(result.pid)["live_bytes"] == seen


def test_weak_references_fail_cleanly_with_no_driver(lab):
    assert run(lab, emulated("weak_client", preload="", driver=False)).stdout == "absent\n"
    assert run(lab, emulated("weak_client", driver=False)).stdout == "100 3\n"


def test_threads_keep_exact_books(lab):
    entry = lab.process(run(lab, emulated("churn", "200")).pid)
    assert (entry["live_bytes"], entry["live_allocations"]) == (MIB + 36 * 1024, 9)


def test_plugins_that_come_and_go_unwind_rightly(lab):
    plugins = [ARM / f"tests/lib{size}_frame.so" for size in ("large", "small")]
    entry = lab.process(run(lab, emulated("reload_plugins", *plugins * 2)).pid)
    stacks = [functions(one)[:3] for one in entry["allocations"]]
    assert stacks == [["allocate_in_plugin", "use_plugin", "main"]] * 4


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_memory_returns_though_a_forked_child_lives_on(lab, how):
    def left_by(preload):
        before = lab.sim.used()
        argv = emulated("forks_from_thread", preload=preload)
        job = lab.start(argv, shim=False, CUDACLEAN_ORPHANS="report")
        child = int(job.line())
        assert job.end(how) == -how
        left = lab.sim.used() - before
        assert alive(child)
        return left

    assert left_by("") == MIB
    assert left_by(SHIM) == 0
