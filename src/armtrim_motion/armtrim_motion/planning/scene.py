"""The planning scene: the obstacles around the arm, and the objects that it holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim_motion.arguments import MAX_SIZE_M, as_poses, numbers
from armtrim_motion.geometry.field import DistanceField, FieldSource
from armtrim_motion.geometry.meshes import MAX_TRIANGLES
from armtrim_motion.geometry.shapes import Shape
from armtrim_motion.kernels.tables import Table
from armtrim_motion.planning.obstacles import append_field, bounding_box, shape_table

# A map appears among a scene's objects under these two names, which have no shapes.
MAPPED = "mapped obstacle"
UNMAPPED = "space outside the map"

MAX_SHAPES = 10_000
MAX_HELD = 16  # the limit on attached objects, and on the shapes in each

# A shape that is both this large and this far away was probably given in millimetres.
_SUSPECT_SIZE_M = 10.0
_SUSPECT_DISTANCE_M = 50.0


@dataclass(frozen=True, eq=False)
class AttachedObject:
    """An object that is attached to a link and moves with it.

    Attributes:
        spheres: Its centres and radii, (S, 4), in the link's frame.
        may_touch: The links against which it is not checked.
        shapes: What the spheres cover, in the link's frame. Without any, the spheres decide.
    """

    name: str
    link: str
    spheres: Array
    may_touch: frozenset[str]
    mass_kg: float = 0.0
    shapes: tuple[Shape, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Scene:
    """Named obstacles in the frame of the URDF's root link.

    Each `with_` method returns a new scene, in which the shape replaces any object of that name. A
    `pose` is a position, (3,), or a transform, (4, 4).

    Attributes:
        objects: The shapes of each obstacle, by its name.
        held: The objects that are attached to the arm.
        allowed_contacts: The pairs of a link's and an object's names that may touch.
        padding_m: A distance that is added to the planner's clearance.
        distance_field: The obstacles from a map, if there is one.
    """

    objects: Mapping[str, tuple[Shape, ...]] = field(default_factory=dict, repr=False)
    held: tuple[AttachedObject, ...] = field(default=(), repr=False)
    allowed_contacts: frozenset[frozenset[str]] = field(default=frozenset(), repr=False)
    padding_m: float = field(default=0.0, repr=False)
    distance_field: DistanceField | None = field(default=None, repr=False)

    def with_box(self, name: str, sides_m: ArrayLike, pose: ArrayLike) -> "Scene":
        """Return the scene with a box that is centred on `pose`."""
        return self._with_shape(name, Shape("box", _size(name, sides_m, 3), _pose(name, pose)))

    def with_cylinder(
        self, name: str, height_m: float, radius_m: float, pose: ArrayLike
    ) -> "Scene":
        """Return the scene with a cylinder that is centred on `pose`, with its axis along z."""
        size = _size(name, [height_m, radius_m], 2)
        return self._with_shape(name, Shape("cylinder", size, _pose(name, pose)))

    def with_sphere(self, name: str, radius_m: float, pose: ArrayLike) -> "Scene":
        """Return the scene with a sphere that is centred on `pose`."""
        size = _size(name, [radius_m], 1)
        return self._with_shape(name, Shape("sphere", size, _pose(name, pose)))

    def with_mesh(self, name: str, triangles_m: ArrayLike, pose: ArrayLike) -> "Scene":
        """Return the scene with a mesh of triangles, (N, 3 corners, 3).

        A mesh that is closed and faces outward is a solid.
        """
        corners = numbers(f"mesh of '{name}'", triangles_m)
        if corners.shape[1:] != (3, 3) or not 0 < len(corners) <= MAX_TRIANGLES:
            raise InputError(f"'{name}' should have the shape (1 to {MAX_TRIANGLES}, 3, 3)")
        _size(name, np.abs(corners).ravel(), corners.size)  # raises if any is out of range
        return self._with_shape(name, Shape("mesh", corners, _pose(name, pose)))

    def with_map(self, world: FieldSource) -> "Scene":
        """Return the scene with a `DistanceMap` as it is now, in place of any earlier map.

        The arm keeps within the map's workspace.
        """
        if not world.has_readings and world.geometry_channel is None:
            raise InputError("the map has no reading and no shape, so all of it would read as free")
        return self.with_field(world.distance_field())

    def with_field(self, distances: DistanceField) -> "Scene":
        """Return the scene with a map's distance field, in place of any earlier one."""
        objects = dict(self.objects)
        objects.setdefault(MAPPED, ())
        objects.setdefault(UNMAPPED, ())
        return replace(self, objects=objects, distance_field=distances)

    @property
    def warnings(self) -> list[str]:
        """The ways in which the scene may miss an obstacle, as sentences."""
        if self.distance_field is not None and self.distance_field.hollow:
            return [
                "The map has no shadows, or short ones: the inside of what it saw from one side "
                "may read as free."
            ]
        return []

    @cached_property
    def obstacle_table(self) -> Table:
        """The kernels' table of obstacles. Each row's owner is an index into `objects`."""
        shapes = []
        for owner, object_shapes in enumerate(self.objects.values()):
            shapes += [(owner, shape) for shape in object_shapes]
        table = shape_table(tuple(shapes))
        if self.distance_field is None:
            return table
        names = list(self.objects)
        return append_field(table, self.distance_field, names.index(MAPPED), names.index(UNMAPPED))

    def _with_shape(self, name: str, shape: Shape) -> "Scene":
        return replace(self, objects={**self.objects, name: (shape,)})


def require_scene(scene: Scene) -> None:
    """Raise an `InputError` unless this is a `Scene` whose obstacles seem to be in metres."""
    if not isinstance(scene, Scene):
        raise InputError(f"the scene should be a `Scene`, as from `read_scene`, not {scene!r:.60}")
    _require_metres(tuple(scene.objects.items()))


@lru_cache(maxsize=1)
def _require_metres(objects: tuple[tuple[str, tuple[Shape, ...]], ...]) -> None:
    """Refuse an obstacle in millimetres: it lies far off, and the arm would hit the real one."""
    for name, shapes in objects:
        for shape in shapes:
            if np.abs(shape.size).max() <= _SUSPECT_SIZE_M:
                continue
            lower, upper = bounding_box(shape)
            distance_m = np.linalg.norm(np.clip(0, lower, upper))
            if distance_m > _SUSPECT_DISTANCE_M:
                cause = f"'{name}' is {distance_m:.0f} m from the arm"
                raise InputError(f"{cause}: is it in millimetres?")


def _size(name: str, values: ArrayLike, count: int) -> Array:
    size = numbers(f"size of '{name}'", values)
    if size.shape != (count,) or not ((size >= 0) & (size <= MAX_SIZE_M)).all():
        raise InputError(f"'{name}' needs {count} sizes from 0 to {MAX_SIZE_M:g} m")
    return size


def _pose(name: str, values: ArrayLike) -> Array:
    pose = as_poses(name, values)
    if pose.ndim > 2:
        raise InputError(f"'{name}' should have one pose: a position, (3,), or a transform, (4, 4)")
    return pose
