"""The real graph on wall time. A busy computer would fail any timing, so the rate is low
and only what became of the arm is asserted; `armtrim drill` judges the times."""

import tempfile
from dataclasses import replace

import numpy as np
import pytest

from armtrim import load_robot
from armtrim_ros.graph import Settings, processes
from armtrim_ros.tools.drills import drills, our_processes
from armtrim_ros.tools.fault_injector import OTHER_CAUSE, fault_injector
from support import edit, read_topic, use_path

STOCK = "on_fault: hand_back, stock_controller: stock, stock_interface: position"


@pytest.fixture
def slow(profile):
    edit(profile, "rate_hz: 500", "rate_hz: 100")
    return profile


def run(profile, names, **settings):
    robot, outcomes = load_robot(profile), {}
    known = {drill.name: drill for drill in drills(robot.drive)}
    with (
        tempfile.TemporaryFile() as log,
        fault_injector(robot, Settings(str(profile), **settings), log) as injector,
    ):
        for name in names:
            outcomes[name] = injector.run(known[name])
            # Left alone, the arm would have gone on for 0.8 rad.
            assert outcomes[name].travel_rad < 0.7, outcomes[name]
            outcomes[name] = (outcomes[name].detail, injector.active_controller)
    return outcomes


@pytest.mark.parametrize("on_collision", ["warn", "hold"])
def test_every_process_of_the_graph_is_killed_and_frozen(profile, on_collision):
    edit(profile, "on_fault: hold", f"on_fault: hold, on_collision: {on_collision}")
    drive = load_robot(profile).drive
    graph = {p.name for p in processes(Settings(str(profile), mode="live"))}
    known = {drill.name: drill for drill in drills(drive)}
    assert set(our_processes(drive)) == graph
    assert {f"{harm}_{name}" for harm in ("kill", "freeze") for name in graph} <= known.keys()
    assert known["kill_estimator"].latches == (on_collision == "hold")


def test_the_guard_stops_the_arm_hands_it_back_and_saves_the_fault(slow, tmp_path):
    use_path(slow, "kind: velocity", "gains: {kp: [5, 5], kd: [0, 0], ki: [0, 0]}")
    edit(slow, "on_fault: hold", STOCK)
    names = ("kill_controller", "freeze_controller", "kill_guard", "switch_refused", "ctrl_c")
    outcomes = run(slow, names, faults_dir=str(tmp_path / "faults"), namespace="left")
    assert [active for _, active in outcomes.values()] == ["stock"] * 3 + ["ours", "stock"]
    assert "the controller manager refused" in outcomes["switch_refused"][0]
    assert "did not report the refusal" not in outcomes["switch_refused"][0]
    bags = [path.parent for path in (tmp_path / "faults").glob("left_*/fault.txt")]
    bags = [b for b in bags if "controller stopped answering" in (b / "fault.txt").read_text()]
    saved = [read_topic(bag, "/left/joint_states", "position") for bag in bags]
    # A stall of this computer may add a bag of its own, of an arm at rest.
    assert any(np.ptp(time) > 2 and np.ptp(position[:, 0]) > 0.5 for time, position in saved)


def test_on_the_trajectory_path_the_arm_rests_even_if_every_process_is_killed(slow):
    use_path(slow, "kind: trajectory, interface: position", "")
    outcomes = run(slow, ("estop_resume", "kill_all"))
    assert "fault" in outcomes["estop_resume"][0]
    assert "latched no fault" not in outcomes["estop_resume"][0]


def test_a_drill_does_not_pass_when_something_else_stops_the_arm(slow):
    use_path(slow, "kind: trajectory, interface: position", "")
    robot = load_robot(slow)
    known = {drill.name: drill for drill in drills(robot.drive)}
    mistaken = replace(known["frozen_state"], inject=known["nan_state"].inject)
    with (
        tempfile.TemporaryFile() as log,
        fault_injector(robot, Settings(str(slow)), log) as injector,
    ):
        outcome = injector.run(mistaken)
    assert not outcome.passed
    assert OTHER_CAUSE in outcome.detail


def test_a_ur_that_lies_or_stands_is_stopped_for_that_reason_and_stays(slow):
    use_path(slow, "kind: trajectory, interface: position", "")
    topics = "topics: {speed_scaling: slider, full_speed: 100, running: running}"
    edit(slow, "rate_hz", f"simulator: ur\n{topics}\nrate_hz")
    outcomes = run(
        slow, ("frozen_state", "false_pose", "blocked_joint", "pause_resume", "stop_play")
    )
    for detail, _ in outcomes.values():
        assert "latched no fault" not in detail
