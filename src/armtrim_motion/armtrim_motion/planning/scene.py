"""What is around the arm, and what it holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim_motion.arguments import MAX_SIZE_M, as_poses, numbers
from armtrim_motion.geometry.shapes import MAX_TRIANGLES, Shape, triangles_of
from armtrim_motion.kernels import tables
from armtrim_motion.kernels.tables import Table, flat, new_table

# MERGED: Lays a scene's shapes, and its distance field, out as the kernels' table of obstacles.

if TYPE_CHECKING:
    from armtrim_motion.mapping.esdf import Field

_LEAF = 4


@lru_cache(maxsize=1)  # a map changes many times a second, and the shapes beside it do not
def table_of(shapes: tuple[tuple[int, Shape], ...]) -> Table:
    """Each shape comes with the number of the object that owns it."""
    if not shapes:
        return new_table(tables.OBSTACLE, 0)
    rows, lower, upper = map(np.concatenate, zip(*(_rows(*s) for s in shapes), strict=True))
    return _hierarchy(rows, lower, upper)


def with_field(table: Table, distances: "Field", owner: int, beyond: int) -> Table:
    mapped = _field_rows(distances, owner, beyond)
    mapped["after"] = len(table) + np.arange(len(mapped)) + 1
    return np.concatenate([table, mapped], dtype=tables.OBSTACLE)


def box_around(shape: Shape) -> tuple[Array, Array]:
    _, lower, upper = _rows(0, shape)
    return lower.min(axis=0), upper.max(axis=0)


def _field_rows(distances: "Field", owner: int, beyond: int) -> Table:
    """The field, grown by its error, and six boxes that wall its workspace in."""
    grid, rows, (_, ny, nz) = distances.grid, np.zeros(7, tables.OBSTACLE), distances.values.shape
    rows["kind"], rows["owner"] = [tables.FIELD, *[tables.BOX] * 6], [owner, *[beyond] * 6]
    rows["pose"][0] = *grid.lower, *grid.cells - 1, ny * nz, nz, 1, *[1 / grid.cell_m] * 3
    rows["padding"][0], rows["slack"][0] = distances.error_m, 2 * distances.error_m
    away = np.diag((grid.upper - grid.lower) / 2 + MAX_SIZE_M)
    rows["pose"][1:, :9], rows["half"][1:] = np.eye(3).ravel(), MAX_SIZE_M
    rows["pose"][1:, 9:] = (grid.lower + grid.upper) / 2 + np.r_[away, -away]
    return rows


def _rows(owner: int, shape: Shape) -> tuple[Table, Array, Array]:
    """A shape's rows, and the corners of a box around each."""
    if shape.kind == "mesh":
        corners = triangles_of(shape)
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-20)
        rows = np.zeros(len(corners), tables.OBSTACLE)
        rows["kind"], rows["owner"] = tables.TRIANGLE, owner
        rows["pose"] = np.c_[corners.reshape(-1, 9), normals]
        return rows, corners.min(axis=1), corners.max(axis=1)
    rows = np.zeros(1, tables.OBSTACLE)
    rows["kind"], rows["owner"], rows["pose"] = tables.BOX, owner, flat(shape.pose)
    if shape.kind == "box":
        rows["half"] = shape.size / 2
    elif shape.kind == "cylinder":
        rows["kind"] = tables.CYLINDER
        rows["half"] = shape.size[1], shape.size[1], shape.size[0] / 2
    else:
        rows["padding"] = shape.size[0]
    extent = rows["half"] @ np.abs(shape.pose[:3, :3]).T + rows["padding"]
    return rows, shape.pose[:3, 3] - extent, shape.pose[:3, 3] + extent


def _hierarchy(rows: Table, lower: Array, upper: Array) -> Table:
    """The rows, depth first under boxes that halve them along their longest side."""
    order: list[int] = []
    boxes: list[tuple[int, int, Array, Array]] = []
    middle = (lower + upper) / 2

    def add(members: np.ndarray) -> None:
        at = len(order)
        order.append(0)
        if len(members) <= _LEAF:
            order.extend(members)
        else:
            places = middle[members]
            members = members[np.argsort(places[:, np.ptp(places, axis=0).argmax()])]
            add(members[: len(members) // 2])
            add(members[len(members) // 2 :])
        boxes.append((at, len(order), lower[members].min(axis=0), upper[members].max(axis=0)))

    add(np.arange(len(rows)))
    table = new_table(tables.OBSTACLE, len(order))
    table[:] = rows[order]
    table["after"] = np.arange(len(order)) + 1
    at, after, low, high = map(np.array, zip(*boxes, strict=True))
    table["kind"][at], table["after"][at], table["padding"][at] = tables.BOUNDS, after, 0.0
    table["pose"][at] = np.c_[np.tile(np.eye(3).ravel(), (len(at), 1)), (low + high) / 2]
    table["half"][at] = (high - low) / 2
    return table


if TYPE_CHECKING:
    from armtrim_motion.mapping.distance_map import DistanceMap
    from armtrim_motion.mapping.esdf import Field

MAPPED, UNMAPPED = "mapped obstacle", "space outside the map"  # as objects, with no shapes
_FAR_M, _HUGE_M = 50.0, 10.0


@dataclass(frozen=True, eq=False)
class Held:
    """An object that moves with a link."""

    name: str
    link: str
    spheres: Array  # (S, 4), in the link's frame
    may_touch: frozenset[str]
    mass_kg: float = 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Scene:
    """Named obstacles in the frame of the URDF's root link. Each `with_` gives a new scene.

    A `pose` is a position, (3,), or a transform, (4, 4). A name that is taken is replaced.
    """

    objects: Mapping[str, tuple[Shape, ...]] = field(default_factory=dict, repr=False)
    held: tuple[Held, ...] = field(default=(), repr=False)
    _allowed: frozenset[frozenset[str]] = field(default=frozenset(), repr=False)
    _padding_m: float = field(default=0.0, repr=False)  # on top of the planner's clearance
    distance_field: "Field | None" = field(default=None, repr=False)

    def with_box(self, name: str, sides_m: ArrayLike, pose: ArrayLike) -> "Scene":
        """`pose` is that of its middle."""
        return self._with(name, Shape("box", _size(name, sides_m, 3), _pose(name, pose)))

    def with_cylinder(
        self, name: str, height_m: float, radius_m: float, pose: ArrayLike
    ) -> "Scene":
        """`pose` is that of its middle, and its axis is z."""
        size = _size(name, [height_m, radius_m], 2)
        return self._with(name, Shape("cylinder", size, _pose(name, pose)))

    def with_sphere(self, name: str, radius_m: float, pose: ArrayLike) -> "Scene":
        return self._with(name, Shape("sphere", _size(name, [radius_m], 1), _pose(name, pose)))

    def with_mesh(self, name: str, triangles_m: ArrayLike, pose: ArrayLike) -> "Scene":
        """`triangles_m` is (N, 3 corners, 3). If closed and facing outward, it is a solid."""
        corners = np.array(numbers(f"mesh of '{name}'", triangles_m))
        if corners.shape[1:] != (3, 3) or not 0 < len(corners) <= MAX_TRIANGLES:
            raise InputError(f"'{name}' should have the shape (1 to {MAX_TRIANGLES}, 3, 3)")
        _size(name, np.abs(corners).ravel(), corners.size)
        return self._with(name, Shape("mesh", corners, _pose(name, pose)))

    def with_map(self, world: "DistanceMap") -> "Scene":
        """The map as it is now, in place of any before. The arm keeps within its workspace."""
        if not (world.has_readings or world.geometry_channel is not None):
            raise InputError("the map has no reading and no shape, so all of it would read as free")
        return self.with_field(world.distance_field())

    def with_field(self, distances: "Field") -> "Scene":
        names = {name: self.objects.get(name, ()) for name in (MAPPED, UNMAPPED)}
        return replace(self, objects={**self.objects, **names}, distance_field=distances)

    def _with(self, name: str, shape: Shape) -> "Scene":
        return replace(self, objects={**self.objects, name: (shape,)})

    @property
    def _warnings(self) -> list[str]:
        unshaded = "The map has no shadows: the inside of what it saw from one side reads as free."
        return [unshaded] if self.distance_field and self.distance_field.hollow else []

    @cached_property
    def _table(self) -> Table:
        shapes = [(k, shape) for k, parts in enumerate(self.objects.values()) for shape in parts]
        table = table_of(tuple(shapes))
        if self.distance_field is None:
            return table
        names = list(self.objects)
        return with_field(table, self.distance_field, names.index(MAPPED), names.index(UNMAPPED))


def require_scene(scene: Scene) -> None:
    if not isinstance(scene, Scene):
        raise InputError(f"the scene should be a `Scene`, as from `read_scene`, not {scene!r:.60}")
    _require_metres(tuple(scene.objects.items()))


@lru_cache(maxsize=1)
def _require_metres(objects: tuple[tuple[str, tuple[Shape, ...]], ...]) -> None:
    """An obstacle in millimetres lies far off, and the arm would go through the real one."""
    for name, shape in ((name, shape) for name, parts in objects for shape in parts):
        huge = np.abs(shape.size).max() > _HUGE_M
        if huge and (away_m := np.linalg.norm(np.clip(0, *box_around(shape)))) > _FAR_M:
            raise InputError(f"'{name}' is {away_m:.0f} m from the arm: is it in millimetres?")


def _size(name: str, values: ArrayLike, count: int) -> Array:
    size = np.array(numbers(f"size of '{name}'", values))
    if size.shape != (count,) or not ((size >= 0) & (size <= MAX_SIZE_M)).all():
        raise InputError(f"'{name}' needs {count} sizes from 0 to {MAX_SIZE_M:g} m")
    return size


def _pose(name: str, values: ArrayLike) -> Array:
    if (pose := as_poses(name, values)).ndim > 2:
        raise InputError(f"'{name}' should have one pose: a position, (3,), or a transform, (4, 4)")
    return pose
