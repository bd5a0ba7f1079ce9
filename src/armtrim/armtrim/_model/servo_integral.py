"""A position servo with an integral gives way to a change of torque, and then recovers:

    command - motor = give s / (s + recovery) (torque - gravity_share gravity)

Integrals are (n, 3): `give` in rad / N m, `recovery` in 1 / s, and the share of the URDF's gravity
that the robot supplies without its servo.
"""

import numpy as np

from armtrim._arrays import Array

GIVE, RECOVERY, GRAVITY_SHARE = range(3)
MAX_RECOVERY_PER_S = 50.0


def giving_way(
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
