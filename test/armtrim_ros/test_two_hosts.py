"""The trainer on another computer: two network namespaces that are joined only to each other."""

import json
import shutil
import subprocess
import sys

import pytest

from armtrim import load_robot
from armtrim.model.version import nominal_version
from armtrim.registry.store import ModelStore
from support import ROOT, edit

APART = ["unshare", "--user", "--map-root-user", "--net"]


def test_a_remote_trainer_proposes_and_a_lost_link_changes_nothing(profile):
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("network namespaces need unshare, nsenter and ip")
    probe = subprocess.run([*APART, "ip", "link", "add", "type", "veth"], capture_output=True)
    if probe.returncode:
        pytest.skip(f"network namespaces cannot be made here: {probe.stderr.decode().strip()}")
    edit(profile, "rate_hz: 500", "rate_hz: 50")
    edit(profile, "allow_effort: true", "allow_effort: true, state_timeout_s: 30")
    (folder := ModelStore(profile.with_name("model"))).add(nominal_version(load_robot(profile)))
    command = [*APART, sys.executable, ROOT / "test/helpers/two_hosts.py", profile, folder.path]
    found = json.loads(subprocess.check_output(command, timeout=600).splitlines()[-1])
    assert found.pop("coulomb_nm") == pytest.approx([4.0, 4.0], abs=1.0)
    assert found == {
        "waited": ["1", 1],
        "promoted": [True, True],
        "cut": ["shadow: sends no command", True],
        "rolled_back": [True, 1],
        "no_further": False,
        "parent": 1,
    }
