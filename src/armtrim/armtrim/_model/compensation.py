"""A robot that compensates its own friction needs only the rest of it from us."""

from dataclasses import replace

import numpy as np

from armtrim._model.actuator import COULOMB, LOAD, STRIBECK, VISCOUS
from armtrim._model.version import Version
from armtrim._robot.robot import Robot, drive_of


def as_commanded(version: Version, robot: Robot) -> Version:
    """The version with the friction that the robot adds taken out.

    Where a robot adds gravity and its profile is silent on friction, it is taken to add all of
    that too: friction compensated twice drives a joint away.
    """
    command = drive_of(robot).command
    unstated = float(bool(command.robot_adds_gravity))
    actuators = version.physics.actuators
    coefficients = actuators.coefficients.copy()
    for added, terms in (
        (command.robot_adds_coulomb, [COULOMB, LOAD, STRIBECK]),
        (command.robot_adds_viscous, [VISCOUS]),
    ):
        coefficients[:, terms] *= 1 - np.reshape(unstated if added is None else added, (-1, 1))
    actuators = replace(actuators, coefficients=coefficients)
    return replace(version, physics=replace(version.physics, actuators=actuators))
