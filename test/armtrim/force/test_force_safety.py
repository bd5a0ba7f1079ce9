"""Refusals and faults. The arm here is wherever its reference is, and the wrench is made up."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import ArmtrimError, InputError, Loop, load_robot
from support import edit, use_path, write_two_link

FORCE = "force: {tool: fore, tip_m: [0.3, 0, 0], sensor_topic: wrench, max_travel_m: 0.02"
BENT, DOWN, PERIOD_S = np.array([-0.6, 1.2]), np.array([0.0, 0.0, -10.0]), 0.01
NOTHING = np.zeros(6)


def write(folder, more=""):
    profile = write_two_link(folder)
    edit(profile, "rate_hz: 500", f"rate_hz: 100\n{FORCE}, approach_m_s: 0.04{more}}}")
    return profile


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    return load_robot(write(tmp_path_factory.mktemp("arm")))


class Rig:
    def __init__(self, robot, pose=BENT, **options):
        self.loop, self.time, self.stuck = Loop(robot, **options), 0.0, False
        self.force, self.position, self.velocity = self.loop.force, pose, np.zeros(2)
        self.commands, self.speeds = [], []
        self.run(0.02)
        self.start = self.force.pose[0]

    def begin(self, stiffness=None):
        self.force.start(stiffness)
        return self.run(0.32)

    @property
    def moved(self):
        return self.force.pose[0] - self.start

    def run(self, duration_s, reading=lambda: NOTHING):
        for _ in range(round(duration_s / PERIOD_S)):
            if (wrench := reading()) is not None:
                self.force.sense(self.time, wrench)
            before = self.force.pose[0] if self.time else None
            self.commands.append(self.loop.step(self.time, self.position, self.velocity))
            self.speeds += [] if before is None else [np.linalg.norm(self.force.pose[0] - before)]
            if not self.stuck:
                self.position, self.velocity = self.loop.controller.setpoint[:2]
            self.time += PERIOD_S
            if self.loop.fault:
                break
        return self

    def pushed(self, force):
        """What the sensor on the forearm reads for a force at the tip."""
        sin, cos = np.sin(self.position.sum()), np.cos(self.position.sum())
        local = np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]]) @ force
        return np.append(local, np.cross([0.3, 0, 0], local))

    def floor(self):
        return self.pushed([0, 0, 2000 * max(-0.002 - self.moved[2], 0)])


@pytest.mark.parametrize(
    "command",
    [
        "kind: position",
        "kind: velocity",
        "kind: trajectory, interface: position",
        "kind: trajectory, interface: effort, robot_adds_gravity: false",
    ],
)
def test_other_command_modes_are_refused(tmp_path, command):
    loop = Loop(load_robot(use_path(write(tmp_path), command)))
    with pytest.raises(InputError, match=r"needs command\.kind 'effort'"):
        loop.force.start()


def test_a_profile_must_name_a_moving_tool(arm, tmp_path):
    with pytest.raises(InputError, match="needs 'force'"):
        Loop(arm).force.start()
    edit(profile := write(tmp_path), "tool: fore", "tool: for")
    with pytest.raises(InputError, match="no moving link; did you mean 'fore'"):
        Loop(load_robot(profile)).force.start()


def test_it_starts_only_on_request_from_rest_on_an_enabled_arm(robot):
    with pytest.raises(ArmtrimError, match="not enabled"):
        Loop(robot).force.start()
    rig, rest = Rig(robot), np.zeros((2, 2))
    with pytest.raises(ArmtrimError, match="no force task is running"):
        rig.force.press(DOWN)
    with pytest.raises(ArmtrimError, match="needs an identified model"):
        rig.force.start(sensorless=True)
    rig.loop.follow([0.1, 2], [BENT, BENT + 0.1], rest, rest)
    with pytest.raises(ArmtrimError, match="is moving"):
        rig.run(0.01).force.start()
    assert rig.force.state == "off"


def test_bad_requests_change_nothing_and_starting_moves_nothing(robot):
    rig, rest = Rig(robot), np.zeros((2, 2))
    for stiffness in ([1, 2, 3], [-1] * 6, [np.nan] * 6, "soft"):
        with pytest.raises(InputError, match="stiffness should be 6"):
            rig.force.start(stiffness)
    rig.force.start([100] * 6)
    for request, cause in (
        (lambda: rig.force.press([0, 0, 41]), "from 1 to 40 N"),
        (lambda: rig.force.press([0, np.nan, 5]), "3 finite numbers"),
        (lambda: rig.force.aim([0, 0, 0]), "max_step_m"),
        (lambda: rig.force.aim(rig.start, [0, 0, 0, 0]), "unit quaternion"),
        (lambda: rig.loop.follow([1, 2], [BENT, BENT], rest, rest), "task is running"),
        (rig.force.start, "already running"),
    ):
        with pytest.raises(ArmtrimError, match=cause):
            request()
    rig.run(0.6, lambda: np.array([3.0, -2, 20, 0.1, 0.2, 0.3]))  # a bias, and the tool's weight
    assert rig.force.state == "yielding"
    assert_allclose(rig.commands, np.tile(rig.commands[0], (len(rig.commands), 1)), atol=1e-9)


@pytest.mark.parametrize(
    ("reading", "cause", "within_s"),
    [
        (None, "stopped coming", 0.07),
        ([0, 0, np.nan, 0, 0, 0], "not a valid number", 0.01),
        ([1, 2, 3], "not a valid number", 0.01),
        ([51, 0, 0, 0, 0, 0], "force on the tool is 51 N", 0.01),
        ([0, 0, 0, 11, 0, 0], "moment on the tool is 11.0 N m", 0.01),
    ],
)
def test_a_bad_wrench_ends_in_a_hold(robot, reading, cause, within_s):
    rig = Rig(robot).begin()
    rig.force.press(DOWN)
    assert cause in rig.run(0.1).run(within_s, lambda: reading).loop.fault
    assert (rig.force.state, rig.force.wrench) == ("off", None)
    with pytest.raises(ArmtrimError, match=f"not enabled: .*{cause}"):
        rig.force.start()
    where = rig.moved
    for _ in range(20):
        rig.run(PERIOD_S)
    assert_allclose(rig.moved, where, atol=5e-4)
    assert not rig.velocity.any()


def test_a_sensor_that_repeats_its_stamp_or_never_speaks_is_silent(robot):
    rig = Rig(robot).begin()
    assert "stopped coming" in rig.run(0.1, lambda: rig.force.sense(0.31, NOTHING)).loop.fault
    rig = Rig(robot)
    rig.force.start()
    rig.force.press(DOWN)
    assert "no wrench came" in rig.run(3.1, lambda: None).loop.fault
    assert not rig.moved.any()


def test_the_search_for_a_surface_is_slow_and_short(robot):
    rig = Rig(robot).begin()
    rig.force.press(DOWN / 10 * 30)
    assert "no surface was found" in rig.run(3.0).loop.fault
    assert max(rig.speeds) <= 0.04 * PERIOD_S * 1.02
    assert np.linalg.norm(rig.moved) == pytest.approx(0.02, abs=0.002)


def test_a_lost_surface_is_sought_for_a_centimetre(robot):
    rig = Rig(robot).begin()
    rig.force.press(DOWN)
    assert rig.run(1.8, rig.floor).force.wrench[2] == pytest.approx(-10, abs=0.5)
    depth = rig.moved[2]
    assert "contact was lost" in rig.run(2.0).loop.fault
    assert depth - rig.moved[2] < 0.012


@pytest.mark.parametrize("height", [0.0, -0.02, 0.02])
def test_a_target_has_no_say_along_the_force_and_never_leads_into_the_surface(robot, height):
    rig = Rig(robot).begin()
    rig.force.press(DOWN)
    target = rig.run(1.5, rig.floor).force.pose[0] + [-0.02, 0, height]
    rig.force.aim(target)
    for _ in range(50):
        assert rig.run(PERIOD_S, rig.floor).force.wrench[2] == pytest.approx(-10, abs=1)
    assert rig.force.pose[0][0] == pytest.approx(target[0], abs=5e-4)
    rig.force.press([0, 0, 0])
    level = rig.run(1.6, rig.floor).moved[2]
    assert level == pytest.approx(-0.002, abs=5e-4)
    rig.force.aim(target)
    lifted = max(target[2] - rig.start[2], level)
    assert rig.run(0.6, rig.floor).moved[2] == pytest.approx(lifted, abs=2e-4)
    assert rig.loop.fault is None


@pytest.mark.parametrize("last_reading", [NOTHING, np.nan * NOTHING], ids=["good", "NaN"])
def test_a_task_that_starts_where_the_last_ended_keeps_its_zero(robot, last_reading):
    rig = Rig(robot).begin()
    rig.force.stop()
    rig.run(PERIOD_S, lambda: last_reading)
    for _ in range(90):
        rig.run(PERIOD_S)
    rig.loop.controller.enable()
    rig.run(0.02).force.start()
    assert rig.run(0.35, lambda: rig.pushed([0, 0, 8])).force.wrench[2] == pytest.approx(-8)


def test_a_touch_while_zeroing_a_wrong_sign_and_a_swinging_force_are_faults(robot):
    (rig := Rig(robot)).force.start()
    assert "being zeroed" in rig.run(0.1).run(0.1, lambda: rig.pushed([0, 0, 8])).loop.fault
    (rig := Rig(robot).begin()).force.press(DOWN)
    assert "sign or frame" in rig.run(1.0, lambda: -rig.floor()).loop.fault
    (rig := Rig(robot).begin()).force.press(DOWN)
    rig.run(2.5, lambda: rig.pushed([0, 0, 10 + 9 * np.sin(40 * rig.time)]))
    assert rig.loop.fault == "the tool oscillates"


def test_a_push_that_the_sensor_misses_is_caught_by_the_joints(tmp_path):
    edit(profile := write(tmp_path), "max_travel_m: 0.02", "max_travel_m: 0.2")
    rig = Rig(load_robot(profile)).begin()
    rig.force.press(DOWN)
    rig.stuck = True
    assert "more than it should need" in rig.run(3.0).loop.fault
    assert_allclose(rig.run(PERIOD_S).commands[-1], rig.commands[0], atol=1e-6)


def test_it_stops_at_a_joint_limit_and_at_the_edge_of_its_reach(tmp_path):
    robot = load_robot(write(tmp_path, ", max_speed_m_s: 0.2"))
    rig = Rig(robot, pose=np.array([-0.1, 0.2])).begin()
    rig.force.aim(rig.start + np.array([0.1, 0, 0]))
    assert "out of reach, or near a singularity" in rig.run(1.0).loop.fault
    rig = Rig(robot, pose=np.array([0.0, 2.97])).begin()
    rig.force.aim(rig.force.tool.at(np.array([0.0, 3.1]))[0].position)
    assert "elbow has reached its limit" in rig.run(1.0).loop.fault
    assert rig.position[1] < 3


def test_learning_pauses_and_a_hold_ends_the_task(robot, monkeypatch):
    rig, samples = Rig(robot, adapt=True), []
    monkeypatch.setattr(rig.loop, "_learn", lambda *arguments: samples.append(arguments[-1]))
    rig.begin().force.stop()
    assert not any(sample.command is not None for sample in samples)
    assert rig.run(0.4).force.state == "off"
    assert samples[-1].command is not None
    rig.begin().force.press(DOWN)
    rig.loop.controller.hold()
    assert rig.force.state == "off"


def repeat(rig, duration_s, send, reading=lambda: NOTHING):
    for _ in range(round(duration_s / 0.1)):
        send()
        rig.run(0.1, reading)


def test_when_its_sender_dies_the_force_is_let_go_smoothly_and_the_tool_stops(robot):
    rig = Rig(robot)
    rig.force.start(timeout_s=0.5)
    rig.force.aim(rig.start)
    repeat(rig, 2.0, lambda: rig.force.press(DOWN), rig.floor)
    rig.force.aim(rig.start + np.array([-0.2, 0, 0]))
    assert rig.run(0.35, rig.floor).force.state == "pressing"
    assert rig.force.wrench[2] == pytest.approx(-10, abs=1.5)
    forces = []
    for _ in range(250):
        forces.append(np.linalg.norm(rig.run(PERIOD_S, rig.floor).floor()[:3]))
    assert np.abs(np.diff(forces)).max() < 30 * PERIOD_S
    assert forces[-1] < 1
    assert abs(rig.moved[0]) < 0.07
    assert not rig.velocity.any()
    assert (rig.force.state, rig.loop.fault) == ("off", None)
    with pytest.raises(ArmtrimError, match=r"no target force came for 0\.5 s"):
        rig.force.press(DOWN)


def test_neither_poses_nor_refused_forces_keep_a_force_alive(robot):
    rig = Rig(robot)
    rig.force.start(timeout_s=0.5)
    rig.force.press(DOWN)
    repeat(rig, 0.4, lambda: rig.force.aim(rig.start), rig.floor)
    with pytest.raises(InputError, match="from 1 to 40 N"):
        rig.force.press(10 * DOWN)
    rig.force.aim(rig.start)
    assert rig.run(0.15, rig.floor).force.state == "stopping"


def test_a_repeated_force_keeps_one_pose_alive(robot):
    rig = Rig(robot)
    rig.force.start(timeout_s=0.5)
    rig.force.aim(rig.start + np.array([-0.1, 0, 0]))
    repeat(rig, 2.0, lambda: rig.force.press(DOWN), rig.floor)
    assert rig.moved[0] == pytest.approx(-0.1, abs=0.001)
    assert (rig.force.state, rig.force.expiry) == ("pressing", "")


def test_an_expired_pose_brakes_the_tool_and_leaves_the_spring_on(robot):
    rig = Rig(robot)
    rig.force.start([500] * 3 + [np.inf] * 3, timeout_s=0.5)
    assert (rig.run(1.0).force.state, rig.force.expiry) == ("yielding", "")
    target = rig.start + np.array([-0.15, 0, 0])
    rig.force.aim(target)
    assert rig.run(2.0).moved[0] == pytest.approx(-0.05, abs=0.005)
    assert rig.force.state == "yielding"
    assert "stopped short" in rig.force.expiry
    repeat(rig, 1.5, lambda: rig.force.aim(target))
    assert rig.run(1.0).moved[0] == pytest.approx(-0.15, abs=0.001)
    assert rig.force.expiry == ""


@pytest.mark.parametrize("timeout_s", [0, -1, np.nan, "soon"])
def test_a_bad_timeout_is_refused(robot, timeout_s):
    with pytest.raises(InputError, match="timeout_s should be"):
        Rig(robot).force.start(timeout_s=timeout_s)
