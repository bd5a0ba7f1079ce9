from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim._model.rigid import RigidBody
from armtrim_sim._arm import SimulatedArms
from armtrim_sim._figures import reference_figures


def held_for(arms, command, duration_s):
    for _ in range(round(duration_s / arms.period_s)):
        arms.advance(command)
    return arms.read()


@pytest.fixture
def plain(ur5e):
    """No surprises in mass or torque, so that the URDF's gravity holds it."""
    ones = np.ones(6)
    exact = {"mass_ratio": ones, "torque_constant": ones, "ripple": 0 * ones, "payload_kg": 1e-9}
    return replace(reference_figures(ur5e), **exact, torque_noise=0 * ones)


@pytest.fixture
def gravity(ur5e):
    return RigidBody(ur5e).gravity(ur5e._home[None])[0]


def test_without_friction_it_accelerates_as_pinocchio_says(ur5e, plain, gravity):
    slippery = replace(plain, coulomb=np.zeros(6), viscous=np.zeros(6), load_friction=0.0)
    arms = SimulatedArms(ur5e, replace(slippery, backlash_rad=1e-9))
    wanted = np.array([1.0, -1.0, 2.0, 1.0, -2.0, 1.5])
    links = RigidBody(ur5e).torque(ur5e._home[None], np.zeros((1, 6)), wanted[None])[0]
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
