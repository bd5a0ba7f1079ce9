"""Tetrahedral meshes. Axes: N nodes, E elements, S surface triangles."""

import contextlib
import io
import itertools
import re
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import meshio
import numpy as np
from numpy.typing import ArrayLike, NDArray

from armtrim.arrays import Array
from armtrim.errors import error_at
from armtrim.files import MEGABYTE, read_bytes, read_text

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


# MERGED: Parses mesh files with meshio. It takes several kinds of cut file for a smaller mesh, so only
# the formats in which a cut can be found are read.

MAX_MESH_BYTES = 50 * MEGABYTE
FORMATS = {
    ".msh": "gmsh",
    ".vtk": "vtk",
    ".vtu": "vtu",
    ".mesh": "medit",
    ".meshb": "medit",
    ".node": "tetgen",
    ".ele": "tetgen",
    ".inp": "abaqus",
}


def read_whole(path: Path) -> meshio.Mesh:
    if (form := FORMATS.get(path.suffix.lower())) is None:
        raise error_at(path, None, f"a mesh's name should end in one of {', '.join(FORMATS)}")
    if form == "abaqus":
        return _parse(path, io.StringIO(_abaqus_text(path)), form)
    parts = map(path.with_suffix, (".node", ".ele")) if form == "tetgen" else [path]
    content = b"".join(map(_content, parts))
    mesh = _parse(path, path, form)
    if form == "gmsh" and b"$EndElements" not in content:
        raise error_at(path, None, "is cut short: it has no $EndElements")
    if form == "vtk" and (stated := re.search(rb"CELL_TYPES\s+(\d+)", content)):
        found = sum(map(len, mesh.cells))
        if found < int(stated[1]):
            raise error_at(path, None, f"is cut short: it has {found} of {int(stated[1])} cells")
    return mesh


def _content(path: Path) -> bytes:
    content = read_bytes(path, MAX_MESH_BYTES)
    if not re.search(rb"(?m)^[ \t]*[^#\s]", content):  # meshio would never stop
        raise error_at(path, None, "is empty")
    if b"\0" not in content and re.search(rb"\d[.eE+-]*\Z", content[-4:]):
        cause = "ends within a number, so it may be cut short; if it is whole, end this line"
        raise error_at(path, content.count(b"\n") + 1, cause)
    return content


def _abaqus_text(path: Path) -> str:
    """Without comments, at which meshio would end a block. The format states no counts."""
    text = re.sub(r"(?m)^\*\*.*\n?", "", whole := read_text(path, MAX_MESH_BYTES))
    keywords = [word.strip().upper() for word in re.findall(r"(?m)^\*([^,\n]*)", text)]
    if "INCLUDE" in keywords or keywords.count("NODE") > 1:
        raise error_at(path, None, "should hold one part: one *NODE block, and no *INCLUDE")
    if keywords and "ELEMENT".startswith(keywords[-1]):
        cause = "ends within its elements, so it may be cut short; if it is whole, add a line *END"
        raise error_at(path, len(whole.splitlines()), cause)
    return text


def _parse(path: Path, source: Path | io.StringIO, form: str) -> meshio.Mesh:
    """meshio prints its complaints, and exits."""
    said = io.StringIO()
    try:
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):  # noqa: SIM117
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return meshio.read(source, form)
    except (Exception, SystemExit) as error:
        cause = said.getvalue() if isinstance(error, SystemExit) else str(error)
        advice = "it is cut short, or not in the format of its extension"
        detail = " ".join(cause.split()) or type(error).__name__
        raise error_at(path, None, f"cannot be read as a mesh: {advice} ({detail:.200})") from None


# MERGED: From a mesh file to tetrahedra that can be simulated.

FLAT = 1e-7  # of the cube of an element's longest edge
MAX_COORDINATE = 1e9


def read_mesh(path: Path) -> Mesh:
    """Its tetrahedra, by their corners. Unused nodes and other cells are dropped."""
    content = read_whole(path)
    cells = [block for block in content.cells if len(block)]
    blocks = [block.data[:, :4] for block in cells if block.type.startswith("tetra")]
    kinds = sorted({block.type for block in cells})
    if not blocks:
        cause = f"has no tetrahedra, only: {', '.join(kinds) or 'nothing'}"
        raise error_at(path, None, f"{cause}; fill its volume with Gmsh or TetGen")
    if solid := [kind for kind in kinds if kind.startswith(("hexa", "wedge", "pyramid"))]:
        raise error_at(path, None, f"has {solid[0]} cells; only tetrahedra can be simulated")
    elements, points = np.concatenate(blocks).astype(np.intp), np.array(content.points, float)
    if len(elements) > MAX_ELEMENTS:
        raise error_at(path, None, f"has {len(elements)} elements; the limit is {MAX_ELEMENTS}")
    if elements.min() < 0 or elements.max() >= len(points):
        raise error_at(path, None, f"an element names a node that is not among its {len(points)}")
    used, renumbered = np.unique(elements, return_inverse=True)
    if points.shape[1:] != (3,) or not (np.abs(points[used]) <= MAX_COORDINATE).all():
        cause = f"every node should have three finite coordinates, of up to {MAX_COORDINATE:g}"
        raise error_at(path, None, cause)
    return _oriented(Mesh(points[used], renumbered.reshape(-1, 4)), path)


def _oriented(mesh: Mesh, path: Path) -> Mesh:
    """If every element is numbered the other way round, that is only the file's convention."""
    volumes = mesh.volumes(mesh.nodes)
    if volumes.sum() < 0:
        mesh, volumes = Mesh(mesh.nodes, mesh.elements[:, [1, 0, 2, 3]]), -volumes
    least = FLAT * np.linalg.norm(mesh.edge_matrices(mesh.nodes), axis=2).max(axis=1) ** 3
    for state, bad in (("inverted", volumes < -least), ("flat", volumes <= least)):
        if bad.any():
            first = int(bad.argmax())
            place = ", ".join(f"{x:.4g}" for x in mesh.nodes[mesh.elements[first]].mean(axis=0))
            cause = f"{bad.sum()} of {len(bad)} elements are {state}"
            where = f"the first is tetrahedron {first + 1}, at ({place})"
            raise error_at(path, None, f"{cause}; {where}. Mesh the body again")
    _, first_seen = np.unique(np.sort(mesh.elements), axis=0, return_index=True)
    return Mesh(mesh.nodes, mesh.elements[np.sort(first_seen)])  # Gmsh lists one in each group
