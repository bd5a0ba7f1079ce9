"""From a mesh file to tetrahedra that can be simulated."""

from pathlib import Path

import numpy as np

from armtrim._errors import located
from armtrim_elastic._mesh import MAX_ELEMENTS, Mesh
from armtrim_elastic._mesh_formats import read_whole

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
        raise located(path, None, f"{cause}; fill its volume with Gmsh or TetGen")
    if solid := [kind for kind in kinds if kind.startswith(("hexa", "wedge", "pyramid"))]:
        raise located(path, None, f"has {solid[0]} cells; only tetrahedra can be simulated")
    elements, points = np.concatenate(blocks).astype(np.intp), np.array(content.points, float)
    if len(elements) > MAX_ELEMENTS:
        raise located(path, None, f"has {len(elements)} elements; the limit is {MAX_ELEMENTS}")
    if elements.min() < 0 or elements.max() >= len(points):
        raise located(path, None, f"an element names a node that is not among its {len(points)}")
    used, renumbered = np.unique(elements, return_inverse=True)
    if points.shape[1:] != (3,) or not (np.abs(points[used]) <= MAX_COORDINATE).all():
        cause = f"every node should have three finite coordinates, of up to {MAX_COORDINATE:g}"
        raise located(path, None, cause)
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
            raise located(path, None, f"{cause}; {where}. Mesh the body again")
    _, first_seen = np.unique(np.sort(mesh.elements), axis=0, return_index=True)
    return Mesh(mesh.nodes, mesh.elements[np.sort(first_seen)])  # Gmsh lists one in each group
