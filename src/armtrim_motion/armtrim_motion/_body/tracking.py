"""Fits a cubic B-spline of the joints to moving goals, by Gauss-Newton over a stretch at a time.

A control point shares spans with only three others on each side, so a step is one banded Cholesky
solve. The spline lies within the hull of its points: bounding them and their differences bounds
position and speed at every instant.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from scipy.linalg import solveh_banded

from armtrim._arrays import Array
from armtrim_motion._body.problem import Problem
from armtrim_motion._spline import basis

_DIFFERENCES = (np.array([1.0]), np.array([-1.0, 1.0]), np.array([1.0, -2.0, 1.0]))
_LIMIT_WEIGHT, _INSET = 20.0, 0.01  # a limit is a stiff spring, set this share inside it
_STEPS, _HALVINGS, _ACTIVE_SETS = 12, 4, 4
_CONVERGED, _DAMPING = 0.003, 1e-4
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
    stretch = _Stretch(problem, start, len(near), care)
    cost, systems = stretch.measure(near)
    for _ in range(_STEPS):
        step = stretch.step(near, systems, free)
        for _ in range(_HALVINGS):
            after, systems = stretch.measure(near + step)
            if after < cost:
                break
            step /= 3
        else:
            return
        near += step
        if after > (1 - _CONVERGED) * cost:
            return
        cost = after


class _Stretch:
    def __init__(self, problem: Problem, start: int, count: int, care: Care) -> None:
        self._problem, self._care = problem, care
        phases = (np.arange(care.samples) + 0.5) / care.samples
        self._basis = basis(phases)[0]  # (samples, 4)
        spans = np.arange(start, start + count - 3)
        self._goals = problem.goals_at(problem.interval_s * (spans[:, None] + phases).ravel())

    def measure(self, points: Array) -> tuple[float, Array]:
        """The cost, and each sample's system: (spans, samples, m + 1, m + 1)."""
        care, windows = self._care, sliding_window_view(points, 4, axis=0)
        poses = (self._basis @ windows.swapaxes(1, 2)).reshape(-1, points.shape[1])
        systems = self._problem.linearised(poses, self._goals, care.margin_m, care.stiffness)
        terms = self._problem.habits(points) + self._limits(points, points)
        cost = sum(np.sum((weights * offsets) ** 2) for _, weights, offsets in terms)
        cost += systems[:, -1, -1].sum() / care.samples
        return cost, systems.reshape(len(windows), care.samples, *systems.shape[1:])

    def step(self, points: Array, systems: Array, free: slice) -> Array:
        """Solved again, until the limits that it assumes to bind are those that it meets."""
        band, gradient = self._banded(systems, points.shape[1])
        band[..., 0] += _DAMPING
        _add(band, gradient, self._problem.habits(points))
        step, assumed = np.zeros_like(points), list[_Term]()
        for _ in range(_ACTIVE_SETS):
            limits = self._limits(points, points + step)
            if assumed and all((a[1] == b[1]).all() for a, b in zip(assumed, limits, strict=True)):
                break
            matrix, slope, assumed = band.copy(), gradient.copy(), limits
            _add(matrix, slope, limits)
            rows = matrix[free].reshape(-1, band.shape[2]).T[: slope[free].size]
            options = {"overwrite_ab": True, "lower": True, "check_finite": False}
            step[free] = -solveh_banded(rows, slope[free].ravel(), **options).reshape(
                step[free].shape
            )
        return step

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
        problem, terms = self._problem, []
        inset = np.minimum(_INSET * (problem.upper - problem.lower), 0.002)
        stride = (1 - _INSET) * problem.stride
        bounds = (problem.lower + inset, problem.upper - inset), (-stride, stride)
        for order, (low, high) in enumerate(bounds):
            now, then = np.diff(points, order, axis=0), np.diff(tried, order, axis=0)
            within = np.clip(then, low, high)
            terms.append((order, _LIMIT_WEIGHT * (within != then), now - within))
        return terms


def _add(band: Array, gradient: Array, terms: list[_Term]) -> None:
    size = gradient.shape[1]
    for order, weights, offsets in terms:
        factors, squares, rows = _DIFFERENCES[order], np.square(weights), len(offsets)
        for i, factor in enumerate(factors):
            gradient[i : i + rows] += factor * squares * offsets
            for j in range(i, order + 1):
                band[i : i + rows, :, (j - i) * size] += factor * factors[j] * squares
