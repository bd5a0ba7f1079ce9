"""A Kalman filter for slowly changing parameters, a block of rows at a time.

The state is each joint's own terms, then the payload, which all joints share.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from armtrim._arrays import Array

# A model's error is far from white: one row's worth of independent evidence takes this long.
EVIDENCE_S = 0.25


@dataclass(frozen=True, eq=False)
class Evidence:
    """left = slopes @ (true state - present state) + error. Arrays are (rows, n, ...)."""

    start_s: float
    slopes: Array
    left: Array
    weight_s: Array  # the time that each row stands for; zero where it says nothing
    modelled: Array  # the whole of what the model gives

    @staticmethod
    def of(start_s: float, own: Array, shared: Array, *rest: Array) -> "Evidence":
        """`own` is each joint's change with its own terms, (rows, n, terms)."""
        rows, count, _ = own.shape
        spread = (own[:, :, None] * np.eye(count)[:, :, None]).reshape(rows, count, -1)
        return Evidence(start_s, np.concatenate([spread, shared], axis=-1), *rest)

    @staticmethod
    def joined(parts: list["Evidence"]) -> "Evidence":
        arrays = zip(*((p.slopes, p.left, p.weight_s, p.modelled) for p in parts), strict=True)
        return Evidence(parts[0].start_s, *map(np.concatenate, arrays))

    @property
    def motion_s(self) -> Array:
        return self.weight_s.sum(axis=0)

    @property
    def size(self) -> Array:
        """Each joint's RMS of `left`, (n,); zero where it did not move."""
        squares = (self.weight_s * np.square(self.left)).sum(axis=0)
        return np.sqrt(squares / np.maximum(self.motion_s, 1e-12))

    def after(self, change: Array) -> "Evidence":
        return replace(self, left=self.left - self.slopes @ change)


@dataclass(frozen=True, eq=False)
class Fit:
    change: Array
    covariance: Array
    cost: float  # -2 log of the marginal likelihood, but for a constant: it charges for freedom
    misfit: Array  # (n,): the RMS that is left
    others: Array  # (2, k): the size of each other cause, and its deviation


def fit(evidence: Evidence, covariance: Array, noise: Array, others: Array | None = None) -> Fit:
    """The update for one prior. `others`, (rows, n, k), are causes outside the state, each of
    unit prior deviation."""
    size = len(covariance)
    deviation = np.sqrt(np.diag(covariance))
    # In units of the prior, which keeps newton metres and kilograms well conditioned.
    correlation = covariance / np.outer(deviation, deviation) + 1e-10 * np.eye(size)
    root = deviation[:, None] * np.linalg.cholesky(correlation)
    slopes = evidence.slopes @ root
    if others is not None:
        slopes = np.concatenate([slopes, others], axis=-1)
    weight = np.sqrt(evidence.weight_s / EVIDENCE_S) / noise
    rows = (slopes * weight[..., None]).reshape(-1, slopes.shape[-1])
    target = (evidence.left * weight).ravel()
    factor = cho_factor(rows.T @ rows + np.eye(rows.shape[1]))
    solution = cho_solve(factor, gradient := rows.T @ target)
    cost = target @ target - gradient @ solution + 2 * np.log(np.diag(factor[0])).sum()
    shrunk = cho_solve(factor, np.eye(len(solution)))
    sizes = np.array([solution, np.sqrt(np.diag(shrunk))])[:, size:]
    misfit = replace(evidence, left=evidence.left - slopes @ solution).size
    return Fit(
        root @ solution[:size], root @ shrunk[:size, :size] @ root.T, float(cost), misfit, sizes
    )


def confined(state: Array, covariance: Array, low: Array, high: Array) -> Array:
    """The likeliest state with the terms that passed a bound held at it."""
    held, moved = np.zeros(len(state), bool), state
    while (passed := ~held & ((moved < low) | (moved > high))).any():
        held |= passed
        excess = (np.clip(moved, low, high) - state)[held]
        moved = state + covariance[:, held] @ np.linalg.solve(covariance[held][:, held], excess)
    return np.clip(moved, low, high)
