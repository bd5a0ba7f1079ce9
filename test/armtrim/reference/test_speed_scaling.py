"""Speed scaling and stopping, judged by finite differences of the issued windows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from armtrim.reference.generator import ReferenceGenerator, WindowRequest
from armtrim.reference.trajectory import Trajectory, joined
from armtrim.reference.waypoints import Waypoints
from armtrim.signals import Motion
from armtrim.timing import WINDOW_S
from support import request

STEP_S, PER_WINDOW, DECELERATION = 0.002, 25, 10.0
GOAL = Waypoints(np.array([2.0]), np.array([[2.0, -1.0]]))


def circle(radius, speed, duration_s=4.0):
    """Leaves the origin at rest, and goes round (-radius, 0), at `speed` rad/s at the most."""
    time = np.arange(0, duration_s + 1e-9, 0.02)
    turn = np.array([[0.0], [speed / radius * duration_s * 8 / 15]])
    angle = Trajectory.through(np.array([0, duration_s]), turn).sample(time)
    radial = radius * np.hstack([np.cos(angle.position), np.sin(angle.position)])
    tangent = radial[:, ::-1] * [-1, 1]
    acceleration = tangent * angle.acceleration - radial * angle.velocity**2
    return Waypoints(time, radial - [radius, 0], tangent * angle.velocity, acceleration)


class Player:
    def __init__(self, robot, epoch_s=10.0):
        self.reference, self._window = ReferenceGenerator(robot), round(epoch_s / WINDOW_S)
        self.windows = self.reference.answer(WindowRequest(epoch_s, np.zeros(2)))
        self.play(WINDOW_S)

    def play(self, duration_s, scale=np.nan):
        self.reference.scale_speed(scale)
        for _ in range(round(duration_s / WINDOW_S)):
            self._window += 1
            self.windows += self.reference.answer(WindowRequest(self._window * WINDOW_S, None))

    def issued(self, since_s=0.0):
        kept = [w for w in self.windows if w.time[0] > since_s - 1e-4]
        fields = [(w.time, w.position, w.velocity, w.acceleration) for w in kept]
        return joined(*(Motion(*(values[:PER_WINDOW] for values in each)) for each in fields))


def assert_smooth(motion, acceleration_tolerance=np.inf):
    for values, slopes, tolerance in (
        (motion.position, motion.velocity, 5e-3),
        (motion.velocity, motion.acceleration, acceleration_tolerance),
    ):
        mean = (slopes[1:] + slopes[:-1]) / 2
        assert np.abs(np.diff(values, axis=0) / STEP_S - mean).max() < tolerance


@pytest.mark.parametrize("scale", [1.0, 7.0, np.inf, np.nan])
def test_at_full_speed_the_windows_are_those_of_no_scaling(arm, scale):
    plain, scaled = Player(arm), Player(arm)
    scaled.play(0.5, 0.3)
    plain.play(0.5)
    scaled.reference.scale_speed(1.0)
    for player, value in ((plain, np.nan), (scaled, scale)):
        request(player.reference, GOAL, 0.0)
        player.play(3.0, value)
    for field in ("position", "velocity", "acceleration"):
        assert_array_equal(getattr(scaled.issued(), field), getattr(plain.issued(), field))


def test_at_30_percent_the_same_move_takes_that_much_longer(arm):
    player = Player(arm)
    player.reference.scale_speed(0.3)
    start = request(player.reference, GOAL, 0.0)
    player.play(7.0)
    u = np.clip((player.issued().time - start) * 0.3 / 2.0, 0, 1)
    shape = 10 * u**3 - 15 * u**4 + 6 * u**5
    assert_allclose(player.issued().position, np.outer(shape, [2.0, -1.0]), atol=1e-9)


@given(st.lists(st.tuples(st.floats(0.05, 0.6), st.floats(-0.5, 1.5)), max_size=12))
def test_any_use_of_the_slider_keeps_the_path_and_makes_no_jump(arm, moves):
    player = Player(arm)
    request(player.reference, circle(0.8, 2.0), 0.0)
    for duration_s, scale in [*moves, (5.0, 1.0)]:
        player.play(duration_s, scale)
    motion = player.issued()
    assert_smooth(motion, acceleration_tolerance=0.02)
    assert_allclose(np.hypot(*(motion.position + np.array([0.8, 0])).T), 0.8, atol=1e-6)
    assert np.hypot(*motion.velocity.T).max() < 2.0 + 1e-6
    assert np.abs(motion.acceleration).max() < 2.0**2 / 0.8 + DECELERATION
    assert np.abs(np.diff(motion.acceleration, axis=0)).max() < 0.5
    assert_allclose(motion.position[-1], circle(0.8, 2.0).position[-1], atol=1e-9)


def test_a_windows_tail_foretells_the_next_while_the_scale_changes(arm):
    player = Player(arm)
    request(player.reference, GOAL, 0.0)
    player.play(0.8)
    player.play(0.2, 0.0)
    earlier, later = player.windows[-2:]
    assert_allclose(earlier.acceleration[PER_WINDOW:], later.acceleration[:-PER_WINDOW], atol=1e-9)


def test_zero_pauses_and_a_goal_given_then_starts_from_rest(arm):
    player = Player(arm)
    request(player.reference, GOAL, 0.0)
    player.play(0.8)
    player.play(2.0, 0.0)
    paused = player.issued().position[-500:]
    assert np.ptp(paused, axis=0).max() < 1e-9
    assert 0.5 < paused[0, 0] < 1.5
    request(player.reference, Waypoints(np.array([2.0]), np.zeros((1, 2))), 0.0)
    player.play(3.0, 1.0)
    assert_smooth(player.issued())
    assert player.issued().position[:, 0].max() < paused[0, 0] + 1e-9
    assert_allclose(player.issued().position[-1], 0.0, atol=1e-9)


@pytest.mark.parametrize("epoch_s", [10.0, 1.8e9])
@given(st.floats(0.05, 4.0), st.floats(0.0, 1.0), st.floats(0.0, 0.6))
def test_a_stop_keeps_to_the_path_and_the_deceleration(arm, epoch_s, after_s, scale, changing_s):
    player = Player(arm, epoch_s)
    request(player.reference, circle(1.2, 2.5), 0.0)
    player.play(after_s)
    player.play(changing_s, scale)
    braking_s = player.reference.stop()
    player.play(0.1, 1 - scale)
    player.reference.stop()
    player.play(1.0)
    assert_smooth(player.issued())
    braking = player.issued(braking_s)
    assert np.abs(np.diff(braking.velocity, axis=0)).max() / STEP_S <= DECELERATION
    assert not braking.velocity[round(0.7 / STEP_S) :].any()
    assert_allclose(np.hypot(*(braking.position + np.array([1.2, 0])).T), 1.2, atol=1e-4)


def test_a_curve_too_tight_to_brake_on_is_left_in_a_straight_line(arm):
    player = Player(arm)
    request(player.reference, circle(0.2, 2.5), 0.0)
    player.play(2.0)
    braking_s = player.reference.stop()
    player.play(1.0)
    assert_smooth(player.issued())
    braking = player.issued(braking_s).part(slice(4, None))  # once it has stopped turning
    assert np.abs(braking.acceleration).max() == pytest.approx(DECELERATION, rel=1e-3)
    assert np.linalg.matrix_rank(braking.velocity, tol=1e-6) == 1
    assert not braking.velocity[-1].any()


def test_a_stop_never_passes_the_end_of_a_trajectory_that_brakes_harder(arm):
    player = Player(arm)
    request(player.reference, Waypoints(np.array([0.3]), np.array([[0.4, 0.0]])), 0.0)
    player.play(0.2)
    player.reference.stop()
    player.play(1.0)
    assert_smooth(player.issued())
    assert player.issued().position[:, 0].max() == pytest.approx(0.4)


def test_a_stop_drops_a_motion_that_has_yet_to_start(arm):
    player = Player(arm)
    request(player.reference, GOAL, 11.0)
    player.reference.stop()
    player.play(3.0)
    assert not player.issued().position.any()


def test_a_last_points_acceleration_does_not_carry_into_a_wait(arm):
    player, move = Player(arm), np.array([[0.2, 0.0]])
    request(player.reference, Waypoints(np.array([1.0]), move, 0 * move, -5 * move), 0.0)
    player.play(0.5)
    request(player.reference, Waypoints(np.array([1.0]), move), 20.0)
    player.play(11.0)
    assert_allclose(player.issued(11.5).position[:, 0], 0.2, atol=1e-6)
