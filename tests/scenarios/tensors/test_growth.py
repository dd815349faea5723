"""How a line that keeps its tensors is told of, and what silences it."""

import json
import re
import signal

import pytest
from lab import MIB, line_of
from test_pool_seam import POOL, script

LEAK = """
    import time
    pool = Pool(); gpu.start(); pool.reserve(400 * MIB)
    def step():
        pool.report(*(batch := block(4 * MIB)))
        pool.report(*block(MIB))  # keeps
        pool.report(*freeing(batch))
    for _ in range(40):
        step(), time.sleep(0.005)
"""


def check(lab, *options, then=""):
    result = lab.cudaclean("check", "--json", *options, "--", *script(lab, LEAK, then), **POOL)
    return result.returncode, json.loads(result.stdout)


def test_a_finding_has_the_line_its_text_the_amount_and_the_rate(lab):
    result = lab.cudaclean("check", "--junit", "out.xml", "--", *script(lab, LEAK), **POOL)
    place = f"job.py:{line_of(lab.folder / 'job.py', '# keeps')}"
    first, evidence, fix, *_ = result.stdout.splitlines()
    assert result.returncode == 1
    assert re.match(rf"growth: \S+{place} keeps 40 tensors \(40.0 MiB\).* by 1.0 MiB a step", first)
    assert evidence.endswith(f"{place}   pool.report(*block(MIB))  # keeps")
    assert fix.startswith("  Fix: ")
    assert "pool.report(*block(MIB))" in (lab.folder / "out.xml").read_text()


@pytest.mark.parametrize(
    ("then", "status"),
    [("time.sleep(2)", 1), ("1 / 0", 1), ("os.kill(os.getpid(), 9)", 137), ("os.abort()", 134)],
)
def test_a_pause_or_a_crash_does_not_hide_it(lab, then, status):
    found, report = check(lab, then=then)
    assert (found, [(one["kind"], one["count"]) for one in report["findings"]]) == (
        status,
        [("growth", 40)],
    )


@pytest.mark.parametrize(
    ("options", "status"),
    [
        (["--min-growth", "40MiB"], 1),
        (["--min-growth", "41 mb"], 0),
        (["--warm-up", "1h"], 0),
        (["--warm-up", "20ms"], 1),
    ],
)
def test_options_set_what_fails(lab, options, status):
    assert check(lab, *options)[0] == status


@pytest.mark.parametrize(("pattern", "status"), [("^step$", 0), ("libc10_cuda", 0), ("other", 1)])
def test_a_suppression_may_name_the_line_or_the_pools_binary(lab, pattern, status):
    (lab.folder / "known").write_text(f"leak:{pattern}\n")
    found, report = check(lab, "--suppressions", "known")
    assert (found, len(report["unused_suppressions"])) == (status, status)


def test_a_baseline_accepts_the_same_growth_and_no_other(lab):
    assert check(lab, "--save-baseline", "base.json")[0] == 0
    assert check(lab, "--baseline", "base.json")[0] == 0
    elsewhere = "for _ in range(400): pool.report(*block(512))"
    status, report = check(lab, "--baseline", "base.json", then=elsewhere)
    assert (status, [one["function"] for one in report["findings"]]) == (1, ["<module>"])


def test_the_inspector_says_when_the_gpu_will_be_full_and_still_names_the_line_after_sigkill(lab):
    job = lab.start(script(lab, LEAK, "gpu.say(), input()"), **POOL)
    job.line()
    (finding,) = lab.inspect()["findings"]
    room = lab.inspect()["gpus"][0]["free_bytes"] + 400 * MIB - 44 * MIB
    assert finding["seconds_to_full"] == pytest.approx(room / finding["bytes_per_second"])
    assert re.search(r"number is rising.*cuda:0 is full in \d+", finding["message"])

    job.end(signal.SIGKILL)
    (finding,) = lab.inspect("--pid", job.pid)["findings"]
    line = line_of(lab.folder / "job.py", "# keeps")
    assert (finding["line"], finding["count"], finding["seconds_to_full"]) == (line, 40, None)
    trend = max((site["trend"] for site in lab.process(job.pid)["tensors"]["sites"]), key=len)
    assert [(point["step"], point["count"]) for point in (trend[0], trend[-1])] == [
        (2, 1),
        (40, 39),
    ]
    shown = lab.cudaclean("inspect", "--pid", job.pid).stdout
    assert "40.0 MiB in 40 tensors, of 400.0 MiB reserved; peak 44.0 MiB" in shown
    assert "libc10_cuda" not in shown
    assert "libc10_cuda" in lab.cudaclean("inspect", "--native", "--pid", job.pid).stdout


def test_the_text_of_a_file_that_has_changed_is_not_shown(lab):
    command = script(lab, LEAK)
    pid = lab.run(command, **POOL).pid
    (lab.folder / "job.py").write_text("edited\n" * 100)
    assert lab.inspect("--pid", pid)["findings"][0]["source"] is None


def test_installed_packages_are_folded_by_name(lab):
    package = lab.folder / "site-packages/trainers"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("def fit(make, block):\n    make(*block(512))\n")
    code = """
        import sys; sys.path.append(os.path.abspath("site-packages")); import trainers
        pool = Pool(); gpu.start()
        trainers.fit(pool.report, block)
    """
    shown = lab.cudaclean("inspect", "--pid", lab.run(script(lab, code), **POOL).pid).stdout
    assert (
        "trainers.fit(pool.report, block)\n      through 1 frame of trainers, at __init__.py:2"
        in shown
    )
