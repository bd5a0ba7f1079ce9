"""Least squares over link inertias that a real body can have.

Inertial parameters are physically consistent exactly when the pseudo-inertia
[[tr(I) / 2 - I, m c], [m c^T, m]] is positive definite. That is a convex condition, so Newton's
method on a log-det barrier finds the one optimum.
"""

import numpy as np

from armtrim.arrays import Array, Mask

_BARRIER_WEIGHTS = (1.0, 0.1, 1e-2, 1e-3, 1e-4)
_NEWTON_STEPS = 40
_STEP_LENGTHS = 0.5 ** np.arange(40)
_UNIT_BALL = [1.0, 0, 0, 0, 1, 0, 1, 0, 0, 1]  # its inertial parameters


def pseudo_inertia(parameters: Array) -> Array:
    """Return the pseudo-inertias, (..., 4, 4), of inertial parameters, (..., 10)."""
    m, x, y, z, xx, xy, yy, xz, yz, zz = np.moveaxis(parameters, -1, 0)
    half_trace = (xx + yy + zz) / 2
    matrix = [
        [half_trace - xx, -xy, -xz, x],
        [-xy, half_trace - yy, -yz, y],
        [-xz, -yz, half_trace - zz, z],
        [x, y, z, m],
    ]
    return np.moveaxis(np.array(matrix), (0, 1), (-2, -1))


def is_physical(parameters: Array) -> bool:
    """Return whether real bodies could have all of these inertial parameters, (..., 10)."""
    return bool((np.linalg.eigvalsh(pseudo_inertia(parameters)) > 0).all())


def minimise(
    hessian: Array, gradient: Array, nominal: Array, spread: Array, positive: Mask
) -> Array:
    """Return the x that minimises x H x / 2 - g x while the inertias stay physical.

    Args:
        hessian: H.
        gradient: g.
        nominal: (bodies, 10). The inertias are `nominal + spread * x`, for the first entries of x.
        spread: (bodies, 10).
        positive: The entries of x that must stay above zero.
    """
    problem = _BarrierProblem(hessian, gradient, nominal, spread, positive)
    x = problem.feasible_start()
    for weight in _BARRIER_WEIGHTS:
        for _ in range(_NEWTON_STEPS):
            step, decrement = problem.newton_step(x, weight)
            if decrement < 0.01 * weight:
                break
            length = problem.step_length(x, step, decrement, weight)
            if length is None:
                break
            x = x + length * step
    return x


class _BarrierProblem:
    """The quadratic cost of `minimise`, plus a weighted log barrier on its constraints."""

    def __init__(
        self, hessian: Array, gradient: Array, nominal: Array, spread: Array, positive: Mask
    ) -> None:
        self._hessian = hessian
        self._gradient = gradient
        self._nominal = nominal
        self._spread = spread
        self._positive = positive
        # The derivative of each body's pseudo-inertia by each of its unknowns, (bodies, 10, 4, 4).
        self._derivatives = pseudo_inertia(spread[:, :, None] * np.eye(10))

    def cost(self, x: Array, weight: float) -> float:
        """Return the cost, which is infinite where a constraint is broken."""
        eigenvalues = np.linalg.eigvalsh(self._pseudo_inertias(x))
        margins = np.concatenate([eigenvalues.ravel(), x[self._positive]])
        if (margins <= 0).any():
            return np.inf
        quadratic = x @ (self._hessian @ x / 2 - self._gradient)
        return float(quadratic - weight * np.log(margins).sum())

    def feasible_start(self) -> Array:
        """Return a start that adds a ball to each body, since the URDF may itself be unphysical."""
        balls = np.tile(_UNIT_BALL, len(self._nominal))
        direction = np.concatenate([balls, self._positive[self._nominal.size :]])
        starts = (size * direction for size in 10.0 ** np.arange(-1, 30))
        return next(x for x in starts if self.cost(x, 1.0) < np.inf)

    def newton_step(self, x: Array, weight: float) -> tuple[Array, float]:
        """Return Newton's step from x, and the squared Newton decrement."""
        positive = self._positive
        slope = self._hessian @ x - self._gradient
        curvature = self._hessian.copy()
        relative = np.linalg.inv(self._pseudo_inertias(x))[:, None] @ self._derivatives
        slope[: self._nominal.size] -= weight * np.einsum("bkii->bk", relative).ravel()
        for body, block in enumerate(np.einsum("bkij,blji->bkl", relative, relative)):
            own = slice(10 * body, 10 * body + 10)
            curvature[own, own] += weight * block
        slope[positive] -= weight / x[positive]
        curvature[positive, positive] += weight / np.square(x[positive])
        step = -np.linalg.solve(curvature, slope)
        return step, float(-slope @ step)

    def step_length(self, x: Array, step: Array, decrement: float, weight: float) -> float | None:
        """Halve the step until the cost falls enough (Armijo's rule); None if it never does."""
        before = self.cost(x, weight)
        for length in _STEP_LENGTHS:
            if self.cost(x + length * step, weight) < before - length * decrement / 4:
                return float(length)
        return None

    def _pseudo_inertias(self, x: Array) -> Array:
        change = x[: self._nominal.size].reshape(-1, 10)
        return pseudo_inertia(self._nominal + self._spread * change)
