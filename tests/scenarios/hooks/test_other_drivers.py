"""Drivers that are older than the headers, or that differ from them."""

import pytest
from lab import CONTEXT, MIB, UNOWNED

HOLDER = "import sys, gpu; gpu.start(); gpu.alloc(int(sys.argv[1])); gpu.say('up'); input()"


def hold(lab, size, **settings):
    job = lab.start([*lab.script(HOLDER), size], **settings)
    job.line()
    return job


@pytest.fixture
def before_cuda_11(lab):
    """A library path whose driver lacks the second versions that came with CUDA 11."""
    content = lab.sim.libcuda.read_bytes()
    for name in b"cuDevicePrimaryCtxReset", b"cuDevicePrimaryCtxRelease", b"cuDeviceGetUuid":
        assert name + b"_v2" in content
        content = content.replace(name + b"_v2", name + b"_v0")
    folder = lab.folder / "old"
    folder.mkdir()
    (folder / lab.sim.libcuda.name).write_bytes(content)
    return f"{folder}:{lab.sim.nvml.parent}"


def test_an_old_driver_is_tracked_and_released(lab, before_cuda_11):
    job = hold(lab, MIB, LD_LIBRARY_PATH=before_cuda_11)
    job.tell()
    assert job.end() == 0
    entry = lab.process(job.pid)
    assert entry["allocations"][0]["gpu"] == lab.sim.uuid(0)
    assert [context["state"] for context in entry["contexts"]] == ["released"]


def test_an_old_driver_passes_the_doctor(lab, before_cuda_11):
    assert lab.cudaclean("doctor", LD_LIBRARY_PATH=before_cuda_11).returncode == 0


@pytest.mark.parametrize("entry_bytes", [16, 24, 32])
def test_nvmls_process_list_is_read_whatever_the_size_of_its_entries(lab, entry_bytes):
    sizes = {
        hold(lab, size * MIB, shim=False).pid: size * MIB + CONTEXT for size in (100, 200, 300)
    }
    holders = lab.inspect(CUDASIM_NVML=f"entry-bytes:{entry_bytes}")["holders"]
    assert {holder["pid"]: holder["nvml_bytes"] for holder in holders} == sizes


def test_reserved_memory_is_never_counted_as_used(lab):
    hold(lab, 100 * MIB, shim=False)
    assert (
        lab.inspect(CUDASIM_NVML="reserved-in-used")["gpus"][0]["used_bytes"]
        == 100 * MIB + CONTEXT + UNOWNED
    )
