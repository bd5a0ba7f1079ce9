import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from armtrim import InputError, load_robot
from armtrim.reference.generator import ReferenceGenerator, WindowRequest
from armtrim.reference.waypoints import Waypoints
from armtrim.timing import WINDOW_S
from support import edit, request

PER_WINDOW = 25


def points(*arrays):
    return Waypoints(*(np.array(values, dtype=float) for values in arrays))


class Player:
    """Requests windows as the controller would, and keeps what it issues."""

    def __init__(self, robot, pose=(0.0, 0.0)):
        self.reference, self._window = ReferenceGenerator(robot), 200
        self._issued = self.reference.answer(WindowRequest(10.0, np.array(pose)))
        self.play(WINDOW_S)

    def play(self, duration_s):
        for _ in range(round(duration_s / WINDOW_S)):
            self._window += 1
            self._issued += self.reference.answer(WindowRequest(self._window * WINDOW_S, None))

    def issued(self, field):
        return np.concatenate([getattr(window, field)[:PER_WINDOW] for window in self._issued])


def test_a_lone_goal_becomes_a_quintic_move(arm):
    player = Player(arm)
    start = request(player.reference, points([2.0], [[1.0, -0.5]]), 0.0)
    player.play(3.0)
    u = np.clip((player.issued("time") - start) / 2.0, 0, 1)
    shape = 10 * u**3 - 15 * u**4 + 6 * u**5
    assert_allclose(player.issued("position"), np.outer(shape, [1.0, -0.5]), atol=1e-9)


@given(st.integers(0, 2**32 - 1), st.floats(0.05, 2.5), st.sampled_from([0.0, 0.3]))
def test_a_new_goal_at_any_moment_leaves_no_jump(arm, seed, after_s, notice_s):
    goals = np.random.default_rng(seed).uniform(-0.7, 0.7, (2, 1, 2))
    player = Player(arm)
    request(player.reference, points([2.0], goals[0]), 0.0)
    player.play(after_s)
    request(player.reference, points([2.0], goals[1]), player.issued("time")[-1] + notice_s)
    player.play(3.0)
    position, velocity = player.issued("position"), player.issued("velocity")
    assert_allclose(np.diff(player.issued("time")), 0.002)
    assert_allclose(
        np.diff(position, axis=0) / 0.002, (velocity[1:] + velocity[:-1]) / 2, atol=1e-3
    )
    assert_allclose(position[-1], goals[1, 0])


def test_points_without_velocities_are_met_and_not_overshot(arm):
    player = Player(arm)
    times, positions = [0, 1, 1, 2, 3], [[0, 0], [0.5, 0.2], [0.5, 0.2], [0.6, -0.2], [0.6, 0]]
    start = request(player.reference, points(times, positions), 0.0)
    player.play(4.0)
    rows = np.searchsorted(player.issued("time"), start + np.array(times) - 1e-6)
    assert_allclose(player.issued("position")[rows], positions, atol=1e-9)
    assert player.issued("position")[:, 0].max() < 0.61


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (([0.0, 1.0], [[0.3, 0], [0, 0]]), "point 0 is due at once, but shoulder"),
        (([2.0, 1.0], [[0.1, 0], [0, 0]]), "point 1: its time is not after"),
        (([1.0, 2.0], [[0.1, 0], [0, np.nan]]), "point 1: position is not finite"),
        (([9.0], [[0, 3.5]]), "elbow would pass its position limit"),
        (([0.1], [[1.0, 0]]), "shoulder would pass its velocity limit"),
        (([1.0], [[0.1, 0]], [[0.5, 0]]), "last point's velocity is not zero"),
        (([-1.0], [[0, 0]]), "time is negative"),
    ],
)
def test_an_unsafe_trajectory_is_refused_and_changes_nothing(arm, arrays, cause):
    player = Player(arm)
    with pytest.raises(InputError, match=cause):
        request(player.reference, points(*arrays), 0.0)
    player.play(1.0)
    assert not player.issued("position").any()


def test_nothing_is_queued_while_the_controller_is_not_following(arm):
    reference = ReferenceGenerator(arm)
    reference.answer(WindowRequest(10.0, np.zeros(2)))
    with pytest.raises(InputError, match="not enabled"):
        request(reference, points([1.0], [[0.1, 0]]), 0.0)


def test_a_continuous_joint_goes_the_short_way_round(profile):
    edit(profile.with_suffix(".urdf"), 'type="revolute"', 'type="continuous"')
    player = Player(load_robot(profile), pose=(3.1, 0.0))
    request(player.reference, points([1.0], [[-3.1, 0]]), 0.0)
    player.play(2.0)
    assert np.ptp(player.issued("position")) == pytest.approx(2 * np.pi - 3.1)
