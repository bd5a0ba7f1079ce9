"""The simulated arm and the made-up logs share no actuator code with the estimator."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from armtrim.estimation.blocks import Sample
from armtrim.estimation.estimator import LOST, Estimator
from armtrim.estimation.parameters import values_of, with_values
from armtrim.loop import Loop
from armtrim.model.friction import BACKLASH, COULOMB, VISCOUS
from armtrim.model.rigid_body import centre_m
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim.registry.store import load_version
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.parameters import reference_parameters
from armtrim_sim.rollout import Rollout, tracking_error
from learning_support import (
    CENTRE_M,
    COULOMB_NM,
    STEP_S,
    VISCOUS_NMS,
    between,
    estimated,
    kinds,
    known_version,
    made_up,
    samples,
)


def replay(robot, log, effort=None):
    estimator = Estimator(robot, load_version(robot, "ur5e"))
    efforts = log.effort if effort is None else np.full_like(log.effort, effort)
    for sample in map(Sample, log.time, log.position, efforts, log.command):
        estimator.observe(sample)
    return estimator


@pytest.fixture(scope="module")
def worn(ur5e):
    return replace(reference_parameters(ur5e).worn(), delay_s=0.008)


@pytest.fixture(scope="module")
def live(ur5e, worn):
    loop = Loop(ur5e, "ur5e", adapt=True)
    rollout = Rollout(ur5e, loop, SimulatedArms(ur5e, worn))
    return loop, rollout, rollout.run(random_trajectory(ur5e, np.random.default_rng(21), 25.0))


def test_it_finds_worn_friction_more_backlash_and_a_longer_delay(worn, live):
    estimator = live[0].learning.estimator
    found = estimator.physics.actuators
    # In units of the command, friction is larger where the torque constant is smaller.
    terms = found.coefficients * worn.torque_constant[:, None]
    assert_allclose(terms[:, COULOMB], worn.coulomb, rtol=0.12)
    assert_allclose(terms[:, VISCOUS], worn.viscous, rtol=0.15)
    assert_allclose(found.delay_s, worn.delay_s + worn.drive_lag_s, atol=0.001)
    # The others' loads reverse too seldom or too lightly to be sure of in 25 s.
    assert_allclose(found.coefficients[:2, BACKLASH], worn.backlash_rad, rtol=0.3)
    assert found.coefficients[:, BACKLASH].max() < 1.2 * worn.backlash_rad
    assert abs(estimator.physics.payload[0]) < 0.1
    assert "payload" not in kinds(estimator)
    assert sum("friction has risen" in notice for notice in live[0].notices) == 6


def test_a_loop_that_adapts_tracks_a_worn_arm_better(ur5e, worn, live):
    motion = random_trajectory(ur5e, np.random.default_rng(22), 4.0)
    frozen = Rollout(ur5e, Loop(ur5e, "ur5e"), SimulatedArms(ur5e, worn)).run(motion)
    assert tracking_error(live[1].run(motion)) < 0.4 * tracking_error(frozen)


def test_without_effort_it_finds_friction_and_leaves_the_delay(ur5e, worn, live):
    found = replay(ur5e, live[2].part(slice(5000)), effort=np.nan).physics.actuators
    assert_allclose(found.delay_s, load_version(ur5e, "ur5e").physics.actuators.delay_s)
    assert_allclose(found.coefficients[:, COULOMB], worn.coulomb, rtol=0.2)


def test_an_arm_at_rest_teaches_it_nothing(ur5e):
    rollout = Rollout(ur5e, Loop(ur5e, "ur5e"), SimulatedArms(ur5e))
    estimator = replay(ur5e, rollout.run(Trajectory.resting(ur5e.home, 2.0)))
    assert_array_equal(values_of(estimator.physics), values_of(load_version(ur5e, "ur5e").physics))
    assert not kinds(estimator)


def test_a_new_payload_is_reported_as_one_and_not_learned_as_friction(ur5e):
    estimator = estimated(ur5e, made_up(ur5e, 14.0, payload_kg=between(6.0, 99.0, 2.0)))
    (event,) = estimator.events.latest
    assert event.kind == "payload"
    assert 5.4 < event.start_s < event.end_s < 8.1
    payload, terms = estimator.physics.payload, estimator.physics.actuators.coefficients
    assert abs(payload[0] - 2.0) < min(4 * estimator.deviations["payload.mass_kg"], 0.05)
    assert_allclose(centre_m(payload), CENTRE_M, atol=0.01)
    assert_allclose(terms[:, [COULOMB, VISCOUS]], np.c_[COULOMB_NM, VISCOUS_NMS], rtol=0.05)


def test_a_push_is_a_collision_and_teaches_nothing(ur5e):
    push = between(6.0, 8.0, np.array([20.0, -25.0, 10.0, 0.0, 0.0, 0.0]))
    estimator = estimated(ur5e, made_up(ur5e, 10.0, extra=push))
    (event,) = estimator.events.latest
    assert event.kind == "collision"
    assert 6.0 < event.start_s < 6.2
    assert abs(estimator.physics.payload[0]) < 0.05
    assert_allclose(estimator.physics.actuators.coefficients[:, COULOMB], COULOMB_NM, rtol=0.05)


def test_effort_in_another_unit_is_not_learned_but_warned_of(ur5e):
    log = made_up(ur5e, 12.0)
    estimator = estimated(ur5e, replace(log, effort=0.1 * log.effort))
    assert estimator.warnings == [LOST]
    assert_allclose(estimator.physics.actuators.coefficients[:, COULOMB], COULOMB_NM, rtol=0.1)


def test_slow_wear_is_followed_and_warned_of_on_its_joint_alone(ur5e):
    def wear(motion):
        return 1 + np.outer(motion.time / 50, np.eye(6)[2])

    estimator = estimated(ur5e, made_up(ur5e, 30.0, wear=wear))
    (warning,) = estimator.warnings
    assert warning.startswith("elbow_joint: friction has risen")
    assert not {"payload", "collision"} & set(kinds(estimator))


def test_a_rollback_restores_friction_and_leaves_the_part_in_the_gripper(ur5e):
    version, log = known_version(ur5e), made_up(ur5e, 6.0, payload_kg=1.0, wear=1.2)
    estimator, rest = estimated(ur5e, log, version), log.part(slice(30))
    estimator.adapt, promoted = False, replace(version, physics=estimator.physics)
    for start_s, new, wear in (10.0, promoted, 1.2), (20.0, version, 1.0):
        estimator.versions.put(start_s, new)
        for sample in samples(rest, start_s):
            estimator.observe(sample)
        assert estimator.physics.payload[0] == pytest.approx(1.0, abs=0.1)
        terms = estimator.physics.actuators.coefficients
        assert_allclose(terms[:, COULOMB], wear * COULOMB_NM, rtol=0.08)


def test_a_bump_before_a_grip_stays_a_collision(ur5e):
    bump, grip = between(4.0, 5.0, 40 * np.eye(6)[2]), between(5.5, 99.0, 1.0)
    log = made_up(ur5e, 10.0, extra=bump, payload_kg=grip)
    assert kinds(estimated(ur5e, log)) == ["collision", "payload"]


def test_a_load_picked_up_at_rest_is_a_collision_only_until_it_is_weighed(ur5e):
    empty, loaded = made_up(ur5e, 4.0), made_up(ur5e, 4.0, payload_kg=5.0)
    estimator, rest = estimated(ur5e, empty), loaded.part(slice(1))
    for step in range(1, 50):
        estimator.observe(next(samples(rest, empty.time[-1] + step * STEP_S)))
    assert (kinds(estimator), round(estimator.physics.payload[0])) == (["collision"], 0)
    for sample in samples(loaded, empty.time[-1] + 50 * STEP_S):
        estimator.observe(sample)
    assert (kinds(estimator), round(estimator.physics.payload[0])) == (["payload"], 5)


def test_the_physics_survives_as_a_list_of_numbers(ur5e):
    physics = replace(known_version(ur5e).physics, payload=np.arange(4.0))
    held = load_version(ur5e, "ur5e").physics
    gears = replace(held.actuators, coupling=np.eye(6), springs=np.ones((6, 2)))
    again = with_values(replace(held, actuators=gears), values_of(physics))
    assert again.actuators.coupling is gears.coupling
    assert again.actuators.springs is gears.springs
    assert_array_equal(again.loaded(ur5e), physics.loaded(ur5e))
    assert_array_equal(again.actuators.coefficients, physics.actuators.coefficients)
    assert again.servos is again.actuators.refinements is None
