"""The normal equations of identification. Their size does not depend on the logs' length.

The unknowns are changes from the URDF in prior deviations: every link's ten inertial
parameters, then each motor's terms and refinements.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from armtrim._arrays import Array, Mask
from armtrim._model.actuator import ROTOR, TERMS
from armtrim._model.refinements import WIDTH
from armtrim._online.blocks import ROW_STEP_S

FOLDS = 6
OWN = len(TERMS) + WIDTH
STUCK, MOVING = 0, 1


@dataclass(frozen=True, eq=False)
class Choice:
    """How the rows are weighed, and which unknowns are free."""

    weights: Array  # (2, n): for stuck and moving rows, one over their error
    free: Mask  # (n, OWN)
    # Model error is far from white: one row's worth of independent evidence takes this long.
    evidence_s: float = 1.0
    inertia_pull: float = 1.0  # how much harder than the rest the inertias are held to the URDF


class Equations:
    """Sums of [row, target]^T [row, target], by fold, by stuck or moving, and by motor."""

    def __init__(self, joints: int, shared: int) -> None:
        self.shared, self.size = shared, shared + joints * OWN
        self.sums = np.zeros((FOLDS, 2, joints, shared + OWN + 1, shared + OWN + 1))
        self.counts = np.zeros((FOLDS, 2, joints))
        own = shared + np.arange(joints * OWN).reshape(joints, OWN)
        self._columns = np.hstack([np.tile(np.arange(shared), (joints, 1)), own])
        self.never_negative = np.zeros(self.size, bool)
        self.never_negative[own[:, : ROTOR + 1]] = True

    def add(self, rows: Array, moving: Mask, fold: Array) -> None:
        """`rows` is (R, n, shared + OWN + 1), with the target last."""
        for part in np.unique(fold):
            for joint, kind in np.ndindex(moving.shape[1], 2):
                block = rows[(fold == part) & (moving[:, joint] == kind), joint]
                self.sums[part, kind, joint] += block.T @ block
                self.counts[part, kind, joint] += len(block)

    def system(self, choice: Choice, without: int | None = None) -> tuple[Array, Array, Mask]:
        """H and g of the cost x H x / 2 - g x, prior included, and which unknowns are free."""
        weights = np.square(choice.weights) * ROW_STEP_S / choice.evidence_s
        used = (np.arange(FOLDS) != without)[:, None, None] * weights
        hessian, gradient = np.eye(self.size), np.zeros(self.size)
        hessian[: self.shared] *= choice.inertia_pull
        for joint, columns in enumerate(self._columns):
            total = np.einsum("fk,fkab->ab", used[..., joint], self.sums[:, :, joint])
            hessian[np.ix_(columns, columns)] += total[:-1, :-1]
            gradient[columns] += total[:-1, -1]
        return hessian, gradient, np.r_[np.ones(self.shared, bool), choice.free.ravel()]

    def solve(self, choice: Choice, without: int | None = None) -> Array:
        """Quickly: whatever comes out negative and may not is held at zero."""
        hessian, gradient, free = self.system(choice, without)
        while True:
            change = np.zeros(self.size)
            change[free] = cho_solve(cho_factor(hessian[np.ix_(free, free)]), gradient[free])
            if not (negative := self.never_negative & (change < 0)).any():
                return change
            free &= ~negative

    def squares(self, changes: Array) -> Array:
        """The summed squared error of one solution, or of one for each fold: (FOLDS, 2, n)."""
        changes = np.broadcast_to(changes, (FOLDS, self.size))[:, self._columns]
        vectors = np.concatenate([changes, -np.ones((*changes.shape[:2], 1))], axis=-1)
        products = (self.sums @ vectors[:, None, :, :, None])[..., 0]
        return np.maximum(np.einsum("fkna,fna->fkn", products, vectors), 0.0)

    def leaving_out(self, choice: Choice) -> Array:
        """(FOLDS, size): the solution without each fold."""
        return np.array([self.solve(choice, fold) for fold in range(FOLDS)])

    def errors(self, changes: Array) -> Array:
        """RMS while stuck and while moving, (2, n); of the other kind where one has no rows."""
        counts = self.counts.sum(axis=0)
        error = np.sqrt(self.squares(changes).sum(axis=0) / np.maximum(counts, 1))
        return np.where(counts > 0, error, error[::-1])
