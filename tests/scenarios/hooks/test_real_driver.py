"""NVIDIA's own libcuda and cudart. They load, and look functions up, without a GPU."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from exports import with_wrappers, wrapped
from lab import PATIENCE, SHIM, program

CLIENT = """
int cudaFree(void*);
void list_pointers_near(const void*);
int main(void) { cudaFree(0); list_pointers_near(cudaFree); }
"""


@pytest.fixture(scope="module")
def cudart():
    return Path(os.environ["CUDACLEAN_TEST_CUDART"])


@pytest.fixture(scope="module")
def stage(cudart):
    """Copies that an unprivileged user can read."""
    driver = Path(os.environ["CUDACLEAN_TEST_REAL_DRIVER"]) / "libcuda.so.1"
    ours = SHIM, program("look_up"), program("libpointer_census.so")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        for file in (driver, cudart / "lib/libcudart.so.13", *ours):
            shutil.copy(file, folder)
        yield Path(folder)


def run_unprivileged(stage, *argv, shim):
    """As root, the real driver would create device nodes."""
    for file in stage.iterdir():
        file.chmod(0o755)
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "--no-new-privs"]
    settings = [f"LD_LIBRARY_PATH={stage}", "CUDA_VISIBLE_DEVICES="]
    settings += [f"LD_PRELOAD={stage / SHIM.name}"] * shim
    command = [*(nobody if os.geteuid() == 0 else []), "env", "-i", *settings, *argv]
    result = subprocess.run(command, cwd=stage, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_every_typedef_gives_the_drivers_pointer_or_the_wrapper_of_that_export(stage, cudart):
    header = (cudart / "include/cudaTypedefs.h").read_text()
    entries = re.findall(r"\*\s*PFN_(cu\w+?)_v(\d{4,})(_pt..)?\)", header)
    assert len(entries) > 600
    questions = "".join(f"{name} {since} {2 if form else 1}\n" for name, since, form in entries)
    (stage / "questions").write_text(questions)
    plain = run_unprivileged(stage, stage / "look_up", "questions", shim=False)
    shimmed = run_unprivileged(stage, stage / "look_up", "questions", shim=True)
    assert len(plain.splitlines()) == 2 * len(entries)
    assert shimmed.splitlines() == with_wrappers(plain)

    # No version or per-thread form of a wrapped function is left out.
    def family(name):
        return name.split("_")[0]

    families = set(map(family, wrapped()))
    given = {line.split()[-1] for line in plain.splitlines()}
    assert {name for name in given if family(name) in families} == wrapped()


@pytest.mark.parametrize("library", ["libcudart_static.a", "libcudart.so.13"])
def test_real_cudart_takes_our_wrappers(stage, cudart, library):
    client = stage / f"client-{library}"
    inputs = [cudart / "lib" / library, f"-L{stage}", "-lpointer_census", "-ldl", "-lrt"]
    compiler = ["cc", "-fPIE", "-pie", "-pthread", "-o", client, "-xc", "-", "-xnone"]
    subprocess.run([*compiler, *inputs, "-lstdc++"], input=CLIENT, text=True, check=True)

    def driver_pointers(shim):
        lines = run_unprivileged(stage, client, shim=shim).splitlines()
        return [line for line in lines if re.search(" cu[A-Z]", line)]

    plain = driver_pointers(shim=False)
    assert {"libcuda.so.1 cuMemAlloc_v2", "libcuda.so.1 cuMemAllocAsync_ptsz"} <= set(plain)
    assert driver_pointers(shim=True) == with_wrappers("\n".join(plain))
