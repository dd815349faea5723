"""What ends a step, and how a warning is told."""

import json
from xml.etree import ElementTree

import pytest
from lab import MIB, TORCH_PYTHON, line_of, program
from test_pool_seam import POOL, script

# The model's `self` lies in a cell, because an inner function uses it.
MODEL = """
    pool = Pool(); gpu.start()
    class Layer:
        def forward(self):
            pool.report(*(scratch := block(512)))
            pool.report(*block(MIB))  # keeps
            pool.report(*freeing(scratch))
    class Model:
        layers = [Layer() for _ in range(30)]
        def forward(self):
            for layer in self.layers:
                layer.forward()
            return lambda: self
    model = Model()
"""
TWO_EPOCHS = """
    pool = Pool(); gpu.start(); pool.reserve(100 * MIB)
    for epoch in range(2):
        for _ in range(30):
            pool.report(*(batch := block(MIB))), pool.report(*freeing(batch))
        for _ in range(10):
            pool.report(*block(4 * MIB))  # keeps
"""


def check(lab, command, *options, **settings):
    result = lab.cudaclean("check", "--json", *options, "--", *command, **POOL, **settings)
    return result.returncode, json.loads(result.stdout)


def test_each_python_tells_one_layer_from_the_next(lab, python):
    status, report = check(lab, [python, script(lab, MODEL, "model.forward()")[1]])
    assert (status, report["findings"], report["warnings"]) == (0, [], [])
    _, path = script(lab, MODEL, "for _ in range(6): model.forward()")
    (finding,) = check(lab, [python, path])[1]["findings"]
    assert (finding["line"], finding["bytes_per_step"]) == (line_of(path, "# keeps"), 30 * MIB)


def test_code_that_is_freed_in_the_middle_of_a_pass_moves_no_step(lab, python):
    """An import or a compiler frees code. The shim's counts of that are shared among addresses."""
    frees = """
        import itertools
        calls, plain_block = itertools.count(), block
        def block(size):
            if next(calls) == 134:
                [(lambda: 0).__code__.replace(co_firstlineno=line) for line in range(200_000)]
            return plain_block(size)
        for _ in range(6): model.forward()
    """
    _, path = script(lab, MODEL, frees)
    (finding,) = check(lab, [python, path], CUDACLEAN_KEEPERS="off")[1]["findings"]
    assert finding["bytes_per_step"] == 30 * MIB


@pytest.mark.parametrize("pause", ["", "time.sleep(0.5 * (step == 1))", "time.sleep(0.02)"])
@pytest.mark.parametrize(("most", "status"), [(5, 0), (100, 1)])
def test_pauses_change_no_verdict_on_the_drivers_memory(lab, pause, most, status):
    code = f"""
        import gpu, time
        gpu.start(); kept = []
        for step in range(20):
            gpu.free(gpu.alloc(512)), kept.append(gpu.alloc(1 << 20))
            if len(kept) > {most}: gpu.free(kept.pop(0))
            {pause}
        for one in kept: gpu.free(one)
    """
    found, report = check(lab, lab.script(code))
    assert (found, len(report["findings"]), report["warnings"]) == (status, status, [])


def test_a_warning_is_in_the_text_the_json_and_junit_and_leaves_the_exit_code(lab):
    command = script(lab, TWO_EPOCHS)
    files = ["--junit", "out.xml", "--json-out", "out.json"]
    result = lab.cudaclean("check", *files, "--", *command, **POOL)
    line = line_of(command[1], "# keeps")
    assert result.returncode == 0
    assert result.stdout.startswith(f"warning: {command[1]}:{line} keeps 20 tensors (80.0 MiB)")
    assert "passed, with 1 warning" in result.stdout
    assert "80.0 MiB in live tensors, 20.0 MiB left in framework caches" in result.stdout

    report = json.loads((lab.folder / "out.json").read_text())
    (warning,) = report["warnings"]
    assert (report["result"], report["findings"]) == ("passed", [])
    assert (warning["kind"], warning["line"], warning["doubt"]) == ("growth", line, "few-steps")

    suite = ElementTree.parse(lab.folder / "out.xml").find("testsuite")
    assert [suite.get(name) for name in ("tests", "failures", "skipped")] == ["2", "0", "1"]
    assert suite.find("testcase/skipped").get("message") == "warning: " + warning["message"]


def test_a_suppression_a_baseline_or_a_size_silences_a_warning(lab):
    command = script(lab, TWO_EPOCHS)
    (lab.folder / "known").write_text("leak:job.py\n")
    check(lab, command, "--save-baseline", "base.json")
    for option in ("--suppressions=known", "--baseline=base.json", "--min-growth=1GiB"):
        assert check(lab, command, option)[1]["warnings"] == []


@pytest.mark.torch
@pytest.mark.parametrize("early", [True, False], ids=["arena-first", "arena-at-first-tensor"])
def test_tensors_under_a_pluggable_allocator_are_not_passed_unseen(lab, early):
    library = program("libplugged_allocator.so")
    code = f"""
        import ctypes, gpu, torch
        torch.cuda.is_available()
        allocator = torch.cuda.memory.CUDAPluggableAllocator({library!r}, "take", "give_back")
        torch.cuda.memory.change_current_allocator(allocator)
        if {early}: gpu.start(), ctypes.CDLL({library!r}).start_arena()
        kept = [torch.empty(1 << 18, device="cuda") for _ in range(100)]
    """
    status, report = check(lab, [TORCH_PYTHON, lab.script(code)[1]], frameworks=True)
    assert (status, report["command_status"], report["unseen_pools"]) == (2, 0, ["PyTorch"])
    assert "cudaclean_pool_block()" in report["could_not_tell"][0]
