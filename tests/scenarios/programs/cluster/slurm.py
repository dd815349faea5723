"""A one-node Slurm cluster, in a network namespace that has nothing but loopback."""

import contextlib
import getpass
import os
import shlex
import shutil
import signal
import tempfile
from pathlib import Path

from lab import CUDACLEAN, SHIM, wait_until

from . import CLUSTER_FILES, NSENTER, UNSHARE, servers

# Slurm's resolver wants an address besides 127.0.0.1.
NETWORK = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && hostname localhost"
# Every port is free in the new namespace. Tracking by process group needs no cgroups, and loses
# a process that starts a session.
CONFIG = """
ClusterName=lab
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
PluginDir={plugins}
PlugStackConfig={folder}/plugstack.conf
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerType=sched/builtin
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
TaskProlog={share}/slurm-task-prolog.sh
Epilog={folder}/epilog
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=localhost Default=YES State=UP
"""


def install(prefix):
    """Lays cudaclean out as an install does, and returns share/cudaclean."""
    for place, file in (("bin", CUDACLEAN), ("lib", SHIM)):
        (prefix / place).mkdir(parents=True)
        (prefix / place / file.name).symlink_to(file)
    return Path(shutil.copytree(CLUSTER_FILES, prefix / "share/cudaclean"))


class Slurm:
    def __init__(self, lab):
        self.lab = lab
        self.folder = Path(tempfile.mkdtemp(prefix="slurm"))  # a socket's path must be short
        self.share = install(lab.folder / "prefix")
        self.log = lab.folder / "epilog.log"
        self._daemons = []  # the first keeps the namespace, so that its number is not reused
        self._net = None
        (plugins,) = servers().glob("lib/*/slurm-wlm")
        search = f"{plugins}:{plugins.parent}:{lab.env()['LD_LIBRARY_PATH']}"
        config = self.folder / "slurm.conf"
        self._settings = {"shim": False, "LD_LIBRARY_PATH": search, "SLURM_CONF": config}
        places = {"folder": self.folder, "plugins": plugins, "share": self.share}
        config.write_text(CONFIG.format(user=getpass.getuser(), **places))
        for name in ("state", "spool"):
            (self.folder / name).mkdir()
        self.use_epilog(False)

    def start(self):
        keep = f"{NETWORK} && echo ready && exec cat"
        keeper = self.lab.start([*UNSHARE, "--net", "--uts", "sh", "-c", keep], shim=False)
        self._daemons.append(keeper)
        assert keeper.line() == "ready"
        net = os.readlink(f"/proc/{keeper.pid}/ns/net")
        assert net != os.readlink("/proc/self/ns/net")
        self._net = net
        self._enter = [*NSENTER, "--net", "--uts", "--target", keeper.pid]
        key = self.folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        files = [f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self._serve("munged", "-F", "--force", f"--socket={self.folder}/munge.socket", *files)
        wait_until((self.folder / "munge.socket").exists)
        self._serve("slurmctld-wlm", "-D")
        wait_until(self.node_state)
        self._serve("slurmd-wlm", "-D", "-N", "localhost", "-d", servers() / "sbin/slurmstepd-wlm")
        wait_until(lambda: self.node_state() == "idle")

    def _serve(self, name, *words):
        argv = [*self._enter, servers() / "sbin" / name, *words]
        self._daemons.append(self.lab.start(argv, **self._settings))

    def _kill_members(self):
        """By namespace, because slurmstepd detaches and overwrites the lab's mark."""
        members = []
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                if pid != self._daemons[0].pid and os.readlink(f"/proc/{pid}/ns/net") == self._net:
                    os.kill(pid, signal.SIGKILL)
                    members.append(pid)
        return members

    def stop(self):
        if self._net is not None and self._daemons[0].poll() is None:
            wait_until(lambda: not self._kill_members())
        for daemon in reversed(self._daemons):
            daemon.kill()
            daemon.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def use_epilog(self, wanted, **settings):
        """Slurm clears an epilog's environment, so a wrapper points it at the lab."""
        settings.update(CUDACLEAN_EPILOG_LOG=self.log, CUDACLEAN_GRACE="1s")
        env = self.lab.env(shim=False, **settings)
        ours = ("CUDA", "LD_LIBRARY_PATH", "LAB_")
        words = [f"{name}={value}" for name, value in env.items() if name.startswith(ours)]
        command = shlex.join(["/usr/bin/env", *words, str(self.share / "slurm-epilog.sh")])
        (self.folder / "epilog").write_text(f"#!/bin/sh\n{command if wanted else 'true'}\n")
        (self.folder / "epilog").chmod(0o755)

    def run(self, name, *words, **settings):
        for daemon in self._daemons:
            assert daemon.poll() is None, daemon.messages()
        argv = [*self._enter, servers() / "bin" / name, *words]
        result = self.lab.run(argv, **self._settings, **settings)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def node_state(self):
        return self.run("sinfo", "--noheader", "--format=%T")

    def submit(self, argv, **settings):
        """Returns the job's ID and the number that it prints."""
        command = "exec " + shlex.join(argv)
        job = self.run("sbatch", "--parsable", "--output=%j.out", "--wrap", command, **settings)
        output = self.lab.folder / f"{job}.out"
        return job, int(wait_until(lambda: output.exists() and output.read_text()))

    def jobs(self):
        return self.run("squeue", "--noheader", "--format=%i").split()

    def cancel(self, job):
        """Returns when the epilog has run."""
        self.run("scancel", job)
        wait_until(lambda: job not in self.jobs())
