import json
import os
import subprocess
import sys

import numpy as np
import pytest

from armtrim._model.store import ModelFolder
from page_support import HOSTILE, page_text, rename
from support import ROOT, armtrim, edit, write_two_link


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    out = folder / "log.csv"
    armtrim("simulate", "--robot", write_two_link(folder), "--seconds", 12, "--out", out)
    return out


def columns(path):
    return np.genfromtxt(path, delimiter=",", names=True, deletechars="")


@pytest.mark.parametrize(
    ("arm_name", "fitted", "scored", "most_nm"),
    [
        ("ur10e", "train", "test", 0.78),
        ("ur10e", "train", "test_other", 0.78),
        ("kuka_lwr4", "fast", "slow", 0.45),
        ("kuka_lwr4", "slow", "fast", 0.62),
        ("panda", "train", "test", 0.09),
        ("staubli_tx40", "train", "test", 1.0),
    ],
)
def test_it_predicts_real_recordings(data, tmp_path, arm_name, fitted, scored, most_nm):
    folder, out = data / "arms" / arm_name, tmp_path / "effort.csv"
    coupling = "coupling: {joint_6: {joint_5: 1.0}}" * (arm_name == "staubli_tx40")
    (tmp_path / "robot.yaml").write_text(f"urdf: {folder / 'robot.urdf'}\n{coupling}")
    common = ("--robot", tmp_path / "robot.yaml", "--model", tmp_path / "model")
    armtrim("identify", *common, folder / f"{fitted}.csv")
    armtrim("predict", *common, folder / f"{scored}.csv", "--out", out)
    scorer = [sys.executable, data.parent / "tools" / "score_torque.py"]
    printed = subprocess.check_output([*scorer, folder / f"{scored}.csv", out], text=True)
    assert float(printed.splitlines()[-1].split()[1]) < most_nm


def test_identify_adds_versions_and_predict_needs_no_effort(profile, log, tmp_path):
    common, full = ("--robot", profile, "--model", tmp_path / "model"), columns(log)
    results = [json.loads(armtrim("identify", *common, log, "--json").stdout) for _ in range(2)]
    assert [result["version"] for result in results] == [1, 2]
    coulomb = results[0]["joints"]["elbow"]["parameters"]["coulomb_nm"]
    assert coulomb["interval"][0] < coulomb["value"] < coulomb["interval"][1]
    assert ModelFolder(tmp_path / "model").active().arm == "simulated"
    names = ["time", "elbow.position", "shoulder.position"]
    np.savetxt(tmp_path / "q.csv", full[names], delimiter=",", header=",".join(names), comments="")
    armtrim("predict", *common, tmp_path / "q.csv", "--out", tmp_path / "effort.csv")
    predicted = columns(tmp_path / "effort.csv")
    assert predicted.dtype.names == ("time", "shoulder.effort", "elbow.effort")
    np.testing.assert_array_equal(predicted["time"], full["time"])
    assert np.median(np.abs(predicted["elbow.effort"] - full["elbow.effort"])) < 1.0


@pytest.mark.parametrize(("command", "plots"), [("identify", 2), ("adapt", 2)])
def test_odd_names_stay_text_in_a_models_report(profile, log, tmp_path, command, plots):
    rename(profile.with_suffix(".urdf"), "elbow")
    latin_1 = os.fsdecode(b"caf\xe9.csv")
    rows = log.read_text().replace("elbow", HOSTILE).splitlines()
    (tmp_path / latin_1).write_text("\n".join([*rows[:3001], ""]))
    done = armtrim(command, "--robot", "robot.urdf", latin_1, "--model", "model", cwd=tmp_path)
    (page,) = (tmp_path / "model" / "reports").glob("*.html")
    assert HOSTILE in page_text(page, plots)
    assert HOSTILE in done.stdout


@pytest.mark.parametrize(
    ("command", "name", "old", "new", "message"),
    [
        ("demo", "robot.yaml", "robot.urdf", "gone.urdf", "robot.yaml:1: 'urdf' names gone.urdf"),
        ("identify log.csv --model m", "robot.urdf", "</joint>", "", "is not valid XML"),
        ("run", "robot.yaml", "elbow]", "elbo]", "robot.yaml:2: joint 'elbo' is not in robot.urdf"),
        ("train --model m", "robot.yaml", "gains:", "gain:", "robot.yaml:8: unknown key 'gain'"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(profile, command, name, old, new, message):
    edit(profile.with_name(name), old, new)
    done = armtrim(*command.split(), "--robot", "robot.yaml", status=2, cwd=profile.parent)
    assert message in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert sorted(path.name for path in profile.parent.iterdir()) == ["robot.urdf", "robot.yaml"]


def test_a_profile_in_amperes_says_so_beside_a_log_in_newton_metres(data, tmp_path):
    given = ("--robot", "ur10e", data / "arms" / "ur10e" / "train.csv")
    done = armtrim("identify", *given, "--model", tmp_path / "model", status=2)
    assert "in N m already" in done.stderr
    assert "driver's unit" in armtrim("predict", *given, "--out", tmp_path / "effort.csv").stdout


@pytest.mark.parametrize("robot", ["so101", ROOT / "urdf" / "so101.urdf"])
def test_a_servo_arm_is_identified_without_effort_and_then_tracks_better(robot, tmp_path):
    def error(*model):
        options = ("--robot", "so101", "--seconds", 25, "--out", "log.csv", *model)
        armtrim("simulate", *options, cwd=tmp_path)
        log = columns(tmp_path / "log.csv")
        return np.std(log["elbow_flex.target"] - log["elbow_flex.position"])

    before = error()
    done = armtrim("identify", "--robot", robot, "log.csv", "--model", "m", "--json", cwd=tmp_path)
    servo = json.loads(done.stdout)["joints"]["shoulder_lift"]["servo"]
    assert servo["stiffness_nm_rad"] == pytest.approx(18, rel=0.25)
    assert "Position servos" in page_text(tmp_path / "m" / "reports" / "0001.html", plots=1)
    if robot == "so101":
        assert error("--model", "m", "--seed", 1) < before / 3
