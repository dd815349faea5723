"""What the .deb does to its units, with the real dpkg and Debian's helpers, on overlays.

systemctl is real where it works on files. What it would ask of a running systemd is written down.
"""

import shlex

import pytest
from programs.cluster import NSENTER
from test_packages import in_own_mounts, must, released

pytestmark = pytest.mark.packages
METRICS, TIMER, REAP = "cudaclean-metrics.service", "cudaclean-reap.timer", "cudaclean-reap.service"
RELOAD, RESTART = "--system daemon-reload", f"try-restart {METRICS} {TIMER}"
PROGRESS = ("Selecting", "(Reading", "Preparing", "Unpacking", "Setting up", "Removing", "Purging")
MACHINE = """
    mkdir layers; mount -t tmpfs none layers; mount -t tmpfs none /run
    for folder in usr etc var; do
      mkdir layers/$folder{,.work}
      options=lowerdir=/$folder,upperdir=layers/$folder,workdir=layers/$folder.work
      mount -t overlay none -o "$options" /$folder
    done
    rm -f /usr/sbin/policy-rc.d
    mkdir database bin; dpkg-query -W -f "$1" libc6 >database/status
    mkdir database/info; find /usr -maxdepth 3 -type d >database/info/libc6.list
    printf '#!/bin/sh\\necho "$*" >>%q\\n' "$PWD/asked" >bin/systemctl; chmod +x bin/systemctl
    echo ready; read -r
"""
# A database of one package, which owns the common folders, keeps dpkg quick and free of triggers.
LIBC = (
    "Package: libc6\nStatus: install ok installed\nVersion: ${Version}\n"
    "Architecture: ${Architecture}\nMaintainer: none\nDescription: none\n\n"
)


class Machine:
    def __init__(self, lab):
        self.lab = lab
        self.keeper = lab.start(in_own_mounts(MACHINE, LIBC), shim=False)
        assert self.keeper.line() == "ready"

    def shell(self, script):
        return must(self.lab, *NSENTER, "-m", "-w", "-t", self.keeper.pid, "sh", "-euc", script)

    def dpkg(self, *words):
        """Returns what systemd was asked. Nothing may be printed but dpkg's own progress."""
        argv = ["dpkg", f"--admindir={self.lab.folder}/database", *map(str, words)]
        said = self.shell(f": >asked; PATH=$PWD/bin:$PATH {shlex.join(argv)} 2>&1")
        assert [line for line in said.splitlines() if not line.startswith(PROGRESS)] == []
        return (self.lab.folder / "asked").read_text().splitlines()

    def enable(self):
        self.shell(f"systemctl --root=/ enable {METRICS} {TIMER}")

    def enabled(self):
        return set(self.shell("find /etc/systemd -name 'cudaclean*' -printf '%f\\n'").split())

    def left_over(self):
        return self.shell("find /etc /var/lib/systemd /usr/lib/systemd -name 'cudaclean*'").split()


@pytest.fixture
def machine(lab):
    return Machine(lab)


def without_scripts(lab):
    """The package as it was before it had scripts. The programs would only take time here."""
    must(lab, "dpkg-deb", "--raw-extract", released("*.deb"), "old")
    must(lab, "sh", "-c", "cd old; rm -r DEBIAN/p* DEBIAN/md5sums usr/bin usr/share")
    must(lab, "dpkg-deb", "-Znone", "--build", "old", "old.deb")
    return "old.deb"


def test_an_install_enables_and_starts_nothing(machine):
    machine.shell("mkdir -p /run/systemd/system")
    assert machine.dpkg("-i", released("*.deb")) == [RELOAD, RESTART]
    assert machine.enabled() == set()
    machine.dpkg("--purge", "cudaclean")
    assert machine.left_over() == []


def test_an_upgrade_restarts_what_runs_but_not_a_reap_and_removal_stops_all(lab, machine):
    machine.shell("mkdir -p /run/systemd/system")
    assert machine.dpkg("-i", without_scripts(lab)) == []
    machine.enable()
    for _ in ("from the package without scripts", "from this one"):
        assert machine.dpkg("-i", released("*.deb")) == [RELOAD, RESTART]
        assert machine.enabled() == {METRICS, TIMER}

    stop, *later = machine.dpkg("--remove", "cudaclean")
    assert stop == f"stop {TIMER} {REAP} {METRICS}"
    assert later[-2:] == [RELOAD, "--system reset-failed cudaclean-*"]
    assert machine.left_over() == []


def test_without_systemd_it_is_quiet_and_a_purge_leaves_no_link(machine):
    assert machine.dpkg("-i", released("*.deb")) == []
    machine.enable()
    machine.shell("ln -s /usr/share/cudaclean/preload.sh /etc/profile.d/cudaclean.sh")
    assert len(machine.enabled()) == 2
    assert machine.dpkg("--purge", "cudaclean") == []
    assert machine.left_over() == []


def test_a_package_in_another_root_leaves_this_systemd_alone(lab, machine):
    machine.shell("mkdir -p /run/systemd/system root/etc/profile.d")
    elsewhere = [f"--instdir={lab.folder}/root", "--force-script-chrootless"]
    assert machine.dpkg(*elsewhere, "-i", released("*.deb")) == []
    machine.shell(f"systemctl --root=root enable {METRICS}")
    own = lab.folder / "root/etc/profile.d/cudaclean.sh"
    own.write_text("# The administrator's own\n")
    assert machine.dpkg(*elsewhere, "--purge", "cudaclean") == []
    assert list((lab.folder / "root").rglob("cudaclean*")) == [own]
