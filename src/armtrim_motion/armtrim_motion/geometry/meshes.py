"""Reads triangle meshes from STL, OBJ and DAE files."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.files import MEGABYTE, read_bytes
from armtrim_motion.arguments import MAX_SIZE_M

MAX_MESH_BYTES = 64 * MEGABYTE
MAX_TRIANGLES = 200_000
_SUFFIXES = (".stl", ".obj", ".dae")  # the loader knows more, but a truncated PLY file crashes it
_TEXT_STL = re.compile(rb"[^\0]{0,1000}outer loop")


def import_coal() -> Any:
    """Return the collision library coal, which was called hppfcl before Pinocchio 3.4."""
    try:
        import coal
    except ModuleNotFoundError:
        import hppfcl as coal
    return coal


def read_mesh(resource: str, scale: Array, named_in: Path) -> Array:
    """Return a mesh file's triangles, (N, 3, 3), with each axis multiplied by `scale`.

    `resource` is a `package://` or `file://` URL, or a path relative to the file `named_in`.
    """
    path = _find_mesh(resource, named_in)
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path} should be an STL, OBJ or DAE file: convert it")
    content = read_bytes(path, MAX_MESH_BYTES)
    if _TEXT_STL.match(content) and b"endsolid" not in content[-1000:].lower():
        raise InputError(f"{path} is cut short: it has no 'endsolid'")
    try:
        mesh = import_coal().MeshLoader().load(str(path))
    except (ValueError, RuntimeError, MemoryError):
        raise InputError(f"{path} cannot be read as a mesh") from None
    if not 0 < mesh.num_tris <= MAX_TRIANGLES:
        raise InputError(f"{path} has {mesh.num_tris} triangles; the limit is {MAX_TRIANGLES}")
    faces = []
    for index in range(mesh.num_tris):
        face = mesh.tri_indices(index)
        faces.append((face[0], face[1], face[2]))
    triangles = np.array(mesh.vertices())[np.array(faces)] * scale
    if not np.abs(triangles).max() <= MAX_SIZE_M:
        raise InputError(f"{path} has a vertex that is beyond {MAX_SIZE_M:g} m, or not a number")
    return triangles


def _find_mesh(resource: str, named_in: Path) -> Path:
    if resource.startswith("package://"):
        from armtrim.robot.xacro_file import find_package

        package, _, rest = resource.removeprefix("package://").partition("/")
        path = Path(find_package(package, named_in), rest)
        hint = ": source its package's workspace"
    else:
        path = named_in.parent / resource.removeprefix("file://")
        hint = ""
    if not os.path.isfile(path):  # noqa: PTH113 (unlike Path.is_file, it never raises)
        raise InputError(f"the mesh '{resource:.200}' is not found{hint}")
    return path
