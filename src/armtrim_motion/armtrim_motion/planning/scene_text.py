"""Reads the `.scene` files that MoveIt's RViz panel exports, in the present and the older form."""

import math
from pathlib import Path

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at, suggestion
from armtrim.files import read_text
from armtrim_motion.arguments import MAX_SIZE_M
from armtrim_motion.geometry.meshes import MAX_MESH_BYTES, MAX_TRIANGLES
from armtrim_motion.geometry.shapes import Shape, plane_shape, pose_from
from armtrim_motion.planning.scene import MAX_SHAPES, Scene

_KINDS = ("box", "sphere", "cylinder", "cone", "plane", "mesh")


def read_scene_text(path: Path) -> Scene:
    """Return the obstacles in a `.scene` file, which are in the root link's frame.

    Raises:
        InputError: With the file, the line and the cause.
    """
    words = _Words(path)
    objects: dict[str, tuple[Shape, ...]] = {}
    shapes_left = MAX_SHAPES
    triangles_left = MAX_TRIANGLES
    while words.marker() == "*":
        name = words.rest_of_line() or f"object {len(objects) + 1}"
        # In the older form an object has neither a pose of its own nor subframes.
        has_pose = words.count_on_line() > 1
        origin = words.pose() if has_pose else np.eye(4)
        count = words.count("shapes", shapes_left)
        shapes_left -= count
        for _ in range(count):
            shape = _shape(words, triangles_left)
            if shape.kind == "mesh":
                triangles_left -= len(shape.size)
            objects[name] = (*objects.get(name, ()), shape.moved(origin @ words.pose()))
            words.numbers("a colour", 4)
        for _ in range(words.count("subframes", MAX_SHAPES) if has_pose else 0):
            words.take("a subframe's name")
            words.pose()
    words.require_end()
    return Scene(objects=objects)


def _shape(words: "_Words", triangles_left: int) -> Shape:
    kind = words.take("a shape").lower()
    if kind not in _KINDS:
        raise words.error(f"'{kind:.60}' is not a shape; {suggestion(kind, _KINDS)}")
    if kind == "plane":
        coefficients = words.numbers("a plane", 4)
        try:
            return plane_shape(coefficients)
        except InputError as error:
            raise words.error(str(error)) from None
    if kind == "mesh":
        return _mesh(words, triangles_left)
    size = words.numbers(f"the size of a {kind}", {"box": 3, "sphere": 1}.get(kind, 2))
    if (size < 0).any():
        raise words.error(f"a {kind} has a negative size")
    if kind == "box":
        return Shape("box", size, np.eye(4))
    if kind == "sphere":
        return Shape("sphere", size, np.eye(4))
    radius, height = size  # unlike in a message, the radius comes first
    return Shape("cylinder", np.array([height, radius]), np.eye(4))


def _mesh(words: "_Words", triangles_left: int) -> Shape:
    vertex_count = words.count("vertices", 3 * MAX_TRIANGLES)
    triangle_count = words.count("triangles", triangles_left)
    vertices = words.numbers("a vertex", 3 * vertex_count).reshape(-1, 3)
    indices = [words.count("a vertex", vertex_count - 1) for _ in range(3 * triangle_count)]
    if not indices:
        raise words.error("a mesh has no triangles")
    return Shape("mesh", vertices[indices].reshape(-1, 3, 3), np.eye(4))


class _Words:
    """The words of a `.scene` file after its first line, which is the scene's name."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines = iter(read_text(path, MAX_MESH_BYTES).splitlines()[1:])
        self._line_number = 1
        self._pending: list[str] = []  # what is left of the line, last word first

    def error(self, cause: str) -> InputError:
        """Return an error that names the line that is being read."""
        return error_at(self._path, self._line_number, cause)

    def count_on_line(self) -> int:
        """Go on to a line that has words left, and return how many, or 0 at the file's end."""
        while not self._pending:
            line = next(self._lines, None)
            if line is None:
                break
            self._line_number += 1
            self._pending = line.split()[::-1]
        return len(self._pending)

    def take(self, what: str) -> str:
        """Return the next word."""
        if not self.count_on_line():
            raise self.error(f"is cut short: it ends where there should be {what}")
        return self._pending.pop()

    def marker(self) -> str:
        """Return `*`, which begins an object, or `.`, which ends the scene."""
        word = self.take("'*' or the closing '.'")
        if word not in ("*", "."):
            raise self.error(f"should have '*' or the closing '.' (found '{word:.60}')")
        return word

    def require_end(self) -> None:
        """Raise an error if anything follows, since it could be an obstacle."""
        if self.count_on_line():
            raise self.error("goes on after the closing '.'")

    def rest_of_line(self) -> str:
        """Return the words that are left on this line."""
        text = " ".join(reversed(self._pending))
        self._pending = []
        return text

    def count(self, what: str, limit: int) -> int:
        """Return a whole number from 0 to `limit`."""
        word = self.take(f"the number of {what}")
        if not (word.isdecimal() and len(word) < 12 and int(word) <= limit):
            raise self.error(f"the number of {what} should be 0 to {limit} (found '{word:.60}')")
        return int(word)

    def numbers(self, what: str, count: int) -> Array:
        """Return so many numbers, none of which may be beyond any plausible length."""
        values = []
        for _ in range(count):
            word = self.take(what)
            try:
                value = float(word)
            except ValueError:
                value = math.nan
            if not abs(value) <= MAX_SIZE_M:
                raise self.error(f"{what} needs numbers up to {MAX_SIZE_M:g} (found '{word:.60}')")
            values.append(value)
        return np.array(values)

    def pose(self) -> Array:
        """Return a position and a quaternion as a transform, (4, 4)."""
        values = self.numbers("a pose", 7)
        try:
            return pose_from(values[:3], values[3:])
        except InputError as error:
            raise self.error(str(error)) from None
