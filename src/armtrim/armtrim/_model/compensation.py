"""A robot that compensates its own friction needs only the rest of it from us."""

from dataclasses import replace

import numpy as np

from armtrim._arrays import Array
from armtrim._model.actuator import COULOMB, LOAD, STRIBECK, TERMS, VISCOUS
from armtrim._model.physics import Physics
from armtrim._model.refinements import FRICTION_GROUPS, GROUPS, without_negative_load_friction
from armtrim._model.version import Version
from armtrim._robot.robot import Robot, drive_of


def link_side(robot: Robot) -> bool:
    effort = robot._profile.effort
    return effort is not None and effort.link_side


def commanded_share(robot: Robot) -> Array:
    """Of each actuator term, (n, TERMS): the share that the robot does not add itself."""
    command, share = drive_of(robot).command, np.ones((len(robot.joints), len(TERMS)))
    if link_side(robot):  # a model of it never held the friction that the robot cancels
        return share
    share[:, [COULOMB, LOAD, STRIBECK]] -= np.reshape(command.robot_adds_coulomb or 0.0, (-1, 1))
    share[:, [VISCOUS]] -= np.reshape(command.robot_adds_viscous or 0.0, (-1, 1))
    return share


def commanded(physics: Physics, robot: Robot) -> Physics:
    """The physics with the friction that the robot adds taken out."""
    actuators, share = physics.actuators, commanded_share(robot)
    coefficients = actuators.coefficients * share
    refinements = None if actuators.refinements is None else actuators.refinements.copy()
    if refinements is not None:
        for name in FRICTION_GROUPS:
            refinements[:, GROUPS[name]] *= share[:, [COULOMB]]
        refinements = without_negative_load_friction(refinements, coefficients[:, LOAD])
    actuators = replace(actuators, coefficients=coefficients, refinements=refinements)
    return replace(physics, actuators=actuators)


def as_commanded(version: Version, robot: Robot) -> Version:
    return replace(version, physics=commanded(version.physics, robot))
