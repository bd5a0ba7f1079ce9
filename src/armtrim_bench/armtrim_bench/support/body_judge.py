"""Checks a body's poses with Pinocchio, and with coal on the maker's meshes.

It shares no code with armtrim's solvers.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pinocchio as pin
from lxml import etree

from armtrim.arrays import Array, Mask

PERMANENT_CONTACT = 2 / 3  # Links that touch in a larger fraction of random poses cannot part.
ROUNDING = 1e-9  # A limit may be passed by this much.


@dataclass(frozen=True)
class _DrivenJoint:
    """One of Pinocchio's joints, at the angle `multiplier * angles[source] + offset`."""

    joint: pin.JointModel
    source: int
    multiplier: float = 1.0
    offset: float = 0.0


class Judge:
    """An independent check of a robot's limits, self-collisions and forward kinematics.

    A pose has a number for each of `joints`, after a position and a quaternion if the base is
    floating. A configuration is Pinocchio's q, which also has the mimic joints, and has a cosine
    and a sine for each continuous joint.

    Attributes:
        model: Pinocchio's model.
        base_size: How many of a pose's numbers belong to the base: 7 or 0.
        lower: The joints' lower limits, which are infinite for continuous joints.
        upper: Their upper limits.
    """

    def __init__(
        self, urdf: Path, srdf: Path | None, joints: Sequence[str], floating: bool
    ) -> None:
        if floating:
            model = pin.buildModelFromUrdf(str(urdf), pin.JointModelFreeFlyer())
        else:
            model = pin.buildModelFromUrdf(str(urdf))
        self.model = model
        self.base_size = 7 if floating else 0
        self._data = model.createData()
        self._joints = [model.joints[model.getJointId(name)] for name in joints]

        self._driven = [_DrivenJoint(joint, index) for index, joint in enumerate(self._joints)]
        for mimic in _read_mimics(urdf, model, joints):
            # Descriptions give a mimic joint any range, and pink would find it outside.
            model.lowerPositionLimit[mimic.joint.idx_q] = -2 * np.pi
            model.upperPositionLimit[mimic.joint.idx_q] = 2 * np.pi
            self._driven.append(mimic)

        continuous = np.array([joint.nq == 2 for joint in self._joints])
        q_indices = [joint.idx_q for joint in self._joints]
        self.lower = np.where(continuous, -np.inf, model.lowerPositionLimit[q_indices])
        self.upper = np.where(continuous, np.inf, model.upperPositionLimit[q_indices])
        self._max_speed = model.velocityLimit[[joint.idx_v for joint in self._joints]]

        self._geometry = _read_geometry(urdf, srdf, model)
        self._geometry_data = pin.GeometryData(self._geometry)

    def ignore_permanent_contacts(self, poses: Array) -> None:
        """Stop checking the pairs of links whose meshes touch in most of these poses."""
        shapes = self._geometry.geometryObjects
        # A link may have several shapes, so several pairs of shapes may stand for one of links.
        link_pairs = [
            frozenset([shapes[pair.first].parentFrame, shapes[pair.second].parentFrame])
            for pair in self._geometry.collisionPairs
        ]
        contacts: Counter[frozenset] = Counter()
        for q in self.configurations(poses):
            self._collides(q, stop_at_first=False)
            results = zip(link_pairs, self._geometry_data.collisionResults, strict=True)
            contacts.update({links for links, result in results if result.isCollision()})
        for index, links in enumerate(link_pairs):
            if contacts[links] > PERMANENT_CONTACT * len(poses):
                self._geometry_data.deactivateCollisionPair(index)

    def configurations(self, poses: Array) -> Array:
        """Convert poses to Pinocchio's configurations."""
        q = np.zeros((len(poses), self.model.nq))
        q[:, : self.base_size] = poses[:, : self.base_size]
        angles = poses[:, self.base_size :]
        for driven in self._driven:
            angle = driven.multiplier * angles[:, driven.source] + driven.offset
            index = driven.joint.idx_q
            if driven.joint.nq == 1:
                q[:, index] = angle
            else:
                q[:, index] = np.cos(angle)
                q[:, index + 1] = np.sin(angle)
        return q

    def poses(self, q: Array) -> Array:
        """Convert the configurations of a motion to poses, with continuous joints unwrapped."""
        columns = [q[:, : self.base_size]]
        for joint in self._joints:
            index = joint.idx_q
            if joint.nq == 1:
                columns.append(q[:, index])
            else:
                columns.append(np.unwrap(np.arctan2(q[:, index + 1], q[:, index])))
        return np.column_stack(columns)

    def placements(self, poses: Array, frames: Sequence[str]) -> Array:
        """Return the world transform of each named frame in each pose, (T, frames, 4, 4)."""
        # If a joint and a link have one name, the link's frame is the later one, and wins.
        ids_by_name = {frame.name: index for index, frame in enumerate(self.model.frames)}
        frame_ids = [ids_by_name[name] for name in frames]
        data = self.model.createData()  # The model may have been given more frames.
        transforms = []
        for q in self.configurations(poses):
            pin.framesForwardKinematics(self.model, data, q)
            transforms.append([data.oMf[frame_id].homogeneous for frame_id in frame_ids])
        return np.reshape(transforms, (len(poses), len(frames), 4, 4))

    def in_range(self, poses: Array) -> Mask:
        """Return whether each pose is within the position limits."""
        angles = poses[:, self.base_size :]
        return np.maximum(self.lower - angles, angles - self.upper).max(axis=1) <= ROUNDING

    def free(self, poses: Array) -> Mask:
        """Return whether each pose is free of self-collision."""
        collides = [self._collides(q, stop_at_first=True) for q in self.configurations(poses)]
        return ~np.array(collides, bool)

    def motion(self, poses: Array, step_s: float) -> dict[str, Mask]:
        """Return, for each constraint, whether each pose and the way to the next one meet it."""
        steps = np.diff(poses, axis=0, append=poses[-1:])
        steps[:, : self.base_size] = 0.0  # The base has no limit, and no part in a self-collision.
        joint_steps = np.abs(steps[:, self.base_size :])
        return {
            "position": self.in_range(poses),
            "speed": (joint_steps <= self._max_speed * step_s + ROUNDING).all(axis=1),
            "collision": self.free(poses) & self.free(poses + steps / 2),
        }

    def _collides(self, q: Array, stop_at_first: bool) -> bool:
        return pin.computeCollisions(
            self.model, self._data, self._geometry, self._geometry_data, q, stop_at_first
        )


def _read_mimics(urdf: Path, model: pin.Model, joints: Sequence[str]) -> list[_DrivenJoint]:
    """Return the URDF's movable mimic joints, each of which follows one of `joints`."""
    mimics = []
    for tag in etree.parse(urdf).iterfind("joint/mimic"):
        joint_tag = tag.getparent()
        if joint_tag.get("type") != "fixed":
            mimic = _DrivenJoint(
                joint=model.joints[model.getJointId(joint_tag.get("name"))],
                source=joints.index(tag.get("joint")),
                multiplier=float(tag.get("multiplier", 1)),
                offset=float(tag.get("offset", 0)),
            )
            mimics.append(mimic)
    return mimics


def _read_geometry(urdf: Path, srdf: Path | None, model: pin.Model) -> pin.GeometryModel:
    """Load the collision shapes, and pair all but neighbours and those that the SRDF disables."""
    folders = [str(folder) for folder in urdf.parents]
    geometry = pin.buildGeomFromUrdf(model, str(urdf), pin.COLLISION, package_dirs=folders)
    joint_ids = [shape.parentJoint for shape in geometry.geometryObjects]
    for first, second in combinations(range(len(joint_ids)), 2):
        earlier, later = sorted([joint_ids[first], joint_ids[second]])
        if earlier != later and model.parents[later] != earlier:
            geometry.addCollisionPair(pin.CollisionPair(first, second))
    if srdf:
        pin.removeCollisionPairs(model, geometry, str(srdf))
    return geometry
