"""Uniform cubic B-splines.

The first three control points are ghost points, which set the state at the start. Three equal
points at the end bring the spline to rest.
"""

from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array

# A span's coefficients of 1, u, u^2 and u^3, from its four control points.
_TO_POWERS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
_DIFFERENTIATE = np.diag([1.0, 2.0, 3.0], 1)
_DERIVATIVES = np.array(
    [_TO_POWERS, _DIFFERENTIATE @ _TO_POWERS, _DIFFERENTIATE @ _DIFFERENTIATE @ _TO_POWERS]
)


def basis(phase: Array) -> Array:
    """Return the weights, (3, T, 4), of a span's control points at phases from 0 to 1, (T,).

    The first axis is for the position and its first two derivatives by the phase.
    """
    return np.vander(phase, 4, increasing=True) @ _DERIVATIVES


def ghost_points(start: Array, interval_s: float) -> Array:
    """Return the first three control points, (3, n), of a spline that starts in this state."""
    h = interval_s
    return np.array([[1, -h, h * h / 3], [1, 0, -h * h / 6], [1, h, h * h / 3]]) @ start


@dataclass(frozen=True, eq=False)
class Spline:
    """A joint trajectory that starts at time zero.

    Attributes:
        points: The control points, (spans + 3, n).
        interval_s: The time between two knots.
    """

    points: Array
    interval_s: float

    @property
    def spans(self) -> int:
        """The number of cubic segments."""
        return len(self.points) - 3

    @property
    def duration_s(self) -> float:
        """The time from the first knot to the last."""
        return self.spans * self.interval_s

    @property
    def knot_times(self) -> Array:
        """The times at which the spans begin and end, (spans + 1,)."""
        return np.arange(self.spans + 1) * self.interval_s

    def states(self, time: Array) -> Array:
        """Return the position, velocity and acceleration, (3, T, n), at the times (T,).

        A time outside the spline's duration gets the state at the nearer end.
        """
        phase = np.clip(time / self.interval_s, 0, self.spans)
        span = np.minimum(phase.astype(int), self.spans - 1)
        c0, c1, c2, c3 = np.take(self._coefficients(), span, axis=1)
        u = np.repeat(phase - span, c0.shape[1]).reshape(c0.shape)
        # Horner's rule for c0 + c1 u + c2 u^2 + c3 u^3 and its derivatives, with terms reused.
        c3_u = c3 * u
        half_curvature = c2 + 3 * c3_u
        position = c0 + u * (c1 + u * (c2 + c3_u))
        velocity = (c1 + u * (c2 + half_curvature)) / self.interval_s
        acceleration = half_curvature * (2 / self.interval_s**2)
        return np.array([position, velocity, acceleration])

    def derivative_bounds(self) -> Array:
        """Return bounds on the speed, acceleration and jerk, (3, n), from the control points.

        The bounds on acceleration and jerk are reached.
        """
        bounds = []
        differences = self.points
        for _ in range(3):
            differences = (differences[1:] - differences[:-1]) / self.interval_s
            bounds.append(np.abs(differences).max(axis=0))
        return np.array(bounds)

    def subdivided(self) -> "Spline":
        """Return the same motion with twice as many spans."""
        points = np.empty((2 * len(self.points) - 3, self.points.shape[1]))
        points[::2] = (self.points[:-1] + self.points[1:]) / 2
        points[1::2] = self.points[1:-1] + np.diff(self.points, 2, axis=0) / 8
        return Spline(points, self.interval_s / 2)

    def _coefficients(self) -> Array:
        """Return each span's polynomial coefficients, (4, spans, n)."""
        windows = self.points[np.arange(4)[:, None] + np.arange(self.spans)]
        # Working relative to a span's first point keeps a joint that stands still exactly constant.
        relative = (windows - windows[0]).reshape(4, -1)
        coefficients = (_TO_POWERS @ relative).reshape(windows.shape)
        coefficients[0] += windows[0]
        return coefficients
