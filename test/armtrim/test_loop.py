import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import armtrim.testing
from armtrim import InputError, Loop, load_robot
from support import edit

ZERO = np.zeros(2)
GRAVITY = -9.81 * np.array([1.9, 0.3])


def test_it_holds_the_pose_where_it_finds_the_arm(arm):
    loop, pose = Loop(arm), np.array([0.5, 0.0])
    for cycle in range(200):
        command = loop.step(1.7e9 + 0.002 * cycle, pose, ZERO, ZERO)
        assert_allclose(command, GRAVITY * np.cos(0.5), atol=1e-6)
    assert loop.fault is None


def test_a_robot_that_adds_gravity_is_sent_none(profile):
    edit(profile, "robot_adds_gravity: false", "robot_adds_gravity: true")
    assert_allclose(Loop(load_robot(profile)).step(0.0, [0.3, 0.2], ZERO, ZERO), 0, atol=1e-9)


def test_only_a_continuous_joint_wraps(profile):
    edit(profile.with_suffix(".urdf"), 'type="revolute"', 'type="continuous"')
    robot = load_robot(profile)
    for pose, fault in (([2 * np.pi, 0], False), ([0, 2 * np.pi], True)):
        loop = Loop(robot)
        loop.step(0.0, ZERO, ZERO, ZERO)
        assert_allclose(loop.step(0.002, pose, ZERO, ZERO), GRAVITY, atol=1e-6)
        assert bool(loop.fault) == fault


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ((1.002, [np.nan, 0], ZERO), "position of shoulder"),
        ((1.002, ZERO, [0, np.inf]), "velocity of elbow"),
        ((1.002, [0, 0, 0], ZERO), "position"),
        ((1.002, [0, [0]], ZERO), "position"),
        ((1.002, ZERO, None), "velocity"),
        ((np.nan, ZERO, ZERO), "time is not finite"),
        ((0.5, ZERO, ZERO), "ran back"),
        ((3.0, ZERO, ZERO), "no state came"),
    ],
)
def test_a_bad_state_latches_a_fault_and_keeps_the_arm_up(arm, state, cause):
    loop = Loop(arm)
    loop.step(1.0, ZERO, ZERO, ZERO)
    assert_allclose(loop.step(*state, ZERO), GRAVITY)
    loop.follow([3.0, 4.0], [[0, 0], [1, 1]], np.zeros((2, 2)), np.zeros((2, 2)))
    commands = [loop.step(3.002 + 0.002 * cycle, ZERO, ZERO, ZERO) for cycle in range(200)]
    assert_allclose(commands[-1], GRAVITY)
    assert cause in loop.fault


@pytest.mark.parametrize(
    ("times", "positions", "cause"),
    [
        ([0, 1], [[0, 0]], "shape"),
        ([0, 1], [[0, 0], [0, "a"]], "positions should be an array of numbers"),
        ([1, 0], [[0, 0], [0, 0.1]], "point 1"),
        ([0, 9], [[0, 0], [0, 4]], "elbow would pass its position limit"),
    ],
)
def test_follow_refuses_bad_points(arm, times, positions, cause):
    with pytest.raises(InputError, match=cause):
        Loop(arm).follow(times, positions, np.zeros((2, 2)), np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("away_rad", "due_s", "faults"), [(1.0, 0.1, True), (1.0, 1.0, False), (0.01, 0.003, False)]
)
def test_it_never_races_to_a_far_first_point(arm, away_rad, due_s, faults):
    loop, rest = Loop(arm), np.zeros((1, 2))
    loop.follow([due_s], [[0, away_rad]], rest, rest)
    commands = np.array([loop.step(0.002 * cycle, ZERO, ZERO) for cycle in range(20)])
    assert (np.abs(commands - GRAVITY).max() < 1e-6) == faults
    assert ("elbow would pass its velocity limit" in loop.fault) if faults else loop.fault is None


class Followed:
    """A loop whose arm is always where its reference last was."""

    def __init__(self, robot, pose=ZERO, time=5.0):
        self.loop = Loop(robot)
        self.time = time
        self.rows = [np.array([pose, ZERO, ZERO])]
        self.loop.step(time, pose, ZERO)

    def run(self, duration_s):
        for _ in range(round(duration_s / 0.002)):
            self.time += 0.002
            position, velocity, _ = self.rows[-1]
            self.loop.step(self.time, position + 0.002 * velocity, velocity)
            now = self.loop.controller.setpoint
            self.rows.append(np.array([now.position, now.velocity, now.acceleration]))
        assert self.loop.fault is None
        return np.array(self.rows).transpose(1, 0, 2)

    def follow(self, after_s, positions, last_speed=0.0):
        rest = np.zeros((len(after_s), 2))
        velocities = rest.copy()
        velocities[-1, 1] = last_speed
        self.loop.follow(self.time + np.array(after_s), positions, velocities, rest)


@pytest.mark.parametrize(
    ("after_s", "elbow", "last_speed", "cause"),
    [
        ([-5, -3], [0, 0.25], 0, "times are past: the last was due 3.000 s ago"),
        ([-1, 1], [0, 0.25], 0, "due at once, but elbow is 0.125 away"),
        ([0, 0.06], [0, 0.09], 0, "elbow would pass its acceleration limit"),
        ([0.002, 0.062], [0, 0.09], 0, "elbow would pass its acceleration limit"),
        ([0.06], [0.09], 0, "elbow would pass its acceleration limit"),
        ([0, 1], [0, 0.8], 2, "last point's velocity is not zero"),
    ],
)
def test_a_refused_motion_leaves_the_present_one_in_force(arm, after_s, elbow, last_speed, cause):
    followed = Followed(arm)
    followed.follow([0.1, 0.5], [[0, 0], [0.1, 0]])
    with pytest.raises(InputError, match=cause):
        followed.follow(after_s, np.outer(elbow, [0, 1]), last_speed)
    position, _, _ = followed.run(0.6)
    assert not position[:, 1].any()
    assert position[-1, 0] == pytest.approx(0.1)


def test_times_that_turn_out_to_be_past_at_the_first_step_are_a_fault(arm):
    loop = Loop(arm)
    loop.follow([0, 2], [[0, 0], [0, 0.25]], np.zeros((2, 2)), np.zeros((2, 2)))
    commands = [loop.step(1.7e9 + 0.002 * cycle, ZERO, ZERO) for cycle in range(20)]
    assert_allclose(commands, [GRAVITY] * 20)
    assert "times are past" in loop.fault


@pytest.mark.parametrize(
    ("after_s", "elbow"),
    [([0], [0.05]), ([0.02], [0.05]), ([0, 0.6], [0.2, 0.3]), ([0.002, 0.6], [0.2, 0.3])],
)
def test_a_gap_to_a_first_point_that_is_due_too_soon_is_closed_smoothly(arm, after_s, elbow):
    followed = Followed(arm)
    followed.follow(after_s, np.outer(elbow, [0, 1]))
    position, _, _ = followed.run(0.61)
    assert np.abs(np.diff(position, 2, axis=0)).max() / 0.002**2 < 10.2
    assert position[-1, 1] == pytest.approx(elbow[-1])


@pytest.mark.parametrize("epoch_s", [5.0, 1.8e9])
@pytest.mark.parametrize("trimmed", [False, True])
def test_a_dense_motion_that_is_sent_again_and_again_is_followed_as_it_is(arm, epoch_s, trimmed):
    followed = Followed(arm, time=epoch_s)
    time = np.arange(1001) / 1000
    phase = np.pi * np.outer(time, [1, 1])
    wave = 0.5 * np.array([1 - np.cos(phase), np.pi * np.sin(phase), np.pi**2 * np.cos(phase)])
    for _ in range(10):
        first = 2 * len(followed.rows) if trimmed and len(followed.rows) > 1 else 0
        followed.loop.follow(epoch_s + time[first:], *wave[:, first:])
        position, _, _ = followed.run(0.1 - 0.002)
    assert_allclose(position, wave[0, : 2 * len(position) : 2], atol=5e-4)


def test_a_start_just_past_a_limit_may_only_lead_back_inside(arm):
    start = np.array([0.0, arm.limits.lower[1] - 0.0015])
    followed = Followed(arm, start)
    with pytest.raises(InputError, match="elbow would pass its position limit"):
        followed.follow([0, 1], [start, start - [0, 0.001]])
    followed.follow([0, 0.5], [start, start + np.array([0, 0.2])])
    position, _, _ = followed.run(0.51)
    assert position[-1, 1] == pytest.approx(start[1] + 0.2)


def test_the_promised_names_are_there(ur5e):
    loop = Loop(ur5e)
    assert armtrim.__all__ == ["ArmtrimError", "InputError", "Loop", "Robot", "load_robot"]
    assert {"joints", "name"} <= set(dir(ur5e))
    assert {"fault", "follow", "force", "notices", "step"} <= set(dir(loop))
    force_names = {"aim", "pose", "press", "sense", "start", "state", "stop", "wrench"}
    assert force_names <= set(dir(loop.force))
    assert armtrim.testing.__all__ == ["assert_replays"]


def test_neither_a_name_nor_a_bare_urdf_can_drive(profile):
    with pytest.raises(InputError, match=r"come from load_robot\(\.\.\.\), not be 'ur5e'"):
        Loop("ur5e")
    with pytest.raises(InputError, match="needs a profile with"):
        Loop(load_robot(profile.with_suffix(".urdf")))


def test_it_loads_no_ros_torch_or_mujoco():
    program = (
        "import sys; from armtrim import *;"
        "Loop(load_robot('ur5e_reference'), 'ur5e', adapt=True).step(0, [0] * 6, [0] * 6, [0] * 6);"
        "print(*{'rclpy', 'torch', 'mujoco'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).strip() == b""


def test_a_long_rest_that_cuts_into_the_end_of_a_move_does_not_wander():
    robot = load_robot("ur5e")
    loop = Loop(robot)
    goal = robot.home + 0.5
    rest = np.zeros((2, 6))
    loop.follow([0.0, 1.0], [robot.home, goal], rest, rest)
    position = robot.home
    for cycle in range(2000):
        if cycle == 497:
            loop.follow([0.994, 30.0], [goal, goal], rest, rest)
        position = loop.step(0.002 * cycle, position, None)
        if cycle > 500:
            assert np.abs(position - goal).max() < 0.002
