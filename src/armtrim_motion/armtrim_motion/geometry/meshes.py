"""Reads triangle meshes from STL, OBJ and DAE files, with trimesh.

trimesh is made for viewing, and skips what it cannot understand. A skipped part would be an
obstacle that the planner does not know, so each format is first checked to be whole.
"""

import io
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from lxml import etree

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at, require_extra
from armtrim.files import MEGABYTE, read_bytes, read_text
from armtrim_motion.arguments import MAX_SIZE_M

MAX_MESH_BYTES = 64 * MEGABYTE
MAX_TRIANGLES = 200_000
_MAX_NODES = 10_000  # in a DAE file's scene, where an instance counts as all that it stands for
_MAX_LOOSE_VERTICES = 0.01  # the fraction of an OBJ file's vertices that no face need use
_STL_HEADER_BYTES = 84
_STL_TRIANGLE_BYTES = 50
_DAE_APPEARANCE = ("library_images", "library_effects", "library_materials", "bind_material")
_DAE_FACES = ("triangles", "polylist", "polygons", "tristrips", "trifans")


def read_mesh(resource: str, scale: Array, named_in: Path) -> Array:
    """Return a mesh file's triangles, (N, 3, 3), in metres and with each axis times `scale`.

    `resource` is a `package://` or `file://` URL, or a path relative to the file `named_in`. A DAE
    file's unit and the transforms of its nodes are applied. As in ROS, its up axis is not.
    """
    path = _find_mesh(resource, named_in)
    readers = {".stl": _whole_stl, ".obj": _whole_obj, ".dae": _whole_dae}
    if path.suffix.lower() not in readers:
        raise InputError(f"{path} should be an STL, OBJ or DAE file: convert it")
    triangles = _load(path, readers[path.suffix.lower()](path)) * scale
    _require_few_triangles(path, len(triangles))
    if not np.abs(triangles).max() <= MAX_SIZE_M:
        raise InputError(f"{path} has a vertex that is beyond {MAX_SIZE_M:g} m, or not a number")
    if np.sign(scale).prod() < 0:  # mirroring would turn a solid inside out
        return triangles[:, ::-1].copy()
    return triangles


def _load(path: Path, content: bytes) -> Array:
    """Return the triangles of all the meshes in a file's content."""
    require_extra("motion", "trimesh")
    require_extra("motion", "collada")
    import trimesh

    try:
        with warnings.catch_warnings():
            # Older releases of NumPy only warn when a list of numbers ends in something else.
            warnings.filterwarnings("error", "string or file could not be read")
            scene = trimesh.load_scene(
                io.BytesIO(content), path.suffix[1:].lower(), process=False, ignore_broken=False
            )
            parts = scene.dump()
    except Exception as error:  # the loaders raise whatever their arithmetic does
        raise InputError(f"{path} cannot be read as a mesh: {error!s:.200}") from None
    triangles = []
    for part in parts:
        if isinstance(part, trimesh.Trimesh) and len(part.faces):
            to_metres = trimesh.units.unit_conversion(part.units or "meters", "meters")
            triangles.append(np.array(part.triangles) * to_metres)
    if not triangles:
        raise InputError(f"{path} has no triangles")
    return np.concatenate(triangles)


def _require_few_triangles(path: Path, count: int) -> None:
    if count > MAX_TRIANGLES:
        raise InputError(f"{path} has {count} triangles or more; the limit is {MAX_TRIANGLES}")


def _whole_stl(path: Path) -> bytes:
    """Return an STL file's content, if it has the length or the last line that it should."""
    content = read_bytes(path, MAX_MESH_BYTES)
    count = int.from_bytes(content[_STL_HEADER_BYTES - 4 : _STL_HEADER_BYTES], "little")
    if len(content) == _STL_HEADER_BYTES + count * _STL_TRIANGLE_BYTES:
        _require_few_triangles(path, count)
        return content
    last_line = content.rstrip(b"\0\x1a \t\r\n")[-1000:].lower().splitlines()[-1:]
    if not (last_line and last_line[0].lstrip().startswith(b"endsolid")):
        cause = "it neither ends in 'endsolid', nor has the length that a binary header gives"
        raise InputError(f"{path} is cut short or is not STL: {cause}")
    _require_few_triangles(path, content.count(b"endfacet"))
    return content.replace(b"\r", b"\n")


def _whole_obj(path: Path) -> bytes:
    """Return an OBJ file's vertices and faces alone, if they fit together.

    The format has no end mark. A cut shows as half a line, or as vertices that nothing uses.
    """
    lines = []
    used: list[bool] = []
    triangle_count = 0
    text = read_text(path, MAX_MESH_BYTES).replace("\\\n", " ")
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        keyword, *words = line.partition("#")[0].split() or [""]
        if keyword in ("v", "f") and len(words) < 3:
            raise error_at(path, number, f"is cut short: '{keyword}' has only {len(words)} values")
        if keyword == "v":
            used.append(False)
            lines.append(f"v {_obj_vertex(path, number, words)}")
        elif keyword in ("f", "l", "p"):
            indices = [_obj_index(path, number, word, len(used)) for word in words]
            for index in indices:
                used[index - 1] = True
            if keyword == "f":
                lines.append("f " + " ".join(map(str, indices)))
                triangle_count += len(indices) - 2
        _require_few_triangles(path, max(triangle_count, len(used) // 3))
    loose = used.count(False)
    if loose >= 3 and (not used[-1] or loose > _MAX_LOOSE_VERTICES * len(used)):
        cause = f"seems cut short: no face uses {loose} of its {len(used)} vertices"
        raise error_at(path, None, f"{cause}. If it is whole, export it without loose vertices")
    return "\n".join(lines).encode()


def _obj_vertex(path: Path, line: int, words: list[str]) -> str:
    """Return a vertex's three coordinates, without any colour that follows them."""
    try:
        return " ".join(repr(float(word)) for word in words[:3])
    except ValueError:
        raise error_at(path, line, "a vertex should be three numbers") from None


def _obj_index(path: Path, line: int, corner: str, vertex_count: int) -> int:
    """Return the vertex, counted from 1, that a corner such as `3/1/2` or `-1` stands for."""
    word = corner.partition("/")[0]
    if len(word) > 12 or not word.removeprefix("-").isdecimal():
        raise error_at(path, line, f"'{corner:.40}' is not the number of a vertex")
    index = int(word)
    if not 0 < abs(index) <= vertex_count:
        raise error_at(path, line, f"names vertex {index}, and there are {vertex_count}")
    return index if index > 0 else vertex_count + 1 + index


def _whole_dae(path: Path) -> bytes:
    """Return a DAE file without its materials, which are often broken, if its size is bounded."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True)
    try:
        root = etree.fromstring(read_bytes(path, MAX_MESH_BYTES).lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise error_at(path, error.lineno, f"is not valid XML: {error.msg}") from None
    etree.strip_elements(root, *(f"{{*}}{tag}" for tag in _DAE_APPEARANCE))
    for indices in root.iter("{*}p", "{*}vcount"):
        if (indices.text or "").strip("0123456789 \t\r\n"):
            raise error_at(path, indices.sourceline, "its indices should be whole numbers from 0")
    skin = root.find(".//{*}instance_controller")
    if skin is not None:
        raise error_at(path, skin.sourceline, "has an animated mesh: export it as a rigid one")
    _require_bounded_scene(path, root)
    return etree.tostring(root)


def _require_bounded_scene(path: Path, root: Any) -> None:
    """Walk a DAE file's nodes, since instances of instances multiply without limit."""
    by_url = {f"#{element.get('id')}": element for element in root.iter("{*}node", "{*}geometry")}
    pending = list(root.iter("{*}visual_scene"))
    triangle_count = 0
    for _ in range(_MAX_NODES):
        if not pending:
            return
        element = pending.pop()
        pending += element.findall("{*}node")
        for instance in element.iterchildren("{*}instance_node", "{*}instance_geometry"):
            if instance.get("url") not in by_url:
                cause = f"refers to '{instance.get('url')!s:.60}', which is not in the file"
                raise error_at(path, instance.sourceline, cause)
            pending.append(by_url[instance.get("url")])
        for mesh in element.findall("{*}mesh"):
            for faces in mesh.iterchildren(*(f"{{*}}{tag}" for tag in _DAE_FACES)):
                triangle_count += _dae_triangle_count(path, faces)
                _require_few_triangles(path, triangle_count)
    raise error_at(path, None, f"has more than {_MAX_NODES} nodes and instances")


def _dae_triangle_count(path: Path, faces: Any) -> int:
    """Return at least how many triangles an element has, if its indices are all there."""
    offsets = {source.get("offset") for source in faces.findall("{*}input")}
    indices = sum(len((listed.text or "").split()) for listed in faces.findall("{*}p"))
    corners = indices // max(len(offsets), 1)
    stated = faces.get("count", "")
    if faces.find("{*}vcount") is not None:
        expected = sum(int(word[:12]) for word in faces.findtext("{*}vcount").split())
    elif etree.QName(faces).localname == "triangles" and stated.isdecimal():
        expected = 3 * int(stated[:12])
    else:
        expected = corners
    if corners < expected:
        raise error_at(path, faces.sourceline, f"has {corners} of its faces' {expected} corners")
    return corners // 3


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
