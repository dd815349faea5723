"""Each way to install, in a clean environment outside the checkout, on the simulated driver."""

from __future__ import annotations

import email
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import zipfile
from pathlib import Path

import pytest
from lab import BUILD, GIB, MIB, PROGRAMS, ROOT, TORCH_PYTHON, Lab, alive, program
from test_installed_manual import has_the_manual

pytestmark = pytest.mark.packages
RELEASE = BUILD / "dist"
LONG = 1200  # seconds, for what compiles or downloads
TRAINER = """
    import gpu, os, signal
    gpu.start()
    gpu.alloc(gpu.MIB)
    for _ in range(2):
        if os.fork() == 0:
            gpu.say(os.getpid())
            signal.pause()
    input()
"""
LEAKY = """
    import gpu, sys
    gpu.start()
    for _ in range(int(sys.argv[1])):
        gpu.alloc(gpu.MIB)
    gpu.free(gpu.alloc(gpu.MIB))
    assert "/cudaclean/libunwind" in open("/proc/self/maps").read() or sys.argv[2] == "False"
"""
SUITE = """
    import gpu
    gpu.start()
    def test_tidy():
        gpu.free(gpu.alloc(gpu.MIB))
    def test_leaky():
        gpu.alloc(gpu.MIB)
"""


def released(pattern):
    (path,) = RELEASE.glob(pattern)
    return path


def conda(name):
    return Path(os.environ["CUDACLEAN_TEST_PYTHONS"]) / name


def clean(**settings):
    return {"shim": False, "PYTHONPATH": None, "PATH": "/usr/bin:/bin:/usr/sbin:/sbin", **settings}


def must(lab, *argv, **settings):
    result = lab.run(argv, timeout=LONG, **clean(**settings))
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def new_environment(lab, version):
    must(lab, conda(f"python{version}") / "bin/python", "-m", "venv", "venv")
    return lab.folder / "venv"


def does_its_jobs(lab, prefix, python, own_libunwind):
    shutil.copy(PROGRAMS / "gpu.py", lab.folder)
    cudaclean = prefix / "bin/cudaclean"
    shim = must(lab, cudaclean, "library-path").strip()
    assert Path(shim).resolve().is_relative_to(prefix)

    def left_after_kill(preload):
        before = lab.sim.used()
        argv = [python, lab.script(TRAINER, "train.py")[1]]
        job = lab.start(argv, **clean(LD_PRELOAD=preload, CUDACLEAN_ORPHANS="report"))
        workers = [int(job.line()) for _ in range(2)]
        seen = json.loads(must(lab, prefix / "bin/cudaclean-inspect", "--json"))
        assert job.pid in [holder["pid"] for holder in seen["holders"]]
        assert job.end(signal.SIGKILL) == -signal.SIGKILL and all(map(alive, workers))
        return lab.sim.used() - before

    assert left_after_kill(None) == MIB
    assert left_after_kill(shim) == 0

    check = [cudaclean, "check", "--", python, lab.script(LEAKY, "leaky.py")[1]]
    must(lab, *check, 0, own_libunwind)
    result = lab.run([*check, 20, own_libunwind], **clean())
    assert result.returncode == 1 and "leaky.py:4" in result.stdout + result.stderr
    result = lab.run([cudaclean, "check", "--strict", "--", program("linked_client")], **clean())
    assert result.returncode == 1 and "linked_client.c:8" in result.stdout + result.stderr

    shutil.copy(ROOT / "docs/examples/leaky.py", lab.folder / "tensors.py")
    argv = [cudaclean, "check", "--", TORCH_PYTHON, "tensors.py", 40]
    result = lab.run(argv, LONG, **clean(frameworks=True))
    assert result.returncode == 1 and "`history` keeps 40 tensors" in result.stdout
    assert "tensors.py:11" in result.stdout

    notices = {path.parent.name for path in prefix.glob("**/share/doc/cudaclean/licenses/*/*")}
    embedded = {"cli11", "cpp", "d3", "fmt", "nvidia", "spdlog"}
    assert embedded < {name.partition("-")[0] for name in notices}
    has_the_manual(lab, prefix)
    units = {path.name: path.read_text() for path in prefix.glob("lib/systemd/system/*")}
    assert units == {path.name: path.read_text() for path in ROOT.glob("tools/systemd/*")}
    (header,) = prefix.glob("**/include/cudaclean.h")
    assert header.read_text() == (ROOT / "shim/cudaclean.h").read_text()
    (prolog,) = prefix.glob("**/share/cudaclean/slurm-task-prolog.sh")
    assert os.access(prolog, os.X_OK)
    assert (prefix / "share/bash-completion/completions/cudaclean").read_text() == must(
        lab, cudaclean, "completion", "bash"
    )


def runs_the_jobs_of_the_readme(venv: Path) -> None:
    """With the examples that were installed, on a GPU of the size that the README shows."""
    folder = venv.parent / "readme"
    folder.mkdir()
    lab = Lab(folder, [80 * GIB])
    settings = clean(frameworks=True, HOME=folder)
    settings["PATH"] = f"{venv}/bin:{settings['PATH']}"

    def typed(line: str) -> tuple[int, str]:
        # PyTorch is too large to install again, so the jobs take the Python that has it.
        argv = ["bash", "-c", f"{line} 2>&1; exit", TORCH_PYTHON]
        result = lab.run(argv, LONG, **settings)
        return result.returncode, result.stdout

    try:
        assert typed('cp "$(cudaclean manual-path)"/docs/examples/*.py .') == (0, "")
        killed = '"$0" train.py --kill-at 10'
        assert typed(killed)[0] == 128 + signal.SIGKILL and lab.sim.used() > 10 * GIB
        said = typed("cudaclean-inspect")[1]
        assert len(re.findall(r"^ +\d+ .* abandoned ", said, re.MULTILINE)) == 2, said
        status, said = typed("cudaclean reap --yes")
        assert (status, lab.sim.used()) == (0, 0) and "GiB came back" in said, said
        status, said = typed(f"LD_PRELOAD=$(cudaclean library-path) {killed}")
        assert (status, lab.sim.used()) == (128 + signal.SIGKILL, 0), said

        status, said = typed('cudaclean run -- "$0" finetune.py')
        assert status == 1 and "the model's own state does not fit" in said, said
        assert "weights 23.0 GiB" in said

        status, said = typed('cudaclean check -- "$0" server.py')
        assert status == 1 and "`failures` keeps 8 tracebacks" in said, said
        assert "server.py:12" in said
    finally:
        lab.close()


def works_from_python(lab, venv, own_libunwind):
    python = venv / "bin/python"
    does_its_jobs(lab, venv, python, own_libunwind)
    path = must(lab, python, "-c", "import cudaclean; print(cudaclean.library_path())")
    assert path == must(lab, python, "-m", "cudaclean", "library-path")
    assert (Path(path).parents[1] / "py.typed").exists()

    must(lab, python, "-m", "pip", "install", "pytest")
    lab.script(SUITE, "test_suite.py")
    assert "2 passed" in must(lab, venv / "bin/pytest", "test_suite.py")
    result = lab.run([venv / "bin/pytest", "--cudaclean", "test_suite.py"], **clean())
    assert result.returncode == 1
    assert "1 failed, 1 passed" in result.stdout
    assert re.search(r"1.0 MiB of device memory at \S*gpu.py:\d+ in alloc", result.stdout), (
        result.stdout
    )


@pytest.mark.parametrize("version", ["3.8", "3.15"])
def test_the_wheel(lab, version):
    venv = new_environment(lab, version)
    must(lab, venv / "bin/pip", "install", "--no-index", released("*.whl"))
    works_from_python(lab, venv, own_libunwind=True)


def test_the_wheel_runs_the_jobs_of_the_readme(lab: Lab) -> None:
    venv = new_environment(lab, "3.14")
    must(lab, venv / "bin/pip", "install", "--no-index", released("*.whl"))
    runs_the_jobs_of_the_readme(venv)


def test_the_wheels_description_needs_no_checkout(lab: Lab) -> None:
    prefix = lab.folder / "unpacked"
    zipfile.ZipFile(released("*.whl")).extractall(prefix)
    (path,) = prefix.glob("*.dist-info/METADATA")
    metadata = email.message_from_string(path.read_text())
    assert lab.cudaclean("--version").stdout == f"cudaclean {metadata['Version']}\n"
    assert lab.cudaclean("--help").stdout.startswith(f"{metadata['Summary']}.\n")
    description = metadata.get_payload()
    assert not re.search(r"\]\(|\]:|://|checkout|scripts/", description)
    assert "$(cudaclean manual-path)/README.md" in description
    named = re.findall(r"`(docs/[^`]+)`", description)
    assert named and all((prefix / "cudaclean/share/doc/cudaclean" / n).exists() for n in named)
    for command in re.findall(r"cudaclean[ -]([a-z-]+)(?: --|[`)\n])", description):
        assert lab.cudaclean(command, "--help").returncode == 0, command


def test_the_wheel_is_one_for_all_and_has_the_licences():
    wheel = released("*.whl")
    assert wheel.name.endswith(f"-py3-none-manylinux_2_28_{platform.machine()}.whl")
    listing = (ROOT / "scripts/packages/conda-libraries.txt").read_text()
    licensed = re.findall(r"/licenses/([\w.-]+)/", "\n".join(zipfile.ZipFile(wheel).namelist()))
    pinned = re.findall(r"^\w+-.*", listing.replace("=", "-"), re.MULTILINE)
    assert set(licensed) == {*pinned, "cpp-httplib-0.43.2", "d3-5.15.0", "nvidia"}


def unpack_tarball(lab, name):
    prefix = lab.folder / name
    prefix.mkdir()
    must(lab, "tar", "-xf", released("*.tar.gz"), "--strip-components=1", "-C", prefix)
    return prefix


def test_the_tarball_works_wherever_it_is_put(lab):
    prefix = unpack_tarball(lab, "my tools")
    does_its_jobs(lab, prefix, conda("python3.14") / "bin/python", own_libunwind=False)


def test_the_release_runs_on_glibc_2_28_alone(lab):
    prefix = unpack_tarball(lab, "tools")
    shim, cudaclean = prefix / "lib/libcudaclean.so", prefix / "bin/cudaclean"
    (libraries,) = conda("compiler").glob("*/sysroot/lib64")
    (loader,) = libraries.glob("ld-2.28.so")
    old = [loader, "--inhibit-cache", "--library-path", libraries]
    for binary in [cudaclean, *prefix.glob("lib/**/*.so*")]:
        loaded = re.findall(r"=> (\S+)", must(lab, *old, "--list", binary))
        allowed = (str(libraries),) if binary == shim else (str(libraries), str(prefix))
        assert loaded and all(path.startswith(allowed) for path in loaded), loaded
        assert not re.search(r"PATH.*[\[:]/", must(lab, "readelf", "-d", binary))
    answer = must(lab, *old, cudaclean, "inspect", "--json", LD_PRELOAD=shim, LD_BIND_NOW=1)
    assert json.loads(answer)["holders"] == []

    # This glibc would lead the shim to posix_spawn's first version, which tries a shell.
    (lab.folder / "text").write_text("exit 0")
    (lab.folder / "text").chmod(0o700)
    spawn = [
        *old,
        conda("python3.8") / "bin/python",
        "-c",
        "import os; os.posix_spawn('text', ['text'], {})",
    ]
    for preload in (None, shim):
        assert "Exec format error" in lab.run(spawn, LD_PRELOAD=preload).stderr


def in_own_mounts(script, *words):
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", *as_root, "--mount", "--propagation", "private"]
    return [*unshare, "bash", "-euc", script, "bash", *words]


@pytest.mark.parametrize("how", ["cmake", "deb"])
def test_a_system_wide_install_makes_the_bare_name_work(lab, how):
    script = """
        mkdir layers; mount -t tmpfs none layers
        for folder in usr etc var; do
          mkdir layers/$folder{,.work}
          mount -t overlay none -o lowerdir=/$folder,upperdir=layers/$folder,workdir=layers/$folder.work /$folder
        done
        client=$1; shift
        LD_PRELOAD=libcudaclean.so "$client" 2>&1 | grep -q 'cannot be preloaded'
        "$@" >&2
        LD_PRELOAD=libcudaclean.so "$client" >&2
        export PATH=/usr/local/bin:$PATH
        cudaclean run -- "$client" >&2
        source /usr/share/bash-completion/bash_completion
        set +eu
        __load_completion cudaclean && complete -p cudaclean
        zsh -fc 'autoload compinit; compinit -uD; echo $_comps[cudaclean-inspect]'
        XDG_DATA_DIRS=/usr/local/share:/usr/share HOME=$PWD fish -c 'complete -C "cudaclean doc"' | cut -f1
        man cudaclean-run | grep -om1 'CUDACLEAN-RUN(1)$'
        ls "$(cudaclean manual-path)/docs" | grep -x install.md
        cudaclean-inspect --all --json
    """  # noqa: E501
    cmake = [shutil.which("cmake"), "--install", BUILD]
    install = cmake if how == "cmake" else ["dpkg", "-i", released("*.deb")]
    output = must(lab, *in_own_mounts(script, program("linked_client"), *install))
    *shells, man_page, manual_page, seen = output.split("\n", 5)
    assert shells == ["complete -F _cudaclean cudaclean", "_cudaclean", "doctor"]
    assert (man_page, manual_page) == ("CUDACLEAN-RUN(1)", "install.md")
    assert [entry["live_bytes"] for entry in json.loads(seen)["processes"]] == [3 * MIB] * 2


def repository(lab):
    """The URL of a repository with the files of the checkout, committed or not."""
    listing = ["git", "-C", ROOT, "ls-files", "-z", "-co", "--exclude-standard"]
    copy = lab.folder / "repository"
    for name in subprocess.check_output(listing, text=True).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in ["init"], ["add", "."], ["commit", "-m", "Everything"]:
        must(lab, *git, *words)
    return f"git+file://{copy}"


def remove(lab, *names):
    for name in names:
        shutil.rmtree(lab.folder / name)


def test_pip_installs_from_git(lab):
    venv = new_environment(lab, "3.14")
    (lab.folder / "tmp").mkdir()
    # Compiled as the tests' own build is, so that ccache has some of it.
    cached = {
        "CXX": "c++",
        "CCACHE_BASEDIR": lab.folder,
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CMAKE_ARGS": "-DCUDACLEAN_WERROR=ON",
        "CMAKE_BUILD_PARALLEL_LEVEL": 2,
        "SKBUILD_BUILD_DIR": "build",
    }
    must(lab, venv / "bin/pip", "install", repository(lab), TMPDIR=lab.folder / "tmp", **cached)
    remove(lab, "tmp", "repository")
    works_from_python(lab, venv, own_libunwind=False)
    runs_the_jobs_of_the_readme(venv)


@pytest.mark.bare
def test_pip_installs_from_git_with_only_a_compiler(lab):
    hide = """
        for path in /usr/include/{fmt,spdlog,CLI,nlohmann,elfutils} /usr/local/cuda/ \
            /usr/{share,lib,lib/*-linux-gnu}/{cmake,pkgconfig} /usr/bin/{cmake,ninja,make,pkgconf}; do
          if [[ -d $path ]]; then mount -t tmpfs none "$path"; fi
          if [[ -f $path ]]; then mount --bind /dev/null "$path"; fi
        done
        exec "$@"
    """  # noqa: E501
    venv = new_environment(lab, "3.8")
    (lab.folder / "tmp").mkdir()
    argv = in_own_mounts(hide, venv / "bin/pip", "install", repository(lab))
    must(lab, *argv, TMPDIR=lab.folder / "tmp", RATTLER_CACHE_DIR=lab.folder / "tmp/rattler")
    remove(lab, "tmp", "repository")
    works_from_python(lab, venv, own_libunwind=True)


@pytest.mark.parametrize("libraries", ["system", "auto"])
def test_a_build_that_cannot_get_a_library_says_what_to_install(lab, libraries):
    argv = ["cmake", "-S", ROOT, "-B", "build", f"-DCUDACLEAN_LIBRARIES={libraries}"]
    result = lab.run(
        [*argv, "-DCMAKE_DISABLE_FIND_PACKAGE_spdlog=ON"],
        **clean(CUDACLEAN_CONDA_CHANNEL=f"file://{lab.folder}/empty"),
    )
    said = " ".join(result.stderr.split())
    assert result.returncode == 1
    assert "system lacks spdlog" in said and "apt-get install" in said and "libspdlog-dev" in said
