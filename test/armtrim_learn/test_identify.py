import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pinocchio as pin
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from armtrim import InputError, Loop, load_robot
from armtrim.logs.log import Log
from armtrim.logs.read import read_log
from armtrim.model.friction import BACKLASH, COULOMB, ROTOR, VISCOUS
from armtrim.model.rigid_body import RigidBody
from armtrim.model.version import new_version
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim.robot.load import with_joints
from armtrim_cli.reports.verdict import warnings
from armtrim_learn.identification.consistency import is_physical, minimise
from armtrim_learn.identification.identify import identify
from armtrim_learn.identification.plausibility import (
    massless_links,
    require_kilograms,
)
from armtrim_learn.identification.urdf_export import updated_urdf
from armtrim_learn.ripple import ripple_frequency
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.parameters import reference_parameters
from armtrim_sim.rollout import Rollout, tracking_error
from support import edit, write_two_link


def run(robot, loop, seed, duration_s):
    motion = random_trajectory(robot, np.random.default_rng(seed), duration_s)
    return Rollout(robot, loop, SimulatedArms(robot)).run(motion)


@pytest.fixture(scope="module")
def log(arm):
    return run(arm, Loop(arm), 1, 30.0)


@pytest.fixture(scope="module")
def fit(arm, log):
    return identify(arm, [log])


def test_it_recovers_the_simulated_arms_hidden_figures(arm, fit):
    truth, found = reference_parameters(arm), fit.physics.actuators
    terms = found.coefficients * truth.torque_constant[:, None]
    assert_allclose(terms[:, COULOMB], truth.coulomb, rtol=0.05)
    assert_allclose(terms[:, VISCOUS], truth.viscous, rtol=0.08)
    assert_allclose(terms[:, ROTOR], truth.rotor_inertia, rtol=0.15)
    assert_allclose(found.ripple_per_rad, truth.ripple_per_rad, rtol=0.002)
    assert_allclose(found.delay_s, truth.delay_s + truth.drive_lag_s, atol=5e-4)
    assert not fit.reversed.any()


def test_the_model_tracks_an_unseen_motion_far_better(arm, fit):
    version = new_version(arm, fit.physics, "simulated", "test")
    nominal, trimmed = (run(arm, loop, 2, 6.0) for loop in (Loop(arm), Loop(arm, version)))
    assert tracking_error(trimmed) < tracking_error(nominal) / 6


def test_effort_of_the_wrong_sign_is_noticed(arm, log):
    assert list(identify(arm, [replace(log, effort=log.effort * [1, -1])]).reversed) == [0, 1]


def test_hysteresis_is_not_taken_for_a_wrong_sign_where_gravity_confirms_it(arm):
    time = np.arange(600) / 100
    phase = time[:, None] * [1.3, 2.1]
    position = np.sin(phase)
    velocity = np.cos(phase) * [1.3, 2.1]
    torque = RigidBody(arm).torque(position, velocity, -position * [1.3**2, 2.1**2])
    effort = torque - 0.5 * np.sign(velocity)
    fit = identify(arm, [Log(Path("log.csv"), arm.joints, time, position, velocity, effort)])
    assert not fit.reversed.any()
    assert_allclose(fit.hysteresis_nm, 0.5, atol=0.02)
    advice = " ".join(warnings(arm, fit, []))
    assert "effort.scale" not in advice
    assert re.search(r"hysteresis.*hand.*shoulder 0\.(5|49) N m", advice)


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


def test_backlash_is_found_where_the_load_reverses(tmp_path):
    profile = write_two_link(tmp_path)
    profile.write_text(profile.read_text() + "home: [1.57, 0.0]\n")  # hanging down
    hanging = load_robot(profile)
    sizes = np.random.default_rng(0).uniform(0.2, 0.5, (17, 2))
    swings = Trajectory.through(np.arange(17.0), hanging.home + sizes * np.c_[[0, *[1, -1] * 8]])
    found = identify(hanging, [Rollout(hanging, Loop(hanging), SimulatedArms(hanging)).run(swings)])
    assert_allclose(found.physics.actuators.coefficients[:, BACKLASH], 0.3e-3, rtol=0.2)


def test_intervals_hold_the_truth_and_a_simple_arm_gets_no_refinements(arm, fit):
    truth, terms = reference_parameters(arm), fit.physics.actuators.coefficients
    miss = np.abs(terms[:, COULOMB] - truth.coulomb / truth.torque_constant)
    assert (miss < fit.intervals.terms[:, COULOMB]).all()
    assert (fit.intervals.terms[:, COULOMB] < 0.1 * truth.coulomb).all()
    assert fit.physics.actuators.refinements is None


def test_a_joint_that_rests_or_moves_one_way_is_not_identifiable(arm):
    time = np.arange(1000) / 100
    motion = Trajectory.through(np.array([0, 10.0]), np.array([[0, 0.5], [2, 0.5]])).sample(time)
    effort = RigidBody(arm).torque(motion.position, motion.velocity, motion.acceleration) + 5
    found = identify(arm, [Log(Path("log"), arm.joints, time, motion.position, effort=effort)])
    assert (list(found.intervals.one_way), list(found.moved)) == ([1, 0], [1, 0])
    assert np.isinf(found.intervals.terms[:, [COULOMB, BACKLASH]]).all()
    assert np.isinf(found.intervals.delay_s).all()


def test_a_long_log_is_fitted_whole_though_studied_in_part(arm, log, fit, monkeypatch):
    monkeypatch.setattr("armtrim_learn.identification.identify.STUDIED_S", 10.0)
    streamed = identify(arm, [log])
    assert len(streamed.segments) == 1
    for term in (COULOMB, VISCOUS):
        ours, theirs = (f.physics.actuators.coefficients[:, term] for f in (streamed, fit))
        assert_allclose(ours, theirs, rtol=0.01)


def test_a_position_command_is_not_taken_for_a_torque(arm, log):
    found = identify(arm, [replace(log, command=log.target).part(slice(4000))])
    assert np.isinf(found.intervals.delay_s).all()


def test_grams_and_a_missing_inertial_name_their_link(profile):
    require_kilograms(load_robot(profile))
    edit(urdf := profile.with_suffix(".urdf"), '"2"', '"2000"')
    with pytest.raises(InputError, match=r"link 'fore' weighs 2000 kg.*grams"):
        require_kilograms(load_robot(profile))
    urdf.write_text(re.sub(r"(?s)<inertial>.*?</inertial>", "", urdf.read_text(), count=1))
    assert massless_links(load_robot(profile)) == ["upper"]


@given(st.integers(0, 1000))
def test_inertias_stay_physical_and_are_otherwise_the_optimum(seed):
    random, nominal = np.random.default_rng(seed), np.array([[2.0, 0, 0, 0, 1, 0, 1, 0, 0, 1]])
    wanted = random.normal(size=10) * random.choice([0.05, 3.0])
    found = minimise(100 * np.eye(10), 100 * wanted, nominal, np.ones((1, 10)), np.zeros(10, bool))
    body = pin.Inertia.FromDynamicParameters(nominal[0] + found)
    small, middle, large = np.linalg.eigvalsh(body.inertia)
    assert min(body.mass, small, small + middle - large) > 0
    assert not is_physical(nominal + wanted) or np.allclose(found, wanted, atol=1e-3)


def test_the_exported_urdf_holds_the_fit_for_another_parser(data, tmp_path):
    robot = load_robot(data / "arms" / "panda" / "robot.urdf")
    log = read_log(data / "arms" / "panda" / "test.csv", robot)
    physics = identify(robot := with_joints(robot, log.joints), [log]).physics
    (tmp_path / "new.urdf").write_bytes(updated_urdf(robot, physics))
    whole = pin.buildModelFromUrdf(str(tmp_path / "new.urdf"))
    assert all(is_physical(inertia.toDynamicParameters()) for inertia in whole.inertias[1:8])
    model = pin.buildReducedModel(whole, list(range(8, whole.njoints)), pin.neutral(whole))
    state = np.random.default_rng(0).normal(size=(3, 1, 7))
    expected = RigidBody(robot, physics.inertias).torque(*state)[0]
    assert_allclose(pin.rnea(model, model.createData(), *state[:, 0]), expected, atol=1e-6)
    assert_allclose(model.friction, physics.actuators.coefficients[:, COULOMB], rtol=1e-5)
