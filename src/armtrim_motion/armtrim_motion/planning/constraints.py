"""What a motion must keep to on its way, beyond the arm's limits and the obstacles.

A constraint on a link's pose gives it a few coordinates, and allows a convex set of them. So if
the coordinates change linearly between two allowed poses, all the poses between are allowed too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from armtrim.arrays import Array, Mask
from armtrim.errors import InputError, suggestion
from armtrim.limits import JointLimits
from armtrim_motion.arguments import as_poses, numbers, one_or_each, require_number
from armtrim_motion.geometry.shapes import Shape
from armtrim_motion.planning.collision_model import CollisionModel
from armtrim_motion.planning.limits import narrowed
from armtrim_motion.planning.plan import CONSTRAINT_BROKEN, PlanningError

HOLD_RAD = 0.005  # about each axis, which is less than 0.01 rad in all
_FREE_RAD = 3.14  # MoveIt's users write this tolerance for an axis that is free
_SLACK = 1e-4  # in metres or radians: the precision of inverse kinematics and of a spline


@dataclass(frozen=True, eq=False)
class HeldOrientation:
    """Keeps a link near one orientation, like MoveIt's OrientationConstraint.

    Attributes:
        rotation: The orientation, (3, 3), in the root link's frame. None is the one at the start.
        tolerance_rad: One angle, or one for each of x, y and z. From 3.14 on, an axis is free.
        vector_axes: By default the error is three intrinsic x-y-z Euler angles. With these axes,
            (3, 3), it is the components of a rotation vector along them.
    """

    link: str
    rotation: ArrayLike | None = None
    tolerance_rad: ArrayLike = HOLD_RAD
    vector_axes: Array | None = None

    def starting_at(self, pose: Array, up: Array) -> "HeldOrientation":
        """Return the checked constraint, for a motion whose link starts at this pose."""
        if self.rotation is not None:
            rotation = numbers("rotation", self.rotation)
            if rotation.shape != (3, 3):
                raise InputError(f"the rotation has the shape {rotation.shape}; expected (3, 3)")
            pose = np.eye(4)
            pose[:3, :3] = rotation
        tolerance_rad = one_or_each("tolerance", self.tolerance_rad, 0, np.inf, 3) + np.zeros(3)
        rotation = as_poses(self.link, pose)[:3, :3]
        return replace(self, rotation=rotation, tolerance_rad=tolerance_rad)

    def coordinates(self, poses: Array) -> Array:
        """Return the error about the axes that are not free, (..., k), at poses, (..., 4, 4)."""
        rotation = np.asarray(self.rotation)
        if self.vector_axes is None:
            error = rotation.T @ poses[..., :3, :3]
            about_x = np.arctan2(-error[..., 1, 2], error[..., 2, 2])
            about_y = np.arcsin(np.clip(error[..., 0, 2], -1, 1))
            about_z = np.arctan2(-error[..., 0, 1], error[..., 0, 0])
            angles = np.stack([about_x, about_y, about_z], axis=-1)
        else:
            errors = (poses[..., :3, :3] @ rotation.T).reshape(-1, 3, 3)
            vectors = Rotation.from_matrix(errors).as_rotvec() @ self.vector_axes
            angles = vectors.reshape(*poses.shape[:-2], 3)
        return angles[..., np.asarray(self.tolerance_rad) < _FREE_RAD]

    def nearest_allowed(self, coordinates: Array) -> Array:
        """Return the allowed coordinates that are nearest to these."""
        tolerance_rad = np.asarray(self.tolerance_rad)
        held_rad = tolerance_rad[tolerance_rad < _FREE_RAD]
        return np.clip(coordinates, -held_rad, held_rad)


@dataclass(frozen=True, eq=False)
class Upright:
    """Keeps a link from tilting, as for a full cup. It may turn about the vertical.

    Attributes:
        tolerance_rad: How far it may tilt from how it is at the start.
    """

    link: str
    tolerance_rad: float = HOLD_RAD

    def starting_at(self, pose: Array, up: Array) -> "_Tilt":
        """Return the checked constraint, for a motion whose link starts at this pose."""
        tolerance_rad = require_number("tolerance", self.tolerance_rad, 0, np.pi / 2)
        _, _, axes = np.linalg.svd([up])  # the last two rows are horizontal
        return _Tilt(self.link, tolerance_rad, pose[:3, :3].T @ up, up, axes[1:])


@dataclass(frozen=True, eq=False)
class _Tilt:
    """An `Upright` constraint, as a bound on the stereographic projection of the link's up."""

    link: str
    tolerance_rad: float
    up_in_link: Array
    up: Array
    horizontal: Array

    def coordinates(self, poses: Array) -> Array:
        direction = poses[..., :3, :3] @ self.up_in_link
        return 2 * direction @ self.horizontal.T / (1 + 1e-9 + direction @ self.up)[..., None]

    def nearest_allowed(self, coordinates: Array) -> Array:
        return _within_radius(coordinates, 2 * np.tan(self.tolerance_rad / 2))


@dataclass(frozen=True, eq=False)
class Region:
    """Keeps a point of a link inside a solid, like MoveIt's PositionConstraint.

    Attributes:
        shape: A box, a cylinder or a sphere, in the root link's frame.
        offset_m: The point, (3,), in the link's frame.
    """

    link: str
    shape: Shape
    offset_m: ArrayLike = (0.0, 0.0, 0.0)

    def starting_at(self, pose: Array, up: Array) -> "Region":
        """Return the constraint, which does not depend on the start."""
        return self

    def coordinates(self, poses: Array) -> Array:
        """Return the point in the solid's own frame, (..., 3), at poses, (..., 4, 4)."""
        point = poses[..., :3, :3] @ np.asarray(self.offset_m) + poses[..., :3, 3]
        return (point - self.shape.pose[:3, 3]) @ self.shape.pose[:3, :3]

    def nearest_allowed(self, coordinates: Array) -> Array:
        """Return the point of the solid that is nearest to each of these."""
        size = self.shape.size
        if self.shape.kind == "box":
            return np.clip(coordinates, -size / 2, size / 2)
        if self.shape.kind == "sphere":
            return _within_radius(coordinates, size[0])
        height = np.clip(coordinates[..., 2:], -size[0] / 2, size[0] / 2)
        return np.concatenate([_within_radius(coordinates[..., :2], size[1]), height], axis=-1)


@dataclass(frozen=True)
class JointRange:
    """Keeps a joint between two positions, like MoveIt's JointConstraint."""

    joint: str
    lower: float
    upper: float


@dataclass(frozen=True)
class SpeedLimit:
    """Keeps the origin of a link at or below a speed."""

    link: str
    speed_m_s: float


Constraint: TypeAlias = HeldOrientation | Upright | Region | JointRange | SpeedLimit
# The constraints that users name in a command or a parameter, where they apply to the tool.
HOLDS = {"orientation": HeldOrientation, "upright": Upright}


class PathConstraints:
    """The constraints on one motion, once they have been checked against the arm and its start.

    Attributes:
        limits: The arm's limits, within the joint ranges.
        max_speeds_m_s: The speed limits, by link.
        on_poses: The constraints on links' poses.
    """

    def __init__(
        self, arm: CollisionModel, constraints: Sequence[Constraint], start: Array
    ) -> None:
        self._arm = arm
        self.limits: JointLimits = arm.limits
        self.max_speeds_m_s: dict[str, float] = {}
        self.on_poses: list[HeldOrientation | _Tilt | Region] = []
        if not isinstance(constraints, Sequence):
            raise InputError(f"the constraints should be a list, not {constraints!r:.60}")
        for constraint in constraints:
            self._add(constraint, start)
        if self.on_poses:
            self.require_met(start[None], "the start")

    def coordinates(self, position: Array) -> Array:
        """Return the coordinates of all the constraints on poses, (..., k), at poses, (..., n)."""
        blocks = [it.coordinates(self._arm.link_poses(it.link, position)) for it in self.on_poses]
        return np.concatenate(blocks, axis=-1)

    def nearest_allowed(self, position: Array) -> Array:
        """Return the allowed coordinates, (..., k), that are nearest to those at these poses."""
        blocks = []
        for constraint in self.on_poses:
            coordinates = constraint.coordinates(self._arm.link_poses(constraint.link, position))
            blocks.append(constraint.nearest_allowed(coordinates))
        return np.concatenate(blocks, axis=-1)

    def are_met(self, position: Array) -> Mask:
        """Return which of the poses, (T, n), meet every constraint on the links' poses."""
        if not self.on_poses:
            return np.ones(len(position), bool)
        excess = self.coordinates(position) - self.nearest_allowed(position)
        return np.abs(excess).max(axis=1, initial=0.0) <= _SLACK

    def require_met(self, position: Array, what: str) -> None:
        """Raise a `PlanningError` unless all of the poses, (T, n), meet those constraints."""
        for constraint in self.on_poses:
            poses = self._arm.link_poses(constraint.link, position)
            coordinates = constraint.coordinates(poses)
            excess = np.abs(coordinates - constraint.nearest_allowed(coordinates))
            if excess.max(initial=0.0) > _SLACK:
                is_region = isinstance(constraint, Region)
                allowed = (
                    "m outside its region" if is_region else "rad past its orientation's limit"
                )
                detail = f"{what} has {constraint.link} {excess.max():.3g} {allowed}"
                place = poses[excess.max(axis=1).argmax(), :3, 3]
                raise PlanningError(CONSTRAINT_BROKEN, detail, place)

    def _add(self, constraint: Constraint, start: Array) -> None:
        arm = self._arm
        if isinstance(constraint, JointRange):
            self._add_range(constraint, start)
        elif isinstance(constraint, SpeedLimit):
            arm.tree.locate(constraint.link)
            speed_m_s = require_number("tool speed", constraint.speed_m_s, 1e-4, np.inf)
            earlier_m_s = self.max_speeds_m_s.get(constraint.link, np.inf)
            self.max_speeds_m_s[constraint.link] = min(speed_m_s, earlier_m_s)
        elif isinstance(constraint, HeldOrientation | Upright | Region):
            gravity = np.array(arm.robot.profile.gravity)
            up = -gravity / np.linalg.norm(gravity) if gravity.any() else np.array([0.0, 0.0, 1.0])
            pose = arm.link_poses(constraint.link, start)
            self.on_poses.append(constraint.starting_at(pose, up))
        else:
            raise InputError(f"{constraint!r:.60} is not a constraint, such as `HeldOrientation`")

    def _add_range(self, constraint: JointRange, start: Array) -> None:
        joints = self._arm.robot.joints
        if constraint.joint not in joints:
            hint = suggestion(str(constraint.joint), joints)
            raise InputError(f"unknown joint '{constraint.joint}'; {hint}")
        j = joints.index(constraint.joint)
        lower = np.full(len(joints), -np.inf)
        upper = np.full(len(joints), np.inf)
        lower[j] = require_number("range's lower end", constraint.lower, -1e6, 1e6)
        upper[j] = require_number("range's upper end", constraint.upper, lower[j], 1e6)
        if self.limits.continuous[j]:
            turns = np.round((start[j] - (lower[j] + upper[j]) / 2) / (2 * np.pi))
            lower += 2 * np.pi * turns
            upper += 2 * np.pi * turns
        if not lower[j] - _SLACK <= start[j] <= upper[j] + _SLACK:
            detail = f"the start has {constraint.joint} at {start[j]:.4g}, outside its range"
            raise PlanningError(CONSTRAINT_BROKEN, f"{detail} of {lower[j]:.4g} to {upper[j]:.4g}")
        self.limits = narrowed(self.limits, lower, upper)


def _within_radius(points: Array, radius: float) -> Array:
    lengths = np.linalg.norm(points, axis=-1, keepdims=True)
    return points * np.minimum(radius / np.maximum(lengths, 1e-300), 1.0)
