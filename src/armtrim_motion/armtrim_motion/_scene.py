"""What is around the arm, and what it holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim_motion._kernels import tables
from armtrim_motion._kernels.tables import Table, flat, new_table
from armtrim_motion._shapes import MAX_SIZE_M, MAX_TRIANGLES, Shape, triangles_of

if TYPE_CHECKING:
    from armtrim_motion._map.distance_map import DistanceMap
    from armtrim_motion._map.field import Field

MAPPED, UNMAPPED = "mapped obstacle", "space outside the map"  # as objects, with no shapes
_LEAF = 4
_FAR_M, _HUGE_M = 50.0, 10.0


@dataclass(frozen=True, eq=False)
class Held:
    """An object that moves with a link."""

    name: str
    link: str
    spheres: Array  # (S, 4), in the link's frame
    may_touch: frozenset[str]
    mass_kg: float = 0.0


@dataclass(frozen=True, eq=False)
class Scene:
    """Named obstacles in the frame of the URDF's root link. Each `with_` gives a new scene.

    A `pose` is a position, (3,), or a transform, (4, 4). A name that is taken is replaced.
    """

    _objects: Mapping[str, tuple[Shape, ...]] = field(default_factory=dict, repr=False)
    _held: tuple[Held, ...] = field(default=(), repr=False)
    _allowed: frozenset[frozenset[str]] = field(default=frozenset(), repr=False)
    _padding_m: float = field(default=0.0, repr=False)  # on top of the planner's clearance
    _field: "Field | None" = field(default=None, repr=False)

    def with_box(self, name: str, sides_m: ArrayLike, pose: ArrayLike) -> "Scene":
        return self._with(name, Shape("box", _size(name, sides_m, 3), as_pose(name, pose)))

    def with_cylinder(
        self, name: str, height_m: float, radius_m: float, pose: ArrayLike
    ) -> "Scene":
        size = _size(name, [height_m, radius_m], 2)
        return self._with(name, Shape("cylinder", size, as_pose(name, pose)))

    def with_sphere(self, name: str, radius_m: float, pose: ArrayLike) -> "Scene":
        return self._with(name, Shape("sphere", _size(name, [radius_m], 1), as_pose(name, pose)))

    def with_mesh(self, name: str, triangles_m: ArrayLike, pose: ArrayLike) -> "Scene":
        """`triangles_m` is (N, 3 corners, 3). If closed and facing outward, it is a solid."""
        corners = np.array(triangles_m, float)
        if corners.shape[1:] != (3, 3) or not 0 < len(corners) <= MAX_TRIANGLES:
            raise InputError(f"'{name}' should have the shape (1 to {MAX_TRIANGLES}, 3, 3)")
        _size(name, np.abs(corners).ravel(), corners.size)
        return self._with(name, Shape("mesh", corners, as_pose(name, pose)))

    def with_map(self, world: "DistanceMap") -> "Scene":
        """The map as it is now, in place of any before. The arm keeps within its workspace."""
        if not (world._fused or world._geometry is not None):
            raise InputError(
                "the map has had no frame and no shape, so all of it would read as free"
            )
        return self._with_field(world._field())

    def _with_field(self, distances: "Field") -> "Scene":
        names = {name: self._objects.get(name, ()) for name in (MAPPED, UNMAPPED)}
        return replace(self, _objects={**self._objects, **names}, _field=distances)

    def _with(self, name: str, shape: Shape) -> "Scene":
        return replace(self, _objects={**self._objects, name: (shape,)})

    def _require_metres(self) -> None:
        """An obstacle in millimetres lies far off, and the arm would go through the real one."""
        _require_metres(tuple(self._objects.items()))

    @cached_property
    def _table(self) -> Table:
        shapes = [(k, shape) for k, parts in enumerate(self._objects.values()) for shape in parts]
        table = _table_of(tuple(shapes))
        if self._field is None:
            return table
        names = list(self._objects)
        mapped = _field_rows(self._field, names.index(MAPPED), names.index(UNMAPPED))
        table = np.concatenate([table, mapped], dtype=tables.OBSTACLE)
        table["after"][-len(mapped) :] = np.arange(len(table) - len(mapped), len(table)) + 1
        return table


@lru_cache(maxsize=1)  # a map changes many times a second, and the shapes beside it do not
def _table_of(shapes: tuple[tuple[int, Shape], ...]) -> Table:
    if not shapes:
        return new_table(tables.OBSTACLE, 0)
    rows, lower, upper = map(np.concatenate, zip(*(_rows(*s) for s in shapes), strict=True))
    return _hierarchy(rows, lower, upper)


@lru_cache(maxsize=1)
def _require_metres(objects: tuple[tuple[str, tuple[Shape, ...]], ...]) -> None:
    for name, shape in ((name, shape) for name, parts in objects for shape in parts):
        if np.abs(shape.size).max() > _HUGE_M:
            _, lower, upper = _rows(0, shape)
            if (away_m := np.linalg.norm(np.clip(0, lower.min(0), upper.max(0)))) > _FAR_M:
                raise InputError(f"'{name}' is {away_m:.0f} m from the arm: is it in millimetres?")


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


def _size(name: str, values: ArrayLike, count: int) -> Array:
    size = np.array(values, float)
    if size.shape != (count,) or not ((size >= 0) & (size <= MAX_SIZE_M)).all():
        raise InputError(f"'{name}' needs {count} sizes from 0 to {MAX_SIZE_M:g} m")
    return size


def as_pose(name: str, values: ArrayLike) -> Array:
    """(4, 4), from itself or from a position."""
    pose = np.array(values, float)
    if pose.shape == (3,):
        pose = np.block([[np.eye(3), pose[:, None]], [np.zeros(3), 1.0]])
    if pose.shape != (4, 4):
        raise InputError(f"the pose of '{name}' has shape {pose.shape}; expected (3,) or (4, 4)")
    require_rigid(name, pose)
    return pose


def require_rigid(name: str, poses: Array) -> None:
    """(..., 4, 4)."""
    turn = poses[..., :3, :3]
    if not (np.abs(poses) <= MAX_SIZE_M).all():
        raise InputError(f"the pose of '{name}' is beyond {MAX_SIZE_M:g} m, or not a number")
    skew = np.abs(turn @ turn.swapaxes(-1, -2) - np.eye(3))
    if (skew > 1e-5).any() or (np.linalg.det(turn) < 0).any() or poses[..., 3, :3].any():
        raise InputError(f"the pose of '{name}' is not a rigid transform")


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
