"""The effort that a model expects for a recorded motion."""

from dataclasses import replace

import numpy as np

from armtrim._arrays import Array
from armtrim._logs.log import Log, portions, stretches
from armtrim._model.observation import observe
from armtrim._model.physics import EffortUnits, TorqueModel
from armtrim._model.presliding import Presliding
from armtrim._model.version import Version
from armtrim._robot.robot import Robot

_PORTION_S = 20.0


def predict_effort(robot: Robot, version: Version, log: Log) -> Array:
    """Row for row, (T, n), in the units and convention of the profile's `effort`."""
    model, units = TorqueModel(robot, version.physics.loaded(robot)), EffortUnits(robot)
    actuators, presliding, efforts = version.physics.actuators, Presliding(), []
    for part, own in portions(log, _PORTION_S):
        effort = np.empty_like(part.position)
        for stretch in stretches(part, robot):
            motion = replace(stretch.motion, time=stretch.start_s + stretch.motion.time)
            torque = model.torque(motion, actuators, presliding.along(actuators.motors(motion)))
            torque = torque + version.policy.torque(
                observe(motion, torque, version.physics.payload[0])
            )
            effort[stretch.rows] = stretch.at_rows(units.to_effort(torque, motion.position))
        efforts.append(effort[own])
    return np.concatenate(efforts)
