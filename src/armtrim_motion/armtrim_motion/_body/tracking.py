"""Fits a cubic B-spline of the joints to moving goals, by Gauss-Newton over a stretch at a time.

A control point shares spans with only three others on each side, so a step is one banded Cholesky
solve. The spline lies within the hull of its points: bounding them and their differences bounds
position and speed at every instant.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from scipy.linalg import solveh_banded
from scipy.ndimage import maximum_filter1d

from armtrim._arrays import Array
from armtrim_motion._body.problem import Problem
from armtrim_motion._spline import basis

_DIFFERENCES = (np.array([1.0]), np.array([-1.0, 1.0]), np.array([1.0, -2.0, 1.0]))
# A limit is a stiff spring, set a share inside it. Acceleration has only a soft one.
_STIFF, _SOFT, _INSET = 20.0, 3.0, 0.01
_SLOW_M = 1.5  # over a slow joint's stride, a stiffer spring for its speed
_STEPS, _ACTIVE_SETS, _CONVERGED = 24, 8, 0.004
_DAMPING, _LEAST_DAMPING = 0.3, 1e-4  # the first is for each unit of a control point's cost
_Term = tuple[int, Array, Array]  # an order of differences, their weights, and their offsets


@dataclass(frozen=True)
class Care:
    samples: int  # in each span
    margin_m: float
    stiffness: float


def improve(problem: Problem, points: Array, first: int, stop: int, care: Care) -> None:
    """Moves the control points from `first` to `stop`."""
    first, stop = max(first, 0), min(stop, len(points))
    start = max(first - 3, 0)
    near, free = points[start : stop + 3], slice(first - start, stop - start)
    stretch = _Stretch(problem, start, near, care)
    costs, systems = stretch.measure(near)
    caution, small_gains = np.ones(len(near)), 0
    for _ in range(_STEPS):
        damping = caution * (_LEAST_DAMPING + _DAMPING * np.minimum(costs, 0.1))
        step = stretch.step(near, systems, free, damping)
        after, next_systems = stretch.measure(near + step)
        # A step cannot see the contacts that it runs into. Only there is the next one shorter.
        rise = np.convolve(after - costs, np.ones(3), "same")
        if not (gain := 1 - after.sum() / (costs.sum() + 1e-12)) > 0:  # NaN is no gain
            caution *= np.where(maximum_filter1d(rise, 5) > 0.05 * rise.max(), 10, 1.5)
            continue
        near += step
        costs, systems, caution = after, next_systems, caution / np.where(rise > 0, 0.5, 3)
        small_gains = small_gains + 1 if gain < _CONVERGED else 0
        if small_gains > (caution.max() > 1):
            return


class _Stretch:
    def __init__(self, problem: Problem, start: int, points: Array, care: Care) -> None:
        self._problem, self._start, self._care = problem, start, care
        phases = (np.arange(care.samples) + 0.5) / care.samples
        self._basis = basis(phases)[0]  # (samples, 4)
        spans = np.arange(start, start + len(points) - 3)
        goals = problem.goals_at(problem.interval_s * (spans[:, None] + phases).ravel())
        self._goals = problem.tempered(goals, self._poses(points))

    def measure(self, points: Array) -> tuple[Array, Array]:
        """The cost around each point, and the samples' systems: (spans, samples, m + 1, m + 1)."""
        care, poses = self._care, self._poses(points)
        systems = self._problem.linearised(poses, self._goals, care.margin_m, care.stiffness)
        systems, costs = (
            systems.reshape(-1, care.samples, *systems.shape[1:]),
            np.zeros(len(points)),
        )
        costs[1:-2] = systems[..., -1, -1].mean(axis=1)
        habits = self._problem.habits(points, self._start)
        for order, weights, offsets in habits + self._limits(points, points):
            costs[order // 2 :][: len(offsets)] += np.sum((weights * offsets) ** 2, axis=1)
        return costs, systems

    def step(self, points: Array, systems: Array, free: slice, damping: Array) -> Array:
        """Solved again with a spring on each limit that it breaks, until it breaks no more."""
        band, gradient = self._banded(systems, points.shape[1])
        band[..., 0] += damping[:, None]
        _add(band, gradient, self._problem.habits(points, self._start))
        step, sprung = np.zeros_like(points), [np.zeros(1, bool)] * len(_DIFFERENCES)
        for turn in range(_ACTIVE_SETS):
            limits = self._limits(points, points + step)
            limits = [(k, weights * ~sprung[k], offsets) for k, weights, offsets in limits]
            if turn and not any(weights.any() for _, weights, _ in limits):
                break
            sprung = [sprung[k] | (weights > 0) for k, weights, _ in limits]
            _add(band, gradient, limits)
            rows = band[free].reshape(-1, band.shape[2]).T[: gradient[free].size]
            found = solveh_banded(rows, gradient[free].ravel(), lower=True, check_finite=False)
            step[free] = -found.reshape(step[free].shape)
        return step

    def _poses(self, points: Array) -> Array:
        windows = sliding_window_view(points, 4, axis=0).swapaxes(1, 2)
        return (self._basis @ windows).reshape(-1, points.shape[1])

    def _banded(self, systems: Array, size: int) -> tuple[Array, Array]:
        """For each point and joint: its column of J^T J from the diagonal down, and J^T r."""
        spans, shares = len(systems), self._basis / self._care.samples
        blocks, gradient = np.zeros((spans + 3, size, 5, size)), np.zeros((spans + 3, size))
        matrices = systems[..., :-1, :-1].reshape(spans, len(shares), -1)
        for i in range(4):
            gradient[i : i + spans] += shares[:, i] @ systems[..., :-1, -1]
            mixed = (shares[:, i : i + 1] * self._basis[:, i:]).T @ matrices
            blocks[i : i + spans, :, : 4 - i] += mixed.reshape(spans, -1, size, size).swapaxes(1, 2)
        point, joint, _, entry = blocks.strides
        skewed = as_strided(blocks, (spans + 3, size, 4 * size), (point, joint + entry, entry))
        return skewed.copy(), gradient

    def _limits(self, points: Array, tried: Array) -> list[_Term]:
        """Springs on `points`, for the limits that `tried` is beyond."""
        problem, terms = self._problem, list[_Term]()
        inset = np.minimum(_INSET * (problem.upper - problem.lower), 0.002)
        stride = (1 - _INSET) * problem.stride
        lows = problem.lower + inset, -stride, -problem.bend
        highs = problem.upper - inset, stride, problem.bend
        weights = _STIFF, np.maximum(_STIFF, _SLOW_M / stride), _SOFT
        for order, (low, high) in enumerate(zip(lows, highs, strict=True)):
            now, then = np.diff(points, order, axis=0), np.diff(tried, order, axis=0)
            within = np.clip(then, low, high)
            terms.append((order, weights[order] * (within != then), now - within))
        return terms


def _add(band: Array, gradient: Array, terms: list[_Term]) -> None:
    size = gradient.shape[1]
    for order, weights, offsets in terms:
        factors, squares, rows = _DIFFERENCES[order], np.square(weights), len(offsets)
        for i, factor in enumerate(factors):
            gradient[i : i + rows] += factor * squares * offsets
            for j in range(i, order + 1):
                band[i : i + rows, :, (j - i) * size] += factor * factors[j] * squares
