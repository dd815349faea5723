"""Every command in the README and the user pages runs, and prints what the page shows.

A page runs in a mount namespace in which the system, the checkout and the cache are overlays.
"""

import os
import re
import signal
from pathlib import Path

import pytest
from lab import BUILD, GIB, ROOT, TORCH_PYTHON, Lab

pytestmark = pytest.mark.packages
REFERENCE = {"reference.md", "json.md"}
PAGES = [
    "README.md",
    *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md") if p.name not in REFERENCE),
]
LONG = 1200
EXAMPLE_PID = "4230"
UNTIL_ENDED = re.compile(r"^.*--(watch|listen)\b.*", re.MULTILINE)
# These tests must not start themselves again, and no systemd runs here to start a unit.
SUBSTITUTES = {
    "scripts/test.sh": "scripts/test.sh tests/scenarios/install/test_layout.py",
    "able --now": "able",
}
MOUNTS = """
    mkdir layers; mount -t tmpfs none layers; mount -t tmpfs none /run
    for folder; do
      layer=$(mktemp -d "$PWD/layers/XXXX"); mkdir "$layer"/{upper,work}
      options="lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work"
      mount -t overlay none -o "$options" "$folder"
    done
    echo ready; read -r
"""
RAN_OUT = """
    import gpu
    gpu.start()
    gpu.alloc(1 << 20)
    try:
        gpu.alloc(1 << 40)
    except RuntimeError:
        gpu.say("ready")
        input()
"""
# What differs from run to run, and what a page may show in its place.
VARIES = [
    (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "CLOCK"),
    (r"(?<=s root )\d+(?= \d)", "PID"),
    (r"GPU-[0-9a-f-]{36}", "UUID"),
    (r"\b(pid )?\d+(?= root )|pid \d+", "PID"),
    (r"\b\d+ (ms|s)\b", "TIME"),
    (r"\d+% busy", "BUSY"),
    (r"\b(idle|busy) ", "STATE "),
]


def plain(text):
    text = " ".join(text.replace(f"{ROOT}/", "").split())
    for pattern, word in VARIES:
        text = re.sub(pattern, word, text)
    return text


def steps(text):
    """Each command, with the lines that it must print; None if it must only succeed."""
    found = re.findall(r"^```(\w*)\n(.*?)^```|`(cudaclean[ -][^`]+)`", text, re.M | re.S)
    for language, block, inline in found:
        assert inline or language, "a block does not say what it is"
        if inline or language == "sh":
            yield from ((line, None) for line in (inline or block).splitlines())
        elif language == "python":
            yield f"cudaclean run -- python - <<'END'\n{block}END", None
        elif language == "console":
            for command, *shown in (part.splitlines() for part in block.split("$ ")[1:]):
                yield command, [line for line in shown if line not in ("", "...")] or None


class Reader(Lab):
    """Someone with the wheel installed beside PyTorch, in a checkout with the examples."""

    def begin(self):
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        folders = ["/usr", "/etc", "/var", ROOT, cache / "cudaclean"]
        mounts = ["unshare", "-m", "--propagation", "private", "bash", "-euc", MOUNTS, "bash"]
        self.keeper = self.start([*mounts, *folders], shim=False)
        self.keeper.line()
        fetched = BUILD.glob("nvidia/*/nvidia/cu13/include")
        headers = ";".join(str(ROOT / "build-pip" / path.relative_to(BUILD)) for path in fetched)
        self.settings = {
            "shim": False,
            "PATH": f"{Path(TORCH_PYTHON).parent}:{os.environ['PATH']}",
            "PYTHONPATH": None,
            "HOME": self.folder,
            "USER": "root",
            "XDG_CACHE_HOME": cache,
            "SYSTEMD_OFFLINE": 1,
            # pip compiles as the tests' own build did, with the same headers, so ccache has it.
            "CXX": "c++",
            "CCACHE_BASEDIR": ROOT,
            "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
            "CMAKE_ARGS": f"-DCUDACLEAN_WERROR=ON -DCUDACLEAN_NVIDIA_INCLUDE={headers}",
            "SKBUILD_BUILD_DIR": "build-pip",
        }
        copy = f"cp docs/examples/*.py . && rm -rf dist && cp -r '{BUILD}/dist' dist"
        copy += f" && mkdir build-pip && ln -s '{BUILD}/nvidia' build-pip"
        self.do(f"{copy} && pip install --no-index --no-compile dist/*.whl", None)

    def shell(self, command):
        return [
            "nsenter",
            "-m",
            "-t",
            self.keeper.pid,
            "bash",
            "-c",
            f"cd '{ROOT}'; {command}\nexit",
        ]

    def stopped_job(self):
        """It has run out of memory once, so every command has something to say of it."""
        job = self.start(self.script(RAN_OUT))
        job.line()
        job.send_signal(signal.SIGSTOP)
        return job

    def job_with_arrays(self):
        code = "from keepers.arrays import Array, gpu; kept = Array(); gpu.say(); input()"
        job = self.start(self.script(code))
        job.line()
        return job

    def do(self, command, shown):
        if EXAMPLE_PID in command:
            job = self.job_with_arrays() if "--keepers" in command else self.stopped_job()
            self.do(command.replace(EXAMPLE_PID, str(job.pid)), shown)
            job.end(signal.SIGKILL)
            return
        script = UNTIL_ENDED.sub(r"timeout 2 \g<0>; [ $? = 124 ]", command)
        for words, here in SUBSTITUTES.items():
            script = script.replace(words, here)
        builds = command.startswith(("pip ", "scripts/"))  # the simulator's start-up breaks pip's
        result = self.run(self.shell(script), LONG, frameworks=not builds, **self.settings)
        said = plain(result.stdout + result.stderr)
        if shown is None:
            assert result.returncode == 0, f"{command}: {said}"
        for line in map(plain, shown or []):
            assert line in said, f"{command}: {said}"
            said = said.partition(line)[2]


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_of(page, tmp_path):
    reader = Reader(tmp_path, [80 * GIB])
    try:
        reader.begin()
        for command, shown in steps((ROOT / page).read_text()):
            reader.do(command, shown)
    finally:
        reader.close()
