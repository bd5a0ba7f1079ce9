"""The limits of an arm's joints, and the arithmetic that keeps values within limits."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from armtrim.arrays import Array, Mask

RATE_SLACK = 1.01  # a speed, an acceleration or a jerk may be this many times its limit


@dataclass(frozen=True, eq=False)
class JointLimits:
    """The limits of n joints. Each array is (n,), and is infinite where there is no limit.

    Units are given for a revolute joint. A prismatic joint has m for rad, and N for N m.

    Attributes:
        lower: The lowest position, in rad.
        upper: The highest position, in rad.
        velocity: The highest speed, in rad/s.
        acceleration: The largest acceleration of any motion, in rad/s^2.
        jerk: The fastest change of acceleration, in rad/s^3.
        torque: The largest torque, in N m.
        torque_rate: The fastest change of torque, in N m/s.
        deceleration: The deceleration of a stop, in rad/s^2. It is at most `acceleration`.
        continuous: Whether the joint turns without end.
    """

    lower: Array
    upper: Array
    velocity: Array
    acceleration: Array
    jerk: Array
    torque: Array
    torque_rate: Array
    deceleration: Array
    continuous: Mask

    @cached_property
    def any_continuous(self) -> bool:
        """Whether any joint turns without end."""
        return bool(self.continuous.any())

    def difference(self, target: Array, position: Array) -> Array:
        """Return `target - position`, taking the short way round on continuous joints only."""
        error = target - position
        if not self.any_continuous:
            return error
        return np.where(self.continuous, wrapped(error), error)

    def limited_torque(self, torque: Array, last: Array | None, elapsed_s: float) -> Array:
        """Return `torque` within the limit, and within the rate limit of the `last` command."""
        torque = clamp(torque, -self.torque, self.torque)
        if last is None:
            return torque
        step = self.torque_rate * elapsed_s
        return clamp(torque, last - step, last + step)


def clamp(values: Array, low: Array, high: Array) -> Array:
    """Limit `values` to [low, high], several times faster than np.clip on one cycle's arrays."""
    return np.minimum(np.maximum(values, low), high)


def within(value: float, low: float, high: float) -> float:
    """Limit one number to [low, high]."""
    return min(max(value, low), high)


def closing_rate(gap: float, deceleration: float, lag_s: float) -> float:
    """Return the highest rate toward `gap` from which braking after `lag_s` stops in time."""
    slack = deceleration * lag_s
    return math.copysign(math.sqrt(slack * slack + 2 * deceleration * abs(gap)) - slack, gap)


def wrapped(angle: Array) -> Array:
    """Return the equivalent angle in [-pi, pi)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi
