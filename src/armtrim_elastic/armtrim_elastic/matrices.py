"""Sparse matrices over a mesh: banded ones to factorise, and constant ones for autograd."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu
from torch import Tensor

from armtrim.arrays import Array, Mask
from armtrim_dynamics.complex_step.modes import linear_map
from armtrim_elastic.mesh import Indices, Mesh

Solver = Callable[[Array], Array]


class BandLayout:
    """How symmetric matrices over the free nodes are stored, in a band that LAPACK can factorise.

    A matrix is an array whose row j holds column j from its diagonal down. It is assembled from
    blocks of shape (pairs, 3, 3, groups), for the pairs a <= b of each group of nodes.

    Attributes:
        unknowns: For each row, its index in the flattened positions.
        shape: The shape of a matrix, (3 free nodes, bandwidth).
    """

    def __init__(self, mesh: Mesh, pinned: Mask) -> None:
        order, half_width = _narrowest_order(mesh, np.flatnonzero(~pinned))
        self.unknowns = (3 * order[:, None] + np.arange(3)).ravel()
        self.shape = (len(self.unknowns), 3 * half_width + 3)
        self._rank = np.full(len(pinned), -1)  # Each node's place in the order, or -1 if pinned.
        self._rank[order] = np.arange(len(order))

    def slots(self, groups: Indices) -> Indices:
        """Return where each entry of the blocks goes. One that is not stored goes past the end."""
        first, second = np.triu_indices(groups.shape[1])
        left = self._rank[groups.T[first]][:, None, None]
        right = self._rank[groups.T[second]][:, None, None]
        row = 3 * left + np.arange(3)[:, None, None]
        column = 3 * right + np.arange(3)[:, None]
        stored = (row >= 0) & (column >= 0) & ((left != right) | (row >= column))
        slots = np.minimum(row, column) * self.shape[1] + np.abs(row - column)
        return np.where(stored, slots, np.prod(self.shape)).ravel()

    def assemble(self, slots: Indices, blocks: Array) -> Array:
        """Sum blocks into a matrix."""
        length = self.shape[0] * self.shape[1]
        total = np.bincount(slots, blocks.ravel(), length + 1)
        return total[:-1].reshape(self.shape).astype(float, copy=False)

    def to_sparse(self, matrix: Array) -> sparse.csr_array:
        """Convert a matrix to a sparse one over the flattened positions of all the nodes."""
        column, below = np.nonzero(matrix)
        values = matrix[column, below] * np.where(below, 1.0, 0.5)  # The diagonal is added twice.
        indices = (self.unknowns[column + below], self.unknowns[column])
        size = 3 * len(self._rank)
        lower = sparse.csr_array((values, indices), (size, size))
        return lower + lower.T

    def cholesky(self, matrix: Array) -> Solver | None:
        """Return a solver for the matrix, or None if it is not positive definite."""
        factor, failed = lapack.dpbtrf(matrix.T, lower=1)
        if failed:
            return None
        return self._over_all_nodes(lambda force: lapack.dpbtrs(factor, force, lower=1)[0])

    def lu(self, matrix: Array) -> Solver:
        """Return a solver for a matrix that need not be positive definite."""
        free = self.to_sparse(matrix)[self.unknowns][:, self.unknowns]
        return self._over_all_nodes(splu(free.tocsc()).solve)

    def _over_all_nodes(self, solve: Solver) -> Solver:
        """Let a solver take flattened forces on all the nodes. Pinned nodes do not move."""

        def solve_all(force: Array) -> Array:
            displacement = np.zeros(force.shape)
            displacement[self.unknowns] = solve(force[self.unknowns])
            return displacement

        return solve_all


class SparseOperator:
    """A constant sparse matrix that acts on tensors, with every order of derivative."""

    def __init__(self, matrix: sparse.sparray, output_shape: tuple[int, ...]) -> None:
        self._matrix = matrix.tocsr()
        self._transpose = matrix.T.tocsr()
        self._output_shape = output_shape

    def __call__(self, x: Tensor) -> Tensor:
        """Multiply the flattened tensor by the matrix."""
        product = linear_map(x.reshape(-1), self._matrix.dot, self._transpose.dot)
        return product.reshape(self._output_shape)


def _narrowest_order(mesh: Mesh, free: Indices) -> tuple[Indices, int]:
    """Order the free nodes for a narrow band, and say how far apart two neighbours can then be."""
    first, second = np.triu_indices(4, 1)
    starts = mesh.elements[:, first].ravel()
    ends = mesh.elements[:, second].ravel()
    count = len(mesh.nodes)
    edges = sparse.coo_array((np.ones(len(starts)), (starts, ends)), (count, count))
    graph = (edges + edges.T).tocsr()[free][:, free]

    orders = [reverse_cuthill_mckee(graph, symmetric_mode=True)]
    # A sweep along an axis often beats the graph's own ordering on a regular grid.
    for coordinates in mesh.nodes[free].round(12).T:
        orders.append(np.argsort(coordinates, kind="stable"))
    rows, columns = graph.nonzero()
    widths = []
    for order in orders:
        rank = np.argsort(order)
        widths.append(int(np.abs(rank[rows] - rank[columns]).max(initial=0)))
    best = int(np.argmin(widths))
    return free[orders[best]], widths[best]
