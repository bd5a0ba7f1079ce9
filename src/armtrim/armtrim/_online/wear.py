"""How far an arm has drifted from what it was when it was identified."""

import numpy as np

from armtrim._arrays import Array
from armtrim._model.actuator import BACKLASH
from armtrim._model.physics import Physics, motor_torque, torque_scale
from armtrim._model.presliding import WIDTHS_RAD
from armtrim._model.version import Version
from armtrim._motion import Motion
from armtrim._online.priors import knows_friction
from armtrim._robot.robot import Robot

SPEED_RAD_S, LOAD_SHARE = 0.5, 0.1  # where friction is compared
FRICTION_RISE = 1.35  # a gearbox's friction changes by about a quarter as it warms
BACKLASH_RISE, BACKLASH_FLOOR_RAD = 2.0, 2e-4
FRICTION_FLOOR = 0.003  # of the torque limit


def condition(robot: Robot, physics: Physics) -> Array:
    """(n, 2): each motor's friction in N m at one speed and load, and its backlash.

    The single terms of friction trade against each other; their sum does not.
    """
    scale, ways = torque_scale(robot), np.outer([1.0, -1.0], np.ones(len(robot.joints)))
    motors = Motion(np.array([0.0, 1.0]), 0 * ways, SPEED_RAD_S * ways, 0 * ways)
    slip = np.repeat(ways[..., None], len(WIDTHS_RAD), axis=-1)
    load = LOAD_SHARE * scale * np.abs(ways)
    forth, back = motor_torque(physics.actuators, motors, load, scale, slip)[0]
    return np.column_stack([(forth - back) / 2, physics.actuators.coefficients[:, BACKLASH]])


def when_new(robot: Robot, version: Version) -> Array | None:
    """None for a model that knows no friction yet."""
    if version.when_new is None and knows_friction(robot, version.physics):
        return condition(robot, version.physics)
    return version.when_new


def maintenance_warnings(robot: Robot, new: Array, now: Array) -> list[str]:
    warnings, floors = [], FRICTION_FLOOR * torque_scale(robot)
    for joint, before, after, floor in zip(robot.joints, new, now, floors, strict=True):
        if after[0] > FRICTION_RISE * before[0] + floor:
            warnings.append(
                f"{joint}: friction has risen from {before[0]:.3g} to {after[0]:.3g} N m"
            )
        # A backlash of zero was not measured.
        if before[1] > 0 and after[1] > max(BACKLASH_RISE * before[1], BACKLASH_FLOOR_RAD):
            sizes = f"{1e3 * before[1]:.2f} to {1e3 * after[1]:.2f} mrad"
            warnings.append(f"{joint}: backlash has risen from {sizes}")
    return warnings
