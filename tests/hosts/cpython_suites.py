"""Runs CPython's own tests without and with the shim, and compares them one by one."""

import argparse
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from lab import GIB, SHIM, Lab, program

SUITES = [
    "test_signal",
    "test_os",
    "test_threading",
    "test_subprocess",
    "test_ctypes",
    "test_multiprocessing_fork",
    "test_multiprocessing_spawn",
    "test_multiprocessing_forkserver",
]
LONGEST_SUITE = 1200  # seconds
UNNAMED = "unnamed"  # how CPython reports a test whose subtest failed
OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "skipped"}

Results = dict[str, str]


def read_results(path: Path) -> Results:
    results = {}
    for case in ElementTree.parse(path).iter("testcase"):
        if name := case.get("name"):
            found = {OUTCOMES[part.tag] for part in case if part.tag in OUTCOMES}
            results[name] = min(found, default="passed")
        else:
            results[f"{UNNAMED} {len(results)}"] = "failed"
    return results


def run(logs: Path, suite: str, shim: bool, only: "str | None" = None) -> Results:
    """Raises if the suite does not get to its end."""
    stem = logs / f"{only or suite}.{'with' if shim else 'without'}"
    report = Path(f"{stem}.xml")
    report.unlink(missing_ok=True)
    command = [sys.executable, "-m", "test", "-v", "--junit-xml", report, suite]
    command += ["--match", only] if only else []
    # Constructors run last to first, so the shim is ready when CUDA comes up.
    preloads = [program("libcuda_up.so")] + [str(SHIM)] * shim
    with tempfile.TemporaryDirectory() as folder, open(f"{stem}.log", "wb") as log:
        lab = Lab(Path(folder), gpus=[GIB])
        for path in (lab.folder, lab.sim.folder):  # some tests change user
            path.chmod(0o755)
        for path in lab.sim.folder.iterdir():
            path.chmod(0o666)
        try:
            streams = {"stdout": log, "stderr": subprocess.STDOUT}
            settings = {"LD_PRELOAD": ":".join(preloads), "CUDA_UP_IN": "python"}
            ended = lab.run(command, LONGEST_SUITE, streams, PYTHONPATH=None, **settings)
            if shim and not any(lab.ledgers.rglob(f"*{ended.pid}*")):
                raise RuntimeError(f"the shim did not track {suite}; see {log.name}")
        finally:
            lab.close()
    if not report.exists() or not (results := read_results(report)):
        raise RuntimeError(f"{suite} gave no results; see {stem}.log")
    return results


def counts(results: Results) -> str:
    found = Counter(results.values())
    return ", ".join(f"{found[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))


def compare(logs: Path, suite: str, without: Results, with_shim: Results) -> int:
    """Returns how many tests differ. Load upsets some, so those that differ run again alone."""
    print(f"{suite}: without: {counts(without)}; with: {counts(with_shim)}", flush=True)
    differing = 0
    for name in sorted(without.keys() | with_shim.keys()):
        first = [without.get(name), with_shim.get(name)]
        if first[0] != first[1] and not name.startswith(UNNAMED):  # its own name differs too
            again = [run(logs, suite, shim, name).get(name) for shim in (False, True)]
            differing += again[0] != again[1]
            print(f"  {name}: {first[0]} / {first[1]}; alone: {again[0]} / {again[1]}", flush=True)
    return differing


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, required=True)
    parser.add_argument("suites", nargs="*", default=SUITES)
    options = parser.parse_args()
    logs = options.logs.resolve()
    logs.mkdir(parents=True, exist_ok=True)
    # A run in the background would pass these on as ignored.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    with ThreadPoolExecutor(2 * len(options.suites)) as pool:  # they mostly sleep
        runs = {
            suite: [pool.submit(run, logs, suite, shim) for shim in (False, True)]
            for suite in options.suites
        }
        differing = sum(
            compare(logs, suite, without.result(), with_shim.result())
            for suite, (without, with_shim) in runs.items()
        )
    print(f"{differing} tests differ (simulated driver). Logs: {logs}")
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
