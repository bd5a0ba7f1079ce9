"""A soft body: all that is known from its shape at rest."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from armtrim._arrays import Array, Mask
from armtrim_dynamics._complex_step.sweep import linear_map
from armtrim_elastic._band import Band
from armtrim_elastic._material import Material, product
from armtrim_elastic._mesh import Mesh


class Linear:
    """A constant sparse matrix that acts on flattened tensors, with every order of derivative."""

    def __init__(self, matrix: sparse.sparray, *shape: int) -> None:
        self._forth, self._back, self._shape = matrix.tocsr(), matrix.T.tocsr(), shape

    def __call__(self, x: Tensor) -> Tensor:
        return linear_map(x.reshape(-1), self._forth.dot, self._back.dot).reshape(self._shape)


class Body:
    """Positions and forces are (N, 3)."""

    def __init__(self, mesh: Mesh, material: Material, density: float, pinned: Mask) -> None:
        self.mesh, self.material, self.pinned = mesh, material, pinned
        self.volumes = mesh.volumes(mesh.nodes)
        self.masses = np.bincount(mesh.elements.ravel(), np.repeat(density * self.volumes / 4, 4))
        self.band = Band(mesh, pinned)
        self._slots = self.band.slots(mesh.elements)
        later = mesh.inverse_edges.transpose(2, 1, 0)
        self._shape = np.ascontiguousarray([-later.sum(axis=0), *later])  # (4, 3, E)
        count = len(mesh.elements)
        corner, i, j, element = np.indices((4, 3, 3, count)).reshape(4, -1)
        places = ((3 * i + j) * count + element, 3 * mesh.elements[element, corner] + i)
        gradient = sparse.csr_array((self._shape[corner, j, element], places))
        gradient.eliminate_zeros()
        self.deformation = Linear(gradient, 3, 3, -1)
        self._gather = Linear(gradient.T @ sparse.diags(np.tile(self.volumes, 9)), -1, 3)

    def energy(self, x: Tensor, tension: Tensor | None = None) -> Tensor:
        f = self.deformation(x)
        density = self.material.energy(f)
        if tension is not None:
            density = density + ((f[:, :, None] * f[:, None]).sum(0) * tension).sum((0, 1)) / 2
        return density @ torch.from_numpy(self.volumes)

    def gradient(self, x: Tensor, tension: Tensor) -> Tensor:
        return self._gather(self.material.stress(self.deformation(x), tension))

    def muscle_gradient(self, x: Tensor, tension: Tensor) -> Tensor:
        """The part of `gradient` that depends on the tension. It is linear in it."""
        return self._gather(product(self.deformation(x), tension))

    def stiffness(self, x: Tensor, tension: Tensor) -> Array:
        """As a band."""
        blocks = self.material.stiffness(self.deformation(x), tension.numpy(), self._shape)
        blocks *= self.volumes
        return self.band.assemble(self._slots, blocks)

    def strain_stiffness(self, x: Tensor) -> Array:
        blocks = self.material.strain_stiffness(self.deformation(x).numpy(), self._shape)
        return self.band.assemble(self._slots, blocks * self.volumes)
