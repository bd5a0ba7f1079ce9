"""What `Loop` does with what it learns, on simulated arms."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import Loop, load_robot
from armtrim.distillation.in_process import OnlineLearning
from armtrim.distillation.trainer import TrainingResult
from armtrim.errors import ArmtrimError
from armtrim.estimation.blocks import Sample
from armtrim.estimation.estimator import Estimator
from armtrim.model.dynamics import TorqueModel
from armtrim.model.onnx_graph import from_policy, to_policy
from armtrim.model.version import commanded, nominal_version
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.rollout import Rollout
from learning_support import COULOMB_NM, STEP_S, VISCOUS_NMS, known_version, made_up
from support import edit


def test_a_stop_and_the_guard_carry_the_estimated_payload(arm):
    loop, pose, version = Loop(arm), np.array([0.3, -0.2]), nominal_version(arm)
    loaded = replace(version.physics, payload=np.array([2.0, 0.6, 0.0, 0.0]))
    loop.controller.set_model(physics=loaded)
    bare = loop.step(0.0, pose, 0 * pose)
    weight = -2.0 * 9.81 * (0.3 * np.cos(pose.sum()) + np.array([0.4 * np.cos(pose[0]), 0]))
    assert_allclose(loop.controller.checkpoint().holding_feedforward - bare, weight)
    loop.controller.hold()
    held = [loop.step(0.002 * k, pose, 0 * pose) for k in range(1, 50)][-1]
    assert_allclose(held - bare, weight)


def test_a_collision_is_a_fault_where_the_profile_asks(profile):
    edit(profile, "on_fault: hold", "on_fault: hold, on_collision: hold")
    robot = load_robot(profile)
    arm = SimulatedArms(robot)
    rollout = Rollout(robot, loop := Loop(robot), arm)
    advance = arm.advance
    arm.advance = lambda command, interface: advance(command + np.array([0, 50.0]), interface)
    with pytest.raises(ArmtrimError, match="collided"):
        rollout.run(Trajectory.resting(robot.home, 0.5))
    assert "elbow" in loop.notices[-1]


def test_a_wild_effort_never_makes_a_step_raise(profile):
    edit(profile, "rate_hz: 500", "rate_hz: 50")
    loop, time = Loop(load_robot(profile), adapt=True), np.arange(600) / 50
    phase = np.outer(time, [2.0, 3.0])
    q, v, a = 0.4 * (1 - np.cos(phase)), [0.8, 1.2] * np.sin(phase), [1.6, 3.6] * np.cos(phase)
    efforts = np.repeat([1.0, 1e300, np.inf, -1e8, 0.0, np.nan], 100)[:, None] * [1.0, 2.0]
    loop.follow([*time, 14.0], [*q, q[-1]], [*v, [0, 0]], [*a, [0, 0]])
    assert np.isfinite([loop.step(*row) for row in zip(time, q, v, efforts, strict=True)]).all()


def test_friction_that_the_robot_supplies_is_stored_whole():
    """The command of a UR in torque mode shows only a fifth of its friction."""
    robot = load_robot("ur5e_torque")
    version, log = known_version(robot), made_up(robot, 12.0)
    worn = known_version(robot).physics
    worn.actuators.coefficients[:] *= 1.5
    motion = random_trajectory(robot, np.random.default_rng(0), 12.0).evenly(STEP_S)
    needed = TorqueModel(robot, worn.inertias).torque(motion, commanded(worn, robot).actuators)
    command = (needed + np.roll(needed, -1, axis=0)) / 2  # it stays on for a whole cycle
    estimator = Estimator(robot, version, "command", STEP_S)
    for sample in map(Sample, log.time, log.position, np.nan * command, command):
        estimator.observe(sample)
    terms = estimator.physics.actuators.coefficients
    assert_allclose(terms[:, 0] + terms[:, 3] / 2, 1.5 * (COULOMB_NM + VISCOUS_NMS / 2), rtol=0.1)


def test_a_promotion_that_tracks_worse_is_undone(arm):
    good = nominal_version(arm)
    actor = from_policy(good.policy)
    bad = replace(good, policy=to_policy(replace(actor, last_bias=np.ones(2)), arm.joints))
    learning, ones, in_force = OnlineLearning(arm, good, "simulated", "command"), np.ones(2), []
    for time in np.arange(0.0, 30.0, 0.05):
        error = 5e-3 if learning.trainer.versions.at(time) is bad else 1e-3
        offer = TrainingResult(time + 2, bad, "") if time in (2.0, 10.0, 25.0) else None
        if learning.supervise(Sample(time, 0 * ones, ones, ones), error * ones, ones, offer):
            in_force.append((round(time), learning.version))
    assert in_force == [(10, bad), (13, good)]


def test_friction_that_the_urdf_leaves_out_is_no_collision(ur5e):
    loop = Loop(ur5e, adapt=True)
    rollout = Rollout(ur5e, loop, SimulatedArms(ur5e))
    rollout.run(Trajectory.resting(ur5e.home, 5.0))
    goal = np.array([0.5, -1.2, 1.2, -1.57, -1.57, 0.3])
    rollout.run(Trajectory.through(np.array([0.0, 2.0]), np.array([ur5e.home, goal])))
    assert not [notice for notice in loop.notices if "collision" in notice]
