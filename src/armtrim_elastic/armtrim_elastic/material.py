"""Stable Neo-Hookean flesh, with muscle tension T and a barrier against inversion:

    energy density = mu (|F|^2 - 3) / 2 + tr(F T F') / 2 + psi(J),    J = det F
    psi(J) = (lambda + mu) (J - 1)^2 / 2 - mu (J - 1) + barrier(J)

Tensors have the element last: F and T are (3, 3, E), and the shape gradients (4, 3, E).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from armtrim.arrays import Array
from armtrim_elastic import barrier as barrier_module

CRUSHED = 0.3  # of its volume: below this, an element resists without bound
CRUSH_STIFFNESS = 30.0  # times mu
_A, _B = np.triu_indices(4)


def cofactor(deformation: Tensor) -> tuple[Tensor, Tensor]:
    """dJ/dF, and J."""
    a, b, c, d, e, f, g, h, i = deformation.reshape(9, -1).unbind()
    top = (e * i - f * h, f * g - d * i, d * h - e * g)
    rest = (
        h * c - i * b,
        i * a - g * c,
        g * b - h * a,
        b * f - c * e,
        c * d - a * f,
        a * e - b * d,
    )
    return torch.stack(top + rest).reshape(3, 3, -1), a * top[0] + b * top[1] + c * top[2]


def product(left: Tensor, right: Tensor) -> Tensor:
    (a, b, c), (d, e, f) = left[:, :, None].unbind(1), right.unbind()
    return a * d + b * e + c * f


@dataclass(frozen=True)
class Material:
    mu: float
    lam: float

    @staticmethod
    def of(young_pa: float, poisson: float) -> "Material":
        mu = young_pa / (2 + 2 * poisson)
        return Material(mu, 2 * mu * poisson / (1 - 2 * poisson))

    def energy(self, f: Tensor) -> Tensor:
        """Without the muscles', (E,). It is not finite where an element is inverted."""
        j = cofactor(f)[1]
        volume = ((self.lam + self.mu) / 2 * (j - 1) - self.mu) * (j - 1)
        crush = CRUSH_STIFFNESS * self.mu * barrier_module.value(j, CRUSHED)
        return self.mu / 2 * ((f * f).sum((0, 1)) - 3) + volume + crush

    def stress(self, f: Tensor, tension: Tensor) -> Tensor:
        """First Piola-Kirchhoff."""
        normal, j = cofactor(f)
        pull = tension + self.mu * torch.eye(3, dtype=f.dtype)[..., None]
        return product(f, pull) + self._pressure(j) * normal

    def stiffness(self, f: Tensor, tension: Array, shape: Array) -> Array:
        """The energy density's Hessian, in blocks for the pairs of nodes: (10, 3, 3, E)."""
        normal, j = cofactor(f)
        crush = CRUSH_STIFFNESS * self.mu * barrier_module.curvature(j, CRUSHED)
        swell = _applied(normal.numpy(), shape)
        blocks = ((self.lam + self.mu + crush.numpy()) * swell)[_A, :, None] * swell[_B, None]
        pulled = self.mu * shape + _applied(tension, shape)
        stretch = np.einsum("pie,pie->pe", shape[_A], pulled[_B])
        turn = _applied((self._pressure(j) * f).numpy(), _crossed(shape[_A], shape[_B]))
        for i in range(3):
            blocks[:, i, i] += stretch
            blocks[:, (i + 1) % 3, (i + 2) % 3] += turn[:, i]
            blocks[:, (i + 2) % 3, (i + 1) % 3] -= turn[:, i]
        return blocks

    def strain_stiffness(self, f: Array, shape: Array) -> Array:
        """The same for small strains about F. Rayleigh damping uses it, since it is never
        negative and resists no rigid motion."""
        moved = _applied(f, shape)
        outer = moved[_A, :, None] * moved[_B, None]
        overlap = np.einsum("pie,pie->pe", shape[_A], shape[_B])[:, None, None]
        shear = overlap * np.einsum("ike,jke->ije", f, f) + outer.swapaxes(1, 2)
        return self.mu * shear + self.lam * outer

    def _pressure(self, j: Tensor) -> Tensor:
        pressure = (self.lam + self.mu) * (j - 1) - self.mu
        if (j < CRUSHED).any():
            return pressure + CRUSH_STIFFNESS * self.mu * barrier_module.slope(j, CRUSHED)
        return pressure


def _applied(matrix: Array, vectors: Array) -> Array:
    return np.einsum("ije,aje->aie", matrix, vectors)


def _crossed(left: Any, right: Any) -> Array:
    return left[:, [1, 2, 0]] * right[:, [2, 0, 1]] - left[:, [2, 0, 1]] * right[:, [1, 2, 0]]
