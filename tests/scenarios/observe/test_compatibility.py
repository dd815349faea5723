"""What each release wrote opens whole in this one. Never rewrite an old fixture."""

import json
import os
import pwd
import shutil
import sys

import pytest
from lab import BUILD, INSPECT, ROOT
from programs.history import exported, jobs

FIXTURES = ROOT / "tests/compatibility"


@pytest.fixture(params=sorted(FIXTURES.glob("[0-9]*")), ids=lambda path: path.name)
def release(request):
    return request.param


# These depend on the machine that reads, not on the file.
OF_THE_READER = {"ledger", "foreign_namespace"}
OF_THE_BINARIES = {"function", "file", "line", "inlined", "changed"}


def assert_contains(new, old, where="top"):
    """Later releases may add fields, but keep all the old ones."""
    if isinstance(old, dict):
        skipped = OF_THE_READER | (OF_THE_BINARIES if old.get("language") == "native" else set())
        for name in old.keys() - skipped:
            assert_contains(new[name], old[name], f"{where}.{name}")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for index, pair in enumerate(zip(new, old)):
            assert_contains(*pair, f"{where}[{index}]")
    else:
        assert new == old, where


def check(lab, release, *options):
    shutil.copy(release / "train.py.txt", lab.folder / "train.py")
    result = lab.cudaclean("check", "--json", *options, "--", sys.executable, "train.py")
    return result.returncode, json.loads(result.stdout)


def read_again(lab, folder):
    """What the inspector says now, and what it said then."""
    lab.ledgers.mkdir()
    for file in folder.glob("job.*"):
        shutil.copy(file, lab.ledgers)
    old = json.loads((folder / "process.json").read_text())
    # A PID from another boot is taken only if no process here has it.
    alone = ["unshare", "-rpf", "--mount-proc", INSPECT, "--json", "--pid", old["pid"]]
    return json.loads(lab.run(alone, shim=False).stdout), old


def test_its_ledger_reads_the_same(lab, release):
    seen, old = read_again(lab, release)
    (new,) = seen["processes"]
    assert_contains(new, old)
    assert new["tensors"] is None


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("tensors-*")), ids=lambda path: path.name)
def test_a_tensor_file_reads_the_same(lab, folder):
    seen, old = read_again(lab, folder)
    assert_contains({**seen["processes"][0], "findings": seen["findings"]}, old)


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("history-*")), ids=lambda path: path.name)
def test_a_history_and_its_events_read_the_same(lab, folder):
    shutil.copytree(folder, lab.history)
    user = json.dumps(pwd.getpwuid(os.geteuid()).pw_name)  # the owner of the copy
    old = json.loads((folder / "said.json").read_text().replace('"root"', user))
    assert_contains(jobs(lab), old["jobs"])
    assert_contains(exported(lab), old["snapshot"])
    assert old["jobs"][0]["reason"] in lab.cudaclean("oom").stdout


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("tensors-*")), ids=lambda path: path.name)
def test_a_tensor_file_with_no_ring_is_listed_and_exported_as_sums(lab, folder):
    _, old = read_again(lab, folder)
    assert [one["pid"] for one in jobs(lab)] == [old["pid"]]
    words = ["export", "--pid", old["pid"], "-o", "out", "--format"]
    assert "an earlier release" in lab.cudaclean(*words, "pytorch").stderr
    assert lab.cudaclean(*words, "pprof").returncode == 0
    assert b"inuse_space" in (lab.folder / "out").read_bytes()


@pytest.mark.parametrize(("size", "status"), [("2 << 20", 0), ("3 << 20", 1)])
def test_a_baseline_of_segments_accepts_their_tensors_and_no_more(lab, size, status):
    """Release 0.1 named grow(), which asks for the segments, where keep() leaks."""
    job = lab.script(
        (FIXTURES / "0.1/pool.py.txt").read_text().replace("2 << 20", size), "train.py"
    )
    words = ["--json", "--baseline", FIXTURES / "0.1/pool_baseline.json", "--", *job]
    result = lab.cudaclean("check", *words, POOL_FOLDER=BUILD / "tests")
    found = json.loads(result.stdout)["findings" if status else "known"]
    assert (result.returncode, [one["function"] for one in found]) == (status, ["keep"])


@pytest.mark.parametrize(
    ("option", "name"),
    [
        ("--baseline", "baseline.json"),
        ("--baseline", "report.json"),
        ("--suppressions", "known.supp"),
    ],
)
def test_its_files_still_mean_the_same(lab, release, option, name):
    status, report = check(lab, release, option, release / name)
    left = [finding["function"] for finding in report["findings"]]
    assert (status, left) == ((0, []) if option == "--baseline" else (1, ["leak"]))


def test_a_report_still_has_its_fields(lab, release):
    old, new = json.loads((release / "report.json").read_text()), check(lab, release)[1]
    assert old.keys() <= new.keys()
    for name in ("findings", "processes"):
        assert old[name][0].keys() <= new[name][0].keys()
    assert [(f["key"], f["bytes"]) for f in new["findings"]] == [
        (f["key"], f["bytes"]) for f in old["findings"]
    ]
