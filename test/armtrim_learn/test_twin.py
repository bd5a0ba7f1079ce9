from dataclasses import replace

import numpy as np
import pytest

from armtrim import Loop, load_robot
from armtrim.arrays import rms
from armtrim.model.dynamics import Physics
from armtrim.model.friction import COULOMB, REFINEMENT_COUNT, REFINEMENT_GROUPS, ROTOR, VISCOUS
from armtrim.model.servo import Servos
from armtrim.model.version import new_version, nominal_version
from armtrim.reference.random_motions import random_trajectory
from armtrim_learn.twin.arms import Twins
from armtrim_learn.twin.plant import identified_plant, simulated_plant
from armtrim_learn.twin.termination import Termination
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.parameters import plant_parameters_for
from armtrim_sim.rollout import BatchRollout, Rollout, joint_errors


def motion(robot):
    return random_trajectory(robot, np.random.default_rng(0), 3.0)


@pytest.mark.parametrize("name", ["two_link", "so101"])
def test_the_twin_errs_as_mujoco_does(arm, name):
    robot = arm if name == "two_link" else load_robot(name)
    figures = replace(plant_parameters_for(robot), warm_viscous_drop=0.0)
    arms = (SimulatedArms(robot, figures), Twins(robot, simulated_plant(robot, figures)))
    mujoco, twin = (joint_errors(Rollout(robot, Loop(robot), a).run(motion(robot))) for a in arms)
    assert rms(twin - mujoco) < 0.1 * rms(mujoco)


def geared(robot):
    """With a coupled elbow, and a curve over speed that only the refinements hold."""
    physics = Physics.nominal(robot)
    coefficients, refinements = (
        physics.actuators.coefficients.copy(),
        np.zeros((2, REFINEMENT_COUNT)),
    )
    coefficients[:, [COULOMB, VISCOUS, ROTOR]] = 6.0, 10.0, 1.5
    refinements[:, REFINEMENT_GROUPS["speed_curve_nm"]] = 3.0
    actuators = replace(
        physics.actuators,
        coefficients=coefficients,
        delay_s=np.full(2, 0.005),
        refinements=refinements,
        coupling=np.array([[1.0, 0.0], [0.5, 1.0]]),
    )
    return Physics(1.2 * physics.inertias, actuators)


def sagging(robot):
    terms = np.tile([0.05, 0.06, 0.002, 0.004, 0.0, 0.002], (len(robot.joints), 1))
    return replace(Physics.nominal(robot), servos=Servos(terms))


@pytest.mark.parametrize(("name", "make"), [("two_link", geared), ("so101", sagging)])
def test_a_models_own_feedforward_drives_its_twin(arm, name, make):
    robot = arm if name == "two_link" else load_robot(name)
    versions = (nominal_version(robot), new_version(robot, make(robot), "recorded", "test"))
    twins = Twins(robot, identified_plant(robot, make(robot)), 2)
    logs = BatchRollout(robot, [Loop(robot, v) for v in versions], twins).run_all(motion(robot))
    plain, modelled = (rms(joint_errors(log)) for log in logs)
    assert modelled < 0.1 * plain


def test_collisions_and_broken_limits_are_found(ur5e):
    home, still = ur5e.home, np.zeros((6, 6))
    folded, sunk, turned = (np.array(home) for _ in range(3))
    folded[2:5], sunk[1], turned[0] = (2.9, 0.0, 3.0), 0.3, 0.1
    termination = Termination(ur5e)
    assert termination.collides(np.array([home, folded, sunk])).tolist() == [False, True, True]
    nearly = np.array([home + (folded - home) * share for share in np.linspace(0, 1, 200)])
    touching = nearly[termination.collides(nearly).argmax()]
    clear = touching - [0, 0, 0.28, 0, 0, 0]
    position = np.array([turned, touching, folded - 0.03, home, home + 0.4, home * np.nan])
    target, still[3, 0] = np.array([home, clear, folded, home, home, home]), 10.0
    assert termination.failed(position, still, target).tolist() == [
        False,
        True,
        False,
        True,
        True,
        True,
    ]
