"""What changed at the peak: `diff`, and `check` above its baseline."""

import json
import shutil
import sys
from xml.etree import ElementTree

import pytest
from lab import BUILD, MIB, PROGRAMS, ROOT, TORCH_PYTHON, line_of, program

FIXTURES = ROOT / "tests/compatibility"
POOL = {"POOL_FOLDER": BUILD / "tests"}
# Each buffer is taken by the line that names it, and all are freed at the end.
JOB = """
import atexit, ctypes, gpu, sys
take = gpu.cuda.cuMemAlloc_v2
def mib(size):
    address = ctypes.c_uint64()
    atexit.register(gpu.free, address)
    return ctypes.byref(address), ctypes.c_size_t(size << 20)
def build():
    weights = take(*mib(100))
def step():
    batch = take(*mib(32))
    take(*mib(4))
    take(*mib(4))
gpu.start(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
build()
step()
"""
BUILD_FUNCTION = "def build():\n    weights = take(*mib(100))\n"
LARGER = JOB.replace("mib(32)", "mib(64)")
WITH_CACHE = JOB.replace("    batch =", "    cache = take(*mib(10))\n    batch =")
# The later program, and each change with the text of its line.
EDITS = {
    "lines-above": ("\n#\n#" + JOB, []),
    "new-line": ("\n#" + WITH_CACHE, [("cache = take(*mib(10))", 10)]),
    "in-place": ("\n#" + LARGER, [("batch = take(*mib(64))", 32)]),
    "moved-function": (
        LARGER.replace(BUILD_FUNCTION, "").replace("gpu.start", BUILD_FUNCTION + "gpu.start"),
        [("batch = take(*mib(64))", 32)],
    ),
    "one-of-two-identical": (
        "\n#" + JOB.replace("(4))\ngpu.start", "(6))\ngpu.start"),
        [("take(*mib(6))", 2)],
    ),
    "removed": (JOB.replace("    batch = take(*mib(32))\n", ""), [("batch = take(*mib(32))", -32)]),
}


def save(lab, name, command, option="--json-out", **settings):
    result = lab.cudaclean("check", option, name, "--", *command, **settings)
    assert result.returncode == 0, result.stdout + result.stderr
    return name


def diff(lab, a, b):
    result = lab.cudaclean("diff", "--json", a, b)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def changes(found, field="source"):
    return [(line[field], line["change_bytes"] / MIB) for line in found["lines"]]


def above_baseline(lab, baseline, command, **settings):
    """The finding, and the text for a terminal."""
    words = ["--baseline", baseline, "--json-out", "now.json", "--junit", "now.xml", "--", *command]
    result = lab.cudaclean("check", *words, **settings)
    assert result.returncode == 1, result.stdout + result.stderr
    findings = json.loads((lab.folder / "now.json").read_text())["findings"]
    (finding,) = [one for one in findings if one["kind"] == "peak"]
    return finding, result.stdout


@pytest.mark.parametrize("name", ["job.py", "other/job.py", "other/copy.py"])
@pytest.mark.parametrize("edit", EDITS)
def test_only_lines_that_hold_more_or_less_are_listed(lab, edit, name):
    code, expected = EDITS[edit]
    (lab.folder / "other").mkdir()
    save(lab, "a.json", lab.script(JOB, "job.py"))
    found = diff(lab, "a.json", save(lab, "b.json", lab.script(code, name)))
    assert (found["schema"], changes(found), found["notes"]) == (1, expected, [])
    assert found["change_bytes"] == sum(size for _, size in expected) * MIB
    for line in found["lines"]:
        assert line["function"] == "step"
        if line["b_bytes"] > 0:
            assert line["file"] == str(lab.folder / name)
            assert line["line"] == line_of(line["file"], line["source"])


@pytest.mark.parametrize("edit", EDITS)
def test_two_pids_are_compared_although_the_file_was_edited_between_them(lab, edit):
    code, expected = EDITS[edit]
    a = lab.run(lab.script(JOB, "job.py"), CUDACLEAN_STACKS="all").pid
    b = lab.run(lab.script(code, "job.py"), CUDACLEAN_STACKS="all").pid
    found = diff(lab, a, b)
    assert changes(found) == [(text if size > 0 else None, size) for text, size in expected]
    (note,) = found["notes"]
    assert f"source files of pid {a} have changed" in note


def test_a_running_job_is_compared_with_a_baseline(lab):
    save(lab, "base.json", lab.script(JOB, "job.py"), "--save-baseline")
    job = lab.start(lab.script(LARGER + "gpu.say(); input()", "job.py"))
    job.line()
    shown = lab.cudaclean("diff", "base.json", job.pid).stdout
    number = line_of(lab.folder / "job.py", "mib(64))")
    assert " ".join(shown.split()) == (
        f"A: base.json B: pid {job.pid} A B CHANGE peak 140.0 MiB 172.0 MiB +32.0 MiB "
        "driver 140.0 MiB 172.0 MiB +32.0 MiB "
        f"+32.0 MiB step at {lab.folder}/job.py:{number} (32.0 MiB to 64.0 MiB) "
        "batch = take(*mib(64)) was: batch = take(*mib(32))"
    )


def test_check_names_the_line_that_grew_and_not_the_largest(lab):
    save(lab, "base.json", lab.script(JOB, "job.py"), "--save-baseline")
    finding, shown = above_baseline(lab, "base.json", lab.script(WITH_CACHE, "job.py"))
    number = line_of(lab.folder / "job.py", "mib(10))")
    assert (finding["line"], changes(finding["diff"], "line")) == (number, [(number, 10)])
    assert "cache = take" in shown and "weights =" not in shown
    failure = ElementTree.parse(lab.folder / "now.xml").find("testsuite/testcase/failure")
    assert f"10.0 MiB, from step at {lab.folder}/job.py:{number}" in failure.get("message")


def test_a_peak_that_moved_to_another_phase_is_said(lab):
    def job(size):
        last = f"early = mib(50); take(*early); gpu.free(early[0]._obj)\nlate = take(*mib({size}))"
        return lab.script(JOB.replace("atexit.register(gpu.free, address)", "") + last, "job.py")

    for size in (40, 70):
        save(lab, f"{size}.json", job(size), "--save-baseline")
    found = diff(lab, "40.json", "70.json")
    assert [size for _, size in changes(found)] == [70, -50]
    assert "the peak has moved to another part" in found["notes"][0]


def test_a_pool_that_only_reserves_more_blames_no_line(lab):
    code = (FIXTURES / "peak-lines/train.py.txt").read_text()
    save(lab, "base.json", lab.script(code, "train.py"), "--save-baseline", **POOL)
    roomy = lab.script(code.replace("64 * MIB", "84 * MIB"), "train.py")
    finding, shown = above_baseline(lab, "base.json", roomy, **POOL)
    assert "line" not in finding and "train.py" not in shown
    assert "No line holds more than in the baseline. The pools' unused memory grew by 20.0" in shown


def test_a_baseline_is_the_same_in_any_checkout_and_has_no_folder(lab):
    texts = []
    for checkout in ("one", "two/deeper"):
        for package in ("enc", "dec"):
            (lab.folder / checkout / package).mkdir(parents=True)
            code = "def make(take, mib): take(*mib(1))"
            lab.script(code, f"{checkout}/{package}/net.py")
        more = "import enc.net, dec.net; enc.net.make(take, mib); dec.net.make(take, mib)"
        save(lab, "base.json", lab.script(JOB + more, f"{checkout}/job.py"), "--save-baseline")
        texts.append((lab.folder / "base.json").read_text())
    files = [line["file"] for line in json.loads(texts[0])["at_peak"]["lines"]]
    assert files == ["dec/net.py", "enc/net.py", *["job.py"] * 4]
    assert texts[0] == texts[1] and len(texts[0]) < 1500


def test_a_peak_of_many_lines_keeps_the_largest(lab):
    many = "".join(f"take(mib(0)[0], ctypes.c_size_t({n} << 10))\n" for n in range(1, 301))
    save(lab, "base.json", lab.script(JOB + many, "job.py"), "--save-baseline")
    found = diff(lab, "base.json", save(lab, "b.json", lab.script(LARGER + many, "job.py")))
    assert changes(found) == [("batch = take(*mib(64))", 32)]
    assert "Only the 256 largest lines of base.json count." in found["notes"]
    save(lab, "few.json", lab.script(JOB, "job.py"))
    assert "237 more lines changed too" in lab.cudaclean("diff", "few.json", "base.json").stdout
    assert lab.cudaclean("diff", "--all", "few.json", "base.json").stdout.count("(0 to ") == 252


def test_a_native_helper_is_told_apart_by_its_callers(lab):
    save(lab, "base.json", [program("buffers"), 8], "--save-baseline")
    finding, shown = above_baseline(lab, "base.json", [program("buffers"), 24])
    (line,) = finding["diff"]["lines"]
    (part,) = line["parts"]
    assert line["line"] == line_of(PROGRAMS / "check/buffers.cpp", "// takes")
    assert (part["change_bytes"], "make_scratch" in part["caller"]) == (16 * MIB, True)
    assert "load_table" not in shown + json.dumps(finding["stack"])


def test_a_program_without_debug_information_is_compared_by_function(lab):
    assert lab.run(["strip", "-g", "-o", "bare", program("buffers")], shim=False).returncode == 0
    found = diff(lab, *(save(lab, f"{size}.json", ["./bare", size]) for size in (8, 24)))
    (line,) = found["lines"]
    assert (line["file"], line["line"]) == (str(lab.folder / "bare"), 0)
    assert (line["a_bytes"], line["b_bytes"], "take" in line["function"]) == (72 * MIB, 88 * MIB, 1)


def ranks(lab, *jobs):
    """Runs each program on its GPU, all at the same time."""
    commands = [
        [*lab.script(code + "gpu.say(); input()", f"rank{rank}.py"), str(device)]
        for rank, (code, device) in enumerate(jobs)
    ]
    launcher = f"""
        import subprocess
        ranks = [subprocess.Popen(one, stdin=-1, stdout=-1) for one in {commands}]
        [rank.stdout.readline() for rank in ranks]
        [rank.communicate(b"\\n") for rank in ranks]
    """
    return lab.script(launcher, "launch.py")


def test_of_ranks_on_their_own_gpus_the_highest_counts_and_any_two_can_be_compared(lab):
    save(lab, "a.json", ranks(lab, (JOB, 0), (JOB, 1)))
    save(lab, "b.json", ranks(lab, (JOB, 0), (WITH_CACHE, 1)))
    expected = [("cache = take(*mib(10))", 10)]
    assert changes(diff(lab, "a.json", "b.json")) == expected
    processes = json.loads((lab.folder / "b.json").read_text())["processes"]
    low, high = (f"b.json:{p['pid']}" for p in sorted(processes, key=lambda p: p["peak_bytes"]))
    assert changes(diff(lab, low, high)) == expected
    assert "it has no pid 1. Its processes are: " in lab.cudaclean("diff", low, "b.json:1").stderr


def test_processes_that_share_a_gpu_are_added_up_and_earlier_ones_are_not(lab):
    save(lab, "base.json", ranks(lab, (LARGER, 0), (JOB, 0)), "--save-baseline")
    early = " ".join(lab.script(JOB.replace("mib(100)", "mib(200)"), "early.py"))
    later = " ".join(ranks(lab, (LARGER, 0), (WITH_CACHE, 0)))
    finding, _ = above_baseline(lab, "base.json", ["sh", "-c", f"{early}; {later}"])
    assert changes(finding["diff"]) == [("cache = take(*mib(10))", 10)]
    assert (finding["file"], finding["diff"]["b"]["processes"]) == (str(lab.folder / "rank1.py"), 2)


def test_unseen_tensors_are_said(lab):
    job = lab.script((FIXTURES / "peak-lines/train.py.txt").read_text(), "train.py")
    save(lab, "a.json", job, **POOL)
    save(lab, "b.json", job, **POOL, CUDACLEAN_TENSORS="off")
    (note,) = diff(lab, "a.json", "b.json")["notes"]
    assert note.startswith("The tensors of b.json were not seen")


TRAINING = """
    import torch
    from torch import nn
    net = nn.Sequential(nn.Linear(512, 8192), nn.GELU(), nn.Linear(8192, 512)).to("cuda")
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for _ in range(6):
        inputs = torch.ones(2048, 512, device="cuda")
        net(inputs).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
"""


@pytest.mark.torch
def test_pytorch_by_line_role_and_module(lab):
    def job(code):
        return [TORCH_PYTHON, lab.script(code, "train.py")[1]]

    save(lab, "base.json", job(TRAINING), "--save-baseline", frameworks=True)
    table = '    table = torch.zeros(6 << 20, device="cuda")\n    for _'
    edited = job(TRAINING.replace("    for _", table))
    finding, _ = above_baseline(lab, "base.json", edited, frameworks=True)
    assert changes(finding["diff"]) == [('table = torch.zeros(6 << 20, device="cuda")', 24)]
    assert finding["source"].startswith("table =")

    save(lab, "b.json", job(TRAINING.replace("2048", "4096")), frameworks=True)
    found = diff(lab, "base.json", "b.json")
    step, inputs = found["lines"]
    assert (inputs["change_bytes"], inputs["in_a"]["line"]) == (4 * MIB, inputs["line"])
    by_module = {part.get("module"): part["change_bytes"] for part in step["parts"]}
    assert by_module["Linear"] == 2048 * 8192 * 4
    assert found["roles"]["weights"]["change_bytes"] == 0
    assert found["roles"]["activations"]["change_bytes"] >= 2 * 2048 * 8192 * 4


@pytest.mark.parametrize("name", ["baseline.json", "report.json"])
def test_the_stored_lines_still_open(lab, name):
    stored = FIXTURES / "peak-lines" / name
    code = (FIXTURES / "peak-lines/train.py.txt").read_text()
    save(lab, "same.json", lab.script(code, "train.py"), **POOL)
    same = diff(lab, stored, "same.json")
    assert (same["lines"], same["notes"], same["a"]["peak_bytes"]) == ([], [], 66 * MIB)
    roles = {role: sizes["a_bytes"] / MIB for role, sizes in same["roles"].items()}
    assert (roles["other"], roles["driver"], roles["unused"]) == (40, 2, 24)
    larger = "#\n" + code.replace("step(8)", "step(48)").replace("64 * MIB", "128 * MIB")
    finding, _ = above_baseline(lab, stored, lab.script(larger, "train.py"), **POOL)
    assert (finding["function"], changes(finding["diff"], "function")) == ("step", [("step", 40)])


@pytest.mark.parametrize("name", ["baseline.json", "report.json"])
def test_a_file_without_lines_gives_its_peak_and_blames_no_line(lab, name):
    old = FIXTURES / "0.1" / name
    finding, shown = above_baseline(lab, old, lab.script(JOB, "job.py"))
    assert "stack" not in finding and "job.py" not in shown
    assert "save it again with --save-baseline" in shown
    found = diff(lab, old, "now.json")
    assert (found["change_bytes"], found["lines"], found["roles"]) == (132 * MIB, [], None)
    assert found["notes"][0].startswith(f"An earlier release wrote {old}")
    assert "No line holds" not in lab.cudaclean("diff", old, "now.json").stdout


SAVED_AS = {
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "sorted": lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_read_alike_however_saved(lab, form):
    stored = FIXTURES / "peak-lines/baseline.json"
    (lab.folder / "a:1").write_bytes(SAVED_AS[form](stored.read_text().replace("33554432}", "0}")))
    assert changes(diff(lab, "a:1", stored)) == [("pool.report(*block(32 * MIB))", 32)]


def test_text_from_files_cannot_reach_the_terminal(lab):
    stored = json.loads((FIXTURES / "peak-lines/baseline.json").read_text())
    odd = "\x1b[2J\n"
    part = {"role": "weights", "module": odd, "bytes": 1}
    stored["at_peak"]["lines"] = [dict(file=odd, line=1, function=odd, source=odd, parts=[part])]
    (lab.folder / odd).write_text(json.dumps(stored))
    shown = lab.cudaclean("diff", FIXTURES / "peak-lines/baseline.json", odd).stdout
    assert "\x1b" not in shown and shown.count("\\x1b[2J\\x0a") == 5


def test_a_line_that_is_not_utf_8_is_still_the_same_line(lab):
    code = "# coding: latin-1" + JOB.replace("batch", "größe")
    (lab.folder / "job.py").write_bytes(code.encode("latin-1"))
    save(lab, "base.json", [sys.executable, "job.py"], "--save-baseline")
    (lab.folder / "job.py").write_bytes(code.replace("(32)", "(33)").encode("latin-1"))
    (line,) = diff(lab, "base.json", lab.run([sys.executable, "job.py"]).pid)["lines"]
    assert (line["change_bytes"], line["in_a"]["line"]) == (MIB, line["line"])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["good"], "name two runs"),
        (["good", "absent.json"], "cannot read absent.json"),
        (["good", "4194305"], "pid 4194305 has no ledger. To list"),
        (["good", "4194306"], "write ./4194306"),
        (["good", "good:7"], "a baseline has no PIDs"),
        (["good", "junit"], "junit:1: this is not valid JSON. Give a report from check --json-out"),
        (["bad", "good"], 'bad:21: "line" must be a whole number'),
    ],
)
def test_a_mistake_is_named(lab, words, cause):
    good = shutil.copy(FIXTURES / "peak-lines/baseline.json", lab.folder / "good")
    shutil.copy(good, lab.folder / "4194306")
    (lab.folder / "junit").write_text("<testsuites/>")
    (lab.folder / "bad").write_text(good.read_text().replace('"line":11', '"line":"11"'))
    result = lab.cudaclean("diff", *words)
    assert (result.returncode, result.stdout) == (2, "") and cause in result.stderr, result.stderr
