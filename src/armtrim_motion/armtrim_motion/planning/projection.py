"""Newton's method on batches of poses, which moves each the least way onto a set of equations."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from armtrim.arrays import Array, Mask

# It takes poses, (..., T, n), and returns how far each is from its own row's solution, (..., T, k).
Residual: TypeAlias = Callable[[Array], Array]

_TOLERANCE = 1e-9
# An arm with few joints meets equations that depend on each other only as well as its URDF's
# rounded angles allow.
_ACCEPTABLE = 2e-5
_DIFFERENCE_STEP = 1e-7
_DAMPING = 1e-10
_MAX_STEP_RAD = 0.4


def linearise(residual: Residual, poses: Array, movers: Mask) -> tuple[Array, Array]:
    """Return the residuals, (T, k), and their Jacobians by the m `movers`, (T, k, m)."""
    nudges = np.zeros((1 + np.count_nonzero(movers), len(movers)))
    nudges[1:] = _DIFFERENCE_STEP * np.eye(len(movers))[movers]
    values = residual(poses + nudges[:, None])
    return values[0], np.moveaxis(values[1:] - values[0], 0, -1) / _DIFFERENCE_STEP


def project(
    residual: Residual, poses: Array, movers: Mask, iterations: int = 10
) -> tuple[Array, Mask]:
    """Return the poses, (T, n), with the `movers` changed to zero the residuals, and which did."""
    poses = poses.copy()
    for _ in range(iterations):
        values, jacobians = linearise(residual, poses, movers)
        if np.abs(values).max(initial=0.0) < _TOLERANCE:
            return poses, np.ones(len(poses), bool)
        transposed = jacobians.swapaxes(1, 2)
        damped = jacobians @ transposed + _DAMPING * np.eye(values.shape[1])
        steps = (transposed @ np.linalg.solve(damped, values[..., None]))[..., 0]
        longest_rad = np.abs(steps).max(axis=1, keepdims=True, initial=_MAX_STEP_RAD)
        poses[:, movers] -= steps * (_MAX_STEP_RAD / longest_rad)
    return poses, np.abs(residual(poses)).max(axis=1, initial=0.0) < _ACCEPTABLE
