import json
import subprocess
import sys

import numpy as np
import pytest

from armtrim._logs.csv_log import write_log
from armtrim._model.rigid import RigidBody
from armtrim._model.store import ModelFolder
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
    assert ModelFolder(tmp_path / "model").active().arm == "simulated"
    names = ["time", "elbow.position", "shoulder.position"]
    np.savetxt(tmp_path / "q.csv", full[names], delimiter=",", header=",".join(names), comments="")
    armtrim("predict", *common, tmp_path / "q.csv", "--out", tmp_path / "effort.csv")
    predicted = columns(tmp_path / "effort.csv")
    assert predicted.dtype.names == ("time", "shoulder.effort", "elbow.effort")
    np.testing.assert_array_equal(predicted["time"], full["time"])
    assert np.median(np.abs(predicted["elbow.effort"] - full["elbow.effort"])) < 1.0


def test_a_joints_name_stays_text_in_the_report(profile, log, tmp_path):
    edit(profile.with_suffix(".urdf"), 'name="elbow"', 'name="&lt;script&gt;$"')
    (tmp_path / "log.csv").write_text(log.read_text().replace("elbow", "<script>$"))
    armtrim("identify", "--robot", "robot.urdf", "log.csv", "--model", "model", cwd=tmp_path)
    page = (tmp_path / "model" / "reports" / "0001.html").read_text()
    assert "&lt;script&gt;$" in page
    assert "<script" not in page


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("robot.yaml", "robot.urdf", "gone.urdf", "robot.yaml:1: 'urdf' names gone.urdf"),
        ("robot.urdf", "</joint>", "", "is not valid XML"),
        ("robot.yaml", "elbow]", "elbo]", "robot.yaml:2: joint 'elbo' is not in robot.urdf"),
        ("robot.yaml", "gains:", "gain:", "robot.yaml:8: unknown key 'gain'; did you mean 'gains'"),
    ],
)
@pytest.mark.parametrize("command", ["demo", "run", "identify log.csv --model model"])
def test_bad_input_gets_one_message_and_status_2(profile, command, name, old, new, message):
    edit(profile.with_name(name), old, new)
    done = armtrim(*command.split(), "--robot", "robot.yaml", status=2, cwd=profile.parent)
    assert message in done.stderr
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert sorted(path.name for path in profile.parent.iterdir()) == ["robot.urdf", "robot.yaml"]


def test_predict_does_not_overwrite_its_log(profile, log):
    done = armtrim("predict", "--robot", profile, log, "--out", log, status=2)
    assert "is also an input" in done.stderr


@pytest.mark.parametrize("name", ["robot.urdf", "map.yaml", "bag_0.mcap"])
def test_a_result_replaces_no_description_map_or_bag(profile, name):
    out = profile.with_name(name)
    out.touch()
    before = out.read_bytes()
    done = armtrim("predict", "--robot", profile, "log.csv", "--out", out, status=2)
    assert "is no earlier result" in done.stderr
    assert out.read_bytes() == before


def test_a_forgotten_name_after_out_costs_no_bench_log(tmp_path):
    logs = [tmp_path / "a.json", tmp_path / "b.json"]
    for path in logs:
        path.write_text('{"entries": []}')
    assert "is no actuator" in armtrim("actuator", "fit", "--out", *logs, status=2).stderr
    assert logs[0].read_text() == '{"entries": []}'


def test_the_reference_arms_log_under_the_real_arms_profile_names_the_right_one(ur5e, tmp_path):
    time = np.arange(500) / 100
    swing = 0.5 * np.sin(time[:, None] * np.linspace(1, 2, 6))
    effort = RigidBody(ur5e).gravity(position := ur5e._home + swing) + 0.01
    signals = {"position": position, "effort": effort}
    write_log(log := tmp_path / "log.csv", ur5e.joints, time, signals, simulated=True)
    done = armtrim("identify", "--robot", "ur5e", log, "--model", tmp_path / "model", status=2)
    assert "--robot ur5e_reference" in done.stderr


def test_a_profile_in_amperes_says_so_beside_a_log_in_newton_metres(data, tmp_path):
    given = ("--robot", "ur10e", data / "arms" / "ur10e" / "train.csv")
    done = armtrim("identify", *given, "--model", tmp_path / "model", status=2)
    assert "in N m already" in done.stderr
    assert "driver's unit" in armtrim("predict", *given, "--out", tmp_path / "effort.csv").stdout


@pytest.mark.parametrize("robot", ["so101", ROOT / "urdf" / "so101.urdf"])
def test_a_servo_arm_is_identified_without_effort_and_then_tracks_better(robot, tmp_path):
    def error(*model):
        armtrim(
            "simulate",
            "--robot",
            "so101",
            "--seconds",
            25,
            "--out",
            "log.csv",
            *model,
            cwd=tmp_path,
        )
        log = columns(tmp_path / "log.csv")
        return np.std(log["elbow_flex.target"] - log["elbow_flex.position"])

    before = error()
    done = armtrim("identify", "--robot", robot, "log.csv", "--model", "m", "--json", cwd=tmp_path)
    servo = json.loads(done.stdout)["joints"]["shoulder_lift"]["servo"]
    assert servo["stiffness_nm_rad"] == pytest.approx(18, rel=0.25)
    if robot == "so101":
        assert error("--model", "m", "--seed", 1) < before / 3
