"""Completion in the real shells, and the commands that go with an installation."""

import os
import re
import select
import shlex
import subprocess
import sys

import pytest
from lab import CUDACLEAN, PATIENCE, ROOT, SHIM, program

# Each shell binds Ctrl-T to printing the line as it then stands.
SETUPS = {
    "bash": """source <(cudaclean completion bash)
        bind -x '"\\C-t": printf "<%s>\\n" "=$READLINE_LINE="; READLINE_LINE='""",
    "zsh": """autoload compinit; compinit -u -D; source <(cudaclean completion zsh); bindkey -e
        show() { printf '<%s>\\n' "=$BUFFER="; BUFFER= }; zle -N show; bindkey '^T' show""",
    "fish": """cudaclean completion fish | source; set fish_autosuggestion_enabled 0
        bind \\ct 'printf "<%s>\\n" "=$(commandline)="; commandline ""'""",
}
SETUPS["bash-completion"] = "source /usr/share/bash-completion/bash_completion\n" + SETUPS["bash"]
COMMANDS = {
    "bash": "bash --noprofile --rcfile setup -i",
    "bash-completion": "bash --noprofile --rcfile setup -i",
    "zsh": "zsh --no-globalrcs -i",
    "fish": "fish --no-config --init-command 'source setup' -i",
}
LINES = {
    "cudaclean doc": "cudaclean doctor",
    "cudaclean install-k": "cudaclean install-kernel",
    "cudaclean reap --gr": "cudaclean reap --grace",
    "cudaclean reap --yes --gpu 0 --js": "cudaclean reap --yes --gpu 0 --json",
    "cudaclean reap --grace lea": "cudaclean reap --grace lea",
    "cudaclean doctor --gr": "cudaclean doctor --gr",
    "cudaclean-inspect --wat": "cudaclean-inspect --watch",
    "cudaclean check --suppressions lea": "cudaclean check --suppressions leaks.txt",
    "cudaclean check --junit=lea": "cudaclean check --junit=leaks.txt",
    "cudaclean completion z": "cudaclean completion zsh",
    "cudaclean run --grace 5s --time": "cudaclean run --grace 5s --timeout",
    "cudaclean run --grace 5s -- sha256s": "cudaclean run --grace 5s -- sha256sum",
    "cudaclean run -- cat lea": "cudaclean run -- cat leaks.txt",
    "cudaclean sam": "cudaclean sample",
    "cudaclean sample ri": "cudaclean sample right",
    "cudaclean sample --shape round ri": "cudaclean sample --shape round right",
    "cudaclean sample right lea": "cudaclean sample right leaks.txt",
    "cudaclean sample right JO": "cudaclean sample right JO",
    "cudaclean sample right leaks.txt --s": "cudaclean sample right leaks.txt --shape",
}


def read_until(terminal, pattern):
    text = b""
    while not (found := re.search(pattern, text)):
        assert select.select([terminal], [], [], PATIENCE)[0], text
        text += os.read(terminal, 4096)
    return found


@pytest.mark.parametrize("shell", COMMANDS)
def test_tab_completes_commands_options_and_values(lab, shell):
    (lab.folder / "leaks.txt").touch()
    for name in "setup", ".zshrc":
        (lab.folder / name).write_text(SETUPS[shell] + "\n")
    ours, theirs = os.openpty()
    lab.start(
        ["setsid", "--ctty", *shlex.split(COMMANDS[shell])],
        popen={"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": False},
        shim=False,
        PATH=f"{program('with_sample_command')}:{CUDACLEAN.parent}:/usr/bin:/bin",
        HOME=lab.folder,
        ZDOTDIR=lab.folder,
        TERM="dumb",
    )
    read_until(ours, rb"[#$%>] ")
    completed = {}
    for line in LINES:
        os.write(ours, f"{line}\t\x14".encode())
        completed[line] = read_until(ours, rb"<=(.*)=>")[1].decode().rstrip(" =")
    os.close(ours), os.close(theirs)
    assert completed == LINES


def long_options(text):
    return set(re.findall(r"^  (?:-\w, ?)?(--[\w-]+)", text, re.MULTILINE))


def offered_by_bash(lab, *words):
    code = f"""source <({CUDACLEAN} completion bash)
        COMP_WORDS=(cudaclean "$@") COMP_CWORD=$#
        _cudaclean cudaclean; echo "${{COMPREPLY[@]}}" """
    return set(lab.run(["bash", "-c", code, "bash", *words], shim=False).stdout.split())


def test_every_command_and_option_of_the_help_is_offered(lab):
    commands = re.findall(r"^  ([a-z-]+)  +[A-Z]", lab.cudaclean("--help").stdout, re.MULTILINE)
    assert {"run", "install-kernel", "library-path"} < set(commands)
    assert offered_by_bash(lab, "") == set(commands)
    for command in commands:
        described = long_options(lab.cudaclean(command, "--help").stdout)
        assert offered_by_bash(lab, command, "--") == described


def test_install_kernel_has_the_python_commands_options_and_asks_for_the_package(lab):
    argv = [sys.executable, "-m", "cudaclean", "install-kernel", "--help"]
    real = lab.run(argv, shim=False, PYTHONPATH=ROOT / "tools/python").stdout
    assert offered_by_bash(lab, "install-kernel", "--") - {"--version"} == long_options(real)
    result = lab.cudaclean("install-kernel", "--sys-prefix")
    assert result.returncode == 2 and "needs the pip package" in result.stderr


@pytest.mark.parametrize("words", [[], ["tcsh"]])
def test_an_unknown_shell_is_bad_usage(lab, words):
    result = lab.cudaclean("completion", *words)
    assert (result.returncode, result.stdout) == (2, "")
    assert "bash, fish or zsh" in result.stderr


def test_library_path_can_be_preloaded_even_from_a_folder_with_a_space(lab):
    assert lab.cudaclean("library-path").stdout == f"{SHIM}\n"
    copy = lab.folder / "my tools.so"
    subprocess.run(["cp", SHIM, copy], check=True)
    path = lab.cudaclean("library-path", CUDACLEAN_LIBRARY=copy).stdout.strip()
    assert str(copy) in lab.run(["cat", "/proc/self/maps"], LD_PRELOAD=path).stdout
