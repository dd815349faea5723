"""Exports in the real tools: PyTorch's viewer in Chromium, and pprof."""

import base64
import json
import os
import re
from pathlib import Path

import pytest
from lab import BUILD, MIB, TORCH_PYTHON, line_of, program
from programs.history import exported, log_out

pytestmark = pytest.mark.viewers
VIEWERS = Path(os.environ.get("CUDACLEAN_TEST_VIEWERS", "."))
D3 = BUILD / "d3/lib/node_modules/d3/node_modules"
D3_MODULES = """array collection color dispatch ease format interpolate path selection timer
    transition drag time time-format scale scale-chromatic axis brush zoom"""
TRAINS = """
    import os, torch
    model = torch.nn.Sequential(*[torch.nn.Linear(1024, 1024, False) for _ in range(4)]).cuda()  # builds
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    while torch.cuda.memory_stats()["allocation.all.allocated"] <= 50_000:
        model(torch.ones(4096, 1024, device="cuda")).sum().backward()  # trains
        optimizer.step(), optimizer.zero_grad()  # updates
    print(torch.cuda.max_memory_allocated(), flush=True)
"""  # noqa: E501


def train(lab, ending):
    _, path = lab.script(f"{TRAINS}    {ending}")
    return lab.run([TORCH_PYTHON, path], frameworks=True), path


def open_in_viewer(lab, browser, view):
    """The viewer imports D3 5 from the web, and here gets the build's copy."""
    script = re.sub(
        r"^import (?:\* as d3|(\{.*\})) from .*",
        lambda line: f"const {line[1]} = d3;" if line[1] else "",
        (VIEWERS / "MemoryViz.js").read_text(),
        flags=re.MULTILINE,
    )
    (lab.folder / "viewer.js").write_text(script.replace("export function", "function"))
    data = base64.b64encode((lab.folder / "snapshot.pickle").read_bytes()).decode()
    page = lab.folder / "viewer.html"
    files = (D3 / f"d3-{name}/dist/d3-{name}.min.js" for name in D3_MODULES.split())
    library = "".join(f'<script src="{file.as_uri()}"></script>' for file in files)
    page.write_text(f"""<!doctype html><body>{library}
        <script>console.log = () => {{}}</script>
        <script src="viewer.js"></script>
        <script>add_local_files({json.dumps([{"name": "job", "base64": data}])}, "{view}")</script>
    """)
    browser.open(page)
    assert browser.errors() == []


def test_pytorchs_viewer_and_the_report_draw_a_killed_job(lab, browser):
    killed, path = train(lab, "os.kill(os.getpid(), 9)")
    peak = int(killed.stdout)
    exported(lab, "--pid", killed.pid)
    open_in_viewer(lab, browser, "Active Memory Timeline")
    assert browser.evaluate("document.querySelectorAll('polygon').length") > 10_000
    plot = browser.evaluate("""{
        const plot = process_alloc_data(snapshot_cache.job, 0, false, Infinity);
        [plot.max_size, d3.range(plot.elements_length).slice(-8).map(plot.context_for_id)];
    }""")
    assert plot[0] == peak
    assert f"{path}:{line_of(path, '# builds')}:" in "".join(plot[1])  # from before the first event
    open_in_viewer(lab, browser, "Allocator State History")

    assert lab.cudaclean("report", "-o", "report.html").returncode == 0
    browser.open(lab.folder / "report.html")
    assert f"peak {peak / MIB:.1f} MiB" in browser.texts("#steps h3")[0]
    height = browser.box("#steps .weights")["height"] / browser.box("#steps .overlay")["height"]
    assert (height, browser.errors()) == (pytest.approx(16 * MIB / peak / 1.05, rel=0.05), [])


def pprof(lab, *words):
    result = lab.run([VIEWERS / "pprof", "-unit=B", *words, "heap.pb"], shim=False)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_pprof_opens_the_heap_at_the_failure(lab):
    failed, path = train(lab, 'torch.empty(1 << 40, device="cuda")')
    log_out(lab)
    assert lab.cudaclean("export", "--format", "pprof", "-o", "heap.pb").returncode == 0
    top = pprof(lab, "-top", "-lines", "-cum")
    assert "Type: oom_space" in top
    assert re.search(rf" {16 * MIB}B .* job0.py:module {path}:{line_of(path, '# builds')}\n", top)
    assert re.search(rf" {16 * MIB}B .*: weights\n", pprof(lab, "-tags"))
    assert f"of {int(failed.stdout)}B total" in pprof(lab, "-top", "-sample_index=peak_space")


def test_pprof_opens_the_heap_of_a_native_program(lab):
    pid = lab.run([program("whole_life"), "exit"]).pid
    assert lab.cudaclean("export", "--pid", pid, "--format", "pprof", "-o", "heap.pb").stderr == ""
    top = pprof(lab, "-top", "-lines")
    assert f"of {lab.process(pid)['peak_bytes']}B total" in top
    assert "whole_life.c:" in top
