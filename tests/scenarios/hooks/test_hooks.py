"""The three routes to the driver, and what the shim shows of itself."""

import re

import pytest
from exports import binutils, exported, with_wrappers, wrapped
from lab import MIB, ROOT, SHIM, program


def test_no_private_glibc_symbol_is_needed():
    needed = binutils("nm", "-D", "--undefined-only")
    assert "dlvsym" in needed
    assert not re.search(r"GLIBC_PRIVATE|\b_dl_sym|__libc_dlsym", needed)


def test_only_glibc_is_linked():
    needed = re.findall(r"NEEDED.*\[(.*)\]", binutils("readelf", "-d"))
    assert "libc.so.6" in needed
    assert all(re.match(r"(libc|libm|libdl|libpthread|librt)\.so|ld-linux", n) for n in needed)


def test_exports_are_the_hook_list_and_those_that_the_architecture_page_lists():
    rows = set(re.findall(r"X\((cu\w+),", (ROOT / "shim/hooks/list.h").read_text()))
    hooks = {f"{name}@CUDACLEAN" for name in rows}
    assert hooks <= exported()
    others = {name for name in exported() - hooks if not name.lower().startswith("cudaclean")}
    page = (ROOT / "docs/internals/architecture.md").read_text().partition("| Exported name")[2]
    first_cells = re.findall(r"^\|(.*?)\|", page.partition("\n\n")[0], re.MULTILINE)
    assert others == set(re.findall(r"`(\w+)`", "".join(first_cells)))


def test_a_process_without_cuda_gets_nothing_from_us(lab):
    command = lab.script("""
        import os
        status = [line for line in open("/proc/self/status") if line.startswith(("SigCgt", "Thr"))]
        print(status, os.listdir("/proc/self/fd"), "unwind" in open("/proc/self/maps").read())
    """)
    plain, shimmed = (lab.run(command, shim=shim, LD_LIBRARY_PATH=None) for shim in (False, True))
    assert (shimmed.returncode, shimmed.stdout, shimmed.stderr) == (0, plain.stdout, "")
    assert not lab.ledgers.exists()


def test_weak_references_fail_cleanly_with_no_driver(lab):
    assert lab.run([program("weak_client")], shim=False, LD_LIBRARY_PATH=None).stdout == "absent\n"
    result = lab.run([program("weak_client")], LD_LIBRARY_PATH=None)
    assert (result.returncode, result.stdout, result.stderr) == (0, "100 3\n", "")


def test_a_driver_with_no_gpu_gives_its_own_error(lab):
    result = lab.run([program("linked_client")], CUDASIM_DIR=None)
    assert (result.returncode, result.stderr) == (90, "cuInit(0) gave 100\n")
    assert not lab.ledgers.exists()


def test_a_lookup_calls_neither_the_driver_nor_nvml(lab):
    trace = lab.folder / "trace"
    command = lab.script("""
        import ctypes, gpu
        gpu.cuda.cuInit, gpu.cuda.cuMemAlloc_v2, ctypes.CDLL("libnvidia-ml.so.1").nvmlInit_v2
        gpu.cuda.cuDriverGetVersion(ctypes.byref(ctypes.c_int()))
    """)
    assert lab.run(command, CUDASIM_TRACE=trace).returncode == 0
    assert [line.split()[1] for line in trace.read_text().splitlines()] == ["cuDriverGetVersion"]


@pytest.mark.parametrize("version", [11030, 12000, 13000])
def test_the_resolver_asked_for_itself_before_init_still_leads_to_us(lab, version):
    result = lab.run(
        lab.script(f"""
        from ctypes import *
        import gpu
        def find(resolver, name):
            found = c_void_p()
            gpu.must(resolver(name, byref(found), {version}, c_uint64(0), None))
            return CFUNCTYPE(c_int)(found.value)
        resolver = find(gpu.cuda.cuGetProcAddress_v2, b"cuGetProcAddress")
        allocate = find(find(resolver, b"cuGetProcAddress"), b"cuMemAlloc")
        gpu.start()
        gpu.must(allocate(byref(c_uint64()), c_size_t(gpu.MIB)))
    """)
    )
    assert result.returncode == 0, result.stderr
    assert lab.process(result.pid)["live_bytes"] == MIB


def test_each_version_and_stream_form_gets_its_own_wrapper(lab):
    names = {name.split("_")[0] for name in wrapped()} | {"cuLaunchKernel", "cuNoSuchThing"}
    versions = 2000, 3020, 7000, 11020, 11040, 12000, 13000
    questions = lab.folder / "questions"
    questions.write_text("".join(f"{n} {v} {f}\n" for n in names for v in versions for f in (0, 2)))
    plain, shimmed = (lab.run([program("look_up"), questions], shim=s) for s in (False, True))
    assert shimmed.stdout.splitlines() == with_wrappers(plain.stdout)
    assert f"{SHIM.name} cuMemAllocAsync_ptsz" in shimmed.stdout
    assert "libcuda.so.1 cuLaunchKernel" in shimmed.stdout


@pytest.mark.parametrize("folder", ["ledgers", "missing/ledgers"])
def test_errno_is_left_as_found(lab, folder):
    result = lab.run([program("linked_client")], CUDACLEAN_DIR=lab.folder / folder)
    assert (result.returncode, result.stdout) == (0, "done\n")


def test_bad_arguments_get_the_drivers_answer(lab):
    command = lab.script(f"""
        import gpu
        from hooks import attempt
        gpu.start()
        gpu.alloc(gpu.MIB)
        for name in {sorted(n for n in wrapped() if "Primary" not in n)}:
            print(name, hasattr(gpu.cuda, name) and attempt(name, *[0] * 16))
        for name in "cuMemFree_v2", "cuMemFreeHost", "cuArrayDestroy", "cuMemRelease":
            print(name, attempt(name, 4096))
    """)
    plain, shimmed = lab.run(command, shim=False), lab.run(command)
    assert "cuMemAlloc_v2 1\n" in plain.stdout
    assert (shimmed.returncode, shimmed.stdout, shimmed.stderr) == (0, plain.stdout, "")
    assert lab.process(shimmed.pid)["live_bytes"] == MIB
