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


def test_a_near_first_point_that_is_due_too_soon_is_left_to_feedback(arm):
    def commands(due_s):
        loop, rest = Loop(arm), np.zeros((1, 2))
        loop.follow([due_s], [[0, 0.05]], rest, rest)
        return np.array([loop.step(0.002 * cycle, ZERO, ZERO) for cycle in range(20)])

    assert commands(0.02) == pytest.approx(commands(0.0))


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
