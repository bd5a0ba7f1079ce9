"""Piecewise quintic trajectories."""

from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array
from armtrim.signals import Motion
from armtrim.timing import TOLERANCE_S

# The peaks of a quintic move from rest to rest, over a unit distance in unit time.
PEAK_SPEED = 15 / 8
PEAK_ACCELERATION = 10 / 3**0.5
# Gives the coefficients of u^3, u^4 and u^5 from what the lower terms leave of the end conditions.
_HIGH_ORDER = np.array([[10.0, -4.0, 0.5], [-15.0, 7.0, -1.0], [6.0, -3.0, 0.5]])


@dataclass(frozen=True, eq=False)
class Trajectory:
    """A quintic spline through each knot's position, velocity and acceleration.

    It rests before the first knot and after the last. Sampling needs at least two knots.
    """

    knots: Motion

    @staticmethod
    def through(time: Array, position: Array) -> "Trajectory":
        """Return point-to-point moves that stop at each position."""
        rest = np.zeros_like(position)
        return Trajectory(Motion(time, position, rest, rest))

    @staticmethod
    def resting(position: Array, time: float) -> "Trajectory":
        """Return a trajectory that stays at `position`, and ends at `time`."""
        return Trajectory.through(np.array([time - 1.0, time]), np.array([position, position]))

    @property
    def start_s(self) -> float:
        """The time of the first knot."""
        return float(self.knots.time[0])

    @property
    def end_s(self) -> float:
        """The time of the last knot."""
        return float(self.knots.time[-1])

    def sample(self, time: Array) -> Motion:
        """Return the motion at the given times, (T,).

        On a segment of duration h, q = c0 + c1 u + ... + c5 u^5, with u from 0 to 1.
        """
        knots = self.knots
        left = np.searchsorted(knots.time, time, side="right") - 1
        left = np.minimum(np.maximum(left, 0), len(knots.time) - 2)
        right = left + 1
        h = (knots.time[right] - knots.time[left])[:, None]
        u = np.minimum(np.maximum((time - knots.time[left])[:, None] / h, 0.0), 1.0)

        c0 = knots.position[left]
        c1 = knots.velocity[left] * h
        c2 = knots.acceleration[left] * h**2 / 2
        remainder = (
            knots.position[right] - c0 - c1 - c2,
            knots.velocity[right] * h - c1 - 2 * c2,
            knots.acceleration[right] * h**2 - 2 * c2,
        )
        c3, c4, c5 = np.tensordot(_HIGH_ORDER, remainder, axes=1)

        position = c0 + u * (c1 + u * (c2 + u * (c3 + u * (c4 + u * c5))))
        velocity = (c1 + u * (2 * c2 + u * (3 * c3 + u * (4 * c4 + u * 5 * c5)))) / h
        acceleration = (2 * c2 + u * (6 * c3 + u * (12 * c4 + u * 20 * c5))) / h**2
        moving = ((time >= self.start_s - TOLERANCE_S) & (time <= self.end_s))[:, None]
        return Motion(time, position, moving * velocity, moving * acceleration)

    def settled(self) -> "Trajectory":
        """Return a trajectory that can be sampled: a lone knot becomes a rest at its position."""
        if len(self.knots.time) > 1:
            return self
        return Trajectory.resting(self.knots.position[0], self.end_s)

    def evenly(self, step_s: float) -> Motion:
        """Return samples `step_s` apart, from the first knot to the last."""
        return self.sample(np.arange(self.start_s, self.end_s + step_s / 2, step_s))

    def shifted(self, by_s: float) -> "Trajectory":
        """Return the same trajectory, `by_s` later."""
        return Trajectory(replace(self.knots, time=self.knots.time + by_s))

    def stretched(self, factor: float) -> "Trajectory":
        """Return the same path from the same start, taking `factor` times as long."""
        knots = self.knots
        time = self.start_s + factor * (knots.time - self.start_s)
        velocity = knots.velocity / factor
        return Trajectory(Motion(time, knots.position, velocity, knots.acceleration / factor**2))


def joined(*parts: Motion) -> Motion:
    """Return the rows of several motions, one after another."""
    return Motion(
        np.concatenate([part.time for part in parts]),
        np.concatenate([part.position for part in parts]),
        np.concatenate([part.velocity for part in parts]),
        np.concatenate([part.acceleration for part in parts]),
    )
