"""Parses mesh files with meshio. It takes several kinds of cut file for a smaller mesh, so only
the formats in which a cut can be found are read."""

import contextlib
import io
import re
import warnings
from pathlib import Path

import meshio

from armtrim._errors import located
from armtrim._files import MEGABYTE, read_bytes, read_text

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
        raise located(path, None, f"a mesh's name should end in one of {', '.join(FORMATS)}")
    if form == "abaqus":
        return _parse(path, io.StringIO(_abaqus_text(path)), form)
    parts = map(path.with_suffix, (".node", ".ele")) if form == "tetgen" else [path]
    content = b"".join(map(_content, parts))
    mesh = _parse(path, path, form)
    if form == "gmsh" and b"$EndElements" not in content:
        raise located(path, None, "is cut short: it has no $EndElements")
    if form == "vtk" and (stated := re.search(rb"CELL_TYPES\s+(\d+)", content)):
        found = sum(map(len, mesh.cells))
        if found < int(stated[1]):
            raise located(path, None, f"is cut short: it has {found} of {int(stated[1])} cells")
    return mesh


def _content(path: Path) -> bytes:
    content = read_bytes(path, MAX_MESH_BYTES)
    if not re.search(rb"(?m)^[ \t]*[^#\s]", content):  # meshio would never stop
        raise located(path, None, "is empty")
    if b"\0" not in content and re.search(rb"\d[.eE+-]*\Z", content[-4:]):
        cause = "ends within a number, so it may be cut short; if it is whole, end this line"
        raise located(path, content.count(b"\n") + 1, cause)
    return content


def _abaqus_text(path: Path) -> str:
    """Without comments, at which meshio would end a block. The format states no counts."""
    text = re.sub(r"(?m)^\*\*.*\n?", "", whole := read_text(path, MAX_MESH_BYTES))
    keywords = [word.strip().upper() for word in re.findall(r"(?m)^\*([^,\n]*)", text)]
    if "INCLUDE" in keywords or keywords.count("NODE") > 1:
        raise located(path, None, "should hold one part: one *NODE block, and no *INCLUDE")
    if keywords and "ELEMENT".startswith(keywords[-1]):
        cause = "ends within its elements, so it may be cut short; if it is whole, add a line *END"
        raise located(path, len(whole.splitlines()), cause)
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
        raise located(path, None, f"cannot be read as a mesh: {advice} ({detail:.200})") from None
