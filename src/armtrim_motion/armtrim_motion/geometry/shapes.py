"""The solids and meshes of a robot's links or of its scene, and the poses that place them."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array, Mask
from armtrim.errors import InputError
from armtrim.robot.robot import Robot
from armtrim_motion.arguments import MAX_SIZE_M

_CYLINDER_SIDES = 24


@dataclass(frozen=True, eq=False)
class Shape:
    """A primitive or a triangle mesh, at a pose.

    Attributes:
        size: In metres: a box's three sides, a cylinder's height along z and its radius, a
            sphere's radius, or a mesh's triangles, (N, 3, 3).
        pose: The transform, (4, 4), from the shape's own frame. A primitive is centred on it.
    """

    kind: Literal["box", "cylinder", "sphere", "mesh"]
    size: Array
    pose: Array

    def moved(self, pose: Array) -> "Shape":
        """Return the same shape, with `pose` applied on top of its own."""
        return replace(self, pose=pose @ self.pose)


def balls(spheres: Array) -> list[Shape]:
    """Return centres and radii, (S, 4), as shapes."""
    poses = np.tile(np.eye(4), (len(spheres), 1, 1))
    poses[:, :3, 3] = spheres[:, :3]
    return [Shape("sphere", sphere[3:], pose) for sphere, pose in zip(spheres, poses, strict=True)]


def transformed(pose: Array, points: Array) -> Array:
    """Apply a transform, (4, 4), to points, (..., 3)."""
    return points @ pose[:3, :3].T + pose[:3, 3]


def pose_from(position: Array, quaternion: Array) -> Array:
    """Return the transform, (4, 4), for a position and a unit quaternion (x, y, z, w)."""
    length = np.linalg.norm(quaternion)
    if not abs(length - 1) < 0.02:
        raise InputError(f"the quaternion has length {length:.3g}; it should be 1")
    return pin.XYZQUATToSE3(np.concatenate([position, quaternion / length])).homogeneous


def plane_shape(coefficients: Array) -> Shape:
    """Return the plane a x + b y + c z + d = 0, as a sheet that is too wide to get around."""
    normal = coefficients[:3]
    offset = coefficients[3]
    length = np.linalg.norm(normal)
    if not MAX_SIZE_M * length > abs(offset):
        raise InputError("the plane has no normal")
    _, _, axes = np.linalg.svd([normal])  # the first row lies along the normal
    pose = np.eye(4)
    pose[:3, :3] = np.column_stack([axes[1], np.cross(axes[0], axes[1]), axes[0]])
    pose[:3, 3] = -offset * normal / length**2
    return Shape("box", np.array([MAX_SIZE_M, MAX_SIZE_M, 0.0]), pose)


def triangles_of(shape: Shape) -> Array:
    """Return the outward-facing triangles, (N, 3, 3), of a mesh, a box or a cylinder.

    A cylinder becomes a prism that encloses it.
    """
    if shape.kind == "mesh":
        triangles = shape.size
    elif shape.kind == "box":
        outline = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) * shape.size[:2] / 2
        triangles = _prism(outline, shape.size[2])
    else:
        height, radius = shape.size
        angles = np.arange(_CYLINDER_SIDES) * 2 * np.pi / _CYLINDER_SIDES
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        triangles = _prism(circle * radius / np.cos(np.pi / _CYLINDER_SIDES), height)
    return transformed(shape.pose, triangles)


def _prism(outline: Array, height: float) -> Array:
    """Return the triangles of an anticlockwise polygon, (K, 2), extruded along z."""
    bottom = np.column_stack([outline, np.full(len(outline), -height / 2)])
    top = np.column_stack([outline, np.full(len(outline), height / 2)])
    next_bottom = np.roll(bottom, -1, axis=0)
    next_top = np.roll(top, -1, axis=0)
    onto_axis = [0, 0, 1]
    return np.concatenate(
        [
            np.stack([bottom, next_bottom, next_top], axis=1),
            np.stack([bottom, next_top, top], axis=1),
            np.stack([top, next_top, top * onto_axis], axis=1),
            np.stack([next_bottom, bottom, bottom * onto_axis], axis=1),
        ]
    )


def encloses(mesh: Shape, points: Array) -> Mask:
    """Return which points, (N, 3), are inside a mesh, by their winding number.

    An open mesh encloses nothing, and neither does one that faces inward, like a room's walls.
    """
    local = (points - mesh.pose[:3, 3]) @ mesh.pose[:3, :3]
    in_bounding_box = (mesh.size.min(axis=(0, 1)) < local) & (local < mesh.size.max(axis=(0, 1)))
    inside = np.zeros(len(points), bool)
    for row in np.flatnonzero(in_bounding_box.all(axis=1)):
        # The formula of Van Oosterom and Strackee gives half of each triangle's solid angle.
        rays = mesh.size - local[row]
        rays /= np.sqrt(np.einsum("tci,tci->tc", rays, rays) + 1e-30)[..., None]
        triple_product = np.einsum("ti,ti->t", rays[:, 0], np.cross(rays[:, 1], rays[:, 2]))
        cosines = np.einsum("tci,tci->t", rays, np.roll(rays, 1, axis=1))
        half_angles = np.arctan2(triple_product, 1 + cosines)
        inside[row] = half_angles.sum() > 0.999 * 2 * np.pi
    return inside


def body_frames(robot: Robot, position: Array) -> Array:
    """Return each body's pose in the root link's frame at joint positions, (..., n).

    The result is (..., bodies + 1, 4, 4), with the world's last. Unlike the forward kinematics of
    the planner's kernels, this needs no compiling.
    """
    batch = position.shape[:-1]
    frames = np.tile(np.eye(4), (*batch, len(robot.bodies) + 1, 1, 1))
    for row, body in enumerate(robot.bodies):
        amount = (body.ratio * position[..., body.driver] + body.offset)[..., None]
        motion = np.tile(np.eye(4), (*batch, 1, 1))
        if body.prismatic:
            motion[..., :3, 3] = amount * body.axis
        else:
            skew = pin.skew(np.array(body.axis))
            angle = amount[..., None]
            motion[..., :3, :3] += np.sin(angle) * skew + (1 - np.cos(angle)) * (skew @ skew)
        frames[..., row, :, :] = frames[..., body.parent, :, :] @ body.placement @ motion
    return frames


def link_poses(robot: Robot, position: Array) -> dict[str, Array]:
    """Return each link's pose, (4, 4), in the root link's frame, by its name."""
    frames = body_frames(robot, position)
    return {link.name: frames[link.body] @ link.placement for link in robot.links}
