"""Levenberg-Marquardt steps on batches of least-squares problems.

A problem with the Jacobian J and the residuals r is given as its system [J r]^T [J r]. For m joints
that is (m + 1, m + 1), and holds J^T J, the gradient J^T r in its last column, and the cost r^T r
in its last corner.
"""

import numpy as np

from armtrim.arrays import Array

_DAMPING_PER_COST = 0.1
_MIN_DAMPING = 1e-7
_LOCKING_DAMPING = 1e6


def add_joint_residuals(systems: Array, weight: float, offsets: Array) -> None:
    """Add a residual for each joint to `systems`: the weight times its offset, (T, m)."""
    diagonal = np.arange(offsets.shape[1])
    squared_weight = np.square(weight)
    systems[:, diagonal, diagonal] += squared_weight
    systems[:, :-1, -1] += squared_weight * offsets
    systems[:, -1, -1] += np.sum(squared_weight * offsets**2, axis=1)


def damped_step(systems: Array, position: Array, low: Array, high: Array) -> Array:
    """Return the positions, (T, m), after one step within the bounds. It adds damping to `systems`.

    A joint that presses on its bound is left out of the step.
    """
    matrix = systems[:, :-1, :-1]
    gradient = systems[:, :-1, -1]
    cost = systems[:, -1:, -1]
    at_bound = np.where(gradient > 0, position <= low, position >= high)
    locking = np.where(at_bound, _LOCKING_DAMPING, 0.0)
    diagonal = np.arange(position.shape[1])
    matrix[:, diagonal, diagonal] += cost * _DAMPING_PER_COST + _MIN_DAMPING + locking
    step = np.linalg.solve(matrix, gradient[..., None])[..., 0]
    return np.minimum(np.maximum(position - step, low), high)
