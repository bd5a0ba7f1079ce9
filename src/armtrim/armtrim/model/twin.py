"""What a version stores of its arm's twin: each joint's mechanism, and a network for the rest.

The twin predicts how the arm moves under given commands. It is fitted and run by `armtrim_learn`,
and nothing in the control path reads it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array

NO_LIMIT = 1e6  # A speed, acceleration or torque limit that is never reached.

# What the network adds: a torque against the motor, the same for each unit of load and for each
# unit of the load's size, dry friction, and an angle between the link and its encoder's reading.
OUTPUTS = ("torque", "per_load", "per_load_size", "friction", "angle")
TORQUE, PER_LOAD, PER_LOAD_SIZE, FRICTION, ANGLE = range(len(OUTPUTS))
# The inputs that follow the angles of all the joints.
SPEED_INPUT = -2
LOAD_INPUT = -1
_ROUNDING = 1e-5
_CREEP_RAD_S = 0.05  # The speed input is linear below this, and logarithmic above.

_IN_DRIVE_UNITS = (
    "rotor",
    "coulomb",
    "stribeck",
    "viscous",
    "ripple_sin",
    "ripple_cos",
    "limit",
    "servo_kp",
    "servo_kd",
    "load_coupling",
)


class Joints(NamedTuple):
    """The mechanism of each joint. Every field is (n,), or (arms, n) in a batch.

    A command is delayed, ramped, and turned into a torque by the servo if there is one:

        drive = kp (goal - sensed angle) - kd speed + integral
        rotor acceleration = drive - load_coupling load - viscous speed - dry friction

    The motor sticks while dry friction can hold it. It drives its link through backlash and a
    spring, and `load` is the torque in that spring, in N m.

    The other torques are in the drive's own unit. That is N m on an arm that takes torque. The
    stored twin of a position servo has kp = 1, so its unit is a radian of following error.
    """

    rotor: Array  # inertia
    coulomb: Array
    load_friction: Array  # dry friction for each unit of coupled load
    drive_friction: Array  # dry friction for each unit of drive
    stribeck: Array  # what breaking away needs beyond that
    stribeck_rad_s: Array
    smoothing_rad_s: Array  # zero for friction that sticks
    viscous: Array
    offset: Array  # in the command's unit
    ripple_sin: Array
    ripple_cos: Array
    ripple_per_rad: Array
    backlash: Array
    bearing: Array  # the dry friction on the link while it crosses the backlash, in N m
    gear_compliance: Array  # in rad / N m
    delay_s: Array  # on average, so it includes half of the period for which a command is held
    lag_s: Array
    gain: Array  # the torque for each unit of drive
    limit: Array
    max_speed: Array  # of the ramp on which a servo moves its goal to each command
    max_acceleration: Array
    servo_kp: Array  # zero on an arm that takes torque
    servo_kd: Array
    servo_integral_per_s: Array
    senses_link: Array  # 1 if the servo's encoder is on the link, and 0 if it is on the motor
    gravity_share: Array  # the fraction of the URDF's gravity that the robot adds to the drive
    load_coupling: Array  # the drive that each N m of load takes

    @staticmethod
    def ideal(count: int, **given: Array | float) -> "Joints":
        """Return joints that have the given parameters, and otherwise no flaw or limit."""
        values: dict[str, Array | float] = dict.fromkeys(Joints._fields, 0.0)
        values.update(gain=1.0, load_coupling=1.0, stribeck_rad_s=0.03)
        values.update(limit=NO_LIMIT, max_speed=NO_LIMIT, max_acceleration=NO_LIMIT)
        values.update(given)
        return Joints(**{name: np.full(count, value, float) for name, value in values.items()})

    def rescaled(self, factor: Array) -> "Joints":
        """Return the same servos with their drive in a unit that is `factor` times smaller."""
        return self._replace(**{name: factor * getattr(self, name) for name in _IN_DRIVE_UNITS})


@dataclass(frozen=True, eq=False)
class ActuatorNetwork:
    """An ensemble of small networks, one for each joint, for what the mechanism does not explain.

        outputs = weights @ sin(frequencies @ inputs + phases)

    The inputs are the angles of all the joints, and the joint's own speed and load. The members
    share the hidden layer. They agree where the logs had data, and drift apart elsewhere.

    Attributes:
        frequencies: (n, n + 2, units).
        phases: (n, units).
        weights: (members, n, units, OUTPUTS). Torques are in the unit of `Joints`.
        load_scale: (n,), the load in N m that counts as one unit.
        ripple_per_rad: (n, peaks), the periodic effects that were found over each joint's angle.
            An unused place holds zero.
    """

    frequencies: Array
    phases: Array
    weights: Array
    load_scale: Array
    ripple_per_rad: Array

    @property
    def members(self) -> int:
        """The size of the ensemble."""
        return len(self.weights)

    def adds_to(self, joint: int) -> bool:
        """Return whether the members' mean changes a joint. If not, they only show uncertainty."""
        weights = self.weights[:, joint]
        return bool(np.abs(weights.mean(axis=0)).max() > _ROUNDING * np.abs(weights).max())

    def hidden(self, joint: int, position: Array, speed: Array, load: Array) -> Array:
        """Return one joint's hidden layer, (T, units), in single precision.

        `position` is (T, n). The joint's own `speed` and `load` are (T,).
        """
        inputs = np.empty((len(position), position.shape[1] + 2), np.float32)
        inputs[:, :SPEED_INPUT] = position
        inputs[:, SPEED_INPUT] = np.log1p(np.abs(speed) / _CREEP_RAD_S)
        inputs[:, LOAD_INPUT] = np.tanh(load / self.load_scale[joint])
        phase = inputs @ self.frequencies[joint].astype(np.float32, copy=False)
        phase += self.phases[joint].astype(np.float32, copy=False)
        return np.sin(phase, out=phase)

    def rescaled(self, factor: Array) -> "ActuatorNetwork":
        """Return the network that goes with `Joints.rescaled`."""
        weights = self.weights.copy()
        weights[..., :ANGLE] *= factor[:, None, None]
        return replace(self, weights=weights)


def effects(outputs: Array, relative_load: Array) -> tuple[Array, Array, Array]:
    """Turn a network's outputs, (..., OUTPUTS), into a torque, a dry friction and an angle.

    The load counts in units of `ActuatorNetwork.load_scale`.
    """
    torque = outputs[..., TORQUE] + outputs[..., PER_LOAD] * relative_load
    torque += outputs[..., PER_LOAD_SIZE] * np.abs(relative_load)
    return torque, outputs[..., FRICTION], outputs[..., ANGLE]


@dataclass(frozen=True, eq=False)
class Twin:
    """An arm's twin, as it was fitted to logs. The links' inertias are those of its version.

    Attributes:
        joints: The mechanisms. Delays count from the time at which a log shows a command.
        network: What they leave unexplained, or None if nothing more could be learned.
        fitted_with: (n, TERMS), the version's actuator terms at the time of the fit, less what the
            robot compensates. The twin of a torque arm follows the wear that they have shown since.
    """

    joints: Joints
    network: ActuatorNetwork | None
    fitted_with: Array

    @property
    def takes_positions(self) -> bool:
        """Whether the twin's commands are positions, and not torques."""
        return bool(self.joints.servo_kp.any())
