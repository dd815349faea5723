"""What each release wrote opens whole in this one. Never rewrite an old fixture."""

import json
import shutil
import sys

import pytest
from lab import INSPECT, ROOT

RELEASES = sorted((ROOT / "tests/compatibility").iterdir())
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)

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


def test_its_ledger_reads_the_same(lab, release):
    lab.ledgers.mkdir()
    shutil.copy(release / "job.ledger", lab.ledgers)
    old = json.loads((release / "process.json").read_text())
    # A PID from another boot is taken only if no process here has it.
    alone = ["unshare", "-rpf", "--mount-proc", INSPECT, "--json", "--pid", old["pid"]]
    (new,) = json.loads(lab.run(alone, shim=False).stdout)["processes"]
    assert_contains(new, old)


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
