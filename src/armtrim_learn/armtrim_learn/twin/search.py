"""Levenberg-Marquardt steps on a simulation error, with many candidates simulated at once.

A candidate is a NumPy record of parameters, kept as an array of length 1.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.model.twin import NO_LIMIT

CORRELATION_S = 0.3  # how long a simulation's errors stay alike
_PRIOR_DEVIATION = 1.5  # in the coordinates of `Search`, so a factor of 4.5 on a large value
_DIFFERENCE_STEP = 0.03  # wide enough to step over the kinks that sticking leaves in the error
_DAMPING_FACTORS = np.array([0.03, 0.3, 3.0, 30.0, 1000.0])
_MAX_STEP = 1.0
_MIN_IMPROVEMENT = 0.004  # of the mean square
_MIN_LIMIT_GAIN = 0.02  # A limit that takes less than this off the mean square was never reached.
_MAX_ERROR_RAD = 10.0
_LIMITS = ("limit", "max_speed", "max_acceleration")  # These are searched as their reciprocals.


@dataclass(frozen=True)
class Range:
    """Where to search for a parameter. `size` is about the smallest value that would matter."""

    size: float
    low: float = 0.0
    high: float = np.inf


class Search:
    """Minimises an error as a function of x = asinh(parameter / size).

    Large values thus change by factors, and small ones can still reach zero and come back.

    Args:
        simulate: Takes some candidates, and returns their errors in rad, (rows, candidates).
        ranges: The parameters that may change.
        duration_s: The time that the rows span.
    """

    def __init__(
        self,
        simulate: Callable[[np.ndarray], Array],
        ranges: Mapping[str, Range],
        duration_s: float,
    ) -> None:
        self._simulate = simulate
        self._names = list(ranges)
        self._sizes = np.array([r.size for r in ranges.values()])
        self._low = np.arcsinh([r.low / r.size for r in ranges.values()])
        self._high = np.arcsinh([r.high / r.size for r in ranges.values()])
        self._independent_rows = duration_s / CORRELATION_S

    def errors(self, candidates: np.ndarray) -> Array:
        """Return the candidates' errors, bounded in case one of them is unstable."""
        errors = self._simulate(candidates)
        return np.fmax(np.fmin(errors, _MAX_ERROR_RAD), -_MAX_ERROR_RAD)  # NaN becomes the bound.

    def mean_squares(self, candidates: np.ndarray) -> Array:
        """Return each candidate's mean square error."""
        return np.square(self.errors(candidates)).mean(axis=0) + 1e-14

    def improve(self, start: np.ndarray, prior: np.ndarray, iterations: int) -> np.ndarray:
        """Return a better record than `start`. What the logs do not show stays near `prior`."""
        centre = self._coordinates(prior)
        x = self._coordinates(start)
        # The cost is the logarithm of the mean square, plus this times the distance squared.
        pull = 1 / (self._independent_rows * _PRIOR_DEVIATION**2)
        damping = 0.01
        stalls = 0
        for iteration in range(iterations):
            # Differences to alternate sides keep a kink from misleading every step.
            side = 1 if iteration % 2 == 0 else -1
            probes = x + side * _DIFFERENCE_STEP * np.eye(len(x))
            outside = (np.diag(probes) < self._low) | (np.diag(probes) > self._high)
            steps = np.where(outside, -side, side) * _DIFFERENCE_STEP
            errors = self.errors(self._records(start, np.vstack([x, x + np.diag(steps)])))
            error = errors[:, 0]
            slopes = (errors[:, 1:] - error[:, None]) / steps
            squares = error @ error + 1e-14 * len(error)
            curvature = slopes.T @ slopes / squares + pull * np.eye(len(x))
            gradient = slopes.T @ error / squares + pull * (x - centre)

            dampings = damping * _DAMPING_FACTORS
            trials = np.array([self._step(x, curvature, gradient, each) for each in dampings])
            costs = np.log(self.mean_squares(self._records(start, trials)))
            costs += pull * np.square(trials - centre).sum(axis=1)
            gain = np.log(squares / len(error)) + pull * np.square(x - centre).sum() - costs.min()
            if gain > 0:
                x = trials[costs.argmin()]
                damping = float(np.clip(dampings[costs.argmin()], 1e-4, 1.0))
            stalls = stalls + 1 if gain < _MIN_IMPROVEMENT else 0
            if stalls == 2:
                break
        return self._records(start, x[None])

    def without_idle_limits(self, record: np.ndarray) -> np.ndarray:
        """Lift each limit that the logs do not show, since it would bind on a faster motion."""
        for name in _LIMITS:
            if name in self._names and record[name] < NO_LIMIT:
                pair = np.repeat(record, 2)
                pair[name][1] = NO_LIMIT
                with_limit, without = self.mean_squares(pair)
                if without < (1 + _MIN_LIMIT_GAIN) * with_limit:
                    record = pair[1:]
        return record

    def _step(self, x: Array, curvature: Array, gradient: Array, damping: float) -> Array:
        """Return x after a damped step, in which a parameter that pushes on a bound stays."""
        held = ((x <= self._low) & (gradient > 0)) | ((x >= self._high) & (gradient < 0))
        free = np.flatnonzero(~held)
        damped = curvature[np.ix_(free, free)] + damping * np.eye(len(free))
        step = np.zeros(len(x))
        step[free] = -np.linalg.solve(damped, gradient[free])
        step /= max(np.abs(step).max() / _MAX_STEP, 1.0)
        return np.clip(x + step, self._low, self._high)

    def _coordinates(self, record: np.ndarray) -> Array:
        values = [1 / record[name] if name in _LIMITS else record[name] for name in self._names]
        return np.clip(np.arcsinh(np.ravel(values) / self._sizes), self._low, self._high)

    def _records(self, base: np.ndarray, points: Array) -> np.ndarray:
        records = np.repeat(base, len(points))
        for name, values in zip(self._names, (self._sizes * np.sinh(points)).T, strict=True):
            records[name] = 1 / np.maximum(values, 1 / NO_LIMIT) if name in _LIMITS else values
        return records
