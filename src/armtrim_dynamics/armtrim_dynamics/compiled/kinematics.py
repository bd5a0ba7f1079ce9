"""Poses and Jacobians of one sample, on arrays of traced scalars."""

from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.robot.tree import Link
from armtrim_dynamics.compiled.graph import Symbols, reciprocal, sin_cos
from armtrim_dynamics.tree import BASE, Tree, motion_subspace, skew

_ROUNDING = 1e-15  # Entries below this, such as cos(pi / 2) and sin(pi), count as zero.


@dataclass(frozen=True, eq=False)
class JointTransform:
    """A body's frame in its parent's.

    Its rotation is `mounting @ rotation`: the URDF's fixed one, and then the joint's own. The two
    are kept apart because two sparse rotations cost less than their dense product.
    """

    mounting: Array
    rotation: Symbols
    origin: Symbols

    def to_parent(self, vector: Symbols) -> Symbols:
        """Rotate a vector from the body's axes into its parent's."""
        return self.mounting @ (self.rotation @ vector)

    def to_child(self, vector: Symbols) -> Symbols:
        """Rotate a vector from the parent's axes into the body's."""
        return self.rotation.T @ (self.mounting.T @ vector)

    def wrench_to_parent(self, wrench: Symbols) -> Symbols:
        """Express a wrench, or several as columns, in the parent's frame."""
        force = self.to_parent(wrench[:3])
        return np.concatenate([force, self.to_parent(wrench[3:]) + skew(self.origin) @ force])

    def twist_to_child(self, twist: Symbols) -> Symbols:
        """Express a twist of the parent's frame in the body's."""
        linear = twist[:3] - skew(self.origin) @ twist[3:]
        return np.concatenate([self.to_child(linear), self.to_child(twist[3:])])


def joint_transforms(tree: Tree, q: Symbols) -> list[JointTransform]:
    """Return each body's frame in its parent's, at the positions q."""
    joints = []
    for body in tree.bodies:
        position = body.ratio * q[tree.base_nq + body.driver] + body.offset
        placement = np.where(np.abs(body.placement) < _ROUNDING, 0.0, body.placement)
        mounting = placement[:3, :3]
        origin = placement[:3, 3]
        if body.prismatic:
            rotation = np.eye(3)
            origin = origin + mounting @ body.axis * position
        else:
            along_axis = np.outer(body.axis, body.axis)
            sin, cos = sin_cos(position)
            rotation = along_axis + (np.eye(3) - along_axis) * cos + skew(body.axis) * sin
        joints.append(JointTransform(mounting, rotation, origin))
    return joints


def base_rotation(tree: Tree, q: Symbols) -> Symbols:
    """Return the base's rotation in the world. Its quaternion need not have unit length."""
    if not tree.floating:
        return np.eye(3)
    vector = skew(q[3:6])
    unscaled = vector * q[6] + vector @ vector
    squared_length = sum(q[3:7] * q[3:7])
    return np.eye(3) + unscaled * (2 * reciprocal(squared_length))


def poses(tree: Tree, q: Symbols, *, links: tuple[str, ...]) -> Symbols:
    """Return the links' poses in the world, (links, 4, 4)."""
    body_poses = _body_poses(tree, q)
    chosen = [tree.links[name] for name in links]
    return np.array([body_poses[link.body] @ link.placement for link in chosen])


def jacobians(tree: Tree, q: Symbols, *, links: tuple[str, ...]) -> Symbols:
    """Return the links' Jacobians in the world's axes, (links, 6, nv)."""
    body_poses = _body_poses(tree, q)
    return np.array([_jacobian(tree, body_poses, tree.links[name]) for name in links])


def _jacobian(tree: Tree, body_poses: dict[int, Symbols], link: Link) -> Symbols:
    jacobian = np.zeros((6, tree.nv), object)
    point = (body_poses[link.body] @ link.placement[:, 3])[:3]

    def add_twist(column: int, pose: Symbols, twist: Array) -> None:
        rotation = pose[:3, :3]
        origin = pose[:3, 3]
        angular = rotation @ twist[3:]
        jacobian[:3, column] += rotation @ twist[:3] + skew(angular) @ (point - origin)
        jacobian[3:, column] += angular

    for column in range(tree.base_nv):
        add_twist(column, body_poses[BASE], np.eye(6)[column])
    for index in tree.ancestry(link.body):
        body = tree.bodies[index]
        add_twist(tree.base_nv + body.driver, body_poses[index], body.ratio * motion_subspace(body))
    return jacobian


def _body_poses(tree: Tree, q: Symbols) -> dict[int, Symbols]:
    """Return the pose in the world of the base and of each body, by index."""
    base_origin = q[:3] if tree.floating else np.zeros(3)
    body_poses = {BASE: _homogeneous(base_rotation(tree, q), base_origin)}
    for index, joint in enumerate(joint_transforms(tree, q)):
        parent = body_poses[tree.bodies[index].parent]
        mounted = parent @ _homogeneous(joint.mounting, joint.origin)
        body_poses[index] = mounted @ _homogeneous(joint.rotation, np.zeros(3))
    return body_poses


def _homogeneous(rotation: Symbols, origin: Symbols) -> Symbols:
    return np.vstack([np.column_stack([rotation, origin]), [0.0, 0.0, 0.0, 1.0]])
