"""What the commands do with users' files: read odd ones, and never replace any."""

import json
import shutil

import numpy as np
import pytest

from armtrim.logs.read import read_recording, write_log
from armtrim_learn.evaluation.tracking_summary import TrackingSummary
from bag_support import JOINTS, STOCK, controller_state, write_mcap
from support import ROOT, armtrim

TIME = np.arange(300) / 50
POSITION = np.sin(TIME[:, None] + [0, 1])


@pytest.fixture
def folder(profile):
    signals = {"position": POSITION, "target": POSITION + 0.01}
    write_log(profile.with_name("log.csv"), JOINTS, TIME, signals, simulated=False)
    return profile.parent


@pytest.mark.parametrize(
    "name",
    [
        "earlier.csv",
        "efforts.csv",
        "arm.srdf",
        "robot.urdf",
        "other/model.json",
        "other/reports/0001.html",
    ],
)
def test_a_command_never_replaces_a_file_of_the_users(folder, name):
    shutil.copy(folder / "log.csv", folder / "earlier.csv")
    write_log(folder / "efforts.csv", JOINTS, TIME, {"effort": POSITION}, simulated=False)
    (folder / "arm.srdf").write_text("<robot/>")
    (folder / "other/reports").mkdir(parents=True)
    shutil.copy(ROOT / "models/ur5e/model.json", folder / "other")
    (folder / "other/reports/0001.html").write_text("<!doctype html>\n<html><title>armtrim: Fit")
    before = (folder / name).read_bytes()
    done = armtrim(
        "predict", "--robot", "robot.yaml", "log.csv", "--out", name, cwd=folder, status=2
    )
    assert "is no earlier result" in done.stderr
    assert (folder / name).read_bytes() == before


def test_a_command_replaces_its_own_result_until_someone_else_does(folder):
    predict = ("predict", "--robot", "robot.yaml", "log.csv", "--out", "out.csv")
    armtrim(*predict, cwd=folder)
    armtrim(*predict, cwd=folder)
    armtrim("replay", *predict[1:], cwd=folder, status=2)
    shutil.copy(folder / "log.csv", folder / "out.csv")
    armtrim(*predict, cwd=folder, status=2)


def test_a_stored_replay_is_known_by_its_content_on_any_computer(folder):
    replay = ("replay", "--robot", "robot.urdf", "log.csv", "--out")
    armtrim(*replay, "first.csv", cwd=folder)
    shutil.copy(folder / "first.csv", folder / "checked_in.csv")
    armtrim(*replay, "checked_in.csv", cwd=folder)


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a"])
def test_a_joint_named_like_a_formula_stays_text(tmp_path, name):
    write_log(tmp_path / "log.csv", (name, "b"), TIME, {"position": POSITION}, simulated=False)
    assert (tmp_path / "log.csv").read_text().startswith(f"time,'{name}.position,b.position\n")
    assert read_recording(tmp_path / "log.csv").joints == (name, "b")


def test_inspect_calls_only_the_other_joints_signals_absent(tmp_path):
    nothing = np.full(300, np.nan)
    signals = {
        "position": np.c_[POSITION, np.sin(TIME), nothing],
        "effort": np.c_[7 * POSITION, nothing, nothing],
    }
    write_log(tmp_path / "log.csv", (*JOINTS, "wheel", "lift"), TIME, signals, simulated=False)
    result = json.loads(armtrim("inspect", tmp_path / "log.csv", "--json").stdout)
    assert result["joints"] == [*JOINTS, "wheel"]
    assert result["signals"] == ["position", "effort"]
    assert result["warnings"] == [
        "Left out lift, whose position is NaN.",
        "The effort is empty or NaN for wheel, and counts as absent there.",
    ]


def test_report_reads_a_bag_with_only_a_controllers_state(tmp_path):
    messages = [
        (now, "/ctl/controller_state", STOCK, controller_state(now, q + 0.01, q))
        for now, q in zip(TIME + 5, POSITION, strict=True)
    ]
    bag = write_mcap(tmp_path / "bag.mcap", messages)
    done = armtrim("report", bag, "--out", tmp_path / "page.html", "--json")
    joints = json.loads(done.stdout)["joints"]
    assert [joints[joint]["rms_rad"] for joint in JOINTS] == pytest.approx([0.01, 0.01])


def test_tracking_in_pieces_is_that_of_the_whole():
    time = np.arange(12_000) / 100
    target = np.sin(2 * time)[:, None]
    is_on = (time // 10 % 2)[:, None]
    position = np.sin(2 * (time - 0.03))[:, None] + 0.002 * np.sin(9 * time)[:, None] * (1 - is_on)
    whole = TrackingSummary(("a",))
    whole.add(time, target, position, is_on)
    pieces = TrackingSummary(("a",))
    for rows in np.split(np.arange(12_000), [2000, 8000]):
        pieces.add(time[rows], target[rows], position[rows], is_on[rows])
    found = pieces.metrics()["a"]
    expected = whole.metrics()["a"]
    assert (found.rms_rad, found.peak_rad) == pytest.approx((expected.rms_rad, expected.peak_rad))
    assert found.lag_s == pytest.approx(0.03, abs=2e-4)
    assert found.reversals == expected.reversals
    assert pieces.trim.on.rms == pytest.approx(whole.trim.on.rms, rel=0.01)
    assert np.abs(pieces.envelope().errors).max() == pytest.approx(expected.peak_rad)
