"""Made-up logs of a UR5e whose friction and payload are known, written without armtrim's actuator
model. They are much cheaper than the simulator."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pinocchio as pin

from armtrim.distillation.from_log import adapt_to
from armtrim.estimation.blocks import Sample
from armtrim.estimation.estimator import Estimator
from armtrim.logs.log import Log
from armtrim.model.dynamics import Physics
from armtrim.model.friction import COULOMB, VISCOUS
from armtrim.model.rigid_body import RigidBody
from armtrim.model.version import new_version
from armtrim.reference.random_motions import random_trajectory

STEP_S = 0.02
COULOMB_NM, VISCOUS_NMS = np.repeat([8.0, 2.2], 3), np.repeat([12.0, 2.8], 3)
NOISE_NM = np.repeat([0.3, 0.08], 3)
CENTRE_M = np.array([0.02, 0.0, 0.1])


def known_version(robot):
    physics = Physics.nominal(robot)
    physics.actuators.coefficients[:, COULOMB] = COULOMB_NM
    physics.actuators.coefficients[:, VISCOUS] = VISCOUS_NMS
    return new_version(robot, replace(physics, residual_nm=NOISE_NM), "recorded", "test")


def made_up(robot, duration_s, seed=0, payload_kg=0.0, wear=1.0, extra=0.0, shift_rad=0.0):
    """Each of `payload_kg`, `wear` and `extra` is a number, or a function of the motion."""
    random = np.random.default_rng(seed)
    motion = random_trajectory(robot, random, duration_s).evenly(STEP_S)
    motion = replace(motion, position=motion.position + shift_rad)
    state, time = (motion.position, motion.velocity, motion.acceleration), motion.time
    payload_kg, wear, extra = (x(motion) if callable(x) else x for x in (payload_kg, wear, extra))
    one_kg = np.zeros((6, 10))
    one_kg[5] = pin.Inertia(1.0, CENTRE_M, np.zeros((3, 3))).toDynamicParameters()
    rigid = RigidBody(robot).torque(*state) + payload_kg * RigidBody(robot, one_kg).torque(*state)
    friction = COULOMB_NM * np.tanh(motion.velocity / 0.005) + VISCOUS_NMS * motion.velocity
    effort = rigid + wear * friction + extra + NOISE_NM * random.normal(size=rigid.shape)
    return Log(Path("made up"), robot.joints, time, motion.position, motion.velocity, effort)


def between(start_s, end_s, inside, outside=0.0):
    def values(motion):
        return np.where(
            ((motion.time >= start_s) & (motion.time < end_s))[:, None], inside, outside
        )

    return values


def samples(log, start_s=0.0):
    rows = zip(start_s + log.time, log.position, log.effort, log.velocity, strict=True)
    return (Sample(time, q, effort, None, v) for time, q, effort, v in rows)


def estimated(robot, log, version=None):
    estimator = Estimator(robot, version or known_version(robot), "effort", STEP_S)
    for sample in samples(log):
        estimator.observe(sample)
    return estimator


def adapted(robot, log, version=None):
    return adapt_to(robot, version or known_version(robot), [log], "effort", servos=False)


def kinds(estimator):
    return [event.kind for event in estimator.events.latest]
