"""The effort that a model expects for a recorded motion."""

import numpy as np

from armtrim._arrays import Array
from armtrim._logs.log import Log, stretches
from armtrim._model.physics import EffortUnits, TorqueModel
from armtrim._model.policy import observe
from armtrim._model.version import Version
from armtrim._robot.robot import Robot

_POLICY_BATCH = 20_000


def predict_effort(robot: Robot, version: Version, log: Log) -> Array:
    """Row for row, (T, n), in the units and convention of the profile's `effort`."""
    model, units = TorqueModel(robot, version.physics.inertias), EffortUnits(robot)
    effort = np.empty_like(log.position)
    for stretch in stretches(log, robot):
        motion = stretch.motion
        torque = model.torque(motion, version.physics.actuators)
        batches = np.array_split(observe(motion, torque), 1 + len(torque) // _POLICY_BATCH)
        torque = torque + np.concatenate([version.policy.residual(batch) for batch in batches])
        effort[stretch.rows] = stretch.at_rows(units.to_effort(torque, motion.position))
    return effort
