"""Solids and meshes, of a robot's links or of its scene."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array, Mask
from armtrim.errors import InputError
from armtrim.files import MEGABYTE, read_bytes
from armtrim.robot.robot import Robot
from armtrim_motion.arguments import MAX_SIZE_M

MAX_MESH_BYTES = 64 * MEGABYTE
MAX_TRIANGLES = 200_000
_SIDES = 24
_FORMATS = (".stl", ".obj", ".dae")
_TEXT_STL = re.compile(rb"[^\0]{0,1000}outer loop")


@dataclass(frozen=True, eq=False)
class Shape:
    """`size` is a box's three sides, a cylinder's height along z and radius, a sphere's radius,
    or a mesh's triangles, (N, 3, 3)."""

    kind: Literal["box", "cylinder", "sphere", "mesh"]
    size: Array
    pose: Array  # (4, 4)

    def moved(self, pose: Array) -> "Shape":
        return replace(self, pose=pose @ self.pose)


def transformed(pose: Array, points: Array) -> Array:
    return points @ pose[:3, :3].T + pose[:3, 3]


def pose_from(position: Array, quaternion: Array) -> Array:
    """The quaternion is x, y, z, w."""
    length = np.linalg.norm(quaternion)
    if not abs(length - 1) < 0.02:
        raise InputError(f"the quaternion has length {length:.3g}; it should be 1")
    return pin.XYZQUATToSE3(np.r_[position, quaternion / length]).homogeneous


def triangles_of(shape: Shape) -> Array:
    """(N, 3, 3), facing outward, of a mesh or of a prism around a box or a cylinder."""
    if shape.kind == "mesh":
        return transformed(shape.pose, shape.size)
    if shape.kind == "box":
        ring = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) * shape.size[:2] / 2
        height = shape.size[2]
    else:
        angles, height = np.arange(_SIDES) * 2 * np.pi / _SIDES, shape.size[0]
        ring = np.c_[np.cos(angles), np.sin(angles)] * shape.size[1] / np.cos(np.pi / _SIDES)
    low, high = (np.c_[ring, np.full(len(ring), z)] for z in (-height / 2, height / 2))
    next_low, next_high, axis = np.roll(low, -1, axis=0), np.roll(high, -1, axis=0), [0, 0, 1]
    faces = (
        (low, next_low, next_high),
        (low, next_high, high),
        (high, next_high, high * axis),
        (next_low, low, low * axis),
    )
    return transformed(shape.pose, np.concatenate([np.stack(face, axis=1) for face in faces]))


def encloses(mesh: Shape, points: Array) -> Mask:
    """(N, 3) -> (N,), by the winding number: an open mesh, or a room's walls, enclose nothing."""
    local, inside = (points - mesh.pose[:3, 3]) @ mesh.pose[:3, :3], np.zeros(len(points), bool)
    within = (mesh.size.min(axis=(0, 1)) < local) & (local < mesh.size.max(axis=(0, 1)))
    for row in np.flatnonzero(within.all(axis=1)):
        rays = mesh.size - local[row]
        rays /= np.sqrt(np.einsum("tci,tci->tc", rays, rays) + 1e-30)[..., None]
        volume = np.einsum("ti,ti->t", rays[:, 0], np.cross(rays[:, 1], rays[:, 2]))
        angles = np.arctan2(volume, 1 + np.einsum("tci,tci->t", rays, np.roll(rays, 1, axis=1)))
        inside[row] = angles.sum() > 0.999 * 2 * np.pi
    return inside


def import_coal() -> Any:
    try:
        import coal
    except ModuleNotFoundError:  # its name before Pinocchio 3.4
        import hppfcl as coal
    return coal


def read_mesh(resource: str, scale: Array, near: Path) -> Array:
    """The triangles in an STL, OBJ or DAE file, named as the file `near` names it."""
    path = near.parent / resource.removeprefix("file://")
    if resource.startswith("package://"):
        from armtrim.robot.xacro_file import find_package

        package, _, rest = resource.removeprefix("package://").partition("/")
        path = Path(find_package(package, near), rest)
    if not os.path.isfile(path):  # noqa: PTH113 (never raises)
        hint = ": source its package's workspace" * resource.startswith("package://")
        raise InputError(f"the mesh '{resource:.200}' is not found{hint}")
    if path.suffix.lower() not in _FORMATS:  # the loader knows more, but a cut PLY file crashes it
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
    corners = [(face[0], face[1], face[2]) for face in map(mesh.tri_indices, range(mesh.num_tris))]
    triangles = np.array(mesh.vertices())[np.array(corners)] * scale
    if not np.abs(triangles).max() <= MAX_SIZE_M:
        raise InputError(f"{path} has a vertex beyond {MAX_SIZE_M:g} m, or one that is no number")
    return triangles


# MERGED: Forward kinematics at one pose.


def body_frames(robot: Robot, position: Array) -> Array:
    """(bodies + 1, 4, 4), in the root link's frame. The planner's kernels would need compiling."""
    frames = np.tile(np.eye(4), (len(robot.bodies) + 1, 1, 1))  # the world's is the last
    for row, body in enumerate(robot.bodies):
        travel, motion = body.axis * (body.ratio * position[body.driver] + body.offset), np.eye(4)
        if body.prismatic:
            motion[:3, 3] = travel
        else:
            motion[:3, :3] = pin.exp3(travel)
        frames[row] = frames[body.parent] @ body.placement @ motion
    return frames


def link_poses(robot: Robot, position: Array) -> dict[str, Array]:
    frames = body_frames(robot, position)
    return {link.name: frames[link.body] @ link.placement for link in robot.links}
