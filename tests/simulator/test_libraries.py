"""The memory that the simulated NCCL and cuDNN take."""

import json
import textwrap

import pytest
from lab import GIB, MIB, ROOT, TORCH_PYTHON, Lab

# Four ranks in one process, each on a GPU of its own. Only the first one is used.
NCCL = """
import ctypes, json, os
from ctypes import c_size_t, c_void_p
from cudasim import Simulator

nccl = ctypes.CDLL("libnccl.so.2")
simulator = Simulator(".", os.environ["CUDASIM_DIR"], None)
comms = (c_void_p * 4)()
assert nccl.ncclCommInitAll(comms, 4, None) == 0
comm, large = c_void_p(comms[0]), c_size_t(1 << 20)

def all_reduce():
    return nccl.ncclAllReduce(None, None, large, 0, 0, comm, None)

def tell(*statuses):
    print(json.dumps([simulator.used(0) >> 20, *statuses]), flush=True)
"""


@pytest.fixture
def lab(tmp_path):
    made = Lab(tmp_path, [2 * GIB] * 4)
    yield made
    made.close()


def start_nccl(lab, code, **settings):
    argv = lab.script(NCCL + textwrap.dedent(code))
    job = lab.start(argv, frameworks=True, PYTHONPATH=ROOT / "tests/simulator", **settings)
    return job, lambda: json.loads(job.line())


@pytest.mark.parametrize("end", ["ncclCommDestroy", "ncclCommAbort"])
def test_nccl_takes_buffers_at_the_first_use_of_each_connection(lab, end):
    code = f"""
        tell()
        tell(all_reduce())
        tell(all_reduce(), nccl.ncclAllGather(None, None, large, 0, comm, None))
        tell(nccl.ncclSend(None, large, 0, 1, comm, None))
        tell(nccl.ncclRecv(None, large, 0, 1, comm, None))
        tell(nccl.ncclAlltoAll(None, None, large, 0, comm, None))
        tell(nccl.{end}(comm))
    """
    _, told = start_nccl(lab, code, shim=False)
    send, receive = 24 * 2, 24 * 10
    ring = 2 + send + receive
    assert [told() for _ in range(7)] == [
        [2],
        [ring, 0],
        [ring, 0, 0],
        [ring + send, 0],
        [ring + send + receive, 0],
        [ring + 3 * (send + receive), 0],
        [0, 0],
    ]


@pytest.mark.parametrize(("cumem", "kind"), [(None, "virtual"), (0, "device")])
def test_nccls_buffers_come_from_its_own_thread(lab, cumem, kind):
    settings = {"NCCL_CUMEM_ENABLE": cumem, "NCCL_MAX_NCHANNELS": 3}
    job, told = start_nccl(lab, "tell(all_reduce()); input()", **settings)
    assert told() == [2 + 3 * 12, 0]
    buffers = [one for one in lab.process(job.pid)["allocations"] if one["thread"] != job.pid]
    assert sorted(one["bytes"] for one in buffers) == [2 * MIB] * 3 + [10 * MIB] * 3
    assert {(one["kind"], one["cache"], one["own_frame"]) for one in buffers} == {
        (kind, "NVIDIA's libraries", None)
    }


def test_a_group_that_is_split_off_has_buffers_of_its_own(lab):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        def split(rank):
            group, place, size = c_void_p(), ctypes.c_int(-1), ctypes.c_int()
            color = [7, -1, 7, 8][rank]
            assert nccl.ncclCommSplit(c_void_p(comms[rank]), color, -rank, ctypes.byref(group)) == 0
            if group:
                nccl.ncclCommUserRank(group, ctypes.byref(place))
                nccl.ncclCommCount(group, ctypes.byref(size))
                nccl.ncclAllReduce(None, None, large, 0, 0, group, None)
            return [place.value, size.value]
        tell(all_reduce())
        tell(*ThreadPoolExecutor(4).map(split, range(4)))
    """
    _, told = start_nccl(lab, code, shim=False)
    one = 2 + 24 * 12
    assert [told(), told()] == [[one, 0], [2 * one, [1, 2], [-1, 0], [0, 2], [0, 1]]]


def test_a_connection_that_does_not_fit_fails_and_keeps_nothing(lab):
    code = "tell(all_reduce()); tell(all_reduce())"
    _, told = start_nccl(lab, code, shim=False, CUDASIM_FAULTS="cuMemCreate=error:2@9")
    assert [told(), told()] == [[2, 1], [2 + 24 * 12, 0]]


@pytest.mark.torch
def test_a_convolution_takes_a_workspace_from_pytorchs_pool_for_each_call(lab):
    _, path = lab.script("""
        import torch
        def workspace(batch, side, dtype):
            images = torch.empty(batch, 4, side, side, device="cuda", dtype=dtype)
            weights = torch.empty(4, 4, 1, 1, device="cuda", dtype=dtype)
            torch.cuda.reset_peak_memory_stats()
            result = torch.nn.functional.conv2d(images, weights)
            return torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        shapes = [(1, 8, torch.float), (8, 64, torch.float), (8, 64, torch.float)]
        print([workspace(*s) for s in [*shapes, (8, 64, torch.half), (16, 1024, torch.float)]])
    """)
    result = lab.run([TORCH_PYTHON, path], shim=False, frameworks=True)
    assert json.loads(result.stdout) == [49 << 10, MIB // 2, MIB // 2, MIB // 4, 128 * MIB]
