"""A soft body: all that is known from its shape at rest."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu
from torch import Tensor

from armtrim.arrays import Array, Mask
from armtrim_dynamics.complex_step.sweep import linear_map
from armtrim_elastic.material import Material, product
from armtrim_elastic.mesh import Indices, Mesh

# MERGED: Symmetric sparse matrices over the free nodes, in a band that LAPACK can factorise.

Solver = Callable[[Array], Array]


class Band:
    """A matrix is an array (3 free nodes, width): row j holds column j from its diagonal down.

    Blocks come as (pairs, 3, 3, count), for the pairs a <= b of each group of nodes.
    """

    def __init__(self, mesh: Mesh, pinned: Mask) -> None:
        free = np.flatnonzero(~pinned)
        first, second = mesh.elements[:, np.array(np.triu_indices(4, 1))].transpose(1, 0, 2)
        links = sparse.coo_array(
            (np.ones(first.size), (first.ravel(), second.ravel())), (len(pinned),) * 2
        )
        graph = (links + links.T).tocsr()[free][:, free]
        # A sweep along an axis often beats the graph's own ordering on a regular grid.
        sweeps = [np.argsort(x, kind="stable") for x in mesh.nodes[free].round(12).T]
        orders = [reverse_cuthill_mckee(graph, symmetric_mode=True), *sweeps]
        reaches = [np.ptp(np.argsort(x)[np.array(graph.nonzero())], axis=0) for x in orders]
        widths = [int(reach.max(initial=0)) for reach in reaches]
        order = free[orders[int(np.argmin(widths))]]
        self.unknowns = (3 * order[:, None] + np.arange(3)).ravel()  # in the flattened positions
        self.shape = (len(self.unknowns), 3 * min(widths) + 3)
        self._rank = np.full(len(pinned), -1)
        self._rank[order] = np.arange(len(order))

    def slots(self, groups: Indices) -> Indices:
        """Where each entry of the blocks goes. Those that are not kept go one past the end."""
        left, right = (self._rank[groups.T[side]] for side in np.triu_indices(groups.shape[1]))
        row = 3 * left[:, None, None] + np.arange(3)[:, None, None]
        column = 3 * right[:, None, None] + np.arange(3)[:, None]
        kept = (row >= 0) & (column >= 0) & ((left != right)[:, None, None] | (row >= column))
        slots = np.minimum(row, column) * self.shape[1] + np.abs(row - column)
        return np.where(kept, slots, np.prod(self.shape)).ravel()

    def assemble(self, slots: Indices, blocks: Array) -> Array:
        length = self.shape[0] * self.shape[1]
        total = np.bincount(slots, blocks.ravel(), length + 1)
        return total[:-1].reshape(self.shape).astype(float, copy=False)

    def sparse(self, matrix: Array) -> sparse.csr_array:
        """Over the flattened positions of all the nodes."""
        column, below = np.nonzero(matrix)
        values = matrix[column, below] * np.where(below, 1.0, 0.5)
        places = (self.unknowns[column + below], self.unknowns[column])
        lower = sparse.csr_array((values, places), (3 * len(self._rank),) * 2)
        return lower + lower.T

    def cholesky(self, matrix: Array) -> Solver | None:
        """None if the matrix is not positive definite."""
        factor, failed = lapack.dpbtrf(matrix.T, lower=1)
        return None if failed else self._solver(lambda x: lapack.dpbtrs(factor, x, lower=1)[0])

    def lu(self, matrix: Array) -> Solver:
        return self._solver(
            splu(self.sparse(matrix)[self.unknowns][:, self.unknowns].tocsc()).solve
        )

    def _solver(self, solve: Solver) -> Solver:
        """For flattened forces on all the nodes, or columns of them. Pinned nodes do not move."""

        def displacement(force: Array) -> Array:
            moved = np.zeros(force.shape)
            moved[self.unknowns] = solve(force[self.unknowns])
            return moved

        return displacement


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
