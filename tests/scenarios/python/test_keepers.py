"""The path to a tensor that is kept."""

import pytest
from lab import MIB, TORCH_PYTHON, line_of
from test_python_api import run

pytestmark = pytest.mark.torch

WAYS = """
    import collections, functools, logging, torch
    def make():
        return torch.ones(1 << 18, device="cuda")
    class Trainer:
        history = None
        shared = []
        def __getattr__(self, name):
            raise SystemExit("the search ran the program's code")
    class Slotted:
        __slots__ = ("best",)
    trainer, slotted, queue = Trainer(), Slotted(), collections.deque()
    trainer.history = {"loss": []}
    model = torch.nn.Sequential(torch.nn.Linear(8, 8)).cuda()
    weight = make().requires_grad_()
    cached = functools.lru_cache(None)(lambda key: make())
    def remembering():
        seen = []
        return lambda: seen.append(make())
    hook = remembering()
    def found(action):
        try:
            with cudaclean.assert_no_leaks():
                action()
        except cudaclean.LeakError as error:
            return [(site.bytes, *site.kept_by) for site in error.sites]
    def in_a_local():
        outputs = []
        result = found(lambda: outputs.append(make()))
        before = torch.cuda.memory_allocated()
        del outputs
        return result, before - torch.cuda.memory_allocated()
    tell(
        found(lambda: trainer.history["loss"].extend([make(), make()])),
        found(lambda: setattr(slotted, "best", make()[:1])),
        found(lambda: queue.extend({"logits": make()} for _ in range(2))),
        found(lambda: Trainer.shared.append(make())),
        found(lambda: model[0].register_buffer("mask", make())),
        found(lambda: cached(1)),
        found(lambda: hook()),
        found(lambda: setattr(logging, "stowaway", make())),
        found(lambda: weight.sum().backward()),
        found(lambda: globals().update(total=(weight * make()).sum())),
        in_a_local(),
    )
"""


def test_a_leak_names_the_path_however_it_is_kept(lab):
    told, _ = run(lab, WAYS, TORCH_PYTHON, frameworks=True)
    assert told == [
        [[2 * MIB, 'trainer.history["loss"]']],
        [[MIB, "slotted.best"]],
        [[2 * MIB, 'queue[*]["logits"]']],
        [[MIB, "Trainer.shared[0]"]],
        [[MIB, "model[0].mask"]],
        [[MIB, "cached[1]"]],
        [[MIB, "hook.<closure>.seen[0]"]],
        [[MIB, "logging.stowaway"]],
        [[MIB, "weight.grad"]],
        [[MIB, "the autograd graph of total"], [512, "total"]],
        [[[MIB, "outputs[0]"]], MIB],
    ]


def test_free_and_snapshot_show_tensors_and_count_what_a_view_pins(lab):
    code = """
        import torch, types
        run = types.SimpleNamespace()
        run.first = torch.empty(30 << 20, dtype=torch.uint8, device="cuda")[:4]  # makes
        alias = run.first
        freed, now = cudaclean.free(), cudaclean.snapshot()
        tell(freed.variables, str(freed), now.tensor_bytes, str(now))
    """
    (variables, freed, size, snapshot), _ = run(lab, code, TORCH_PYTHON, frameworks=True)
    line = (
        f"30.0 MiB in 1 tensor at {lab.folder}/job.py:{line_of(lab.folder / 'job.py', '# makes')}"
    )
    assert (variables, size) == ({"run": 30 * MIB, "alias": 30 * MIB}, 30 * MIB)
    assert freed.splitlines()[1] == f"  {line} in <module>, kept by alias"
    assert snapshot.splitlines()[1:] == [f"  {line} in <module>"]


def test_a_snapshot_has_the_roles(lab):
    code = """
        import torch
        model = torch.nn.Linear(512, 512, bias=False, device="cuda")
        model(torch.ones(8, 512, device="cuda")).sum().backward()
        now = cudaclean.snapshot()
        tell({role: one.live_bytes for role, one in now.roles.items() if one.live_bytes}, str(now))
    """
    (roles, text), _ = run(lab, code, TORCH_PYTHON, frameworks=True, CUDASIM_PAUSE_AT_EXIT=1)
    assert roles == {"weights": MIB, "gradients": MIB}
    assert text.splitlines()[1] == "  weights 1.0 MiB   gradients 1.0 MiB"
