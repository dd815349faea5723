"""`cudaclean report`, with its page opened in headless Chromium."""

import json
import os
import pwd
import re
import signal
import sys

import pytest
from lab import BUILD, MIB, PROGRAMS, TORCH_PYTHON
from programs.history import job, launcher, log_out

SPIKE = [sys.executable, PROGRAMS / "report/spike.py"]
HEADINGS = "#timelines h3"


@pytest.fixture
def show(lab, browser):
    """Opens a new report. Whatever a test then does, the page has no error and asks for nothing."""
    page = lab.folder / "report.html"

    def show(*words):
        result = lab.cudaclean("report", "-o", page, *words)
        assert result.returncode == 0, result.stderr
        browser.open(page)
        return result

    yield show
    assert (browser.errors(), browser.requests()) == ([], [page.as_uri()])


def spike(lab, gpu=0):
    started = lab.start([*SPIKE, gpu])
    assert started.line() == "ready"
    return started


def frame(browser, name):
    """The size on the one frame with this name."""
    (text,) = [text for text in browser.texts(".frame") if text.startswith(name)]
    return text.rpartition(" · ")[2]


def test_the_flame_graph_zooms_folds_and_shows_both_moments(lab, browser, show):
    assert lab.run([*SPIKE, 0]).returncode == 0
    show()
    assert (frame(browser, "evaluate"), frame(browser, "load_weights")) == ("24.0 MiB", "8.0 MiB")
    whole = browser.box("#flame")["width"]
    assert browser.box(".frame", "load_weights")["width"] == pytest.approx(whole / 4, abs=1)

    browser.click(".frame", "load_weights")
    assert browser.box(".frame", "load_weights")["width"] == pytest.approx(whole, abs=1)
    assert "evaluate" not in str(browser.texts(".frame"))
    browser.click(".frame.above")
    assert frame(browser, "evaluate") == "24.0 MiB"

    assert "raw_decode" not in str(browser.texts(".frame"))
    browser.click("#fold")
    assert frame(browser, "raw_decode") == "24.0 MiB"

    browser.click("#at-end")
    assert frame(browser, "keep_batch") == "4.0 MiB"
    assert "load_weights" not in str(browser.texts(".frame"))
    (finding,) = browser.texts("#findings summary")
    assert finding.startswith("leak4.0 MiB")
    browser.click("#findings summary")
    assert "keep_batch" in str(browser.texts("#findings li"))


def test_the_timeline_keeps_an_instants_peak_on_each_gpu(lab, browser, show):
    running, killed = spike(lab, 0), spike(lab, 1)
    killed.end(signal.SIGKILL)
    show("--pid", running.pid, "--pid", killed.pid)
    headings = browser.texts(HEADINGS)
    assert [heading[:5] for heading in headings] == ["GPU 0", "GPU 1"]
    assert ["peak 32.0 MiB of 1.0 GiB" in heading for heading in headings] == [True, True]
    assert browser.box(".layer")["height"] > 0.75 * browser.box("#timelines svg")["height"]
    cells = [text.split()[0] for text in browser.texts("#processes td:nth-child(-n+4)")]
    user = pwd.getpwuid(os.geteuid()).pw_name
    assert cells == [str(running.pid), user, "0", "running", str(killed.pid), user, "1", "killed"]
    assert browser.texts("#findings") == ["None."]  # neither has had its chance to free

    browser.evaluate("d3.select('#process').property('selectedIndex', 1).dispatch('change')")
    (heading,) = browser.texts(HEADINGS)
    assert lab.sim.uuid(0)[:12] in heading
    for _ in range(10):  # each redraw makes the brush and the button's listener anew
        browser.drag(".overlay", 0.98, 0.995)
        assert "peak 12.0 MiB" in browser.texts(HEADINGS)[0]
        browser.click("#whole-time")
        assert browser.texts(HEADINGS) == [heading]

    show("--pid", killed.pid, "--pid", killed.pid)
    assert browser.texts("#processes td:first-child") == [str(killed.pid)]


def test_unrelated_runs_are_shown_one_at_a_time_and_ranks_together(lab, browser, show):
    earlier = lab.run(job(lab, "gpu.alloc(8 * MIB)"))
    lab.run(launcher(lab, "gpu.alloc(16 * MIB); time.sleep(1.5)"))
    show()
    assert (len(browser.texts("#processes tr")), frame(browser, "3 processes")) == (3, "48.0 MiB")
    assert browser.texts(".kind") == ["leak"] * 3
    browser.evaluate("d3.select('#job').property('selectedIndex', 1).dispatch('change')")
    assert browser.texts("#processes td:first-child") == [str(earlier.pid)]
    assert ("peak 8.0 MiB" in browser.texts(HEADINGS)[0], browser.texts(".kind")) == (
        True,
        ["leak"],
    )


@pytest.mark.torch
def test_after_logout_the_last_steps_are_drawn_by_role_with_clock_times(lab, browser, show):
    code = """
        import torch
        model = torch.nn.Sequential(*[torch.nn.Linear(1024, 1024, False) for _ in range(4)]).cuda()
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)
        for rows in [8192] * 5 + [65536]:
            model(torch.ones(rows, 1024, device="cuda")).sum().backward()
            optimizer.step(), optimizer.zero_grad()
    """
    assert lab.run([TORCH_PYTHON, lab.script(code)[1]], frameworks=True).returncode == 1
    log_out(lab)
    show()
    assert browser.texts("#steps .mark text") == ["out of memory: 256.0 MiB more"]
    assert all(re.fullmatch(r"\d\d:\d\d:\d\d.*", t) for t in browser.texts("#steps .clock text"))
    browser.hover("#steps .overlay", across=0.7)
    assert {"16.0 MiB · weights", "32.0 MiB · optimizer"} < {
        *browser.texts("#tooltip")[0].split("\n")
    }
    (process,) = json.loads(lab.cudaclean("report", "--json").stdout)["processes"]
    assert max(level[2] for level in process["gpus"][0]["last_levels"]) == 16 * MIB  # gradients
    whole = browser.texts("#steps h3")
    browser.drag("#steps .overlay", 0.6, 0.8)
    assert browser.texts("#steps h3") != whole
    browser.click("#all-steps")
    assert browser.texts("#steps h3") == whole


def test_the_inspectors_findings_follow_the_chosen_processes(lab, browser, show):
    source = "import gpu; gpu.start(0); gpu.start(1); gpu.alloc(64 << 20); gpu.say(); input()"
    stray, other = lab.start(lab.script(source)), spike(lab)
    stray.line()
    show("--pid", stray.pid)
    assert browser.texts(".kind") == ["stray-context"]
    show("--pid", other.pid)
    assert browser.texts(".kind") == []


def test_tensors_are_drawn_against_their_pool_and_fill_the_flame_graph(lab, browser, show):
    code = """
        import gpu, time
        from pools import Pool, block
        pool = Pool(); gpu.start()
        def reserve():
            pool.reserve(64 << 20)
        def keep():
            pool.report(*block(1 << 20))
        reserve()
        for _ in range(16):
            keep(), time.sleep(0.01)
    """
    assert lab.run(lab.script(code), POOL_FOLDER=BUILD / "tests").returncode == 0
    show()
    assert browser.box(".tensors")["height"] == pytest.approx(
        browser.box(".layer")["height"] / 4, abs=3
    )
    assert (frame(browser, "keep"), "reserve" in str(browser.texts(".frame"))) == (
        "16.0 MiB",
        False,
    )
    browser.click("#tensors")
    assert frame(browser, "reserve") == "64.0 MiB"
    browser.click("#findings summary")
    assert browser.texts("#findings code") == ["pool.report(*block(1 << 20))"]


@pytest.mark.torch
def test_below_a_line_the_flame_graph_has_roles_and_modules(lab, browser, show):
    code = """
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(1024, 4096, False), torch.nn.GELU()).cuda()
        model(torch.ones(2048, 1024, device="cuda"))
    """
    assert lab.run([TORCH_PYTHON, lab.script(code)[1]], frameworks=True).returncode == 0
    show()
    assert (frame(browser, "weights"), frame(browser, "GELU")) == ("16.0 MiB", "32.0 MiB")
    assert browser.texts("#roles td")[:3] == ["weights", "16.0 MiB", "16.0 MiB"]


def test_names_stay_text(lab, browser, show):
    markup = "</script><!--<script><u>&lt;"
    source = f"""
        import gpu, time
        gpu.start()
        address = gpu.ctypes.create_string_buffer(8)
        code = compile("gpu.cuda.cuMemAlloc_v2(address, 4096)", {markup!r}, "eval")
        eval(code.replace(co_name={markup!r}))
        time.sleep(0.05)
    """
    assert lab.run([*lab.script(source), markup + os.fsdecode(b"\xff")]).returncode == 0
    show()
    for selector in (".legend", "#processes", "#process"):
        assert markup + r"\xff" in browser.texts(selector)[0]
    assert markup in browser.texts("#findings summary")[0]
    for selector, text in ((".frame:not(:first-child)", markup), (".layer", "")):
        browser.hover(selector, text)
        assert markup in browser.texts("#tooltip")[0]
        assert browser.evaluate("document.querySelectorAll('u, script').length") == 3


def test_hundreds_of_processes(lab, browser, show):
    source = """
        import gpu, os
        for _ in range(200):
            if os.fork() == 0:
                gpu.start()
                gpu.alloc(gpu.MIB)
                os._exit(0)
            os.wait()
    """
    assert lab.run(lab.script(source), CUDACLEAN_STACKS="python").returncode == 0
    show()
    assert len(browser.texts("#processes tr")) == 200
    assert browser.texts(".kind") == ["leak"] * 200
    assert browser.texts(".legend span")[7:] == ["193 other processes"]
    assert frame(browser, "200 processes") == "200.0 MiB"


def test_incomplete_and_damaged_ledgers_are_named(lab, browser, show):
    source = "import gpu; gpu.start(); [gpu.alloc(512) for _ in range(4096)]"
    assert lab.run(["prlimit", "--fsize=65536", *lab.script(source)]).returncode == 0
    (whole,) = lab.ledgers.glob("*.ledger")
    (lab.ledgers / "cut.ledger").write_bytes(whole.read_bytes()[:3000])
    show()
    incomplete, damaged = browser.texts(".warning")
    assert ("1 ledger is incomplete" in incomplete, "cut.ledger" in damaged) == (True, True)
    assert browser.texts("#processes td")[5] == "2.0 MiB"


def test_no_ledgers(browser, show):
    assert "no ledgers" in show().stderr
    assert browser.texts("h2") == ["No ledgers were found", "Findings"]
    library = browser.evaluate("document.scripts[1].text")
    assert library.count("THIS SOFTWARE IS PROVIDED") >= library.count("// https://d3js.org") > 0


def test_json_and_bad_usage(lab):
    running = spike(lab)
    (process,) = json.loads(lab.cudaclean("report", "--json").stdout)["processes"]
    assert (process["pid"], process["peak_bytes"]) == (running.pid, 32 * MIB)

    page = lab.folder / "old.html"
    page.write_text("old")
    for words, cause in (
        ([], "-o report.html"),
        (["-o", page, "--pid", os.getpid()], "has no ledger"),
        (["-o", lab.folder / "missing/new.html"], "missing/new.html"),
    ):
        result = lab.cudaclean("report", *words)
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
    assert page.read_text() == "old"


def test_marks_are_drawn_as_text(lab, browser, show):
    code = "import ctypes, gpu; gpu.start(); gpu.alloc(1); ctypes.CDLL(None).cudaclean_mark(b'<i>')"
    assert lab.run(lab.script(code)).returncode == 0
    show()
    assert browser.texts("#timelines .mark text") == ["<i>"]
