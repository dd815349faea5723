"""Unmodified clients leave exactly their bytes in the ledger."""

import pytest
from lab import MIB, TORCH_PYTHON, program

CLIENTS = {
    "cuda-bindings": """
        from cuda.bindings import driver
        driver.cuInit(0)
        driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
        kept = driver.cuMemAlloc(3 << 20)
        driver.cuMemFree(driver.cuMemAlloc(4 << 20)[1])
        print("ready", flush=True), input()
    """,
    "cuda-core": """
        from cuda.core import Device
        device = Device(0)
        device.set_current()
        kept = device.allocate(3 << 20, stream=device.default_stream)
        device.allocate(4 << 20, stream=device.default_stream).close()
        print("ready", flush=True), input()
    """,
    "numba": """
        from numba import cuda
        kept = cuda.device_array(3 << 20, "uint8")
        cuda.device_array(4 << 20, "uint8")
        cuda.current_context().memory_manager.deallocations.clear()
        print("ready", flush=True), input()
    """,
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_python_client(lab, client):
    job = lab.start(lab.script(CLIENTS[client]), NUMBA_CUDA_DRIVER=lab.sim.libcuda)
    assert job.line() == "ready"
    entry = lab.process(job.pid)
    assert (entry["live_bytes"], entry["peak_bytes"]) == (3 * MIB, 7 * MIB)
    assert (entry["live_allocations"], entry["complete"]) == (1, True)
    job.tell()
    assert (job.end(), job.messages()) == (0, "")


def test_a_linked_c_program(lab):
    result = lab.run([program("linked_client")])
    assert (result.returncode, result.stderr) == (0, "")
    entry = lab.process(result.pid)
    assert (entry["live_bytes"], entry["peak_bytes"]) == (3 * MIB, 7 * MIB)
    (allocation,) = entry["allocations"]
    assert (allocation["thread"], allocation["gpu"]) == (result.pid, lab.sim.uuid(0))
    assert [frame["function"] for frame in allocation["stack"][:2]] == ["make_buffer", "main"]


@pytest.mark.torch
@pytest.mark.parametrize(
    ("setting", "kind"),
    [
        (None, "device"),
        ("expandable_segments:True", "virtual"),
        ("backend:cudaMallocAsync", "stream-ordered"),
    ],
)
def test_pytorch_reserves_what_the_ledger_holds(lab, setting, kind):
    _, script = lab.script("""
        import torch
        def report():
            print(torch.cuda.memory_reserved(), flush=True), input()
        model = torch.nn.Linear(1024, 1024).cuda()
        batch = torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
        report()
        del batch
        torch.cuda.synchronize(), torch.cuda.empty_cache()
        report()
    """)
    job = lab.start([TORCH_PYTHON, script], frameworks=True, PYTORCH_CUDA_ALLOC_CONF=setting)
    reserved = []
    for _ in range(2):
        reserved.append(int(job.line()))
        entry = lab.process(job.pid)
        assert entry["live_bytes"] == reserved[-1]
        assert {one["kind"] for one in entry["allocations"]} == {kind}
        job.tell()
    assert reserved[0] > 64 * MIB > reserved[1] > 0
    assert job.end() == 0, job.messages()
