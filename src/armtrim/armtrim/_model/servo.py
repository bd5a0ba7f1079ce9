"""How far a position servo's command must lead the joint, for the joint to follow a motion."""

from dataclasses import dataclass

import numpy as np

from armtrim._arrays import Array
from armtrim._robot.robot import Robot

SERVO_TERMS = ("compliance_rad_nm", "lag_s", "lag_s2", "deadband_rad", "play_rad", "bias_rad")
COMPLIANCE, LAG, _, DEADBAND, PLAY, BIAS = range(len(SERVO_TERMS))
# How far each term may be from nominal; compliance counts in radians at the torque limit.
SPREAD = np.array([0.1, 0.1, 0.005, 0.01, 0.01, 0.005])
SMOOTHING_RAD_S = 0.02
FLANK_SHARE = 0.02  # of the torque limit: the load that presses a gear onto one flank


@dataclass(frozen=True, eq=False)
class Servos:
    coefficients: Array  # (n, SERVO_TERMS)

    @staticmethod
    def nominal(robot: Robot) -> "Servos":
        """Only the sag that the profile's stiffness implies."""
        coefficients, command = (
            np.zeros((len(robot.joints), len(SERVO_TERMS))),
            robot._profile.command,
        )
        if command and command.stiffness:
            coefficients[:, COMPLIANCE] = np.reciprocal(command.stiffness)
        return Servos(coefficients)


def servo_basis(velocity: Array, acceleration: Array, torque: Array, limit: Array) -> Array:
    """(..., n, SERVO_TERMS), for signals of shape (..., n).

    command - position = compliance torque + lag v + lag2 a + deadband tanh(v / smoothing)
                         + play tanh(torque / flank) / 2 + bias
    """
    direction, flank = np.tanh(velocity / SMOOTHING_RAD_S), np.tanh(torque / (FLANK_SHARE * limit))
    columns = (torque, velocity, acceleration, direction, flank / 2, np.ones_like(torque))
    return np.stack(columns, axis=-1)
