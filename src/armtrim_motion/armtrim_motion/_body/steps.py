"""Levenberg-Marquardt steps on batches of a body's least-squares problems."""

import numpy as np

from armtrim._arrays import Array

_DAMPING, _LEAST_DAMPING = 0.1, 1e-7  # the first is for each unit of squared error


def pull_towards(systems: Array, weights: Array | float, offsets: Array) -> None:
    """Adds a residual for each joint: its weight, times its offset, (T, m)."""
    diagonal, squares = np.arange(offsets.shape[1]), np.square(weights)
    systems[:, diagonal, diagonal] += squares
    systems[:, :-1, -1] += squares * offsets
    systems[:, -1, -1] += np.sum(squares * offsets**2, axis=1)


def stepped(systems: Array, position: Array, low: Array, high: Array) -> Array:
    """(T, m), within the bounds. A joint that presses on its bound is left out of the step."""
    matrix, gradient, diagonal = systems[:, :-1, :-1], systems[:, :-1, -1], np.arange(len(low.T))
    stuck = np.where(gradient > 0, position <= low, position >= high)
    matrix[:, diagonal, diagonal] += systems[:, -1:, -1] * _DAMPING + _LEAST_DAMPING + 1e6 * stuck
    step = np.linalg.solve(matrix, gradient[..., None])[..., 0]
    return np.minimum(np.maximum(position - step, low), high)
