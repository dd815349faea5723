"""What the Slurm prolog and the login script have in common: the switch, and containers."""

import re
import shutil

import pytest
from lab import BUILD, PYTHONS, SHIM
from programs.cluster import CLUSTER_FILES
from programs.cluster.slurm import install

APPTAINER = PYTHONS / "apptainer/bin"
PATH = f"{BUILD / 'bin'}:{APPTAINER}:/usr/bin:/bin"
# As Slurm does, it takes each line as it is. test_slurm.py has the real one.
AS_A_TASK = """
    while IFS= read -r line; do
      [ -z "$line" ] || export "${line#export }"
    done <<END
$("$0")
END
    exec "$@"
"""
OFF = ["off", "OFF", "0", "false", "False", "no", "NO", " off\t", "No\r\n"]
ON = ["", "on", "1", "TRUE", "yes"]
BAD = ["of", "00", "none", "o ff", "*"]


def starter(lab, how):
    """The words that run a command as a task, from a login in that shell, or under the wrapper."""
    if how == "prolog":
        return ["sh", "-c", AS_A_TASK, install(lab.folder / "prefix") / "slurm-task-prolog.sh"]
    if how == "wrapper":
        return [install(lab.folder / "prefix") / "with-preload.sh"]
    return [how, "-c", 'set -eu; script=$0; . "$script"; exec "$@"', CLUSTER_FILES / "preload.sh"]


def run(lab, argv, **settings):
    result = lab.run(argv, shim=False, HOME=lab.folder, PATH=PATH, **settings)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("how", ["prolog", "wrapper", "dash", "bash", "zsh"])
def test_the_switch_has_the_spellings_of_the_others(lab, how):
    argv = [*starter(lab, how), "env"]
    results = {value: run(lab, argv, CUDACLEAN_PRELOAD=value) for value in OFF + ON + BAD}
    assert [value for value in results if "LD_PRELOAD" not in results[value].stdout] == OFF
    assert {result.stderr for result in results.values()} == {""}


def test_the_shim_warns_of_the_same_values_for_both_switches(lab):
    job = lab.script("import gpu; gpu.start()")
    for value in OFF + ON + BAD:
        said = lab.run(job, CUDACLEAN_TENSORS=value, CUDACLEAN_PRELOAD=value).stderr
        named = re.findall(r"CUDACLEAN_(\w+)=.*? is not one of: on off; using on\.", said)
        assert named == ["TENSORS", "PRELOAD"] * (value in BAD), value


def container(lab, name, settings=""):
    """The words that print LD_PRELOAD in a real Apptainer container, which has little else."""
    image = lab.folder / name
    libraries = re.findall(r"/\S+", run(lab, ["ldd", "/bin/sh"]).stdout)
    (libc,) = [path for path in libraries if path.endswith("/libc.so.6")]
    others = [libc.replace("libc.so.6", other) for other in ("libm.so.6", "libdl.so.2")]
    for path in ["/bin/sh", *libraries, *others]:
        copy = image / path.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    scripts = image / ".singularity.d/env"
    for folder in (scripts, image / "dev", image / "proc", image / "sys"):
        folder.mkdir(parents=True)
    (scripts / "10-docker2singularity.sh").write_text(settings)
    (scripts / "99-base.sh").touch()
    # Without the host's folders, where the shim may be.
    alone = ["--userns", "--no-mount=home,tmp,cwd,bind-paths", "--pwd=/"]
    return ["apptainer", "--silent", "exec", *alone, image, "/bin/sh", "-c", 'echo "$LD_PRELOAD"']


def inside(lab, *argv, **settings):
    result = run(lab, argv, **settings)
    assert result.stderr == ""
    return result.stdout.strip()


@pytest.mark.parametrize("how", ["prolog", "wrapper", "dash", "zsh"])
def test_the_shim_stays_out_of_a_container_and_other_preloads_do_not(lab, how):
    start, show = starter(lab, how), container(lab, "image")
    assert "cannot be preloaded" in run(lab, show, LD_PRELOAD=SHIM).stderr
    assert inside(lab, *start, *show) == ""
    assert inside(lab, *start, *show, LD_PRELOAD="libm.so.6") == "libm.so.6"


def test_an_image_keeps_its_own_preload(lab):
    show = container(lab, "image", 'export LD_PRELOAD="${LD_PRELOAD:-"libm.so.6"}"')
    assert inside(lab, *starter(lab, "prolog"), *show) == "libm.so.6"


@pytest.mark.parametrize("name", ["APPTAINERENV_LD_PRELOAD", "SINGULARITYENV_LD_PRELOAD"])
def test_the_users_setting_wins_whenever_it_is_made(lab, name):
    start, show = starter(lab, "prolog"), container(lab, "image")
    for host in (None, "libdl.so.2"):
        for value in ("libm.so.6", ""):
            assert inside(lab, *start, *show, LD_PRELOAD=host, **{name: value}) == value
        assert (
            inside(lab, *start, "env", f"{name}=libm.so.6", *show, LD_PRELOAD=host) == "libm.so.6"
        )


def test_a_preload_that_is_added_between_the_login_and_the_task_is_passed_on(lab):
    add = ["sh", "-c", 'LD_PRELOAD="libm.so.6 $LD_PRELOAD:libdl.so.2" exec "$@"', "sh"]
    argv = [*starter(lab, "bash"), *add, *starter(lab, "prolog"), *container(lab, "image")]
    assert inside(lab, *argv) == "libm.so.6:libdl.so.2"


def test_a_shim_that_the_user_preloads_is_left_to_them(lab):
    argv = [*starter(lab, "prolog"), *container(lab, "image")]
    assert run(lab, argv, LD_PRELOAD=f"libm.so.6:{SHIM}").stdout == f"libm.so.6:{SHIM}\n"
