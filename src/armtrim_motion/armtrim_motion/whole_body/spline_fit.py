"""Fits a cubic B-spline of the joints to moving goals, by Gauss-Newton on one window at a time.

A control point shares spans with only three others on each side, so a step is one banded Cholesky
solve. The spline lies within the hull of its points, so bounding them and their differences bounds
position and speed at every instant.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from scipy.linalg import solveh_banded
from scipy.ndimage import maximum_filter1d

from armtrim.arrays import Array
from armtrim_motion.planning.spline import basis
from armtrim_motion.whole_body.problem import Problem, Term

# The coefficients of the differences of order 0, 1 and 2.
_DIFFERENCES = (np.array([1.0]), np.array([-1.0, 1.0]), np.array([1.0, -2.0, 1.0]))
# A limit is a stiff spring that starts a little inside it. Acceleration has only a soft one.
_STIFF = 20.0
_SOFT = 3.0
_INSET_FRACTION = 0.01
_MAX_POSITION_INSET = 0.002
_SLOW_JOINT_M = 1.5  # Over a slow joint's largest step, this gives a stiffer spring for its speed.
_MAX_STEPS = 24
_MAX_ACTIVE_SETS = 8
_CONVERGED_GAIN = 0.004
_DAMPING_PER_COST = 0.3
_MIN_DAMPING = 1e-4


@dataclass(frozen=True)
class FitSettings:
    """How closely the spline is sampled, and how firmly links are kept apart."""

    samples_per_span: int
    margin_m: float
    stiffness: float


def fit_window(
    problem: Problem, points: Array, first: int, stop: int, settings: FitSettings
) -> None:
    """Improve the control points from `first` to `stop` in place, while the others stay fixed."""
    first = max(first, 0)
    stop = min(stop, len(points))
    start = max(first - 3, 0)
    local = points[start : stop + 3]  # A view, with the fixed neighbours on each side.
    free = slice(first - start, stop - start)
    window = _Window(problem, start, local, settings)
    costs, systems = window.evaluate(local)
    damping_scale = np.ones(len(local))
    small_gains = 0
    for _ in range(_MAX_STEPS):
        damping = damping_scale * (_MIN_DAMPING + _DAMPING_PER_COST * np.minimum(costs, 0.1))
        step = window.step(local, systems, free, damping)
        new_costs, new_systems = window.evaluate(local + step)
        rise = np.convolve(new_costs - costs, np.ones(3), "same")
        gain = 1 - new_costs.sum() / (costs.sum() + 1e-12)
        if not gain > 0:  # NaN is no gain either.
            # A step cannot see the contacts that it runs into. Only there is the next much shorter.
            damping_scale *= np.where(maximum_filter1d(rise, 5) > 0.05 * rise.max(), 10, 1.5)
            continue
        local += step
        costs = new_costs
        systems = new_systems
        damping_scale /= np.where(rise > 0, 0.5, 3)

        # Extra damping alone can make a gain small, so then it takes two to show convergence.
        small_gains = small_gains + 1 if gain < _CONVERGED_GAIN else 0
        needed = 2 if damping_scale.max() > 1 else 1
        if small_gains >= needed:
            return


class _Window:
    """The least-squares problem of consecutive control points, from the index `start` on."""

    def __init__(self, problem: Problem, start: int, points: Array, settings: FitSettings) -> None:
        self._problem = problem
        self._start = start
        self._settings = settings
        phases = (np.arange(settings.samples_per_span) + 0.5) / settings.samples_per_span
        self._basis = basis(phases)[0]  # (samples, 4)
        spans = np.arange(start, start + len(points) - 3)
        goals = problem.goals_at(problem.interval_s * (spans[:, None] + phases).ravel())
        self._goals = problem.with_robust_weights(goals, self._sample(points))

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        """Return the cost around each point, and the systems, (spans, samples, m + 1, m + 1)."""
        settings = self._settings
        poses = self._sample(points)
        systems = self._problem.linearised(
            poses, self._goals, settings.margin_m, settings.stiffness
        )
        systems = systems.reshape(-1, settings.samples_per_span, *systems.shape[1:])
        costs = np.zeros(len(points))
        costs[1:-2] = systems[..., -1, -1].mean(axis=1)
        terms = self._problem.regularisation(points, self._start) + self._limit_terms(
            points, points
        )
        for order, weights, offsets in terms:
            first = order // 2  # A second difference counts for its middle point.
            costs[first : first + len(offsets)] += np.sum((weights * offsets) ** 2, axis=1)
        return costs, systems

    def step(self, points: Array, systems: Array, free: slice, damping: Array) -> Array:
        """Return a Gauss-Newton step for the `free` points.

        It is solved again with a spring on each limit that it breaks, until it breaks no more.
        """
        band, gradient = self._normal_equations(systems, points.shape[1])
        band[..., 0] += damping[:, None]
        for term in self._problem.regularisation(points, self._start):
            _add_term(band, gradient, term)
        step = np.zeros_like(points)
        active = [np.zeros(np.diff(points, order, axis=0).shape, bool) for order in range(3)]
        for iteration in range(_MAX_ACTIVE_SETS):
            new_terms = [
                Term(order, np.where(active[order], 0.0, weights), offsets)
                for order, weights, offsets in self._limit_terms(points, points + step)
            ]
            if iteration > 0 and not any(term.weights.any() for term in new_terms):
                break
            for term in new_terms:
                active[term.order] |= term.weights > 0
                _add_term(band, gradient, term)
            diagonals = band[free].reshape(-1, band.shape[2]).T[: gradient[free].size]
            right_side = gradient[free].ravel()
            solution = solveh_banded(diagonals, right_side, lower=True, check_finite=False)
            step[free] = -solution.reshape(step[free].shape)
        return step

    def _sample(self, points: Array) -> Array:
        """Return the spline's poses at the samples, (spans * samples, m)."""
        by_span = sliding_window_view(points, 4, axis=0).swapaxes(1, 2)
        return (self._basis @ by_span).reshape(-1, points.shape[1])

    def _normal_equations(self, systems: Array, size: int) -> tuple[Array, Array]:
        """Return for each point and joint its column of J^T J from the diagonal down, and J^T r."""
        spans, samples = systems.shape[:2]
        weights = self._basis / samples
        matrices = systems[..., :-1, :-1].reshape(spans, samples, -1)
        # `blocks[p, :, d]` couples the point p to the point p + d. The fifth block stays zero.
        blocks = np.zeros((spans + 3, size, 5, size))
        gradient = np.zeros((spans + 3, size))
        for i in range(4):
            gradient[i : i + spans] += weights[:, i] @ systems[..., :-1, -1]
            coupling = (weights[:, i : i + 1] * self._basis[:, i:]).T @ matrices
            coupling = coupling.reshape(spans, -1, size, size).swapaxes(1, 2)
            blocks[i : i + spans, :, : 4 - i] += coupling
        # Starting each joint's column one entry later than the last puts its diagonal first.
        point_stride, joint_stride, _, entry_stride = blocks.strides
        strides = (point_stride, joint_stride + entry_stride, entry_stride)
        band = as_strided(blocks, (spans + 3, size, 4 * size), strides).copy()
        return band, gradient

    def _limit_terms(self, points: Array, trial: Array) -> list[Term]:
        """Return springs on `points`, for the limits that `trial` is beyond."""

        def spring(order: int, weight: Array | float, low: Array, high: Array) -> Term:
            tried = np.diff(trial, order, axis=0)
            within = np.clip(tried, low, high)
            weights = np.where(within != tried, weight, 0.0)
            return Term(order, weights, np.diff(points, order, axis=0) - within)

        problem = self._problem
        inset = np.minimum(_INSET_FRACTION * (problem.upper - problem.lower), _MAX_POSITION_INSET)
        max_step = (1 - _INSET_FRACTION) * problem.max_step
        return [
            spring(0, _STIFF, problem.lower + inset, problem.upper - inset),
            spring(1, np.maximum(_STIFF, _SLOW_JOINT_M / max_step), -max_step, max_step),
            spring(2, _SOFT, -problem.max_step_change, problem.max_step_change),
        ]


def _add_term(band: Array, gradient: Array, term: Term) -> None:
    """Add a term to the banded normal equations."""
    size = gradient.shape[1]
    factors = _DIFFERENCES[term.order]
    squares = np.square(term.weights)
    rows = len(term.offsets)
    for i, factor in enumerate(factors):
        gradient[i : i + rows] += factor * squares * term.offsets
        for j in range(i, term.order + 1):
            band[i : i + rows, :, (j - i) * size] += factor * factors[j] * squares
