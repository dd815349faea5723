"""What the searches for keepers add to `check` on a Trainer job, on the simulated driver."""

import time

from lab import TORCH_PYTHON
from measure import PROGRAMS, Row, side_by_side

SECONDS = 30
OFFLINE = {"HF_HUB_OFFLINE": 1, "HF_HUB_DISABLE_TELEMETRY": 1, "CUDA_VISIBLE_DEVICES": 0}


def seconds_of_check(lab, steps, kind, keepers):
    words = ["check", "--", TORCH_PYTHON, PROGRAMS / "trainer_steps.py", steps, kind]
    started = time.perf_counter()
    result = lab.cudaclean(
        *words, timeout=600, frameworks=True, CUDACLEAN_KEEPERS=keepers, **OFFLINE
    )
    assert result.returncode == (kind == "leaks"), result.stderr
    assert ("`kept`" in result.stdout) == (kind == "leaks" and keepers == "auto"), result.stdout
    return time.perf_counter() - started


def rows(lab):
    seconds_of_check(lab, 1, "healthy", "off")  # which brings the libraries into memory
    short, long = (seconds_of_check(lab, steps, "healthy", "off") for steps in (10, 2010))
    steps = int(10 + 2000 * (SECONDS - short) / (long - short))
    for kind in ("healthy", "leaks"):
        measures = [
            lambda kind=kind, keepers=keepers: seconds_of_check(lab, steps, kind, keepers)
            for keepers in ("auto", "off")
        ]
        on, off = side_by_side(5, *measures)
        what = f"`check` on a Trainer job that {'leaks' if kind == 'leaks' else 'is healthy'}"
        yield Row(f"{what}, to that with no search", on / off, 1.1, f"{on:.1f} s; {off:.1f} s")
