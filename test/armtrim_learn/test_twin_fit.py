"""The fitted twin, against MuJoCo arms and against signals whose answer is known."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from armtrim import InputError, Loop, load_robot
from armtrim.arrays import rms
from armtrim.logs.log import Log
from armtrim.model.dynamics import Physics
from armtrim.model.friction import COULOMB
from armtrim.model.twin import NO_LIMIT, Joints, Twin
from armtrim.model.version import decode, encode, new_version
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim.signals import Motion
from armtrim_learn.identification.identify import identify
from armtrim_learn.identification.servos import identify_servos, regress_servos
from armtrim_learn.twin import kernel
from armtrim_learn.twin.arms import Twins
from armtrim_learn.twin.fit import fit_twin
from armtrim_learn.twin.plant import identified_plant
from armtrim_learn.twin.recording import recording_of
from armtrim_learn.twin.simulate import replay_torques, simulate_positions
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.parameters import plant_parameters_for, with_effects
from armtrim_sim.rollout import Rollout, joint_errors, tracking_error

SO101 = load_robot("so101")
URDF = Physics.nominal(SO101)


def motion(robot, seed, duration_s):
    return random_trajectory(robot, np.random.default_rng(seed), duration_s)


@pytest.fixture(scope="module")
def servos():
    """The simulated SO-101's fit, its regression, and a log that neither has seen."""
    rollout = Rollout(SO101, None, SimulatedArms(SO101))
    log = rollout.run(motion(SO101, 0, 24.0))
    fit = identify_servos(SO101, [log], URDF, quick=True)
    return fit, regress_servos(SO101, [log], URDF).servos, rollout.run(motion(SO101, 1, 8.0))


def test_the_twin_finds_the_ramp_and_predicts_unseen_motion(servos):
    fit, regressed, unseen = servos
    max_speed, max_acceleration = plant_parameters_for(SO101).servo_ramp
    assert_allclose(fit.twin.joints.max_acceleration, max_acceleration, rtol=0.25)
    assert np.abs(unseen.velocity[unseen.velocity < 10]).max() < max_speed
    assert (fit.twin.joints.max_speed == NO_LIMIT).all()
    by_twin = rms(simulate_positions(SO101, URDF, fit.twin, unseen) - unseen.position)
    by_regression = simulate_positions(SO101, replace(URDF, servos=regressed), None, unseen)
    assert by_twin < 0.003
    assert by_twin < rms(by_regression - unseen.position) / 4
    assert fit.model_error.max() < fit.stock_error.min() / 8


def test_the_feedforward_inverts_the_twin_in_slow_motion_too(servos):
    fit, regressed, _ = servos
    still = np.zeros((3, 5))
    poses = SO101.home + np.outer([0.0, 0.08, 0.0], np.ones(5))
    creep = Trajectory(Motion(np.array([0.0, 2.5, 5.0]), poses, still, still))
    for path, gain in ((motion(SO101, 2, 5.0), 2), (creep, 3)):
        errors = []
        for terms in (fit.servos, regressed):
            version = new_version(SO101, replace(URDF, servos=terms), "simulated", "test")
            rollout = Rollout(SO101, Loop(SO101, version), SimulatedArms(SO101))
            errors.append(tracking_error(rollout.run(path)))
        assert errors[0] < errors[1] / gain


def test_a_batch_of_twins_moves_as_the_prediction_does(servos):
    fit, _, _ = servos
    twins = Twins(SO101, identified_plant(SO101, URDF, fit.twin))
    log = Rollout(SO101, None, twins).run(motion(SO101, 3, 4.0))
    assert rms(simulate_positions(SO101, URDF, fit.twin, log) - log.position) < 1e-3


def test_a_prediction_reads_one_position_and_has_no_seams(servos, monkeypatch):
    fit, _, log = servos
    whole = simulate_positions(SO101, URDF, fit.twin, log)
    blind = replace(log, position=np.vstack([log.position[0], np.nan * log.position[1:]]))
    assert np.array_equal(simulate_positions(SO101, URDF, fit.twin, blind), whole)
    assert_allclose(whole[0], log.position[0], atol=1e-12)
    monkeypatch.setattr("armtrim_learn.twin.simulate._CHUNK_STEPS", 500)
    assert rms(simulate_positions(SO101, URDF, fit.twin, log) - whole) < 3e-4


def waves(time):
    rates = np.linspace(0.5, 1.1, 5)
    return 0.2 * np.sin(time[:, None] * rates) + 0.05 * np.sin(time[:, None] * 3.3 * rates)


def test_a_lag_of_any_size_is_found():
    time = np.arange(0, 20, 0.02)
    log = Log(Path("log"), SO101.joints, time, waves(time - 0.7), target=waves(time))
    twin = identify_servos(SO101, [log], URDF, quick=True, held_out=()).twin
    later = Log(Path("log"), SO101.joints, time, waves(time + 40 - 0.7), target=waves(time + 40))
    error = simulate_positions(SO101, URDF, twin, later) - later.position
    assert rms(error[time > 2]) < 0.02 * rms(later.target - later.position)
    assert identified_plant(SO101, URDF, twin).joints.delay_s.min() > 0.5


def test_a_joint_that_never_moved_stays_still_and_has_a_bounded_ensemble():
    time = np.arange(0, 12, 0.02)
    moves = np.arange(5) < 1
    noise = np.random.default_rng(0).normal(0, 1e-3, (len(time), 5))
    position = moves * waves(time - 0.1) + noise
    log = Log(Path("log"), SO101.joints, time, position, target=moves * waves(time))
    twin = identify_servos(SO101, [log], URDF, held_out=()).twin
    assert rms(simulate_positions(SO101, URDF, twin, log)[:, 1:], 0).max() < 2e-3
    assert np.abs(twin.network.weights).max() < 1.0


def test_a_response_that_diverges_leaves_a_network_that_can_be_stored(monkeypatch):
    respond = kernel.respond
    monkeypatch.setattr(kernel, "respond", lambda *arguments: np.nan * respond(*arguments))
    time = np.arange(0, 12, 0.02)
    log = Log(Path("log"), SO101.joints, time, waves(time - 0.1), target=waves(time))
    twin = fit_twin(SO101, [log], URDF)
    stored = decode(encode(new_version(SO101, URDF, "recorded", "test", twin)), "it").twin
    assert rms(simulate_positions(SO101, URDF, stored, log) - log.position) < 2e-3


def test_a_log_starts_at_rest_or_in_the_motion_that_its_commands_show():
    joints = Joints.ideal(5, servo_kp=1.0, load_coupling=0.0, viscous=0.05, max_acceleration=2.0)
    twin = Twin(joints, None, np.zeros(0))
    time = np.arange(0, 0.5, 0.02)
    position = np.outer(time, np.ones(5))
    # At 1 rad/s the joint is behind by its lag, and by its ramp's stopping distance.
    log = Log(Path("log"), SO101.joints, time, position, target=position + 0.05 + 1 / (2 * 2.0))
    assert_allclose(simulate_positions(SO101, URDF, twin, log), position, atol=0.01)
    from_rest = simulate_positions(SO101, URDF, twin, log, from_rest=True)
    assert_allclose(from_rest[-1], 2.0 * (time[-1] - 0.05) ** 2 / 2, atol=0.01)


def test_a_continuous_joint_goes_the_short_way_round_its_seam():
    robot = load_robot("gen3")
    time = np.arange(0, 2, 0.01)
    angle = np.tile(robot.home, (len(time), 1))
    angle[:, 0] = 2.5 + 0.6 * time
    sent = robot.limits.difference(angle, np.zeros_like(angle))
    twin = Twin(Joints.ideal(7, servo_kp=1.0, viscous=0.05, load_coupling=0.0), None, np.zeros(0))
    log = Log(Path("log"), robot.joints, time, sent, target=sent)
    simulated = simulate_positions(robot, Physics.nominal(robot), twin, log)
    assert_allclose(robot.limits.difference(sent, simulated)[50:, 0], 0.05 * 0.6, rtol=0.01)


@given(st.integers(0, 10**6))
def test_any_servo_sticks_within_its_friction_and_keeps_to_its_limits(seed):
    random = np.random.default_rng(seed)
    friction_rad, max_speed = random.uniform([0.005, 0.2], [0.05, 3.0])
    joints = Joints.ideal(
        5,
        servo_kp=1.0,
        load_coupling=0.0,
        viscous=random.uniform(0.0, 0.1, 5),
        delay_s=random.uniform(0.0, 0.2, 5),
        coulomb=friction_rad,
        max_speed=max_speed,
        max_acceleration=random.uniform(2.0, 100.0, 5),
    )
    time = np.arange(0, 4, 0.02)
    steps = np.array([0.0, 0.9 * friction_rad, -0.9 * friction_rad, 0.3, -0.3])
    target = np.outer(time > 0.2, steps)
    log = Log(Path("log"), SO101.joints, time, np.zeros_like(target), target=target)
    position = simulate_positions(SO101, URDF, Twin(joints, None, np.zeros(0)), log)
    assert np.abs(position[:, :3]).max() < 1e-9
    assert np.abs(np.diff(position, axis=0)).max() <= 1.05 * max_speed * 0.02
    assert np.abs(position[-1] - steps).max() <= 1.01 * friction_rad


def test_the_linear_response_is_that_of_the_replay():
    time = np.arange(0, 3, 0.02)
    log = Log(Path("log"), SO101.joints, time, waves(time), target=waves(time))
    recording = recording_of(SO101, [log], URDF, takes_positions=True)
    joints = Joints.ideal(
        5,
        servo_kp=1.0,
        servo_kd=0.03,
        servo_integral_per_s=4.0,
        rotor=4e-4,
        lag_s=0.003,
        load_coupling=0.05,
        gear_compliance=0.02,
        senses_link=0.5,
    )
    record = kernel.as_records(joints)[1:2]
    steps = np.arange(recording.ends[-1])
    push = 1e-3 * np.sin(0.05 * steps) * (steps > 0)
    before = recording.replay(1, record)[kernel.ANGLE]
    recording.logged.torque[1] = push
    moved = recording.replay(1, record)[kernel.ANGLE] - before
    inverse_inertia = np.ascontiguousarray(recording.logged.inverse_inertia[1])
    torques = push[:, None].astype(np.float32)
    arguments = (inverse_inertia, steps < 0, recording.samples, recording.step_s, (0.0, 0.0))
    assert_allclose(kernel.respond(record[0], torques, *arguments), moved, atol=1e-8)


@pytest.fixture(scope="module")
def torque_arm(arm):
    """A torque arm with effects that no model has a term for, its twin, and an unseen log."""
    parameters = replace(with_effects(plant_parameters_for(arm), arm, 0), warm_viscous_drop=0.0)
    rollout = Rollout(arm, Loop(arm), SimulatedArms(arm, parameters))
    log = rollout.run(motion(arm, 0, 50.0))
    physics = identify(arm, [log]).physics
    version = new_version(arm, physics, "simulated", "test", fit_twin(arm, [log], physics))
    return parameters, decode(encode(version), "it"), log, rollout.run(motion(arm, 1, 8.0))


def test_the_network_learns_what_the_mechanisms_have_no_term_for(arm, torque_arm):
    parameters, version, log, unseen = torque_arm
    recording = recording_of(arm, [unseen], version.physics, takes_positions=False)
    plain = fit_twin(arm, [log], version.physics, learn=False)
    with_network, without = (
        rms(replay_torques(arm, version.physics, twin, recording)) for twin in (version.twin, plain)
    )
    assert with_network < without / 2
    nearest = np.abs(version.twin.network.ripple_per_rad - parameters.ripple_per_rad).min(axis=1)
    assert nearest.max() < 1.0


def test_the_twin_errs_in_closed_loop_as_its_arm_does(arm, torque_arm):
    parameters, version, _, _ = torque_arm
    twins = Twins(arm, identified_plant(arm, version.physics, version.twin))
    real, twin = (
        joint_errors(Rollout(arm, Loop(arm, version), arms).run(motion(arm, 2, 5.0)))
        for arms in (SimulatedArms(arm, parameters), twins)
    )
    assert rms(twin - real) < 0.5 * rms(real)


def test_the_ensemble_disagrees_where_the_logs_never_went(arm, torque_arm):
    _, version, log, _ = torque_arm
    seen = log.position[::500]
    poses = np.vstack([seen, seen + 2.0])
    plant = identified_plant(arm, version.physics, version.twin)
    twins = Twins(arm, plant, len(poses))
    twins.restart(np.ones(len(poses), bool), plant, poses, np.full_like(poses, 0.3))
    twins.advance(np.zeros_like(poses))
    near, far = np.split(twins.disagreement(), 2)
    assert (rms(far, 0) > 3 * rms(near, 0)).all()
    assert not Twins(arm, replace(plant, network=None)).disagreement().any()


def test_a_twin_follows_the_wear_that_its_version_has_learned_since(arm, torque_arm):
    _, version, log, _ = torque_arm
    coefficients = version.physics.actuators.coefficients.copy()
    coefficients[:, COULOMB] += 2.0
    actuators = replace(version.physics.actuators, coefficients=coefficients)
    worn = identified_plant(arm, replace(version.physics, actuators=actuators), version.twin)
    assert_allclose(worn.joints.coulomb, version.twin.joints.coulomb + 2.0)
    with pytest.raises(InputError, match="needs the torques that were sent"):
        fit_twin(arm, [replace(log, command=None)], version.physics)
