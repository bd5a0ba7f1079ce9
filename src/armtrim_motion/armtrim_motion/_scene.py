"""What is around the arm, and what it holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim_motion._arguments import MAX_SIZE_M, as_poses, numbers
from armtrim_motion._kernels.tables import Table
from armtrim_motion._obstacle_table import box_around, table_of, with_field
from armtrim_motion._shapes import MAX_TRIANGLES, Shape

if TYPE_CHECKING:
    from armtrim_motion._map.distance_map import DistanceMap
    from armtrim_motion._map.field import Field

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

    _objects: Mapping[str, tuple[Shape, ...]] = field(default_factory=dict, repr=False)
    _held: tuple[Held, ...] = field(default=(), repr=False)
    _allowed: frozenset[frozenset[str]] = field(default=frozenset(), repr=False)
    _padding_m: float = field(default=0.0, repr=False)  # on top of the planner's clearance
    _field: "Field | None" = field(default=None, repr=False)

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
        if not (world._fused or world._geometry is not None):
            raise InputError("the map has no reading and no shape, so all of it would read as free")
        return self._with_field(world._field())

    def _with_field(self, distances: "Field") -> "Scene":
        names = {name: self._objects.get(name, ()) for name in (MAPPED, UNMAPPED)}
        return replace(self, _objects={**self._objects, **names}, _field=distances)

    def _with(self, name: str, shape: Shape) -> "Scene":
        return replace(self, _objects={**self._objects, name: (shape,)})

    @property
    def _warnings(self) -> list[str]:
        unshaded = "The map has no shadows: the inside of what it saw from one side reads as free."
        return [unshaded] if self._field and self._field.hollow else []

    @cached_property
    def _table(self) -> Table:
        shapes = [(k, shape) for k, parts in enumerate(self._objects.values()) for shape in parts]
        table = table_of(tuple(shapes))
        if self._field is None:
            return table
        names = list(self._objects)
        return with_field(table, self._field, names.index(MAPPED), names.index(UNMAPPED))


def require_scene(scene: Scene) -> None:
    if not isinstance(scene, Scene):
        raise InputError(f"the scene should be a `Scene`, as from `read_scene`, not {scene!r:.60}")
    _require_metres(tuple(scene._objects.items()))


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
