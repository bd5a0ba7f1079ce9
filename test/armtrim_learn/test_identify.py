from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError, Loop
from armtrim._control.exercises import exercise
from armtrim._model.actuator import COULOMB, ROTOR, VISCOUS
from armtrim._model.version import new_version
from armtrim_learn._identify import identify
from armtrim_learn._ripple import ripple_frequency
from armtrim_sim._arm import SimulatedArms
from armtrim_sim._figures import reference_figures
from armtrim_sim._rollout import Rollout, tracking_error


def run(robot, loop, seed, duration_s):
    motion = exercise(robot, np.random.default_rng(seed), duration_s)
    return Rollout(robot, loop, SimulatedArms(robot)).run(motion)


@pytest.fixture(scope="module")
def log(arm):
    return run(arm, Loop(arm), 1, 30.0)


@pytest.fixture(scope="module")
def fit(arm, log):
    return identify(arm, [log])


def test_it_recovers_the_simulated_arms_hidden_figures(arm, fit):
    truth, found = reference_figures(arm), fit.physics.actuators
    terms = found.coefficients * truth.torque_constant[:, None]
    assert_allclose(terms[:, COULOMB], truth.coulomb, rtol=0.05)
    assert_allclose(terms[:, VISCOUS], truth.viscous, rtol=0.08)
    assert_allclose(terms[:, ROTOR], truth.rotor_inertia, rtol=0.15)
    assert_allclose(found.ripple_per_rad, truth.ripple_per_rad, rtol=0.002)
    assert_allclose(found.delay_s, truth.delay_s + truth.drive_lag_s, atol=5e-4)
    assert not fit.reversed.any()


def test_the_model_tracks_an_unseen_motion_far_better(arm, fit):
    version = new_version(arm, fit.physics, "simulated", "test")
    nominal, trimmed = (run(arm, loop, 2, 6.0) for loop in (Loop(arm), Loop._of(arm, version)))
    assert tracking_error(trimmed) < tracking_error(nominal) / 6


def test_effort_of_the_wrong_sign_is_noticed(arm, log):
    assert list(identify(arm, [replace(log, effort=log.effort * [1, -1])]).reversed) == [0, 1]


def test_a_log_that_cannot_teach_is_refused(arm, log):
    with pytest.raises(InputError, match="no joint moves"):
        identify(arm, [replace(log, position=0 * log.position, velocity=None)])
    with pytest.raises(InputError, match="effort"):
        identify(arm, [replace(log, effort=None)])


@pytest.mark.parametrize("seed", range(5))
def test_noise_is_not_taken_for_ripple(seed):
    angle, noise = np.linspace(0, 2, 3000), np.random.default_rng(seed).normal(size=3000)
    assert ripple_frequency(angle, noise) == 0
    assert ripple_frequency(angle, noise + np.sin(160 * angle)) == pytest.approx(160, abs=0.3)
