"""Pools that report their own blocks: through cudaclean.h, and CuPy's through its memory hooks."""

import json
import textwrap

import pytest
from lab import FRAMEWORKS_PYTHON, MIB, ROOT, line_of, program


def lines_of(tensors):
    """Live bytes and count, by the line that made them."""
    return {
        site["own_frame"]["line"]: (site["live_bytes"], site["live_count"])
        for site in tensors["sites"]
        if site["live_count"]
    }


def test_a_c_programs_blocks_are_counted_and_its_bad_calls_are_not(lab):
    result = lab.run([program("own_pool")])
    assert (result.returncode, result.stderr) == (0, "")
    tensors = lab.process(result.pid)["tensors"]
    names = ("live_bytes", "live_count", "peak_bytes", "reserved_bytes", "allocations")
    assert [tensors[name] for name in names] == [3 * MIB, 2, 7 * MIB, 16 * MIB, 3]


@pytest.mark.parametrize("settings", [{"shim": False}, {"CUDACLEAN_TENSORS": "off"}])
def test_the_call_does_nothing_without_the_shim_or_with_tensors_off(lab, settings):
    result = lab.run([program("own_pool")], **settings)
    assert (result.returncode, result.stderr) == (0, "")
    assert not list(lab.ledgers.glob("*.tensors"))


@pytest.mark.parametrize(
    ("name", "shown"), [("PyTorch", "PyTorch"), ("CuPy", "CuPy"), ("arena", "another pool")]
)
def test_a_block_has_its_pools_name_its_gpu_and_its_python_line(lab, name, shown):
    command = lab.script(f"""
        import gpu
        from ctypes import CDLL, c_int64
        gpu.start(1)
        CDLL(None).cudaclean_pool_block(b"{name}", 1, gpu.alloc(4096), c_int64(512))  # makes
    """)
    tensors = lab.process(lab.run(command).pid)["tensors"]
    assert lines_of(tensors) == {line_of(command[1], "# makes"): (512, 1)}
    assert tensors["sites"][0]["framework"] == shown
    assert [gpu["live_bytes"] for gpu in tensors["gpus"]] == [0, 512]


def cupy_script(lab, code):
    prelude = "import cupy, threading\nMIB = 1 << 20\npool = cupy.get_default_memory_pool()\n"
    return lab.script(prelude + textwrap.dedent(code))[1]


def run_cupy(lab, path, **settings):
    """What it printed, and its tensors."""
    settings = {"CUDACLEAN_CUPY": "on", **settings}
    result = lab.run([FRAMEWORKS_PYTHON, path], frameworks=True, **settings)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split(), lab.process(result.pid)["tensors"]


@pytest.mark.frameworks
def test_check_names_the_line_that_keeps_cupy_arrays_inside_one_segment(lab):
    code = """
        cupy.empty(512 * MIB, "uint8")
        history = []
        for step in range(300):
            work = cupy.empty(2 * MIB, "uint8")
            history.append(cupy.empty(MIB, "uint8"))  # keeps
    """
    path = cupy_script(lab, code)
    result = lab.cudaclean("check", "--json", "--", FRAMEWORKS_PYTHON, path, frameworks=True)
    report = json.loads(result.stdout)
    assert (result.returncode, report["unseen_pools"]) == (1, [])
    named = [(finding["file"], finding["line"]) for finding in report["findings"]]
    assert named == [(path, line_of(path, "# keeps"))]


@pytest.mark.frameworks
def test_cupy_arrays_are_seen_whichever_thread_makes_or_frees_them(lab):
    code = """
        def work():
            del from_main[1:]
            from_thread.extend([cupy.empty(1000, "uint8") for _ in range(3)])  # on a thread
        from_main, from_thread = [cupy.empty(MIB, "uint8") for _ in range(5)], []  # on main
        thread = threading.Thread(target=work)
        thread.start(), thread.join()
        from_thread.pop(), cupy.empty(0)
        print(pool.used_bytes())
    """
    path = cupy_script(lab, code)
    (used,), tensors = run_cupy(lab, path)
    assert tensors["live_bytes"] == int(used)
    assert lines_of(tensors) == {
        line_of(path, "# on main"): (MIB, 1),
        line_of(path, "# on a thread"): (2048, 2),
    }


@pytest.mark.frameworks
def test_the_programs_own_cupy_pools_are_seen_also_once_they_are_gone(lab):
    code = """
        with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
            outlives = [cupy.empty(MIB, "uint8") for _ in range(2)]  # outlives
        managed = cupy.cuda.MemoryPool(cupy.cuda.malloc_managed)
        cupy.cuda.set_allocator(managed.malloc)
        kept = cupy.empty(3 * MIB, "uint8")  # managed
        cupy.empty(MIB, "uint8"), outlives.pop()
        print(managed.used_bytes(), pool.used_bytes())
    """
    path = cupy_script(lab, code)
    used, tensors = run_cupy(lab, path)
    assert used == [str(3 * MIB), "0"]
    assert lines_of(tensors) == {
        line_of(path, "# outlives"): (MIB, 1),
        line_of(path, "# managed"): (3 * MIB, 1),
    }


@pytest.mark.frameworks
def test_the_programs_own_cupy_hooks_work_beside_ours(lab):
    code = """
        class Hook(cupy.cuda.MemoryHook):
            def malloc_postprocess(self, mem_size, **_):
                print(mem_size)
        with Hook():
            inside = cupy.empty(512, "uint8")
            print(*cupy.cuda.memory_hook.get_memory_hooks())
        after = cupy.empty(1024, "uint8")
    """
    printed, tensors = run_cupy(lab, cupy_script(lab, code))
    assert (printed, tensors["live_bytes"]) == (["512", "MemoryHook"], 1536)


@pytest.mark.frameworks
@pytest.mark.parametrize(("setting", "seen"), [("on", True), (None, False)])
def test_cupy_is_seen_only_if_asked_for_and_the_package_counts_it_once(lab, setting, seen):
    code = """
        import cudaclean
        kept = cupy.empty(MIB, "uint8")
        print(cudaclean.mark("now").tensor_bytes)
    """
    path = cupy_script(lab, code)
    printed, tensors = run_cupy(lab, path, CUDACLEAN_CUPY=setting, PYTHONPATH=ROOT / "tools/python")
    assert (printed, tensors is not None) == ([str(MIB)], seen)


@pytest.mark.frameworks
def test_cupys_out_of_memory_is_its_own_error_and_the_message_names_the_line(lab):
    code = """
        kept = [cupy.empty(100 * MIB, "uint8") for _ in range(9)]  # keeps
        try:
            cupy.empty(500 * MIB, "uint8")
        except cupy.cuda.memory.OutOfMemoryError:
            print("refused")
    """
    path = cupy_script(lab, code)
    settings = {"CUDACLEAN_CUPY": "on", "CUDACLEAN_EXPLAIN_DEADLINE": "1m"}
    result = lab.run([FRAMEWORKS_PYTHON, path], frameworks=True, **settings)
    assert (result.stdout, result.stderr.count("cudaclean: out of memory")) == ("refused\n", 1)
    assert f".py:{line_of(path, '# keeps')}" in result.stderr
    assert lab.process(result.pid)["tensors"]["live_bytes"] == 900 * MIB
