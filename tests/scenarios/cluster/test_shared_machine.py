"""The installed files for a machine without Slurm: logins, JupyterHub and systemd."""

import configparser
import json
import re
import shlex
import signal
import sys
import urllib.request
from pathlib import Path

import pytest
from lab import BUILD, CUDACLEAN, ROOT, SHIM, wait_until
from programs.cluster import CLUSTER_FILES, UNSHARE, free_port, get
from programs.cluster.users import SharedLab

UNITS = ROOT / "tools/systemd"
PATH = f"{BUILD / 'bin'}:/usr/bin:/bin"


@pytest.mark.parametrize("shell", ["dash", "bash", "zsh"])
def test_a_login_gets_the_shim_once_unless_it_opts_out(lab, shell):
    def preloads(**settings):
        script = 'set -eu; . "$0"; . "$0"; printenv LD_PRELOAD || true'
        settings = {"shim": False, "HOME": lab.folder, "PATH": PATH, **settings}
        result = lab.run([shell, "-c", script, CLUSTER_FILES / "preload.sh"], **settings)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.strip()

    assert preloads() == preloads(HOME=None) == str(SHIM)
    assert preloads(LD_PRELOAD="libm.so.6") == f"libm.so.6:{SHIM}"
    assert preloads(CUDACLEAN_PRELOAD="off") == preloads(PATH="/usr/bin:/bin") == ""
    (lab.folder / ".config/cudaclean").mkdir(parents=True)
    (lab.folder / ".config/cudaclean/no-preload").touch()
    assert preloads() == ""


HUB = """
    from jupyterhub.proxy import Proxy

    class NoProxy(Proxy):
        should_start = False
        async def add_route(self, *_): pass
        async def delete_route(self, *_): pass
        async def get_all_routes(self): return {{}}

    c.JupyterHub.proxy_class = NoProxy
    c.JupyterHub.hub_bind_url = "http://127.0.0.1:{hub}"
    c.JupyterHub.authenticator_class = "null"
    c.JupyterHub.spawner_class = "simple"
    c.JupyterHub.services = [{{"name": "test", "api_token": "a-token-for-the-test"}}]
    scopes = ["admin:users", "admin:servers", "access:servers"]
    c.JupyterHub.load_roles = [{{"name": "tester", "services": ["test"], "scopes": scopes}}]
    c.SimpleLocalProcessSpawner.home_dir_template = "{folder}"
    c.Spawner.ip, c.Spawner.port, c.Spawner.args = "127.0.0.1", {server}, ["--allow-root"]
    c.Spawner.environment = {{"LAB_FOLDER": "{folder}"}}
"""


def test_a_kernel_under_jupyterhub_has_the_shim(lab):
    prefix = lab.folder / "usr"
    assert (
        lab.run(["cmake", "--install", BUILD, "--prefix", prefix, "--component", "core"]).returncode
        == 0
    )
    hub, server = free_port(), free_port()
    config = Path(lab.script(HUB.format(hub=hub, server=server, folder=lab.folder))[1])
    (line,) = re.findall(r"^c\.Spawner.*", (ROOT / "docs/shared-machine.md").read_text(), re.M)
    config.write_text(config.read_text() + line.replace("/usr", str(prefix)))
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    job = lab.start(["jupyterhub", "-f", config], shim=False, PATH=path)
    wait_until(lambda: "JupyterHub is now running" in job.messages())

    def post(port, path):
        headers = {"Authorization": "token a-token-for-the-test"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", b"{}", headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.loads(reply.read() or "{}")

    post(hub, "/hub/api/users/vision")
    post(hub, "/hub/api/users/vision/server")
    wait_until(lambda: "seconds to start" in job.messages())
    kernel = post(server, "/user/vision/api/kernels")["id"]
    pid = int(lab.run(["pgrep", "--oldest", "-f", kernel], shim=False).stdout)  # it may have forked
    wait_until(lambda: str(prefix / "lib") in Path(f"/proc/{pid}/maps").read_text())


def test_systemd_accepts_the_units(lab):
    script = 'mount --bind "$0" /usr/local/bin && exec systemd-analyze verify "$@"'
    argv = [*UNSHARE, "-m", "sh", "-c", script, BUILD / "bin", *sorted(UNITS.iterdir())]
    result = lab.run(argv, shim=False)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def as_systemd_would(lab, unit, **variables):
    """The unit's command, with no other rights than those that it gives."""
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(UNITS / unit)
    service = parser["Service"]
    rights = "".join(f",+{name[4:].lower()}" for name in service["CapabilityBoundingSet"].split())
    command = re.sub(
        r"\$\{?(\w+)\}?", lambda name: variables.get(name[1], ""), service["ExecStart"]
    )
    limited = ["setpriv", "--no-new-privs", f"--bounding-set=-all{rights}"]
    return lab.as_user("root", *limited, CUDACLEAN, *shlex.split(command)[1:])


@pytest.mark.root
def test_the_services_see_every_user_and_reap_acts_only_when_told(tmp_path):
    lab = SharedLab(tmp_path)
    try:
        lab.train("vision", 0, 2)
        lab.train("speech", 1, 8, shim=False, JOB_FORKS=1).end(signal.SIGKILL)
        port = free_port()
        server = lab.start(as_systemd_would(lab, "cudaclean-metrics.service", LISTEN=str(port)))
        wait_until(lambda: "serving" in server.messages())
        page = get(port)
        assert (
            'holders{verdict="abandoned"} 1' in page and f'{lab.sim.uuid(0)}"}} {2 << 30}' in page
        )

        result = lab.run(as_systemd_would(lab, "cudaclean-reap.service"))
        assert (result.returncode, "dry run" in result.stdout, lab.sim.used(1)) == (
            0,
            True,
            8 << 30,
        )
        result = lab.run(as_systemd_would(lab, "cudaclean-reap.service", REAP_OPTIONS="--yes"))
        assert ("is ended after 10 min" in result.stdout, lab.sim.used(1)) == (True, 8 << 30)
        sooner = "--yes --idle 0.1"
        result = lab.run(as_systemd_would(lab, "cudaclean-reap.service", REAP_OPTIONS=sooner))
        assert (result.returncode, lab.sim.used(0), lab.sim.used(1)) == (0, 2 << 30, 0)
        assert re.fullmatch(r"<5>sent SIGKILL to pid \d+ of user speech, .*\n", result.stderr)
    finally:
        lab.close()
