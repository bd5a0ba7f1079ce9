from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import load_robot
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import effort_scale, with_effort_in_nm
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.effects import Effects
from armtrim_sim.parameters import plant_parameters_for, reference_parameters, with_effects


def held_for(arms, command, duration_s):
    for _ in range(round(duration_s / arms.period_s)):
        arms.advance(command)
    return arms.read()


@pytest.fixture
def plain(ur5e):
    """No surprises in mass or torque, so that the URDF's gravity holds it."""
    ones = np.ones(6)
    exact = {"mass_ratio": ones, "torque_constant": ones, "ripple": 0 * ones, "payload_kg": 1e-9}
    return replace(reference_parameters(ur5e), **exact, torque_noise=0 * ones)


@pytest.fixture
def gravity(ur5e):
    return RigidBody(ur5e).gravity(ur5e.home[None])[0]


def test_without_friction_it_accelerates_as_pinocchio_says(ur5e, plain, gravity):
    slippery = replace(plain, coulomb=np.zeros(6), viscous=np.zeros(6), load_friction=0.0)
    arms = SimulatedArms(ur5e, replace(slippery, backlash_rad=1e-9))
    wanted = np.array([1.0, -1.0, 2.0, 1.0, -2.0, 1.5])
    links = RigidBody(ur5e).torque(ur5e.home[None], np.zeros((1, 6)), wanted[None])[0]
    held_for(arms, links + plain.rotor_inertia * wanted, 0.04)
    assert_allclose(arms.true_velocity[0], 0.04 * wanted, rtol=0.03)


@pytest.mark.parametrize(("torque", "moves"), [(10.0, False), (11.0, True)])
def test_a_joint_sticks_without_creep_up_to_its_breakaway(ur5e, plain, gravity, torque, moves):
    reading = held_for(SimulatedArms(ur5e, plain), gravity + torque * np.eye(6)[0], 1.0)
    assert (abs(reading.position[0, 0]) > 1e-3) == moves


@pytest.mark.parametrize(("worn", "factor"), [(False, 1.0), (True, 1.6)])
def test_a_wrist_runs_at_the_speed_that_its_friction_allows(ur5e, plain, gravity, worn, factor):
    arms = SimulatedArms(ur5e, plain)
    arms.set_worn(worn)
    held_for(arms, gravity + 7.0 * np.eye(6)[5], 0.6)
    assert arms.true_velocity[0, 5] == pytest.approx((7 - 2.2 * factor) / 2.8 / factor, rel=0.02)


def test_torque_arrives_after_the_delay_and_the_lag(ur5e, plain, gravity):
    arms = SimulatedArms(ur5e, plain)
    arms.advance(gravity)
    steps = [held_for(arms, gravity + 1.0, 0.002).effort[0, 0] - gravity[0] for _ in range(5)]
    assert_allclose(steps, 1 - np.exp(-np.array([0, 0, 2, 4, 6]) / 3), atol=1e-9)


def effort_at_rest(robot):
    """The mean effort of the simulated arm at home, and the URDF's gravity torque there."""
    ones = np.ones(len(robot.joints))
    exact = {"mass_ratio": ones, "torque_constant": ones, "payload_kg": 0.0, "load_friction": 0.0}
    none = dict.fromkeys(("coulomb", "ripple", "torque_noise"), np.zeros_like(ones))
    arms = SimulatedArms(robot, replace(plant_parameters_for(robot), **exact, **none))
    efforts = []
    for _ in range(400):
        arms.advance(robot.home, "position")
        efforts.append(arms.read().effort[0])
    return np.mean(efforts[200:], axis=0), RigidBody(robot).gravity(robot.home[None])[0]


def test_a_kinova_reverses_its_effort_whatever_the_profile_says():
    robot = load_robot("gen3")
    for variant in (robot, with_effort_in_nm(robot)):
        effort, gravity = effort_at_rest(variant)
        assert_allclose(effort, -gravity, atol=0.3)
    assert_allclose(effort * effort_scale(robot), gravity, atol=0.3)


def test_a_ur5e_reports_amperes_by_its_controllers_torque_constants():
    effort, gravity = effort_at_rest(load_robot("ur5e"))
    assert_allclose(effort * [11.5, 10.7, 11.4, 7.3, 7.7, 7.7], gravity, atol=0.3)


def only(parameters, **fields):
    """The same arm, with no effects but those named."""
    return replace(parameters, effects=replace(Effects.none(6), **fields))


def test_effects_follow_their_seed(ur5e, plain, gravity):
    def pose_after_a_push(seed):
        arms = SimulatedArms(ur5e, with_effects(plain, ur5e, seed))
        return held_for(arms, gravity + 2 * plain.coulomb, 0.2).position

    assert np.array_equal(pose_after_a_push(1), pose_after_a_push(1))
    assert np.abs(pose_after_a_push(1) - pose_after_a_push(2)).max() > 1e-3


def test_viscous_friction_follows_its_exponent(ur5e, plain, gravity):
    arms = SimulatedArms(ur5e, only(plain, viscous_exponent=np.full(6, 0.6)))
    held_for(arms, gravity + 7.0 * np.eye(6)[5], 1.0)
    assert arms.true_velocity[0, 5] == pytest.approx(((7 - 2.2) / 2.8) ** (1 / 0.6), rel=0.04)


@pytest.mark.parametrize(("torque", "moves"), [(9.0, True), (7.0, False), (-12.0, False)])
def test_another_joints_angle_couples_a_torque_in(ur5e, plain, gravity, torque, moves):
    per_rad = np.zeros((6, 3, 6))
    per_rad[0, 0, 2] = 1.0  # the elbow is at a right angle, so the sine is one
    coupled = only(plain, coupling=np.full((6, 3), 2.0), coupling_per_rad=per_rad)
    reading = held_for(SimulatedArms(ur5e, coupled), gravity + torque * np.eye(6)[0], 0.5)
    assert (abs(reading.position[0, 0]) > 1e-3) == moves


@pytest.mark.parametrize(("torque", "moves"), [(13.0, False), (14.0, True)])
def test_a_friction_wave_changes_the_breakaway(ur5e, plain, gravity, torque, moves):
    crests = np.full((6, 3), np.pi / 2)
    rough = only(plain, friction_wave=np.full((6, 3), 0.1), friction_wave_phase=crests)
    reading = held_for(SimulatedArms(ur5e, rough), gravity + torque * np.eye(6)[0], 0.5)
    assert (abs(reading.position[0, 0]) > 1e-3) == moves
