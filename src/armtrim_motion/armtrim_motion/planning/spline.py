"""Uniform cubic B-splines. Three ghost points set the start; three equal ones end at rest."""

from dataclasses import dataclass, field

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError

# A span's coefficients of 1, u, u^2 and u^3, from its four control points.
_TO_POWERS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
_SLOPE = np.diag([1.0, 2.0, 3.0], 1)
_DERIVATIVES = np.array([_TO_POWERS, _SLOPE @ _TO_POWERS, _SLOPE @ _SLOPE @ _TO_POWERS])


def basis(phase: Array) -> Array:
    """(T,) within a span -> (3, T, 4): position and two derivatives, from its control points."""
    return np.vander(phase, 4, increasing=True) @ _DERIVATIVES


def ghosts(start: Array, interval_s: float) -> Array:
    """The first three points, for a position, velocity and acceleration: (3, n) -> (3, n)."""
    h = interval_s
    return np.array([[1, -h, h * h / 3], [1, 0, -h * h / 6], [1, h, h * h / 3]]) @ start


@dataclass(frozen=True, eq=False)
class Spline:
    points: Array  # (spans + 3, n)
    interval_s: float

    @property
    def spans(self) -> int:
        return len(self.points) - 3

    @property
    def duration_s(self) -> float:
        return self.spans * self.interval_s

    @property
    def knot_times(self) -> Array:
        return np.arange(self.spans + 1) * self.interval_s

    def states(self, time: Array) -> Array:
        """Position, velocity and acceleration, (3, T, n). Outside its time, those of its ends."""
        phase = np.clip(time / self.interval_s, 0, self.spans)
        span = np.minimum(phase.astype(int), self.spans - 1)
        # Counted from a span's first point, a joint that stands still does so to the last bit.
        windows = self.points[np.arange(4)[:, None] + np.arange(self.spans)]
        powers = (_TO_POWERS @ (windows - windows[0]).reshape(4, -1)).reshape(windows.shape)
        powers[0] += windows[0]
        c0, c1, c2, c3 = np.take(powers, span, axis=1)
        u = np.repeat(phase - span, c0.shape[1]).reshape(c0.shape)
        c3 *= u
        bend = c2 + 3 * c3
        position, slope = c0 + u * (c1 + u * (c2 + c3)), c1 + u * (c2 + bend)
        return np.array([position, slope / self.interval_s, bend * (2 / self.interval_s**2)])

    def hull_rates(self) -> Array:
        """(3, n): bounds on speed, acceleration and jerk. The last two are reached."""
        rates, differences = [], self.points
        for _ in range(3):
            differences = (differences[1:] - differences[:-1]) / self.interval_s
            rates.append(np.abs(differences).max(axis=0))
        return np.array(rates)


# MERGED: What planning gives: a plan, or the reason that there is none.

START_IN_COLLISION, GOAL_IN_COLLISION = "start in collision", "goal in collision"
OUT_OF_REACH, TOO_HEAVY, OUT_OF_TIME = "out of reach", "payload too heavy", "out of time"
PATH_BLOCKED = "path blocked"


class PlanningError(ArmtrimError):
    """No motion was found.

    Attributes:
        cause: "start in collision", "goal in collision", "out of reach", "payload too heavy" or
            "out of time"; from a `Follower`, also "path blocked". The message has the details.
    """

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(cause, detail)
        self.cause = cause

    def __str__(self) -> str:
        return ": ".join(self.args)


@dataclass(frozen=True, eq=False)
class Plan:
    """A checked motion, evenly sampled, which ends at rest.

    Attributes:
        time: (T,), from zero.
        position, velocity, acceleration: (T, n).
        torque: (T, n), gravity, payload and any identified friction included.
    """

    time: Array
    position: Array
    velocity: Array
    acceleration: Array
    torque: Array
    spline: Spline = field(repr=False, kw_only=True)
