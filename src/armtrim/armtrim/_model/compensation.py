"""A robot that compensates its own friction needs only the rest of it from us."""

from dataclasses import replace

import numpy as np

from armtrim._model.actuator import COULOMB, LOAD, STRIBECK, VISCOUS
from armtrim._model.refinements import FRICTION_GROUPS, GROUPS, without_negative_load_friction
from armtrim._model.version import Version
from armtrim._robot.robot import Robot, drive_of


def as_commanded(version: Version, robot: Robot) -> Version:
    """The version with the friction that the robot adds taken out."""
    command = drive_of(robot).command
    actuators = version.physics.actuators
    coefficients = actuators.coefficients.copy()
    dry, viscous = (
        1 - np.reshape(added or 0.0, (-1, 1))
        for added in (command.robot_adds_coulomb, command.robot_adds_viscous)
    )
    coefficients[:, [COULOMB, LOAD, STRIBECK]] *= dry
    coefficients[:, [VISCOUS]] *= viscous
    refinements = None if actuators.refinements is None else actuators.refinements.copy()
    if refinements is not None:
        for name in FRICTION_GROUPS:
            refinements[:, GROUPS[name]] *= dry
        refinements = without_negative_load_friction(refinements, coefficients[:, LOAD])
    actuators = replace(actuators, coefficients=coefficients, refinements=refinements)
    return replace(version, physics=replace(version.physics, actuators=actuators))
