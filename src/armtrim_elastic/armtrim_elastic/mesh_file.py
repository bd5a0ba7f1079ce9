"""Reads a mesh file with meshio, and checks that its tetrahedra can be simulated.

meshio takes several kinds of truncated file for a smaller mesh, so only the formats in which a
truncation can be found are read.
"""

import io
import re
import warnings
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import meshio
import numpy as np

from armtrim.arrays import Mask
from armtrim.errors import error_at
from armtrim.files import MEGABYTE, read_bytes, read_text
from armtrim_elastic.mesh import MAX_ELEMENTS, MIRRORED_CORNERS, Mesh

MAX_MESH_BYTES = 50 * MEGABYTE
MAX_COORDINATE = 1e9
MIN_VOLUME_RATIO = 1e-7  # An element is flat below this fraction of the cube of its longest edge.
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


def read_mesh(path: Path) -> Mesh:
    """Read a file's tetrahedra, by their corners. Unused nodes and other cells are dropped."""
    content = _read_complete(path)
    cells = [block for block in content.cells if len(block)]
    kinds = sorted({block.type for block in cells})
    tetrahedra = [block.data[:, :4] for block in cells if block.type.startswith("tetra")]
    if not tetrahedra:
        cause = f"has no tetrahedra, only: {', '.join(kinds) or 'nothing'}"
        raise error_at(path, None, f"{cause}; fill its volume with Gmsh or TetGen")
    other_solids = [kind for kind in kinds if kind.startswith(("hexa", "wedge", "pyramid"))]
    if other_solids:
        raise error_at(path, None, f"has {other_solids[0]} cells; only tetrahedra can be simulated")

    elements = np.concatenate(tetrahedra).astype(np.intp)
    points = np.array(content.points, float)
    if len(elements) > MAX_ELEMENTS:
        raise error_at(path, None, f"has {len(elements)} elements; the limit is {MAX_ELEMENTS}")
    if elements.min() < 0 or elements.max() >= len(points):
        raise error_at(path, None, f"an element names a node that is not among its {len(points)}")
    used, renumbered = np.unique(elements, return_inverse=True)
    if points.shape[1:] != (3,) or not (np.abs(points[used]) <= MAX_COORDINATE).all():
        cause = f"every node should have three finite coordinates, of up to {MAX_COORDINATE:g}"
        raise error_at(path, None, cause)
    mesh = _oriented(Mesh(points[used], renumbered.reshape(-1, 4)), path)
    # Gmsh lists an element once for each group that it is in.
    _, first_seen = np.unique(np.sort(mesh.elements), axis=0, return_index=True)
    return Mesh(mesh.nodes, mesh.elements[np.sort(first_seen)])


def _read_complete(path: Path) -> meshio.Mesh:
    """Parse a file, and refuse it if it may be cut short."""
    file_format = FORMATS.get(path.suffix.lower())
    if file_format is None:
        raise error_at(path, None, f"a mesh's name should end in one of {', '.join(FORMATS)}")
    if file_format == "abaqus":
        return _parse(path, io.StringIO(_abaqus_text(path)), file_format)
    if file_format == "tetgen":
        _checked_bytes(path.with_suffix(".node"))
        _checked_bytes(path.with_suffix(".ele"))
        return _parse(path, path, file_format)

    content = _checked_bytes(path)
    mesh = _parse(path, path, file_format)
    if file_format == "gmsh" and b"$EndElements" not in content:
        raise error_at(path, None, "is cut short: it has no $EndElements")
    if file_format == "vtk":
        stated = re.search(rb"CELL_TYPES\s+(\d+)", content)
        found = sum(len(block) for block in mesh.cells)
        if stated and found < int(stated[1]):
            raise error_at(path, None, f"is cut short: it has {found} of {int(stated[1])} cells")
    return mesh


def _checked_bytes(path: Path) -> bytes:
    """Read a file, and refuse it if it is empty or ends within a number."""
    content = read_bytes(path, MAX_MESH_BYTES)
    if not re.search(rb"(?m)^[ \t]*[^#\s]", content):  # meshio would never stop reading it.
        raise error_at(path, None, "is empty")
    is_text = b"\0" not in content
    if is_text and re.search(rb"\d[.eE+-]*\Z", content[-4:]):
        cause = "ends within a number, so it may be cut short; if it is whole, end this line"
        raise error_at(path, content.count(b"\n") + 1, cause)
    return content


def _abaqus_text(path: Path) -> str:
    """Read an Abaqus file without its comments, at which meshio would end a block.

    The format states no counts, so only a keyword after the elements shows that they are complete.
    """
    whole = read_text(path, MAX_MESH_BYTES)
    text = re.sub(r"(?m)^\*\*.*\n?", "", whole)
    keywords = [word.strip().upper() for word in re.findall(r"(?m)^\*([^,\n]*)", text)]
    if "INCLUDE" in keywords or keywords.count("NODE") > 1:
        raise error_at(path, None, "should hold one part: one *NODE block, and no *INCLUDE")
    if keywords and "ELEMENT".startswith(keywords[-1]):  # The cut may be within the keyword.
        cause = "ends within its elements, so it may be cut short; if it is whole, add a line *END"
        raise error_at(path, len(whole.splitlines()), cause)
    return text


def _parse(path: Path, source: Path | io.StringIO, file_format: str) -> meshio.Mesh:
    """Call meshio, which on some errors prints the cause and exits instead of raising."""
    printed = io.StringIO()
    try:
        with redirect_stdout(printed), redirect_stderr(printed), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return meshio.read(source, file_format)
    except (Exception, SystemExit) as error:
        cause = printed.getvalue() if isinstance(error, SystemExit) else str(error)
        advice = "it is cut short, or not in the format of its extension"
        detail = " ".join(cause.split()) or type(error).__name__
        raise error_at(path, None, f"cannot be read as a mesh: {advice} ({detail:.200})") from None


def _oriented(mesh: Mesh, path: Path) -> Mesh:
    """Return the mesh with positive volumes, or refuse it if some elements are inverted or flat.

    If every element is numbered the other way round, that is only the file's convention.
    """
    volumes = mesh.volumes(mesh.nodes)
    if volumes.sum() < 0:
        mesh = Mesh(mesh.nodes, mesh.elements[:, MIRRORED_CORNERS])
        volumes = -volumes
    longest_edges = np.linalg.norm(mesh.edge_matrices(mesh.nodes), axis=2).max(axis=1)
    min_volumes = MIN_VOLUME_RATIO * longest_edges**3
    _refuse_elements(mesh, path, volumes < -min_volumes, "inverted")
    _refuse_elements(mesh, path, volumes <= min_volumes, "flat")
    return mesh


def _refuse_elements(mesh: Mesh, path: Path, bad: Mask, defect: str) -> None:
    if not bad.any():
        return
    first = int(bad.argmax())
    centre = ", ".join(f"{x:.4g}" for x in mesh.nodes[mesh.elements[first]].mean(axis=0))
    cause = f"{bad.sum()} of {len(bad)} elements are {defect}"
    where = f"the first is tetrahedron {first + 1}, at ({centre})"
    raise error_at(path, None, f"{cause}; {where}. Mesh the body again")
