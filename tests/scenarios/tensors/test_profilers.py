"""PyTorch's own tools see the same with the shim as without."""

import json

import pytest
from lab import TORCH_PYTHON

JOB = """
    import json, torch
    from torch.profiler import ProfilerActivity, profile
    torch.cuda.memory._record_memory_history(stacks="python")
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU()).cuda()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        model(torch.ones(8, 64, device="cuda")).sum().backward()
        try:
            torch.empty(1 << 40, device="cuda")
        except torch.OutOfMemoryError:
            pass
    class Fails(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 2)
        backward = staticmethod(lambda context, slope: 1 / 0)
    try:
        Fails.apply(model(torch.ones(8, 64, device="cuda"))).sum().backward()
    except ZeroDivisionError:
        profiler.export_chrome_trace("trace.json")
    events = json.load(open("trace.json"))["traceEvents"]
    profiled = [(e["name"], e["args"]["Bytes"]) for e in events if "Bytes" in e.get("args", ())]
    recorded = [
        (one["action"], one["size"], [(frame["name"], frame["line"]) for frame in one["frames"]])
        for one in torch.cuda.memory._snapshot()["device_traces"][0]
        if not one["action"].startswith("free")  # two threads race to drop the graph that failed
    ]
    print(json.dumps([sorted(profiled), sorted(recorded)]))
"""


@pytest.mark.torch
def test_the_profiler_and_the_recorder_lose_nothing_and_exceptions_pass(lab):
    argv = [TORCH_PYTHON, lab.script(JOB)[1]]
    settings = {"frameworks": True, "CUDASIM_PAUSE_AT_EXIT": 1}
    plain, ours = (lab.run(argv, shim=shim, **settings) for shim in (False, True))
    assert (plain.returncode, ours.returncode) == (0, 0), ours.stderr
    profiled, recorded = json.loads(plain.stdout)
    assert {name for name, _ in profiled} == {"[memory]", "[OutOfMemory]"}
    assert json.loads(ours.stdout) == [profiled, recorded]
    assert lab.process(ours.pid)["tensors"]["live_count"] > 0
