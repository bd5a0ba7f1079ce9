"""Tetrahedral meshes, and the generation of simple ones.

In shapes, N counts the nodes, E the elements and S the triangles of the surface.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from armtrim.arrays import Array

Indices: TypeAlias = NDArray[np.intp]
MAX_ELEMENTS = 50_000
MIRRORED_CORNERS = [1, 0, 2, 3]  # This order of its corners changes the sign of a volume.
_OUTWARD_FACES = np.array([[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]])


@dataclass(frozen=True, eq=False)
class Mesh:
    """A mesh of tetrahedra.

    Attributes:
        nodes: The positions at rest, (N, 3).
        elements: Each tetrahedron's nodes, (E, 4).
    """

    nodes: Array
    elements: Indices

    def edge_matrices(self, positions: Array) -> Array:
        """Return the edges from each element's first node to its others, as rows, (E, 3, 3)."""
        corners = positions[self.elements]
        return corners[:, 1:] - corners[:, :1]

    def volumes(self, positions: Array) -> Array:
        """Return the elements' volumes. That of an inverted element is negative."""
        return np.linalg.det(self.edge_matrices(positions)) / 6

    def locate(self, point: Array) -> tuple[int, Array]:
        """Return the element that holds a point, or nearly, and its barycentric weights there.

        The least of the weights is negative if the point is outside.
        """
        offsets = point - self.nodes[self.elements[:, 0]]
        last_three = np.einsum("ei,eij->ej", offsets, self.inverse_edges)
        weights = np.column_stack([1 - last_three.sum(axis=1), last_three])
        element = int(weights.min(axis=1).argmax())
        return element, weights[element]

    @cached_property
    def inverse_edges(self) -> Array:
        """The inverses of the edge matrices at rest, (E, 3, 3)."""
        return np.linalg.inv(self.edge_matrices(self.nodes))

    @cached_property
    def size_m(self) -> float:
        """The diagonal of the bounding box."""
        return float(np.linalg.norm(np.ptp(self.nodes, axis=0)))

    @property
    def triangles(self) -> Indices:
        """The triangles of the surface, anticlockwise from outside, (S, 3)."""
        return self._surface[0]

    @property
    def owners(self) -> Indices:
        """The element behind each triangle, (S,)."""
        return self._surface[1]

    @cached_property
    def edges(self) -> Indices:
        """The edges on the surface, as pairs of nodes."""
        sides = self.triangles[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)
        return np.unique(np.sort(sides), axis=0)

    @cached_property
    def surface_nodes(self) -> Indices:
        """The nodes on the surface."""
        return np.unique(self.triangles)

    @cached_property
    def _surface(self) -> tuple[Indices, Indices]:
        """The faces that belong to only one element, and those elements."""
        faces = self.elements[:, _OUTWARD_FACES].reshape(-1, 3)
        _, first, counts = np.unique(np.sort(faces), axis=0, return_index=True, return_counts=True)
        unshared = first[counts == 1]
        return faces[unshared], unshared // 4


def generate(shape: str, size_m: ArrayLike, cells: tuple[int, int, int]) -> Mesh:
    """Mesh a "box", an "ellipsoid", or a "cylinder" along its longest side, about the origin."""
    size = np.array(size_m, float)
    counts = np.array(cells)
    nodes = np.indices(counts + 1).reshape(3, -1).T * 2 / counts - 1  # They fill [-1, 1]^3.
    if shape == "ellipsoid":
        nodes = _cube_to_ball(nodes)
    elif shape == "cylinder":
        across = np.argsort(size, kind="stable")[:2]
        nodes[:, across] = _cube_to_ball(nodes[:, across])
    elements = _grid_tetrahedra(cells)
    inverted = Mesh(nodes, elements).volumes(nodes) < 0
    elements[inverted] = elements[inverted][:, MIRRORED_CORNERS]
    return Mesh(nodes * size / 2, elements)


def _cube_to_ball(points: Array) -> Array:
    """Map [-1, 1]^2 smoothly onto the unit disc, or [-1, 1]^3 onto the unit ball."""
    dimensions = points.shape[1]
    squares = np.square(points)
    mapped = points.copy(order="K")
    for axis in range(dimensions):
        others = np.delete(squares, axis, 1)
        squared_scale = 1 - others.sum(1) / 2
        if dimensions == 3:
            squared_scale += others.prod(1) / 3
        mapped[:, axis] *= np.sqrt(squared_scale)
    return mapped


def _grid_tetrahedra(cells: tuple[int, int, int]) -> Indices:
    """Divide each cell of a grid into six tetrahedra that share its diagonal.

    That diagonal points away from the grid's centre, so the mesh has no handedness.
    """
    # A tetrahedron's corners are a walk across the cell, which takes the axes in one of six orders.
    walks = np.zeros((6, 4, 3), int)
    for walk, axes in zip(walks, itertools.permutations(range(3)), strict=True):
        for step, axis in enumerate(axes, 1):
            walk[step:, axis] = 1
    counts = np.array(cells)
    cell = np.indices(cells).reshape(3, -1).T[:, None, None]
    corners = cell + np.where(2 * cell + 1 < counts, 1 - walks, walks)
    return np.ravel_multi_index(tuple(corners.reshape(-1, 3).T), counts + 1).reshape(-1, 4)
