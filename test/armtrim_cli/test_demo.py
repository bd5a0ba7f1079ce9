import json
import os

import numpy as np
import pytest

from armtrim import load_robot
from armtrim.estimation.parameters import names_of
from armtrim_cli.demo.recording import COMPARED, PHASES, Phase, Recording
from armtrim_cli.reports.demo import demo_report
from page_support import HOSTILE, page_text, rename
from support import alive, armtrim, read_topic


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out, blocked = tmp_path_factory.mktemp("demo"), tmp_path_factory.mktemp("blocked")
    (blocked / "torch.py").write_text("raise ImportError('the demo must not need torch')")
    path = os.pathsep.join(filter(None, [str(blocked), os.environ.get("PYTHONPATH")]))
    done = armtrim("demo", "--out", out, "--json", env={**os.environ, "PYTHONPATH": path})
    return out, json.loads(done.stdout)


def test_its_bag_shows_trimming_adapting_and_repeating(demo):
    out, result = demo
    time, position = read_topic(out / "bag", "/joint_states", "position")
    target_time, target = read_topic(out / "bag", "/armtrim/reference", "position")
    np.testing.assert_array_equal(time, target_time)
    np.testing.assert_allclose(np.diff(time), 0.002)
    errors, motions = {}, {}
    for phase in result["phases"]:
        during = (time > phase["start"] - 1e-6) & (time < phase["end"] + 1e-6)
        errors[phase["name"]] = np.sqrt(np.mean((target - position)[during] ** 2))
        assert phase["rms_rad"] == pytest.approx(errors[phase["name"]], rel=1e-3)
        motions[phase["name"]] = target[during]
    for name in COMPARED:
        np.testing.assert_allclose(motions[name], motions["nominal"], atol=1e-9)
    np.testing.assert_allclose(motions["repeated"], motions["cycle"], atol=1e-9)
    assert errors["trimmed"] < errors["identified"] < errors["nominal"] / 4
    assert errors["repeated"] < errors["cycle"] / 1.5
    assert errors["trimmed"] < errors["nominal"] / 6
    assert errors["adapted"] < errors["worn"] / 2


def test_it_ran_seven_processes_and_left_none(demo):
    pids = set(demo[1]["nodes"].values())
    assert len(pids) == 7
    assert not any(map(alive, pids))


def test_its_report_says_that_it_is_simulated(demo):
    assert "Simulated" in page_text(demo[0] / "report.html", plots=3)


def test_odd_names_stay_text_in_its_report(profile):
    rename(profile.with_suffix(".urdf"), "elbow")
    robot, time = load_robot(profile.with_suffix(".urdf")), np.linspace(0, 8, 50)
    phases = {name: Phase(name, k, k + 1) for k, name in enumerate(PHASES)}
    error, estimates = np.ones((50, 2)), dict.fromkeys(names_of(robot), time)
    recording = Recording(phases, time, error, time, estimates)
    assert HOSTILE in page_text(demo_report(robot, recording, 0), plots=3)


def test_it_does_not_replace_a_users_bag(tmp_path):
    (tmp_path / "bag").mkdir()
    assert "not from an earlier demo" in armtrim("demo", "--out", tmp_path, status=2).stderr
