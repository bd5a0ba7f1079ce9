"""Judges a body's poses with Pinocchio, and coal on the maker's meshes. None of it is armtrim's."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import pinocchio as pin
from lxml import etree

from armtrim.arrays import Array, Mask

TRIALS, MOSTLY = 60, 2 / 3


class Judge:
    """A pose has a number for each of `joints`, after seven for a floating base."""

    def __init__(
        self, urdf: Path, srdf: Path | None, joints: Sequence[str], floating: bool
    ) -> None:
        root = [pin.JointModelFreeFlyer()] * floating
        self.model = model = pin.buildModelFromUrdf(str(urdf), *root)
        self.data, self._base = model.createData(), 7 * floating
        self._joints = [model.joints[model.getJointId(name)] for name in joints]
        self._drives = [(joint, k, 1.0, 0.0) for k, joint in enumerate(self._joints)]
        for tag in etree.parse(urdf).iterfind("joint/mimic"):
            if tag.getparent().get("type") != "fixed":
                joint = model.joints[model.getJointId(tag.getparent().get("name"))]
                line = float(tag.get("multiplier", 1)), float(tag.get("offset", 0))
                # Descriptions give a mimic any range, and pink would find it outside.
                model.lowerPositionLimit[joint.idx_q] = -2 * np.pi
                model.upperPositionLimit[joint.idx_q] = 2 * np.pi
                self._drives.append((joint, joints.index(tag.get("joint")), *line))
        endless = np.array([joint.nq == 2 for joint in self._joints])
        places = [joint.idx_q for joint in self._joints]
        self.lower = np.where(endless, -np.inf, model.lowerPositionLimit[places])
        self.upper = np.where(endless, np.inf, model.upperPositionLimit[places])
        self.speed = model.velocityLimit[[joint.idx_v for joint in self._joints]]
        folders = list(map(str, urdf.parents))
        self._shapes = pin.buildGeomFromUrdf(model, str(urdf), pin.COLLISION, package_dirs=folders)
        owners = [shape.parentJoint for shape in self._shapes.geometryObjects]
        for (i, a), (j, b) in combinations(enumerate(owners), 2):
            if a != b and model.parents[max(a, b)] != min(a, b):
                self._shapes.addCollisionPair(pin.CollisionPair(i, j))
        if srdf:
            pin.removeCollisionPairs(model, self._shapes, str(srdf))
        self._found = pin.GeometryData(self._shapes)

    def spare_the_inseparable(self, poses: Array) -> None:
        """Leaves out the links whose meshes touch in most of these poses."""
        shapes, counts = self._shapes.geometryObjects, dict[frozenset, int]()
        links = [
            frozenset(shapes[k].parentFrame for k in (pair.first, pair.second))
            for pair in self._shapes.collisionPairs
        ]
        for q in self.configurations(poses):
            pin.computeCollisions(self.model, self.data, self._shapes, self._found, q, False)
            results = zip(links, self._found.collisionResults, strict=True)
            for pair in {pair for pair, result in results if result.isCollision()}:
                counts[pair] = counts.get(pair, 0) + 1
        for index, pair in enumerate(links):
            if counts.get(pair, 0) > MOSTLY * len(poses):
                self._found.deactivateCollisionPair(index)

    def configurations(self, poses: Array) -> Array:
        q = np.zeros((len(poses), self.model.nq))
        q[:, : self._base] = poses[:, : self._base]
        for joint, driver, ratio, offset in self._drives:
            angle = ratio * poses[:, self._base + driver] + offset
            values = [angle] if joint.nq == 1 else [np.cos(angle), np.sin(angle)]
            q[:, joint.idx_q : joint.idx_q + joint.nq] = np.transpose(values)
        return q

    def poses(self, q: Array) -> Array:
        """The reverse of `configurations`, along a motion."""
        angles = [
            q[:, j.idx_q] if j.nq == 1 else np.unwrap(np.arctan2(q[:, j.idx_q + 1], q[:, j.idx_q]))
            for j in self._joints
        ]
        return np.column_stack([q[:, : self._base], *angles])

    def placements(self, poses: Array, frames: Sequence[str]) -> Array:
        """(T, frames, 4, 4)."""
        names = [frame.name for frame in self.model.frames]
        rows, found = [len(names) - 1 - names[::-1].index(name) for name in frames], []
        data = self.model.createData()
        for q in self.configurations(poses):
            pin.framesForwardKinematics(self.model, data, q)
            found.append([data.oMf[row].homogeneous for row in rows])
        return np.reshape(found, (len(poses), len(frames), 4, 4))

    def in_range(self, poses: Array) -> Mask:
        angles = poses[:, self._base :]
        return np.maximum(self.lower - angles, angles - self.upper).max(axis=1) <= 1e-9

    def free(self, poses: Array) -> Mask:
        scene = self.model, self.data, self._shapes, self._found
        return ~np.array(
            [pin.computeCollisions(*scene, q, True) for q in self.configurations(poses)], bool
        )

    def motion(self, poses: Array, step_s: float) -> dict[str, Mask]:
        """For each frame, with the way to the next: whether it meets each constraint."""
        steps = np.diff(poses, axis=0, append=poses[-1:])
        steps[:, : self._base] = 0.0  # the base has no limit, and no part in a self-collision
        return {
            "position": self.in_range(poses),
            "speed": (np.abs(steps[:, self._base :]) <= self.speed * step_s + 1e-9).all(axis=1),
            "collision": self.free(poses) & self.free(poses + steps / 2),
        }
