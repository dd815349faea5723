"""The shim beside plugins, other preloaded libraries and unwinders."""

import shutil

import pytest
from lab import MIB, SHIM, program

PLUGIN = program("libplugin.so")
INTERPOSER = program("libinterposer.so")


def output_of(lab, code, **settings):
    result = lab.run(lab.script(code), **settings)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


def functions(allocation):
    return [frame["function"] for frame in allocation["stack"]]


@pytest.mark.parametrize(
    "preloads", [f"{SHIM}:{INTERPOSER}", f"{INTERPOSER}:{SHIM}"], ids=["1", "2"]
)
def test_rtld_next_means_after_the_caller(lab, preloads):
    code = "import os; print(os.getpgrp() == os.getpid())"
    assert output_of(lab, code, LD_PRELOAD=preloads) == ["True"]


def test_rtld_default_searches_the_callers_own_scope(lab):
    result = lab.run(
        lab.script(f"""
        import ctypes, gpu
        gpu.start()
        plugin = ctypes.CDLL("{PLUGIN}")
        print(plugin.finds_itself() & 1, plugin.allocate_by_default_scope(gpu.MIB))
    """)
    )
    assert result.stdout == "1 0\n"
    assert lab.process(result.pid)["live_bytes"] == MIB


def test_other_names_that_start_with_cu_are_left_alone(lab):
    code = f"""
        import ctypes
        plugin = ctypes.CDLL("{PLUGIN}")
        print(plugin.cudnnCreate(), plugin.curl_easy_init(), plugin.cuMemAllocManaged_like())
    """
    assert output_of(lab, code) == ["7", "8", "9"]


def test_probes_and_dlerror_answer_as_without_us(lab):
    code = """
        import ctypes
        libc = ctypes.CDLL(None)
        dlsym, dlerror = libc.dlsym, libc.dlerror
        dlsym.restype, dlerror.restype = ctypes.c_void_p, ctypes.c_char_p
        def probe(handle):
            for name in b"cuInit", b"cuMemAlloc_v2", b"cuMemGetMemPool", b"cuNothing":
                print(bool(dlsym(ctypes.c_void_p(handle), name)), dlerror(), dlerror())
        probe(0), probe(libc._handle)
        probe(ctypes.CDLL("libcuda.so.1")._handle), probe(0)
        ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL), probe(0)
    """
    plain = output_of(lab, code, shim=False)
    assert plain[0] == "False" and "True" in plain
    assert output_of(lab, code) == plain


@pytest.mark.parametrize(
    ("we_are_first", "by_handle", "seen"),
    [(True, None, 3 * MIB), (True, 1, 3 * MIB), (False, 1, 3 * MIB), (False, None, 0)],
)
def test_a_second_interposer_sees_each_call_once(lab, we_are_first, by_handle, seen):
    preloads = f"{SHIM}:{INTERPOSER}" if we_are_first else f"{INTERPOSER}:{SHIM}"
    result = lab.run([program("linked_client")], LD_PRELOAD=preloads, BY_HANDLE=by_handle)
    assert (result.returncode, result.stdout.split()) == (0, ["interposed", "interposed", "done"])
    assert lab.process(result.pid)["live_bytes"] == seen


@pytest.mark.parametrize(("mode", "seen"), [("RTLD_LOCAL", MIB), ("RTLD_DEEPBIND", 0)])
def test_a_plugin_is_tracked_unless_it_binds_deeply(lab, mode, seen):
    result = lab.run(
        lab.script(f"""
        import ctypes, os, gpu
        gpu.start()
        print(ctypes.CDLL("{PLUGIN}", os.{mode}).allocate_linked(gpu.MIB))
    """)
    )
    assert result.stdout == "0\n"
    assert lab.process(result.pid)["live_bytes"] == seen


def test_pthread_exit_in_a_plugin_unwinds_with_libunwind_loaded(lab):
    code = f"""
        import ctypes, gpu
        gpu.start(), gpu.alloc(1)
        print("libunwind" in open("/proc/self/maps").read())
        print(ctypes.CDLL("{PLUGIN}").leave_a_thread())
    """
    assert output_of(lab, code) == ["True", "1"]


def test_libunwind_leaves_reused_descriptors_alone(lab):
    code = """
        import contextlib, os, threading, gpu
        context = gpu.start()
        gpu.alloc(1)
        for number in range(3, 64):
            with contextlib.suppress(OSError):
                print(end="pipe " * os.readlink(f"/proc/self/fd/{number}").startswith("pipe"))
        with open("data", "w") as file:
            file.write("precious")
        os.closerange(3, 64)
        files = [os.open("data", os.O_RDWR) for _ in range(3, 64)]
        thread = threading.Thread(target=lambda: (gpu.cuda.cuCtxSetCurrent(context), gpu.alloc(1)))
        thread.start(), thread.join()
        print({os.lseek(file, 0, os.SEEK_CUR) for file in files}, open("data").read())
    """
    assert output_of(lab, code) == ["{0}", "precious"]


def test_stacks_are_captured_without_libunwind(lab):
    shutil.copy(PLUGIN, lab.folder / "libunwind.so.8")  # hides the real one
    path = f"{lab.folder}:{lab.sim.env()['LD_LIBRARY_PATH']}"
    result = lab.run([program("linked_client")], LD_LIBRARY_PATH=path)
    assert (result.returncode, result.stderr) == (0, "")
    (allocation,) = lab.process(result.pid)["allocations"]
    assert functions(allocation)[:2] == ["make_buffer", "main"]


def test_other_code_at_an_unloaded_plugins_address_unwinds_rightly(lab):
    plugins = [program(f"lib{size}_frame.so") for size in ("large", "small")]
    result = lab.run([program("reload_plugins"), *plugins * 2])
    assert result.returncode == 0
    stacks = [functions(one)[:3] for one in lab.process(result.pid)["allocations"]]
    assert stacks == [["allocate_in_plugin", "use_plugin", "main"]] * 4
