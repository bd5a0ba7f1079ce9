"""Tetrahedral meshes. Axes: N nodes, E elements, S surface triangles."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from armtrim._arrays import Array

Indices: TypeAlias = NDArray[np.intp]
MAX_ELEMENTS = 50_000
_OUTWARD = np.array([[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]])


@dataclass(frozen=True, eq=False)
class Mesh:
    nodes: Array  # (N, 3)
    elements: Indices  # (E, 4)

    def edge_matrices(self, positions: Array) -> Array:
        """(E, 3, 3): the rows run from each element's first node to its other three."""
        corners = positions[self.elements]
        return corners[:, 1:] - corners[:, :1]

    def volumes(self, positions: Array) -> Array:
        """Negative where an element is inverted."""
        return np.linalg.det(self.edge_matrices(positions)) / 6

    @cached_property
    def size_m(self) -> float:
        return float(np.linalg.norm(np.ptp(self.nodes, axis=0)))

    @cached_property
    def _surface(self) -> tuple[Indices, Indices]:
        faces = self.elements[:, _OUTWARD].reshape(-1, 3)
        _, first, counts = np.unique(np.sort(faces), axis=0, return_index=True, return_counts=True)
        return faces[first[counts == 1]], first[counts == 1] // 4

    @property
    def triangles(self) -> Indices:
        """(S, 3), anticlockwise from outside."""
        return self._surface[0]

    @property
    def owners(self) -> Indices:
        """(S,): the element behind each triangle."""
        return self._surface[1]

    @cached_property
    def edges(self) -> Indices:
        """Those on the surface."""
        return np.unique(
            np.sort(self.triangles[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)), axis=0
        )

    @cached_property
    def skin(self) -> Indices:
        """The nodes on the surface."""
        return np.unique(self.triangles)

    def locate(self, point: Array) -> tuple[int, Array]:
        """The element that holds a point, or nearly, and its barycentric weights there. The
        least of them is negative if the point is outside."""
        rest = np.einsum("ei,eij->ej", point - self.nodes[self.elements[:, 0]], self.inverse_edges)
        weights = np.column_stack([1 - rest.sum(axis=1), rest])
        element = int(weights.min(axis=1).argmax())
        return element, weights[element]

    @cached_property
    def inverse_edges(self) -> Array:
        return np.linalg.inv(self.edge_matrices(self.nodes))


def generate(shape: str, size_m: ArrayLike, cells: tuple[int, int, int]) -> Mesh:
    """A box, an ellipsoid, or a cylinder along its longest side, centred on the origin."""
    size, counts = np.array(size_m, float), np.array(cells)
    nodes = np.indices(counts + 1).reshape(3, -1).T * 2 / counts - 1
    across = np.argsort(size, kind="stable")[:2].tolist()
    if axes := {"box": [], "cylinder": across, "ellipsoid": [0, 1, 2]}[shape]:
        square = np.square(nodes[:, axes])
        others = [np.delete(square, axis, 1) for axis in range(len(axes))]
        shrink = [1 - x.sum(1) / 2 + (len(axes) == 3) * x.prod(1) / 3 for x in others]
        nodes[:, axes] *= np.sqrt(np.column_stack(shrink))
    # Six tetrahedra share each cell's diagonal. It points outward, so the mesh has no handedness.
    orders = itertools.permutations(range(3))
    walks = np.array([np.cumsum([[0, 0, 0], *np.eye(3, dtype=int)[list(x)]], 0) for x in orders])
    cell = np.indices(cells).reshape(3, -1).T[:, None, None]
    corners = cell + np.where(2 * cell + 1 < counts, 1 - walks, walks)
    elements = np.ravel_multi_index(tuple(corners.reshape(-1, 3).T), counts + 1).reshape(-1, 4)
    mirrored = Mesh(nodes, elements).volumes(nodes) < 0
    elements[mirrored] = elements[mirrored][:, [1, 0, 2, 3]]
    return Mesh(nodes * size / 2, elements)
