import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import BPoly

from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim.reference.validation import require_within_limits
from armtrim.signals import Motion

seeds = st.integers(0, 2**32 - 1)


@given(seeds)
def test_it_is_scipys_quintic_hermite_spline(seed):
    random = np.random.default_rng(seed)
    time = np.cumsum(random.uniform(0.1, 2.0, 5))
    values = random.normal(size=(3, 5, 2))
    probe = random.uniform(time[0], time[-1], 50)
    motion = Trajectory(Motion(time, *values)).sample(probe)
    oracle = BPoly.from_derivatives(time, values.transpose(1, 0, 2))
    for order, ours in enumerate((motion.position, motion.velocity, motion.acceleration)):
        assert_allclose(ours, oracle(probe, order), atol=1e-8)


def test_it_rests_outside_its_knots():
    knots = Motion(np.array([1.0, 2.0]), np.array([[0.0], [1.0]]), *np.ones((2, 2, 1)))
    motion = Trajectory(knots).sample(np.array([0.0, 3.0]))
    assert_allclose(motion.position, [[0], [1]])
    assert not motion.velocity.any()
    assert not motion.acceleration.any()


@given(seeds)
def test_an_exercise_moves_within_the_limits_and_comes_home(ur5e, seed):
    trajectory = random_trajectory(ur5e, np.random.default_rng(seed), 8.0)
    require_within_limits(trajectory, ur5e, ur5e.home)
    assert trajectory.end_s == 8.0
    assert_allclose(trajectory.knots.position[[0, -1]], [ur5e.home] * 2)
    assert np.ptp(trajectory.knots.position, axis=0).max() > 0.3
