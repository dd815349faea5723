"""cudaclean, PyTorch's memory snapshot and its MemTracker, on the same programs."""

import json
import statistics

from goals.tensors import MODELS
from lab import MIB, ROOT, TORCH_PYTHON
from measure import PROGRAMS, Row, output_of

ROUNDS = 7
ROLES = {"weights": ("Parameter", "Buffer"), "optimizer": ("Optstate",)}


def train(lab, model, tool):
    settings = {"frameworks": True, "PYTHONPATH": ROOT / "tests/gpu/programs"}
    argv = [TORCH_PYTHON, PROGRAMS / "compared.py", model, tool]
    return json.loads(output_of(lab, argv, shim=tool == "cudaclean", **settings))


def rows(lab):
    tools = ("none", "cudaclean", "snapshot", "memtracker")
    for model, name in MODELS.items():
        rounds = [{tool: train(lab, model, tool) for tool in tools} for _ in range(ROUNDS)]
        for tool in tools[1:]:
            ratios = [one[tool]["seconds"] / one["none"]["seconds"] for one in rounds]
            detail = f"{min(ratios):.2f} to {max(ratios):.2f}"
            yield Row(f"{name}: a step under {tool}", statistics.median(ratios), None, detail)
        last = rounds[-1]
        ours = lab.process(last["cudaclean"]["pid"])["tensors"]
        figures = [(f"peak, to {t}'s", ours["peak_bytes"], last[t]["peak"]) for t in tools[2:]]
        for role, kinds in ROLES.items():
            theirs = sum(last["memtracker"]["roles"][kind] for kind in kinds)
            figures.append(
                (f"{role}, to memtracker's", ours["roles"][role]["bytes_at_peak"], theirs)
            )
        for what, one, other in figures:
            detail = f"{one / MIB:.1f} MiB; {other / MIB:.1f} MiB"
            yield Row(f"{name}: cudaclean's {what}", one / other, None, detail)
