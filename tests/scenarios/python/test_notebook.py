"""A real ipykernel, installed and driven as Jupyter does it."""

import re
import sys
from contextlib import suppress

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager
from lab import MIB, PATIENCE, alive, wait_until
from python_package import PACKAGE

SETUP = """
import gc, gpu, multiprocessing, os, time
gpu.start()
class Buffer:
    def __init__(self, size):
        self.address = gpu.alloc(size << 20)
    def __del__(self):
        gpu.cuda.cuMemFree_v2(self.address)
weights = Buffer(8)
def train():
    batch = Buffer(100)
    gc.collect()  # an interrupt is lost if it lands in a __del__
    os.mkdir("training")
    while True:
        time.sleep(0.01)
worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
"""


class Notebook:
    def __init__(self, lab, name):
        prefix = lab.folder / "jupyter"
        if name == "cudaclean":
            install = [sys.executable, "-m", "cudaclean", "install-kernel", "--prefix", prefix]
            assert lab.run(install, shim=False, **PACKAGE).returncode == 0
        self.manager = KernelManager(
            kernel_name=name,
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[f"{prefix}/share/jupyter/kernels"]),
            connection_file=str(lab.folder / "kernel.json"),
        )
        self.manager.start_kernel(
            env=lab.env(shim=False, IPYTHONDIR=prefix, **PACKAGE), cwd=lab.folder
        )
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(PATIENCE)

    def run(self, cell, status="ok"):
        printed = []
        reply = self.client.execute_interactive(
            cell,
            timeout=PATIENCE,
            output_hook=lambda m: printed.append(m["content"].get("text", "")),
        )
        assert reply["content"]["status"] == status, reply["content"]
        return "".join(printed)

    def interrupt_training(self, lab):
        self.client.execute("train()", stop_on_error=False)
        wait_until((lab.folder / "training").exists)
        self.manager.interrupt_kernel()
        assert (
            self.client.get_shell_msg(timeout=PATIENCE)["content"]["ename"] == "KeyboardInterrupt"
        )

    def kill(self):
        self.manager.provisioner.process.kill()


@pytest.fixture
def notebook(lab, request):
    made = Notebook(lab, getattr(request, "param", "cudaclean"))
    yield made
    made.client.stop_channels()
    with suppress(RuntimeError):
        made.manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("notebook", ["python3"], indirect=True)
def test_without_cudaclean_the_memory_stays(lab, notebook):
    notebook.run(SETUP)
    notebook.interrupt_training(lab)
    notebook.run("import gc; gc.collect(); worker.start()")
    assert lab.sim.used() == 108 * MIB
    notebook.kill()
    wait_until(lambda: not notebook.manager.is_alive())
    assert lab.sim.used() == 108 * MIB


def test_interrupt_free_go_on_restart_and_kill(lab, notebook):
    pid = notebook.run(SETUP + "print(os.getpid())")
    notebook.interrupt_training(lab)
    assert lab.sim.used() == 108 * MIB
    said = notebook.run("import cudaclean; print(cudaclean.free())")
    assert said.startswith("Freed 100.0 MiB; 8.0 MiB is still held.\n  8.0 MiB of device memory at")
    assert notebook.run("more = Buffer(1); worker.start(); print(os.getpid())") == pid
    assert lab.sim.used() == 9 * MIB

    notebook.manager.restart_kernel()
    notebook.client.wait_for_ready(PATIENCE)
    wait_until(lambda: lab.sim.used() == 0)

    worker = int(notebook.run(SETUP + "worker.start(); print(worker.pid)"))
    notebook.kill()
    wait_until(lambda: lab.sim.used() == 0)
    assert alive(worker)


def test_magics(lab, notebook):
    pid = notebook.run(SETUP + "print(os.getpid())").strip()
    assert re.search(rf"{pid} +\S+ +24.0 MiB", notebook.run("%gpu"))
    assert "By thread" in notebook.run("%gpu self")
    change = notebook.run("%%gpu_change\nBuffer(50)\nkept = Buffer(3)")
    assert change.startswith("GPU memory +3.0 MiB, peak 58.0 MiB\n  3.0 MiB of device memory at")
    notebook.run("%%gpu_change\n1 / 0", status="error")
    assert notebook.run("%gpu_free --destroy-contexts").startswith("Freed 11.0 MiB")
    assert lab.sim.used() == 0


def test_cells_have_their_names_and_outputs_are_dropped_without_harm(lab, notebook):
    notebook.run(f"import os; os.environ['NUMBA_CUDA_DRIVER'] = {str(lab.sim.libcuda)!r}")
    notebook.run("%load_ext cudaclean\nfrom numba import cuda")
    notebook.run("kept = cuda.device_array(1 << 20, 'uint8')")
    notebook.run("'no array'")
    notebook.run("cuda.device_array(8 << 20, 'uint8')")
    notebook.run("[cuda.device_array(16 << 20, 'uint8')]")
    assert lab.sim.used() == 25 * MIB
    assert "<module> at In[5]:1" in notebook.run("%gpu self")
    said = notebook.run("%gpu_free")
    assert said.splitlines() == [
        "Freed 24.0 MiB; 1.0 MiB is still held.",
        "  1.0 MiB of device memory at In[3]:1 in <module>, through Numba",
        "Dropped Out[5], Out[6] from the output history.",
        "These variables hold tensors; del them and call free() again: kept (1.0 MiB)",
    ]
    notebook.run("6 * 7")
    assert notebook.run("print(_, Out)") == "42 {4: 'no array', 9: 42}\n"
    assert " at In[11]:1 " in notebook.run("%%gpu_change\nmore = cuda.device_array(512, 'uint8')")


def test_the_out_of_memory_message_names_cells_and_shows_their_text(lab, notebook):
    notebook.run("import ctypes, gpu\ngpu.start()")
    notebook.run(
        "\n\ndef grab(size):\n"
        "    return gpu.cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(size))"
    )
    notebook.run("small = grab(1 << 20)\ngrab(1 << 40)")
    pid = notebook.manager.provisioner.pid
    shown = lab.cudaclean("oom", "--pid", pid).stdout
    assert "Asked by grab at In[2]:2   return gpu.cuda.cuMemAlloc_v2(" in shown
    assert "called by <module> at In[3]:2" in lab.cudaclean("inspect", "--pid", pid).stdout
