"""The normal equations of identification, whose size does not depend on the logs' length.

The unknowns are changes from the URDF, in units of their prior deviations. Every link's ten
inertial parameters come first, and then each motor's terms and refinements.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from armtrim.arrays import Array, Mask
from armtrim.estimation.blocks import ROW_STEP_S
from armtrim.model.friction import REFINEMENT_COUNT, ROTOR, TERMS

FOLDS = 6
MOTOR_UNKNOWNS = len(TERMS) + REFINEMENT_COUNT
# Each motor's rows are of two kinds, which are weighted differently.
STUCK = 0
MOVING = 1


@dataclass(frozen=True, eq=False)
class Hyperparameters:
    """How the rows are weighted, and which unknowns are free.

    Attributes:
        weights: One over the expected error of the stuck and of the moving rows, (2, n).
        free: The motors' unknowns that are fitted, (n, MOTOR_UNKNOWNS). The rest stay zero.
        correlation_s: How long the logs take to give one row's worth of independent evidence,
            since model error is far from white.
        inertia_regularisation: How much harder than the rest the inertias are held to the URDF.
        centre: The prior's mean for every unknown, (size,), if that is not the URDF.
    """

    weights: Array
    free: Mask
    correlation_s: float = 1.0
    inertia_regularisation: float = 1.0
    centre: Array | None = None


class NormalEquations:
    """Sums of [row, target]^T [row, target], by fold, by stuck or moving, and by motor.

    Attributes:
        link_unknowns: How many of the unknowns are inertial parameters, which all motors share.
        size: The number of unknowns.
        counts: The number of rows in each sum, (FOLDS, 2, n).
        never_negative: The unknowns that cannot be negative, (size,).
    """

    def __init__(self, joints: int, link_unknowns: int) -> None:
        self.link_unknowns = link_unknowns
        self.size = link_unknowns + joints * MOTOR_UNKNOWNS
        width = link_unknowns + MOTOR_UNKNOWNS + 1
        self._sums = np.zeros((FOLDS, 2, joints, width, width))
        self.counts = np.zeros((FOLDS, 2, joints))
        link_columns = np.tile(np.arange(link_unknowns), (joints, 1))
        motor_columns = np.arange(link_unknowns, self.size).reshape(joints, MOTOR_UNKNOWNS)
        # For each motor, the unknowns on which its rows depend.
        self._columns = np.hstack([link_columns, motor_columns])
        self.never_negative = np.zeros(self.size, bool)
        self.never_negative[motor_columns[:, : ROTOR + 1]] = True

    def add(self, rows: Array, moving: Mask, folds: Array) -> None:
        """Add rows to the sums.

        Args:
            rows: (R, n, link_unknowns + MOTOR_UNKNOWNS + 1), with the target last.
            moving: Whether each motor moves in each row, (R, n).
            folds: The fold of each row, (R,).
        """
        for fold in np.unique(folds):
            for joint in range(moving.shape[1]):
                for kind in (STUCK, MOVING):
                    block = rows[(folds == fold) & (moving[:, joint] == kind), joint]
                    self._sums[fold, kind, joint] += block.T @ block
                    self.counts[fold, kind, joint] += len(block)

    def system(
        self, settings: Hyperparameters, without_fold: int | None = None
    ) -> tuple[Array, Array, Mask]:
        """Return H and g of the cost x H x / 2 - g x, prior included, and which x are free."""
        row_weights = np.square(settings.weights) * ROW_STEP_S / settings.correlation_s
        included = np.arange(FOLDS) != without_fold
        weights = np.where(included[:, None, None], row_weights, 0.0)
        hessian = np.eye(self.size)
        hessian[: self.link_unknowns] *= settings.inertia_regularisation
        gradient = np.zeros(self.size) if settings.centre is None else hessian @ settings.centre
        for joint, columns in enumerate(self._columns):
            total = np.einsum("fk,fkab->ab", weights[..., joint], self._sums[:, :, joint])
            hessian[np.ix_(columns, columns)] += total[:-1, :-1]
            gradient[columns] += total[:-1, -1]
        free = np.concatenate([np.ones(self.link_unknowns, bool), settings.free.ravel()])
        return hessian, gradient, free

    def solve(self, settings: Hyperparameters, without_fold: int | None = None) -> Array:
        """Return a quick solution, whose inertias need not be physical.

        An unknown that comes out negative, and cannot be, is held at zero.
        """
        hessian, gradient, free = self.system(settings, without_fold)
        while True:
            solution = np.zeros(self.size)
            solution[free] = cho_solve(cho_factor(hessian[np.ix_(free, free)]), gradient[free])
            negative = self.never_negative & (solution < 0)
            if not negative.any():
                return solution
            free &= ~negative

    def fold_solutions(self, settings: Hyperparameters) -> Array:
        """Return the solution without each fold in turn, (FOLDS, size)."""
        return np.array([self.solve(settings, fold) for fold in range(FOLDS)])

    def squared_errors(self, solutions: Array) -> Array:
        """Return the summed squared error, (FOLDS, 2, n), of one solution or of one per fold."""
        by_motor = np.broadcast_to(solutions, (FOLDS, self.size))[:, self._columns]
        minus_target = -np.ones((*by_motor.shape[:2], 1))
        vectors = np.concatenate([by_motor, minus_target], axis=-1)
        products = (self._sums @ vectors[:, None, :, :, None])[..., 0]
        return np.maximum(np.einsum("fkna,fna->fkn", products, vectors), 0.0)

    def rms_errors(self, solutions: Array) -> Array:
        """Return the RMS error while stuck and while moving, (2, n).

        A motor that has no rows of one kind gets the error of the other.
        """
        counts = self.counts.sum(axis=0)
        error = np.sqrt(self.squared_errors(solutions).sum(axis=0) / np.maximum(counts, 1))
        return np.where(counts > 0, error, error[::-1])
