"""Moves some of an actuator's parameters to the nearest optimum, by Levenberg-Marquardt steps."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from armtrim.arrays import Array
from armtrim.model.bench_actuator import BenchActuator
from armtrim_learn.actuator.logs import BenchLog
from armtrim_learn.actuator.simulate import simulate

CORRELATION_S = 0.3  # how long the replay's errors stay alike
_PRIOR_DEVIATION = 3.0  # of each parameter, in its typical sizes
_QUADRATIC_BELOW = 0.3  # of the mean error. Above this, the cost grows like the absolute error.
_MIN_IMPROVEMENT = 5e-4
_DIFFERENCE_STEP = 0.01  # wide enough to step over the kinks that sticking leaves in the error
_DAMPING_FACTORS = (0.1, 1.0, 10.0, 1000.0)
_MAX_STEP = 2.0
_MIN_X = -8.0
_MAX_ERROR_RAD = 10.0


class Optimum(NamedTuple):
    """A fitted actuator, and the standard deviation of each parameter that was free."""

    actuator: BenchActuator
    deviations: dict[str, float]


class _Trial(NamedTuple):
    """A point that one iteration tried."""

    cost: float
    damping_factor: float
    x: Array
    errors: Array


def mean_error(actuator: BenchActuator, logs: list[BenchLog]) -> float:
    """Return the mean absolute error of the replays in radians, with each log counting alike."""
    return float(np.mean([np.abs(_replay_error(actuator, log)).mean() for log in logs]))


def optimise(
    start: BenchActuator,
    free: dict[str, float],
    logs: list[BenchLog],
    iterations: int,
    restart_s: float = math.inf,
) -> Optimum:
    """Fit the parameters in `free`, which gives the typical size of each.

    With `restart_s`, the replays are put back on the measured motion that often.
    """
    problem = _Problem(start, free, logs, restart_s)
    correlated_rows = max(CORRELATION_S / np.median([log.step_s for log in logs]), 1.0)
    x: Array = np.zeros(len(free))
    errors = problem.errors(x)
    damping = 1e-3
    for _ in range(iterations):
        # Iteratively reweighted least squares, for the cost below.
        weight = (np.hypot(errors, _QUADRATIC_BELOW) * correlated_rows) ** -0.5
        steps = _DIFFERENCE_STEP * np.eye(len(x))
        slopes = np.array([problem.errors(x + step) - errors for step in steps])
        slopes *= weight / _DIFFERENCE_STEP
        curvature = slopes @ slopes.T + np.eye(len(x)) / _PRIOR_DEVIATION**2
        gradient = slopes @ (errors * weight)

        best = _best_trial(problem, x, curvature, gradient, damping)
        improvement = 1 - best.cost / _cost(errors)
        if improvement > 0:
            x = best.x
            errors = best.errors
            damping = float(np.clip(damping * best.damping_factor, 1e-5, 1.0))
        if improvement < _MIN_IMPROVEMENT:
            break
    deviations = np.sqrt(np.diag(np.linalg.inv(curvature))) * problem.sensitivity(x)
    return Optimum(problem.actuator(x), dict(zip(free, deviations.tolist(), strict=True)))


class _Problem:
    """The replays' errors as a function of x, which is zero at the start.

    Most entries of x are logarithms. A parameter that may vanish moves in steps of its typical
    size instead, since a logarithm could never come back from zero.
    """

    def __init__(
        self, start: BenchActuator, free: dict[str, float], logs: list[BenchLog], restart_s: float
    ) -> None:
        self._start = start
        self._names = list(free)
        self._logs = logs
        self._restart_s = restart_s
        self._start_values = np.array([getattr(start, name) for name in free])
        self._sizes = np.array(list(free.values()))
        self._linear = np.array([BenchActuator.model_fields[name].default == 0.0 for name in free])
        never_negative = self._linear & (np.array(self._names) != "zero_rad")
        at_zero = -self._start_values / self._sizes - 1e-9
        self.lower_bounds = np.where(never_negative, at_zero, _MIN_X)
        self._error_scale = mean_error(start, logs) + 1e-12

    def actuator(self, x: Array) -> BenchActuator:
        """Return the actuator that x stands for."""
        return self._start.changed(**dict(zip(self._names, self._values(x).tolist(), strict=True)))

    def errors(self, x: Array) -> Array:
        """Return the errors of all replays, in units of the mean error at the start."""
        actuator = self.actuator(x)
        errors = [_replay_error(actuator, log, self._restart_s) for log in self._logs]
        return np.concatenate(errors) / self._error_scale

    def sensitivity(self, x: Array) -> Array:
        """Return the derivative of each parameter by its entry of x."""
        return np.where(self._linear, self._sizes, self._values(x))

    def _values(self, x: Array) -> Array:
        linear = self._start_values + self._sizes * np.maximum(x, self.lower_bounds + 1e-9)
        return np.where(self._linear, linear, self._start_values * np.exp(x))


def _best_trial(
    problem: _Problem, x: Array, curvature: Array, gradient: Array, damping: float
) -> _Trial:
    """Try a bounded step for each of several dampings, and return the one of least cost."""
    bounds = (np.maximum(problem.lower_bounds - x, -_MAX_STEP), _MAX_STEP)
    trials = []
    for factor in _DAMPING_FACTORS:
        root = np.linalg.cholesky(curvature + factor * damping * np.diag(np.diag(curvature)))
        step = lsq_linear(root.T, -np.linalg.solve(root, gradient), bounds, method="bvls").x
        # Reweighting makes steps too short, so twice the step is tried too.
        for candidate in (x + step, np.maximum(x + 2 * step, problem.lower_bounds)):
            errors = problem.errors(candidate)
            trials.append(_Trial(_cost(errors), factor, candidate, errors))
    return min(trials, key=lambda trial: trial.cost)


def _cost(errors: Array) -> float:
    """Return a smoothed mean absolute error, so that a few bad seconds do not rule the fit."""
    return float(np.hypot(errors, _QUADRATIC_BELOW).mean())


def _replay_error(actuator: BenchActuator, log: BenchLog, restart_s: float = math.inf) -> Array:
    """Return the replay less the measurement. It is clipped, and NaN counts as the most."""
    error = simulate(actuator, log, restart_s) - log.position
    return np.fmax(np.fmin(error, _MAX_ERROR_RAD), -_MAX_ERROR_RAD)
