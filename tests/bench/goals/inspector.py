"""The inspector beside fuser, on the same device files."""

from lab import INSPECT, program
from measure import Row, seconds_of, side_by_side


def rows(lab):
    crowd = "for _ in $(seq 992); do sleep 600 & done; echo ready; wait"
    jobs = [lab.start(["sh", "-c", crowd], shim=False)]
    jobs += [lab.start([program("two_sites")]) for _ in range(8)]
    for job in jobs:
        job.line()
    assert len(lab.inspect()["holders"]) == 8
    env = lab.env(shim=False)
    devices = sorted(lab.sim.folder.glob("nvidia*"))
    ours, theirs = side_by_side(
        21, lambda: seconds_of([INSPECT], env), lambda: seconds_of(["fuser", *devices], env)
    )
    detail = f"{ours * 1e3:.0f} ms; fuser {theirs * 1e3:.0f} ms"
    yield Row("The inspector with 1,000 processes, to `fuser`", ours / theirs, 1.5, detail)
