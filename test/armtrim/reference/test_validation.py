"""No reference passes a limit, judged by differences of the positions that are issued."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError
from armtrim.reference.generator import ReferenceGenerator, WindowRequest
from armtrim.reference.trajectory import Trajectory
from armtrim.reference.validation import is_within_limits
from armtrim.reference.waypoints import Waypoints
from armtrim.signals import Motion
from armtrim.timing import WINDOW_S
from support import request

STEP_S = 0.002


def limited(robot, acceleration, jerk):
    limits = replace(
        robot.limits,
        acceleration=np.full(2, acceleration),
        deceleration=np.minimum(robot.limits.deceleration, acceleration),
        jerk=np.full(2, jerk),
    )
    return replace(robot, limits=limits)


class Player:
    def __init__(self, robot, pose=(0.0, 0.0)):
        self.limits = robot.limits
        self.reference = ReferenceGenerator(robot)
        self.time = 10.0
        self._asked_s = self.time
        self.windows = self.reference.answer(WindowRequest(self.time, np.array(pose)))
        self.play(WINDOW_S)

    def play(self, duration_s):
        self.time += duration_s
        while self._asked_s + WINDOW_S < self.time + 1e-6:
            self._asked_s += WINDOW_S
            self.windows += self.reference.answer(WindowRequest(self._asked_s + 1e-3, None))

    def send(self, *arrays):
        request(self.reference, Waypoints(*(np.array(each, float) for each in arrays)), 0.0)

    @property
    def position(self):
        return np.concatenate([window.position[:25] for window in self.windows])

    def peak(self, order):
        return np.abs(np.diff(self.position, order, axis=0)).max(axis=0) / STEP_S**order

    def assert_within_limits(self):
        assert (self.peak(1) <= 1.02 * self.limits.velocity).all()
        assert (self.peak(2) <= 1.02 * self.limits.acceleration).all()
        assert (self.peak(3) <= 1.02 * self.limits.jerk).all()


@pytest.mark.parametrize("speed", [0.05, 0.3, 1.0, 2.0])
@pytest.mark.parametrize("due_s", [1 / 30, 0.1])
def test_single_points_at_30_hz_are_followed_within_the_limits(arm, speed, due_s):
    player = Player(arm)
    targets = np.outer(np.sin(speed * np.arange(1, 46) / 30), [1.0, -0.5])
    for target in targets:
        player.send([due_s], [target])
        player.play(1 / 30)
    ended = len(player.position)
    player.play(1.5)
    player.assert_within_limits()
    assert player.peak(1)[0] < 1.5 * speed + 0.3
    assert player.position[:, 0].max() < targets[:, 0].max() + 0.02
    assert_allclose(player.position[ended + 300 :] - targets[-1], 0, atol=1e-9)


@pytest.mark.parametrize(("acceleration", "jerk"), [(40.0, 4000.0), (5.0, 500.0), (8.0, 100.0)])
@pytest.mark.parametrize("seed", range(4))
def test_no_mix_of_points_stops_and_slider_moves_passes_a_limit(arm, acceleration, jerk, seed):
    random = np.random.default_rng(seed)
    player = Player(limited(arm, acceleration, jerk))
    accepted = 0
    for _ in range(50):
        choice = random.uniform()
        if choice < 0.2:
            player.reference.stop()
        elif choice < 0.35:
            player.reference.scale_speed(random.choice([0.0, 0.5, 1.0, 1.0]))
        else:
            size = random.choice([0.02, 0.2, 1.0])
            count = random.integers(1, 4)
            steps = size * random.uniform(-1, 1, (count, 2))
            times = np.cumsum(random.uniform(0.2, 1.2, count)) * size**0.5
            try:
                player.send(times, player.position[-1] + np.cumsum(steps, axis=0))
                accepted += 1
            except InputError:
                pass
        player.play(random.uniform(0.03, 0.4))
    assert accepted >= 5
    player.assert_within_limits()


@pytest.mark.parametrize("derivatives", [0, 1, 2])
def test_a_tenth_of_a_radian_in_60_ms_is_refused(ur5e, derivatives):
    positions = [ur5e.home, ur5e.home + 0.1]
    with pytest.raises(InputError, match="would pass its acceleration limit"):
        Player(ur5e, ur5e.home).send([0, 0.06], positions, *np.zeros((derivatives, 2, 6)))


def test_too_much_jerk_is_refused(arm):
    with pytest.raises(InputError, match="elbow would pass its jerk limit"):
        Player(limited(arm, 40.0, 50.0)).send([0, 0.4], [[0, 0], [0, 0.1]])


@pytest.mark.parametrize("gap", [0.0, 0.01])
def test_a_plan_that_uses_the_whole_acceleration_limit_is_followed(arm, gap):
    time = np.linspace(0, 1, 11)
    push = np.where(time < 0.5, 5.0, -5.0)
    speed = 5 * np.minimum(time, 1 - time)
    position = np.where(time < 0.5, 2.5 * time**2, 1.25 - 2.5 * (1 - time) ** 2)
    player = Player(limited(arm, 5.0, 500.0), pose=(0.0, -gap))
    player.send(time, *(np.outer(each, [0, 1]) for each in (position, speed, push)))
    player.play(1.1 + 0.5 - 0.21)  # what MoveIt allows, less the latency
    player.assert_within_limits()
    assert_allclose(player.position[-1], [0, 1.25])


def test_a_plan_may_start_from_a_measured_pose_past_a_limit_if_it_leads_back(arm):
    lower = arm.limits.lower[1]
    player = Player(arm, pose=(0.0, lower))
    with pytest.raises(InputError, match="elbow would pass its position limit"):
        player.send([0, 0.5, 1], np.outer(lower + np.array([-0.0015, -0.0015, -0.0015]), [0, 1]))
    player.send([0, 0.5, 1], np.outer(lower + np.array([-0.0015, -0.001, 0.1]), [0, 1]))
    player.play(1.1)
    assert player.position[:, 1].min() >= lower - 0.0015
    assert player.position[-1, 1] == pytest.approx(lower + 0.1)


@pytest.mark.parametrize("beyond", [1e-4, -1e-4])
def test_a_position_limit_is_kept_exactly_where_a_joint_turns(arm, beyond):
    time = np.array([[0.0], [2.0]])
    turn_s = 1.03  # between two of the times that are checked
    position = arm.limits.upper + beyond - (time - turn_s) ** 2
    knots = Motion(time[:, 0], position, -2 * (time - turn_s) * [1, 1], np.full((2, 2), -2.0))
    assert is_within_limits(Trajectory(knots), arm, arm.home) == (beyond < 0)
