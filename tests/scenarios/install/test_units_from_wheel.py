"""The manual's steps for the systemd units of a wheel, on overlays of the system."""

from __future__ import annotations

import re
import shlex

import pytest
from lab import ROOT, Lab
from test_deb import METRICS, REAP, TIMER, Machine
from test_packages import RELEASE

pytestmark = pytest.mark.packages


def test_systemd_finds_the_program_and_only_root_can_change_it(lab: Lab) -> None:
    section = (ROOT / "docs/install.md").read_text().partition("## The systemd units from")[2]
    steps = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[0]
    (lab.folder / "dist").symlink_to(RELEASE)
    machine = Machine(lab)
    machine.shell(f"PATH=$PWD/bin:$PATH\n{steps}")
    assert (lab.folder / "asked").read_text() == "daemon-reload\n"

    # It looks for each unit and its program where systemd does.
    verify = f"systemd-analyze verify {METRICS} {REAP} {TIMER} 2>&1"
    assert "cudaclean" not in machine.shell(verify)
    machine.enable()
    assert {METRICS, TIMER} <= machine.enabled()
    assert machine.shell("find -L /usr/local/cudaclean ! -user root -o -perm /022") == ""

    unit = machine.shell(f"cat /etc/systemd/system/{REAP}")
    (command,) = re.findall(r"^ExecStart=(.*)", unit, re.MULTILINE)
    (rights,) = re.findall(r"^CapabilityBoundingSet=(.*)", unit, re.MULTILINE)
    kept = "".join(f",+{name[4:].lower()}" for name in rights.split())
    limited = f"setpriv --no-new-privs --bounding-set=-all{kept}"
    search = shlex.quote(machine.shell("systemd-path search-binaries-default").strip())
    said = machine.shell(f"REAP_OPTIONS=; PATH={search} {limited} {command}")
    assert said.startswith("No holder is")

    machine.shell("rm /usr/local/bin/cudaclean")
    assert "cudaclean is not executable" in machine.shell(f"{verify} || :")
