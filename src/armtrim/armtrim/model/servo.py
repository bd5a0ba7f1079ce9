"""How far a position servo's command must lead the joint, for the joint to follow a motion."""

from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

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
            robot.profile.command,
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


# MERGED: A position servo with an integral gives way to a change of torque, and then recovers:
#
#     command - motor = give s / (s + recovery) (torque - gravity_share gravity)
#
# Integrals are (n, 3): `give` in rad / N m, `recovery` in 1 / s, and the share of the URDF's gravity
# that the robot supplies without its servo.

GIVE, RECOVERY, GRAVITY_SHARE = range(3)
MAX_RECOVERY_PER_S = 50.0


def integral_correction(
    integrals: Array, torque: Array, gravity: Array, step_s: float, start: Array | None = None
) -> tuple[Array, Array]:
    """command - motor, and the torque that the integrals hold, for evenly sampled torques, (T, n).

    `start` is what they hold at first; by default, all of it.
    """
    torque = torque - integrals[:, GRAVITY_SHARE] * gravity
    held = _taken_up(torque, step_s, integrals[:, RECOVERY], start)
    return integrals[:, GIVE] * (torque - held), held


def _taken_up(torque: Array, step_s: float, recovery: Array, start: Array | None) -> Array:
    from scipy.signal import lfilter  # slow to import, and rigid arms never need it

    start = torque[0] if start is None else start
    held = np.zeros_like(torque)
    means = (torque[1:] + torque[:-1]) / 2 - start
    for joint, kept in enumerate(np.exp(-recovery * step_s)):
        held[1:, joint] = lfilter([1 - kept], [1, -kept], means[:, joint])
    return start + held


# MERGED: Elastic joints. Under a link torque L, the motor must lead its link by the twist
#
#     compliance (L - damping_s L')
#
# Springs are (n, 2): each joint's compliance in rad / N m, and its damping over its stiffness.

RATE_SPAN_S = 0.04  # rates are those of a parabola through this much of a signal


def twist(
    load: Array, step_s: float, springs: Array, span_s: float = RATE_SPAN_S
) -> tuple[Array, Array, Array]:
    """With its first two rates, for evenly sampled link torques, (T, n)."""
    from scipy.signal import savgol_filter  # slow to import, and rigid arms never need it

    compliance, damping_s = springs.T
    length = min(max(2 * round(span_s / step_s / 2), 2), (len(load) - 1) // 2 * 2) + 1
    rate, change = (
        savgol_filter(load, length, 2, order, step_s, axis=0) if length > 2 else 0 * load
        for order in (1, 2)
    )
    rows = (load - damping_s * rate, rate - damping_s * change, change)
    return compliance * rows[0], compliance * rows[1], compliance * rows[2]


def behind_springs(links: Motion, load: Array, springs: Array | None) -> Motion:
    """How the gears must move for the links to move so."""
    if springs is None:
        return links
    state = (links.position, links.velocity, links.acceleration)
    return Motion(links.time, *np.add(state, twist(load, links.step_s, springs)))
