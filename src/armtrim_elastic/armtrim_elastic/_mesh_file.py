"""Reads a mesh in any format that meshio knows."""

import contextlib
import io
import warnings
from pathlib import Path

import meshio
import numpy as np

from armtrim._errors import located
from armtrim._files import MEGABYTE, read_bytes
from armtrim_elastic._mesh import MAX_ELEMENTS, Mesh

MAX_MESH_BYTES = 50 * MEGABYTE
TETGEN = (".node", ".ele")  # a pair of files
FLAT = 1e-7  # of the cube of an element's longest edge


def read_mesh(path: Path) -> Mesh:
    """Its tetrahedra, by their corners. Unused nodes and other cells are dropped."""
    tetgen = path.suffix in TETGEN
    for part in map(path.with_suffix, TETGEN) if tetgen else [path]:
        lines = read_bytes(part, MAX_MESH_BYTES).splitlines()
        if not any(line.partition(b"#")[0].strip() for line in lines):  # meshio would never stop
            raise located(part, None, "is empty")
    content = _parse(path)
    blocks = [block.data[:, :4] for block in content.cells if block.type.startswith("tetra")]
    kinds = sorted({block.type for block in content.cells})
    if not sum(map(len, blocks)):
        cause = f"has no tetrahedra, only: {', '.join(kinds) or 'nothing'}"
        raise located(path, None, f"{cause}; fill its volume with Gmsh or TetGen")
    if solid := [kind for kind in kinds if kind.startswith(("hexa", "wedge", "pyramid"))]:
        raise located(path, None, f"has {solid[0]} cells; only tetrahedra can be simulated")
    elements, points = np.concatenate(blocks).astype(np.intp), np.array(content.points, float)
    if len(elements) > MAX_ELEMENTS:
        raise located(path, None, f"has {len(elements)} elements; the limit is {MAX_ELEMENTS}")
    if elements.min() < 0 or elements.max() >= len(points):
        raise located(path, None, f"an element names a node that is not among its {len(points)}")
    used, renumbered = np.unique(elements, return_inverse=True)
    if points.shape[1:] != (3,) or not np.isfinite(points[used]).all():
        raise located(path, None, "every node should have three finite coordinates")
    return _oriented(Mesh(points[used], renumbered.reshape(-1, 4)), path)


def _parse(path: Path) -> meshio.Mesh:
    """meshio prints its complaints, and exits."""
    said = io.StringIO()
    try:
        with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):  # noqa: SIM117
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return meshio.read(path)
    except (Exception, SystemExit) as error:
        cause = said.getvalue() if isinstance(error, SystemExit) else str(error)
        advice = "it is cut short, or not in the format of its extension"
        detail = " ".join(cause.split()) or type(error).__name__
        raise located(path, None, f"cannot be read as a mesh: {advice} ({detail:.200})") from None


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
            raise located(path, None, f"{cause}; {where}. Mesh the body again")
    _, first_seen = np.unique(np.sort(mesh.elements), axis=0, return_index=True)
    return Mesh(mesh.nodes, mesh.elements[np.sort(first_seen)])  # Gmsh lists one in each group
