"""What seeing tensors costs a PyTorch job on the simulated driver, and what it costs to look."""

import random
import statistics

from lab import CUDACLEAN, ROOT, TORCH_PYTHON
from measure import PROGRAMS, RELEASED, Row, output_of, seconds_of, side_by_side

PAIRS, TURNS = 5, 40
MODELS = {"encoder": "`nn.TransformerEncoder`", "gpt2": "transformers' GPT-2"}


def take(job, measure):
    job.tell(measure)
    return float(job.line())


def pair_of_jobs(lab, shim_first):
    """A tensor's life by whether the job has the shim, and the rest as seen to unseen."""
    argv = [TORCH_PYTHON, PROGRAMS / "tensor_turns.py"]
    settings = {"frameworks": True, "PYTHONPATH": ROOT / "tests/gpu/programs"}
    jobs = {s: lab.start(argv, shim=s, **settings) for s in (shim_first, not shim_first)}
    keys = [("plain", True), ("plain", False), ("recorded", False), ("traced", False)]
    measures = [lambda key=key: take(jobs[key[1]], key[0]) for key in keys]
    medians = dict(zip(keys, side_by_side(TURNS, *measures)))
    rounds = {"threads 1": TURNS, "threads 4": TURNS}
    for what, count in {**rounds, **{f"step {model}": 40 * TURNS for model in MODELS}}.items():
        # Steps differ in a short cycle, so any fixed order would favour one side.
        both = [what, f"unseen {what}"]
        turns = [{m: take(jobs[True], m) for m in random.sample(both, 2)} for _ in range(count)]
        medians[what] = statistics.median(turn[both[0]] / turn[both[1]] for turn in turns)
        medians[what, "seconds"] = statistics.median(turn[both[1]] for turn in turns)
    for job in jobs.values():
        job.stdin.close()
        job.end()
    return medians


def in_the_job(lab):
    # Two processes differ by chance, so each figure is the median of several pairs.
    pairs = [pair_of_jobs(lab, turn % 2 == 0) for turn in range(PAIRS)]

    def median(figure):
        return statistics.median(map(figure, pairs))

    ours = median(lambda m: m["plain", True] - m["plain", False])
    for measure, name, goal in (("recorded", "lightest", 0.25), ("traced", "default", 0.1)):
        theirs = median(lambda m, measure=measure: m[measure, False] - m["plain", False])
        what = f"Added to a tensor's life at 30 frames, to PyTorch's {name} recorder"
        yield Row(what, ours / theirs, goal, f"{ours * 1e9:.0f} ns; {theirs * 1e9:.0f} ns")

    for model, name in MODELS.items():
        ratios = sorted(medians[f"step {model}"] for medians in pairs)
        seconds = statistics.median(medians[f"step {model}", "seconds"] for medians in pairs)
        detail = f"of {seconds * 1e3:.1f} ms; {ratios[0]:.3f} to {ratios[-1]:.3f}"
        yield Row(f"A step of {name}", statistics.median(ratios), 1.03, detail)

    # Taking turns at the GIL costs four threads far more than the shim does, so that is left out.
    one, four = (median(lambda m, count=count: m[f"threads {count}"]) for count in (1, 4))
    detail = f"{four:.2f} and {one:.2f} times PyTorch's own"
    yield Row("A tensor on each of four threads, to one", four / one, 1.3, detail)


def looking(lab):
    leak = """
        import torch
        model = torch.nn.TransformerEncoderLayer(256, 4, batch_first=True).cuda()
        kept = []
        while True:
            kept.append(model(torch.randn(16, 256, 256, device="cuda")))
            kept[-1].sum().backward()
    """
    pid = lab.run([TORCH_PYTHON, lab.script(leak)[1]], frameworks=True).pid
    env = lab.env(shim=False)
    for command in ("inspect", "oom"):
        runs = [
            [program, command, "--pid", pid] for program in (CUDACLEAN, RELEASED / "bin/cudaclean")
        ]
        ours, theirs = side_by_side(5, *(lambda argv=argv: seconds_of(argv, env) for argv in runs))
        detail = f"{ours * 1e3:.0f} ms; {theirs * 1e3:.0f} ms"
        yield Row(f"`{command} --pid` on a PyTorch job, to release 0.1", ours / theirs, 0.1, detail)


def scale(lab):
    def file_bytes(steps):
        job = f"""
            import torch
            model = torch.nn.TransformerEncoderLayer(64, 4).cuda()
            losses = []
            for _ in range({steps}):
                losses.append(model(torch.randn(8, 8, 64, device="cuda")).sum())
                losses[-1].backward()
        """
        pid = lab.run([TORCH_PYTHON, lab.script(job)[1]], frameworks=True).pid
        files = [*lab.ledgers.glob(f"{pid}-*"), *lab.history.rglob(f"{pid}-*")]
        return sum(-(-file.stat().st_size // 4096) * 4096 for file in files)

    short, long = file_bytes(200), file_bytes(2000)
    yield Row(
        "The ledger, tensor file and history after ten times the steps",
        long / short,
        1,
        f"{long} bytes",
    )

    def added(count):
        argv = [TORCH_PYTHON, PROGRAMS / "many_tensors.py", count]
        plain, ours = (
            [float(word) for word in output_of(lab, argv, shim=shim, frameworks=True).split()]
            for shim in (False, True)
        )
        return ours[0] / plain[0], (ours[1] - plain[1]) / count

    (few_time, few_bytes), (many_time, many_bytes) = added(100_000), added(1_000_000)
    detail = f"{many_time:.2f} and {few_time:.2f} times PyTorch's own"
    yield Row(
        "Time for each of 1,000,000 live tensors, to 100,000", many_time / few_time, 1.3, detail
    )
    detail = f"{many_bytes:.0f} bytes; {few_bytes:.0f} bytes"
    yield Row("The shim's memory for each, likewise", many_bytes / few_bytes, 1.3, detail)


def rows(lab):
    yield from in_the_job(lab)
    yield from looking(lab)
    yield from scale(lab)
