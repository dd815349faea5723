"""Makes Python's frameworks use the simulated libraries. Python runs this as it starts.

It is found by PYTHONPATH or, as jobs often replace that, by a copy of cudasim.pth. LD_PRELOAD is
left to the shim.
"""

import atexit
import ctypes
import os
import sys
import time
from importlib.machinery import PathFinder


def load_libraries():
    """Wheels find NVIDIA's by RPATH, which outranks LD_LIBRARY_PATH but not a loaded library."""
    folder = os.environ["CUDASIM_LIBRARIES"]
    for name in sorted(os.listdir(folder)):
        ctypes.CDLL(os.path.join(folder, name), ctypes.RTLD_GLOBAL)


def show_jax_a_device_file(hardware_utils):
    hardware_utils._NVIDIA_GPU_DEVICES.append(os.path.join(os.environ["CUDASIM_DIR"], "nvidiactl"))


def replace_static_runtime(cyruntime):
    """CuPy takes the runtime from these capsules, which lead to a statically linked copy."""
    name_of, new_capsule = ctypes.pythonapi["PyCapsule_GetName"], ctypes.pythonapi["PyCapsule_New"]
    name_of.restype, name_of.argtypes = ctypes.c_void_p, [ctypes.py_object]
    new_capsule.restype, new_capsule.argtypes = ctypes.py_object, [ctypes.c_void_p] * 3
    runtime = ctypes.CDLL(f"libcudart.so.{sys.modules['cuda.bindings'].__version__[:2]}")
    for name, capsule in list(cyruntime.__pyx_capi__.items()):
        function = getattr(runtime, f"{name}_v2", None) or getattr(runtime, name, None)
        if function is not None:
            cyruntime.__pyx_capi__[name] = new_capsule(function, name_of(capsule), None)


AFTER_IMPORT = {
    "jax._src.hardware_utils": show_jax_a_device_file,
    "cuda.bindings.cyruntime": replace_static_runtime,
}


class AfterImport:
    @staticmethod
    def find_spec(name, path, target=None):
        spec = PathFinder.find_spec(name, path, target) if name in AFTER_IMPORT else None
        if spec is not None:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), AFTER_IMPORT[name](module))
        return spec


# XLA would check the results of kernels, and build graphs node by node.
XLA_FLAGS = "--xla_gpu_autotune_level=0 --xla_gpu_enable_command_buffer="

if "CUDASIM_LIBRARIES" in os.environ:
    load_libraries()
    sys.meta_path.insert(0, AfterImport)
    if XLA_FLAGS not in os.environ.get("XLA_FLAGS", ""):
        os.environ["XLA_FLAGS"] = f"{XLA_FLAGS} {os.environ.get('XLA_FLAGS', '')}"
    os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")

# PyTorch aborts if its autograd thread still wants the GIL when Python shuts down. That happens now
# and then on a busy machine, to a program that ends just after backward().
if "CUDASIM_PAUSE_AT_EXIT" in os.environ:
    atexit.register(time.sleep, 0.3)
