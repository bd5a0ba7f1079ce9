"""Uniform cubic B-splines."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

from armtrim_motion.planning.spline import Spline, ghost_points


@given(st.integers(0, 1000), st.integers(1, 9), st.floats(0.01, 2))
def test_a_spline_matches_scipy_and_starts_where_its_ghosts_say(seed, spans, interval_s):
    random = np.random.default_rng(seed)
    start = random.normal(size=(3, 2))
    spline = Spline(
        np.vstack([ghost_points(start, interval_s), random.normal(size=(spans, 2))]), interval_s
    )
    theirs = BSpline(interval_s * np.arange(-3, spans + 4), spline.points, 3)
    time = np.linspace(0, spline.duration_s, 50)
    assert_allclose(spline.states(time), [theirs(time, k) for k in range(3)], atol=1e-7)
    assert_allclose(spline.states(time)[:, 0], start, atol=1e-7)
    peaks = [np.abs(theirs(time, k)).max(axis=0) for k in (1, 2, 3)]
    assert (peaks <= spline.derivative_bounds() * (1 + 1e-9)).all()
