"""What the history costs a job at its exit, and how listing it scales."""

import json
import shutil
import sys

from lab import CUDACLEAN
from measure import Row, seconds_of, side_by_side

JOB = [sys.executable, "-S", "-c", "import gpu; gpu.start(); gpu.alloc(1)"]


def filled(lab, count):
    """Copies of a real entry, a second apart."""
    (file,) = lab.history.glob("*.json")
    entry, folder = json.loads(file.read_text()), lab.folder / f"history{count}"
    folder.mkdir()
    for pid in range(1, count + 1):
        times = {name: entry[name] - pid * 10**9 for name in ("started_ns", "seen_ns")}
        (folder / f"{pid}-1.json").write_text(json.dumps({**entry, **times, "pid": pid}))
    return folder


def rows(lab):
    assert lab.run(JOB).returncode == 0
    shutil.rmtree(lab.ledgers)
    folders = [filled(lab, count) for count in (10_000, 1_000)]
    for words in (["history"], ["history", "--json"]):
        envs = [lab.env(shim=False, CUDACLEAN_HISTORY=folder) for folder in folders]
        argv = [CUDACLEAN, *words]
        many, few = side_by_side(9, *(lambda e=e, argv=argv: seconds_of(argv, e) for e in envs))
        detail = f"{many * 1e3:.0f} ms; {few * 1e3:.0f} ms"
        yield Row(f"`{' '.join(words)}` with 10,000 jobs, to 1,000", many / few, 12, detail)

    envs = [lab.env(CUDACLEAN_HISTORY=folder) for folder in (folders[0], "off")]
    kept, off = side_by_side(101, *(lambda env=env: seconds_of(JOB, env) for env in envs))
    detail = f"{kept * 1e3:.1f} ms; {off * 1e3:.1f} ms"
    yield Row("A job that only starts CUDA, with that history, to none", kept / off, None, detail)
