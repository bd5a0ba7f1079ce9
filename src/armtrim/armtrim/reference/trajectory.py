"""Piecewise quintic trajectories."""

from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.signals import Motion
from armtrim.timing import TOLERANCE_S

# The coefficients of u^3, u^4 and u^5 from what remains of the end conditions at u = 1.
_HIGH_ORDER = np.array([[10.0, -4.0, 0.5], [-15.0, 7.0, -1.0], [6.0, -3.0, 0.5]])
PEAK_SPEED, PEAK_ACCELERATION = 15 / 8, 10 / 3**0.5  # of a unit move in unit time


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Passes through each knot's position, velocity and acceleration, and rests outside them."""

    knots: Motion

    @staticmethod
    def through(time: Array, position: Array) -> "Trajectory":
        """Point-to-point moves that stop at each position."""
        rest = np.zeros_like(position)
        return Trajectory(Motion(time, position, rest, rest))

    @staticmethod
    def resting(position: Array, time: float) -> "Trajectory":
        return Trajectory.through(np.array([time - 1.0, time]), np.array([position, position]))

    @property
    def start_s(self) -> float:
        return float(self.knots.time[0])

    @property
    def end_s(self) -> float:
        return float(self.knots.time[-1])

    def sample(self, time: Array) -> Motion:
        k = self.knots
        first = np.clip(np.searchsorted(k.time, time, side="right") - 1, 0, len(k.time) - 2)
        h = (k.time[first + 1] - k.time[first])[:, None]
        u = np.clip((time - k.time[first])[:, None] / h, 0.0, 1.0)
        c0, c1, c2 = k.position[first], k.velocity[first] * h, k.acceleration[first] * h**2 / 2
        remainder = (
            k.position[first + 1] - c0 - c1 - c2,
            k.velocity[first + 1] * h - c1 - 2 * c2,
            k.acceleration[first + 1] * h**2 - 2 * c2,
        )
        c3, c4, c5 = np.tensordot(_HIGH_ORDER, remainder, axes=1)
        moving = ((time >= self.start_s - TOLERANCE_S) & (time <= self.end_s))[:, None]
        return Motion(
            time,
            c0 + u * (c1 + u * (c2 + u * (c3 + u * (c4 + u * c5)))),
            moving * (c1 + u * (2 * c2 + u * (3 * c3 + u * (4 * c4 + u * 5 * c5)))) / h,
            moving * (2 * c2 + u * (6 * c3 + u * (12 * c4 + u * 20 * c5))) / h**2,
        )

    def settled(self) -> "Trajectory":
        """The same, with a lone knot made into a rest there: sampling needs two."""
        k = self.knots
        return self if len(k.time) > 1 else Trajectory.resting(k.position[0], self.end_s)

    def evenly(self, step_s: float) -> Motion:
        return self.sample(np.arange(self.start_s, self.end_s + step_s / 2, step_s))

    def shifted(self, by_s: float) -> "Trajectory":
        k = self.knots
        return Trajectory(Motion(k.time + by_s, k.position, k.velocity, k.acceleration))


def joined(*parts: Motion) -> Motion:
    fields = zip(*((p.time, p.position, p.velocity, p.acceleration) for p in parts), strict=True)
    return Motion(*map(np.concatenate, fields))
