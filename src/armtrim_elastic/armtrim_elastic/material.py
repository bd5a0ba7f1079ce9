"""A stable Neo-Hookean material, with muscle tension T and a barrier against inversion.

    energy density = mu (|F|^2 - 3) / 2 + tr(F T F') / 2 + psi(J),    J = det F
    psi(J) = (lambda + mu) (J - 1)^2 / 2 - mu (J - 1) + barrier(J)

Tensors have the element last: F and T are (3, 3, E), and the shape gradients are (4, 3, E).
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from armtrim.arrays import Array
from armtrim_elastic import barrier

BARRIER_VOLUME = 0.3  # Below this fraction of its volume, an element resists without bound.
BARRIER_STIFFNESS = 30.0  # In units of mu.
_A, _B = np.triu_indices(4)  # The ten pairs a <= b of an element's nodes.


def cofactor(deformation: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cofactor matrix dJ/dF, and the determinant J."""
    a, b, c, d, e, f, g, h, i = deformation.reshape(9, -1).unbind()
    top = [e * i - f * h, f * g - d * i, d * h - e * g]
    middle = [h * c - i * b, i * a - g * c, g * b - h * a]
    bottom = [b * f - c * e, c * d - a * f, a * e - b * d]
    matrix = torch.stack(top + middle + bottom).reshape(3, 3, -1)
    return matrix, a * top[0] + b * top[1] + c * top[2]


def product(left: Tensor, right: Tensor) -> Tensor:
    """Return the matrix product for each element."""
    columns = left[:, :, None].unbind(1)
    rows = right.unbind()
    return columns[0] * rows[0] + columns[1] * rows[1] + columns[2] * rows[2]


@dataclass(frozen=True)
class Material:
    """A material, by its Lamé parameters mu and lambda, in Pa."""

    mu: float
    lam: float

    @staticmethod
    def of(young_pa: float, poisson: float) -> "Material":
        """Build a material from Young's modulus and Poisson's ratio."""
        mu = young_pa / (2 + 2 * poisson)
        return Material(mu, 2 * mu * poisson / (1 - 2 * poisson))

    def energy(self, f: Tensor) -> Tensor:
        """Return the energy density without the muscles', (E,). It is not finite if J <= 0."""
        _, j = cofactor(f)
        volumetric = ((self.lam + self.mu) / 2 * (j - 1) - self.mu) * (j - 1)
        inversion = BARRIER_STIFFNESS * self.mu * barrier.value(j, BARRIER_VOLUME)
        return self.mu / 2 * ((f * f).sum((0, 1)) - 3) + volumetric + inversion

    def stress(self, f: Tensor, tension: Tensor) -> Tensor:
        """Return the first Piola-Kirchhoff stress."""
        cofactors, j = cofactor(f)
        total_tension = tension + self.mu * torch.eye(3, dtype=f.dtype)[..., None]
        return product(f, total_tension) + self._psi_slope(j) * cofactors

    def stiffness(self, f: Tensor, tension: Array, shape_gradients: Array) -> Array:
        """Return the energy density's Hessian, in blocks for the pairs of nodes, (10, 3, 3, E)."""
        cofactors, j = cofactor(f)
        inversion = BARRIER_STIFFNESS * self.mu * barrier.curvature(j, BARRIER_VOLUME)
        psi_curvature = self.lam + self.mu + inversion.numpy()
        j_gradient = _apply(cofactors.numpy(), shape_gradients)
        blocks = (psi_curvature * j_gradient)[_A, :, None] * j_gradient[_B, None]

        # The terms that are quadratic in F add a multiple of the identity to each block.
        tensioned = self.mu * shape_gradients + _apply(tension, shape_gradients)
        diagonal = np.einsum("pie,pie->pe", shape_gradients[_A], tensioned[_B])
        # The Hessian of J adds a skew-symmetric matrix.
        crossed = _cross(shape_gradients[_A], shape_gradients[_B])
        skew = _apply((self._psi_slope(j) * f).numpy(), crossed)
        for i in range(3):
            blocks[:, i, i] += diagonal
            blocks[:, (i + 1) % 3, (i + 2) % 3] += skew[:, i]
            blocks[:, (i + 2) % 3, (i + 1) % 3] -= skew[:, i]
        return blocks

    def strain_stiffness(self, f: Array, shape_gradients: Array) -> Array:
        """Return the blocks of the stiffness for small strains about F, (10, 3, 3, E).

        Rayleigh damping uses this one, since it is never negative and resists no rigid motion.
        """
        deformed = _apply(f, shape_gradients)
        outer = deformed[_A, :, None] * deformed[_B, None]
        inner = np.einsum("pie,pie->pe", shape_gradients[_A], shape_gradients[_B])[:, None, None]
        shear = inner * np.einsum("ike,jke->ije", f, f) + outer.swapaxes(1, 2)
        return self.mu * shear + self.lam * outer

    def _psi_slope(self, j: Tensor) -> Tensor:
        slope = (self.lam + self.mu) * (j - 1) - self.mu
        if (j < BARRIER_VOLUME).any():
            return slope + BARRIER_STIFFNESS * self.mu * barrier.slope(j, BARRIER_VOLUME)
        return slope


def _apply(matrix: Array, vectors: Array) -> Array:
    return np.einsum("ije,aje->aie", matrix, vectors)


def _cross(left: Array, right: Array) -> Array:
    return left[:, [1, 2, 0]] * right[:, [2, 0, 1]] - left[:, [2, 0, 1]] * right[:, [1, 2, 0]]
