import json
import os
import subprocess
import sys

import numpy as np
import pytest
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

from armtrim.registry.store import ModelStore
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
    assert ModelStore(tmp_path / "model").active().arm == "simulated"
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
    (tmp_path / "model").mkdir()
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


def test_a_failure_is_a_json_document_too(profile):
    done = armtrim("inspect", profile.with_name("gone.csv"), "--json", status=2)
    assert f"armtrim: {json.loads(done.stdout)['error']}\n" == done.stderr


def rewritten(log, path, change):
    table = columns(log)
    named = change({name: table[name].copy() for name in table.dtype.names})
    rows = np.column_stack(list(named.values()))
    np.savetxt(path, rows, delimiter=",", header=",".join(named), comments="")
    return path


@pytest.mark.parametrize("scale", [1, 10], ids=["N m", "amperes"])
def test_a_profile_in_amperes_takes_either_unit_and_predicts_newton_metres(profile, log, scale):
    def in_unit(table):
        return {k: v / scale if k.endswith(".effort") else v for k, v in table.items()}

    edit(profile, "scale: 1.0", "scale: 10.0")
    given = rewritten(log, profile.with_name("log.csv"), in_unit)
    options = ("--robot", profile, given, "--model", profile.with_name("model"))
    for command in ("identify", "adapt"):
        assert ("in N m already" in armtrim(command, *options).stdout) == (scale == 1)
    armtrim("predict", *options, "--out", out := profile.with_name("out.csv"))
    predicted, measured = (columns(path)["shoulder.effort"] for path in (out, log))
    assert predicted @ measured / (measured @ measured) == pytest.approx(1, abs=0.1)


def test_a_bag_in_newton_metres_shows_that_a_profile_in_amperes_is_wrong(profile, log, tmp_path):
    edit(profile, "scale: 1.0", "scale: 10.0")
    table, store, bag = columns(log), get_typestore(Stores.ROS2_JAZZY), tmp_path / "bag"
    names, kind = ["shoulder", "elbow"], "sensor_msgs/msg/JointState"
    with Writer(bag, version=8) as writer:
        topic = writer.add_connection("/joint_states", kind, typestore=store)
        for row in table[::2]:
            now = round((1 + row["time"]) * 1e9)
            stamp = store.types["builtin_interfaces/msg/Time"](*divmod(now, 10**9))
            header = store.types["std_msgs/msg/Header"](stamp, "")
            fields = ("position", "velocity", "effort")
            values = (np.array([row[f"{name}.{field}"] for name in names]) for field in fields)
            message = store.types[kind](header, names, *values)
            writer.write(topic, now, store.serialize_cdr(message, kind))
    done = armtrim("identify", "--robot", profile, bag, "--model", tmp_path / "m", status=2)
    assert "use a copy of the profile with a scale of 1" in done.stderr


def test_predict_fills_in_bad_rows(profile, log, tmp_path):
    def spoil(table):
        table["elbow.position"][[0, 700]], table["time"][900] = np.nan, np.nan
        return table

    whole, filled = tmp_path / "whole.csv", tmp_path / "filled.csv"
    armtrim("predict", "--robot", profile, log, "--out", whole)
    spoilt = rewritten(log, tmp_path / "spoilt.csv", spoil)
    armtrim("predict", "--robot", profile, spoilt, "--out", filled)
    assert columns(filled)["time"] == pytest.approx(columns(log)["time"])
    expected = columns(whole)["shoulder.effort"]
    assert columns(filled)["shoulder.effort"] == pytest.approx(expected, abs=0.5)


def test_a_bare_urdf_does_not_hide_a_lost_column(profile, log, tmp_path):
    def without(start):
        def keep(table):
            return {name: cells for name, cells in table.items() if not name.startswith(start)}

        return rewritten(log, tmp_path / "cut.csv", keep)

    urdf, model = ("--robot", profile.with_name("robot.urdf")), ("--model", tmp_path / "model")
    predict, message = (
        ("predict", *urdf, "--out", tmp_path / "out.csv"),
        "no column 'elbow.position'",
    )
    assert message in armtrim(*predict, without("elbow.position"), status=2).stderr
    assert "taken as locked: elbow" in armtrim(*predict, without("elbow")).stdout
    armtrim("identify", *urdf, *model, log)
    assert message in armtrim(*predict, *model, without("elbow"), status=2).stderr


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
    assert servo["stiffness_nm_rad"] == pytest.approx(13, rel=0.25)
    assert "Position servos" in page_text(tmp_path / "m" / "reports" / "0001.html", plots=1)
    if robot == "so101":
        assert error("--model", "m", "--seed", 1) < before / 3
