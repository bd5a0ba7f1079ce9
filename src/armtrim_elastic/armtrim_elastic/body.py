"""A soft body in linear finite elements: its masses, its elastic energy and its stiffness."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from armtrim.arrays import Array, Mask
from armtrim_elastic.material import Material, product
from armtrim_elastic.matrices import BandLayout, SparseOperator
from armtrim_elastic.mesh import Mesh


class Body:
    """A mesh of one material, with all that follows from its shape at rest.

    Positions x and forces are (N, 3). A muscle tension is (3, 3, E).

    Attributes:
        pinned: Which nodes never move, (N,).
        volumes: The elements' volumes at rest, (E,).
        masses: The nodes' lumped masses, (N,).
        band: The layout of the stiffness matrices.
        deformation: The map from positions to the deformation gradients F, (3, 3, E).
    """

    def __init__(self, mesh: Mesh, material: Material, density: float, pinned: Mask) -> None:
        self.mesh = mesh
        self.material = material
        self.pinned = pinned
        self.volumes = mesh.volumes(mesh.nodes)
        self.masses = np.bincount(mesh.elements.ravel(), np.repeat(density * self.volumes / 4, 4))
        self.band = BandLayout(mesh, pinned)
        self._slots = self.band.slots(mesh.elements)

        # An element's four shape functions sum to one, so their gradients, (4, 3, E), sum to zero.
        last_three = mesh.inverse_edges.transpose(2, 1, 0)
        self._shape_gradients = np.ascontiguousarray([-last_three.sum(axis=0), *last_three])
        count = len(mesh.elements)
        corner, i, j, element = np.indices((4, 3, 3, count)).reshape(4, -1)
        rows = (3 * i + j) * count + element
        columns = 3 * mesh.elements[element, corner] + i
        gradient = sparse.csr_array((self._shape_gradients[corner, j, element], (rows, columns)))
        gradient.eliminate_zeros()
        self.deformation = SparseOperator(gradient, (3, 3, -1))
        divergence = gradient.T @ sparse.diags(np.tile(self.volumes, 9))
        self._stress_to_nodes = SparseOperator(divergence, (-1, 3))

    def energy(self, x: Tensor, tension: Tensor | None = None) -> Tensor:
        """Return the elastic energy, with the muscles' if their tension is given."""
        f = self.deformation(x)
        density = self.material.energy(f)
        if tension is not None:
            cauchy_green = (f[:, :, None] * f[:, None]).sum(0)
            density = density + (cauchy_green * tension).sum((0, 1)) / 2
        return density @ torch.from_numpy(self.volumes)

    def gradient(self, x: Tensor, tension: Tensor) -> Tensor:
        """Return the energy's gradient, (N, 3)."""
        return self._stress_to_nodes(self.material.stress(self.deformation(x), tension))

    def muscle_gradient(self, x: Tensor, tension: Tensor) -> Tensor:
        """Return the part of `gradient` that depends on the tension, in which it is linear."""
        return self._stress_to_nodes(product(self.deformation(x), tension))

    def stiffness(self, x: Tensor, tension: Tensor) -> Array:
        """Return the energy's Hessian, as a banded matrix."""
        f = self.deformation(x)
        blocks = self.material.stiffness(f, tension.numpy(), self._shape_gradients)
        blocks *= self.volumes
        return self.band.assemble(self._slots, blocks)

    def strain_stiffness(self, x: Tensor) -> Array:
        """Return the stiffness for small strains about x, as a banded matrix."""
        blocks = self.material.strain_stiffness(self.deformation(x).numpy(), self._shape_gradients)
        return self.band.assemble(self._slots, blocks * self.volumes)
