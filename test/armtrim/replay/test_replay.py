import json
import sys
from xml.etree import ElementTree

import numpy as np
import pinocchio as pin
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError, Loop
from armtrim.logs.read import write_log
from armtrim.replay.compare import compare, failures, junit, read_stored
from armtrim.replay.run import ReplayLoop, load_replay_inputs, replay
from armtrim.testing import assert_replays
from support import armtrim, edit, use_path

JOINTS, TIME = ("shoulder", "elbow"), np.arange(600) / 500
RATES = np.array([2.0, 3.0])
TARGET = 0.4 * (1 - np.cos(RATES * TIME[:, None]))
SPEED = 0.4 * RATES * np.sin(RATES * TIME[:, None])
ACCELERATION = 0.4 * RATES**2 * np.cos(RATES * TIME[:, None])
POSITION = TARGET - 0.002 * SPEED
INSIDE = slice(25, -25)  # a filter cannot see past a log's ends


def write(folder, time=TIME, **signals):
    write_log(folder / "log.csv", JOINTS, time, {"position": POSITION, **signals}, simulated=False)
    return folder / "log.csv"


@pytest.fixture
def log(tmp_path):
    return write(tmp_path, velocity=SPEED, target=TARGET)


def run(robot, log):
    return replay(*load_replay_inputs(robot, None, log))


def test_it_gives_the_commands_of_a_loop_that_was_told_the_motion(arm, profile, log):
    loop = Loop(arm)
    rest = np.zeros(2)  # a motion must end at rest, which it does after the log
    loop.follow([*TIME, 3.0], [*TARGET, TARGET[-1]], [*SPEED, rest], [*ACCELERATION, rest])
    live = np.array([loop.step(*state) for state in zip(TIME, POSITION, SPEED, strict=True)])
    assert_allclose(run(profile, log).signals["command"][INSIDE], live[INSIDE], atol=0.03)


@pytest.mark.parametrize("robot", ["robot.urdf", "robot.yaml"])
def test_without_gains_it_is_the_feedforward_for_the_measured_motion(profile, tmp_path, robot):
    edit(profile, "gains:", "# gains:")
    model = pin.buildModelFromUrdf(str(profile.with_suffix(".urdf")))
    rows, data = zip(TARGET, SPEED, ACCELERATION, strict=True), model.createData()
    needed = np.array([pin.rnea(model, data, *row).copy() for row in rows])
    found = run(tmp_path / robot, write(tmp_path, position=TARGET)).signals["command"]
    assert_allclose(found[INSIDE], needed[INSIDE], atol=0.03)
    far = run(tmp_path / robot, write(tmp_path, position=TARGET + 1, target=TARGET))
    assert_allclose(far.signals["command"], found, atol=1e-3)


def test_batching_the_feedforward_changes_no_command(tmp_path, ur5e, monkeypatch):
    time = 1.7e9 + np.arange(500) / 200
    position = ur5e.home + 0.3 * np.sin(np.outer(time - time[0], np.arange(1, 7)))
    write_log(tmp_path / "log.csv", ur5e.joints, time, {"position": position}, simulated=False)
    script = load_replay_inputs("ur5e_reference", "ur5e", tmp_path / "log.csv")
    batched = replay(*script).signals["command"]
    monkeypatch.setattr("armtrim.replay.run.BatchedReplayLoop", ReplayLoop)
    assert_allclose(batched, replay(*script).signals["command"], atol=2e-3)


def test_a_position_arm_gets_positions(profile, log):
    result = run(use_path(profile, "kind: position, stiffness: [1000, 1000]", ""), log)
    assert result.interface == "position"
    assert 0.002 < np.abs(result.signals["command"] - TARGET).max() < 0.03
    assert result.cautions == []


def test_a_clipped_offset_is_a_caution_and_no_fault(profile, log):
    result = run(use_path(profile, "kind: position, stiffness: [100, 1000]", ""), log)
    (caution,) = result.cautions
    assert caution.startswith("shoulder's offset")
    assert result.faults == []


def test_a_replay_needs_no_consent_to_velocity_commands(profile, log):
    edit(profile, "kind: effort", "kind: velocity")
    assert run(profile, log).interface == "velocity"


def test_where_commands_equal_targets_the_models_torque_is_compared(profile, log, tmp_path):
    (result := run(use_path(profile, "kind: position", ""), log)).write(
        stored := tmp_path / "a.csv"
    )
    assert "equal the targets" in result.cautions[0]
    assert not failures(compare(result, read_stored(stored)))
    edit(profile.with_suffix(".urdf"), 'value="4"', 'value="4.01"')
    assert failures(compare(run(profile, log), read_stored(stored)))[0].startswith(
        "shoulder.effort"
    )


def test_learning_in_a_replay_follows_the_recorded_effort(profile, tmp_path, log):
    urdf, time = profile.with_suffix(".urdf"), np.arange(600) / 100
    with pytest.raises(InputError, match="nothing to learn from"):
        load_replay_inputs(urdf, None, log, adapt=True)
    q, v = 0.6 * np.sin(RATES * time[:, None]), 0.6 * RATES * np.cos(RATES * time[:, None])
    model = pin.buildModelFromUrdf(str(urdf))
    rows = zip(q, v, -(RATES**2) * q, strict=True)
    effort = np.array([pin.rnea(model, model.createData(), *row) for row in rows]) + 3 * np.sign(v)
    script = load_replay_inputs(
        urdf, None, write(tmp_path, time, position=q, velocity=v, effort=effort)
    )
    frozen, learned = (replay(*script, adapt).signals["command"] for adapt in (False, True))
    assert np.median(np.abs(learned - effort)[400:]) < np.median(np.abs(frozen - effort)[400:]) / 5


def test_a_gap_starts_the_loop_again_but_a_fault_is_reported(profile, tmp_path):
    assert run(profile, write(tmp_path, TIME + 30 * (TIME > 0.5), target=TARGET)).faults == []
    (fault,) = run(profile, write(tmp_path, target=POSITION + 0.5 * TIME[:, None])).faults
    assert fault.startswith("0.60")
    run(profile, log := tmp_path / "log.csv").write(stored := tmp_path / "stored.csv")
    with pytest.warns(UserWarning, match="off its reference"):
        assert_replays(profile, log, stored)
    assert ElementTree.fromstring(junit("log", [], [fault])).find(".//skipped") is not None


def test_a_changed_robot_fails_the_stored_run(profile, log, tmp_path):
    run(profile, log).write(stored := tmp_path / "stored.csv")
    assert_replays(profile, log, stored, tolerance=0)
    edit(profile.with_suffix(".urdf"), 'value="4"', 'value="4.01"')
    assert_replays(profile, log, stored, tolerance=0.03)
    with pytest.raises(AssertionError, match=r"shoulder\.command: 600 of 600 rows") as failure:
        assert_replays(profile, log, stored)
    assert "elbow" not in str(failure.value).splitlines()[-1]


def test_a_stored_run_that_is_short_blank_or_another_arms_never_matches(profile, log, tmp_path):
    (result := run(profile, log)).write(stored := tmp_path / "stored.csv")
    header, *rows = stored.read_text().splitlines()
    cells = rows[7].split(",")
    for lines, failure in (
        ([header, *rows[:-1]], "599 rows"),
        ([header.replace("elbow", "<kn\x01ee>"), *rows], "the stored run has shoulder, <kn"),
        ([header, *rows[:7], ",".join([cells[0], "", *cells[2:]]), *rows[8:]], "on line 9"),
    ):
        stored.write_text("\n".join(lines) + "\n")
        assert failure in failures(checks := compare(result, read_stored(stored)))[0]
        assert ElementTree.fromstring(junit("log", checks)).get("failures") == "1"
    with pytest.raises(InputError, match=r"no '<joint>\.command' column"):
        read_stored(log)


def test_the_command_repeats_exactly_needs_no_ros_and_exits_1_on_a_difference(
    profile, log, tmp_path
):
    (tmp_path / "rclpy.py").write_text("raise ImportError('a replay must not need ROS')")
    env = {"PYTHONPATH": ":".join([str(tmp_path), *sys.path])}
    run(profile, log).write(stored := tmp_path / "stored.csv")
    words = ("replay", "--robot", profile, log, "--out", tmp_path / "out.csv", "--against", stored)
    assert json.loads(armtrim(*words, "--json", env=env).stdout)["matches"]
    assert (tmp_path / "out.csv").read_bytes() == stored.read_bytes()
    edit(profile, "kp: [1300", "kp: [1301")
    armtrim(*words, "--junit", tmp_path / "junit.xml", status=1)
    failed = ElementTree.parse(tmp_path / "junit.xml").findall(".//testcase[failure]")
    assert [case.get("name") for case in failed] == ["shoulder.command"]
