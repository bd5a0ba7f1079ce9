"""The simulated arm shares no code with the estimator, so its figures are the oracle."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim._control.exercises import exercise
from armtrim._control.trajectory import Trajectory
from armtrim._loop import Loop
from armtrim._model.actuator import BACKLASH, COULOMB, VISCOUS
from armtrim._model.store import load_version
from armtrim._online.blocks import Sample
from armtrim._online.estimator import Estimator, as_table
from armtrim_sim._arm import SimulatedArms
from armtrim_sim._figures import reference_figures
from armtrim_sim._rollout import Rollout, tracking_error


def replay(estimator, log, effort=None):
    efforts = log.effort if effort is None else np.full_like(log.effort, effort)
    samples = map(Sample, log.time, log.position, efforts, log.command)
    return [report for sample in samples if (report := estimator.observe(sample))][-1][1].actuators


@pytest.fixture(scope="module")
def version(ur5e):
    return load_version(ur5e, "ur5e")


@pytest.fixture(scope="module")
def worn(ur5e):
    return replace(reference_figures(ur5e).worn(), delay_s=0.008)


@pytest.fixture(scope="module")
def log(ur5e, worn):
    rollout = Rollout(ur5e, Loop(ur5e, "ur5e"), SimulatedArms(ur5e, worn))
    return rollout.run(exercise(ur5e, np.random.default_rng(21), 25.0))


def test_it_finds_worn_friction_more_backlash_and_a_longer_delay(ur5e, version, worn, log):
    found = replay(Estimator(ur5e, version), log)
    # In units of the command, friction is larger where the torque constant is smaller.
    terms = found.coefficients * worn.torque_constant[:, None]
    assert_allclose(terms[:, COULOMB], worn.coulomb, rtol=0.12)
    assert_allclose(terms[:, VISCOUS], worn.viscous, rtol=0.15)
    assert_allclose(found.delay_s, worn.delay_s + worn.drive_lag_s, atol=0.001)
    reverses = [0, 4, 5]  # gravity keeps the other joints on one flank
    before = version.physics.actuators.coefficients[reverses, BACKLASH].mean()
    assert 1.3 * before < found.coefficients[reverses, BACKLASH].mean() < 1.5 * worn.backlash_rad


def test_without_effort_it_finds_friction_and_leaves_the_delay(ur5e, version, worn, log):
    found = replay(Estimator(ur5e, version), log, effort=np.nan)
    assert_allclose(found.delay_s, version.physics.actuators.delay_s)
    assert_allclose(found.coefficients[:, COULOMB], worn.coulomb, rtol=0.2)


def test_an_arm_at_rest_teaches_it_nothing(ur5e, version):
    rollout = Rollout(ur5e, Loop(ur5e, "ur5e"), SimulatedArms(ur5e))
    found = replay(Estimator(ur5e, version), rollout.run(Trajectory.resting(ur5e._home, 4.0)))
    assert_allclose(as_table(found), as_table(version.physics.actuators))


@pytest.mark.parametrize(("adapt", "low", "high"), [(False, 0.8, 1.25), (True, 0.0, 0.5)])
def test_a_loop_adapts_only_when_asked(ur5e, adapt, low, high):
    arm, motion = SimulatedArms(ur5e), exercise(ur5e, np.random.default_rng(22), 5.0)
    arm.set_worn(True)
    fixed = Rollout(ur5e, Loop(ur5e, "ur5e"), SimulatedArms(ur5e, arm.figures)).run(motion)
    rollout = Rollout(ur5e, Loop(ur5e, "ur5e", adapt=adapt), arm)
    rollout.run(exercise(ur5e, np.random.default_rng(23), 10.0))
    assert low < tracking_error(rollout.run(motion)) / tracking_error(fixed) < high
