"""Exact contact and distance between shapes, computed by the collision library coal."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array
from armtrim_motion.geometry.shapes import Shape, encloses, transformed

try:
    import coal
except ModuleNotFoundError:  # its name before Pinocchio 3.4
    import hppfcl as coal

# Between meshes, ruling out a contact within this margin is many times faster than finding the
# distance. With a much wider one, it can take half a second.
_QUICK_MARGIN_M = 0.005
_MESH_OVERLAP_M = 1e-3  # stands for the depth of a contact with a mesh, which has none


class Placed(NamedTuple):
    """Shapes that move together, and the pose of their frame, (3, 4) or (4, 4)."""

    shapes: Sequence[Shape]
    frame: Array


class _Solid(NamedTuple):
    """coal's form of a shape, with its pose and a ball around it in the shape's parent frame."""

    geometry: Any
    pose: pin.SE3
    centre: Array
    radius_m: float
    is_mesh: bool


_SOLIDS: WeakKeyDictionary[Shape, _Solid] = WeakKeyDictionary()


def touch(first: Placed, second: Placed, within_m: float = 0.0) -> bool:
    """Return whether two sets of shapes come within a small distance of each other."""
    for at_least_m, arguments, _ in _nearest_first(first, second):
        if at_least_m > within_m:
            return False
        if _free_distance(arguments, within_m) is None:
            return True
    return False


def gap(first: Placed, second: Placed, exact_within_m: float = 0.0) -> float:
    """Return a lower bound on the distance between two sets of shapes, negative if they overlap.

    It is the distance itself wherever that is less than `exact_within_m` and 5 mm more. A mesh
    counts as its surface alone: see `swallows`.
    """
    least_m = math.inf
    for at_least_m, arguments, has_mesh in _nearest_first(first, second):
        if at_least_m >= least_m:
            break
        distance_m = None
        if has_mesh and exact_within_m <= _QUICK_MARGIN_M:
            distance_m = _free_distance(arguments, exact_within_m + _QUICK_MARGIN_M)
        if distance_m is None:
            distance_m = coal.distance(*arguments, coal.DistanceRequest(), coal.DistanceResult())
        if has_mesh and distance_m <= 0:
            return -_MESH_OVERLAP_M
        least_m = min(least_m, max(distance_m, at_least_m))
    return least_m


def swallows(outer: Placed, inner: Placed) -> bool:
    """Return whether a closed mesh holds one of the other shapes, given that no surfaces meet."""
    points = []
    for shape in inner.shapes:
        own_point = shape.size[0, 0] if shape.kind == "mesh" else np.zeros(3)
        points.append(transformed(inner.frame @ shape.pose, own_point))
    local = (np.array(points) - outer.frame[:3, 3]) @ outer.frame[:3, :3]
    return any(encloses(shape, local).any() for shape in outer.shapes if shape.kind == "mesh")


def _free_distance(arguments: tuple, margin_m: float) -> float | None:
    """Return a lower bound on the distance of two solids, or None if they are within the margin."""
    request = coal.CollisionRequest()
    request.security_margin = margin_m
    request.enable_contact = False
    result = coal.CollisionResult()
    if coal.collide(*arguments, request, result):
        return None
    return max(margin_m, result.distance_lower_bound)


def _nearest_first(first: Placed, second: Placed) -> Iterator[tuple[float, tuple, bool]]:
    """Yield each pair of solids, in the order of the distance between the balls around them.

    An item is that distance, coal's four arguments, and whether either solid is a mesh.
    """
    first_frame = pin.SE3(first.frame[:3, :3].copy(), first.frame[:3, 3].copy())
    second_frame = pin.SE3(second.frame[:3, :3].copy(), second.frame[:3, 3].copy())
    relative = first_frame.actInv(second_frame)
    ones = [_solid(shape) for shape in first.shapes]
    pairs = []
    for shape in second.shapes:
        other = _solid(shape)
        centre = relative.act(other.centre)
        for one in ones:
            at_least_m = math.dist(one.centre, centre) - one.radius_m - other.radius_m
            pairs.append((at_least_m, one, other))
    for at_least_m, one, other in sorted(pairs, key=lambda pair: pair[0]):
        arguments = (one.geometry, one.pose, other.geometry, relative * other.pose)
        yield at_least_m, arguments, one.is_mesh or other.is_mesh


def _solid(shape: Shape) -> _Solid:
    """Return coal's form of a shape, which is built once and kept as long as the shape is."""
    if shape not in _SOLIDS:
        geometry = _geometry(shape)
        geometry.computeLocalAABB()
        pose = pin.SE3(shape.pose.copy())
        centre = pose.act(np.array(geometry.aabb_center))
        _SOLIDS[shape] = _Solid(geometry, pose, centre, geometry.aabb_radius, shape.kind == "mesh")
    return _SOLIDS[shape]


def _geometry(shape: Shape) -> Any:
    if shape.kind == "box":
        x, y, z = shape.size.tolist()
        return coal.Box(x, y, z)
    if shape.kind == "sphere":
        return coal.Sphere(float(shape.size[0]))
    if shape.kind == "cylinder":
        height, radius = shape.size.tolist()
        return coal.Cylinder(radius, height)
    count = len(shape.size)
    mesh = coal.BVHModelOBBRSS()
    mesh.beginModel(count, 3 * count)
    mesh.addVertices(shape.size.reshape(-1, 3))
    mesh.addTriangles(np.arange(3 * count).reshape(-1, 3))
    mesh.endModel()
    return mesh
