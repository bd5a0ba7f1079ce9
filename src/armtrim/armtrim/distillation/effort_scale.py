"""Tells a wrong scale on the reported effort from a real change of the arm.

The estimates can hide a wrong scale, because a payload mimics more gravity, and wear mimics more
friction.
"""

from dataclasses import replace

import numpy as np

from armtrim.arrays import rms
from armtrim.distillation.batches import TrainingBatch, make_batches, pooled
from armtrim.estimation.kalman import UNCHANGED, Prior, kalman_update
from armtrim.estimation.model_error import ErrorModel
from armtrim.estimation.priors import expected_error, identified, torque_prior
from armtrim.model.dynamics import Physics
from armtrim.model.version import Version
from armtrim.robot.robot import Robot

# How far the scale may be off with an identified model, on one joint and on all joints alike.
ONE_JOINT_TOLERANCE = 0.12
ALL_JOINTS_TOLERANCE = 0.05
# The same with the URDF alone, which can rightly be 10 to 20 % from a torque constant.
ONE_JOINT_URDF_TOLERANCE = 0.25
ALL_JOINTS_URDF_TOLERANCE = 0.22
_ENOUGH_BLOCKS = 20
_ADVICE = "check the effort's unit and scale, or identify again"


def find_wrong_scale(
    robot: Robot,
    model: ErrorModel,
    active: Version,
    estimates: Physics,
    batches: list[TrainingBatch],
) -> str | None:
    """Describe a wrong scale in `batches`, which were made with `estimates`, or return None."""
    cause = _on_one_joint(robot, active.physics, estimates, batches)
    return cause or _on_all_joints(robot, model, active, estimates, batches)


def _on_one_joint(
    robot: Robot, active: Physics, estimates: Physics, batches: list[TrainingBatch]
) -> str | None:
    """Fit a scale on each motor's rigid-body load, together with the estimated terms."""
    load = np.concatenate([batch.block.smooth(batch.prediction.load) for batch in batches])
    prior = _prior(robot, estimates)
    scales = load[..., None] * np.eye(len(robot.joints))
    update = kalman_update(pooled(batches), prior.start, prior.noise, scales)
    scale_error = update.nuisance
    tolerance = ONE_JOINT_TOLERANCE if identified(active) else ONE_JOINT_URDF_TOLERANCE
    excess = np.abs(scale_error) - 4 * update.nuisance_deviation - tolerance
    # Where there is hardly any load, its scale shows only how rough the links' masses are.
    matters = np.abs(scale_error) * rms(load, 0) > expected_error(robot, active)
    excess = np.where(matters, excess, 0.0)
    if excess.max() <= 0:
        return None
    joint = excess.argmax()
    found = f"the torque of {robot.joints[joint]} is {1 + scale_error[joint]:.2f} times the model's"
    return f"{found}; {_ADVICE}"


def _on_all_joints(
    robot: Robot,
    model: ErrorModel,
    active: Version,
    estimates: Physics,
    batches: list[TrainingBatch],
) -> str | None:
    """Fit one scale on the active version's whole torque.

    Beside the scale, an identified model may change only its payload. It must then explain the
    torque better than the estimates do.
    """
    physics = replace(active.physics, payload=estimates.payload)
    subset = batches[:: len(batches) // _ENOUGH_BLOCKS + 1]
    blocks = [batch.block for batch in subset]
    measurement = pooled(make_batches(model, blocks, physics, active.policy))
    estimates_error = pooled(subset).rms_error
    prior = _prior(robot, physics)
    if identified(physics):
        covariance = prior.jumps["payload"] + UNCHANGED * prior.start
        tolerance = ALL_JOINTS_TOLERANCE
    else:
        covariance = prior.start
        tolerance = ALL_JOINTS_URDF_TOLERANCE
    noise = np.maximum(estimates_error, 0.1 * prior.noise)
    update = kalman_update(measurement, covariance, noise, measurement.predicted[..., None])
    usual = expected_error(robot, physics)
    beats_estimates = rms(update.misfit / usual) < rms(estimates_error / usual)
    if identified(physics) and not beats_estimates:
        return None
    scale_error = update.nuisance[0]
    if abs(scale_error) - 2 * update.nuisance_deviation[0] <= tolerance:
        return None
    return f"the torque of every joint is {1 + scale_error:.2f} times the model's; {_ADVICE}"


def _prior(robot: Robot, physics: Physics) -> Prior:
    return torque_prior(robot, physics, np.ones_like(physics.actuators.coefficients))
