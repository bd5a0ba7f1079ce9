"""Exact collision checks between links, for the pairs about which spheres alone cannot tell."""

from itertools import product
from typing import Any

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array
from armtrim.robot.robot import Robot
from armtrim_motion.geometry.meshes import import_coal
from armtrim_motion.geometry.shapes import Shape
from armtrim_motion.geometry.urdf import Pair, read_shapes
from armtrim_motion.planning.queries import BatchQueries
from armtrim_motion.planning.tables import Tree

_MAX_CELLS = 8192
_PROBES = 16
_MIN_PROVABLE_GAP_M = 0.005
_MAX_MARGIN_M = 0.04  # with a wider margin, coal can take half a second over two fine meshes


class Meshes:
    """The links' own collision shapes, checked against each other with coal."""

    def __init__(self, robot: Robot, tree: Tree) -> None:
        self._shapes = read_shapes(robot)
        self._tree = tree
        self._coal = import_coal()
        self._request = self._coal.CollisionRequest()
        # For each link that has been needed: coal's geometries and their poses in the body's frame.
        self._geometries: dict[str, list[tuple[Any, Array]]] = {}
        self._rows: dict[str, int] = {}

    def touch(self, pair: Pair, frames: Array, within_m: float = 0.0) -> bool:
        """Return whether two links are within a distance, given the frames (bodies + 1, 3, 4)."""
        self._request.security_margin = within_m
        first, second = sorted(pair)
        combinations = product(self._placed(first, frames), self._placed(second, frames))
        for (geometry, pose), (other, other_pose) in combinations:
            result = self._coal.CollisionResult()
            if self._coal.collide(geometry, pose, other, other_pose, self._request, result):
                return True
        return False

    def never_touch(self, pair: Pair, spheres: BatchQueries, bounds: Array, levers: Array) -> bool:
        """Try to prove that two links touch at no pose within the bounds, (2, n).

        The range of poses is bisected into cells. A cell is clear when the gap at its centre is
        more than a link can travel within it.

        Args:
            pair: The two links.
            spheres: A sphere model that checks only this pair.
            bounds: The lower and upper joint positions.
            levers: How far either link can move for each unit of a joint's travel, (n,).
        """
        # Most pairs do touch, or pass too closely for a proof. The deepest overlaps show that.
        lower, upper = bounds
        drawn = np.random.default_rng(0).uniform(lower, upper, (_PROBES**2, len(lower)))
        deepest = drawn[np.argsort(spheres.clearance(drawn))[:_PROBES]]
        if any(self.touch(pair, frames, _MIN_PROVABLE_GAP_M) for frames in spheres.frames(deepest)):
            return False

        centres = bounds.mean(axis=0)[None]
        half_size = np.ptp(bounds, axis=0) / 2
        while 0 < len(centres) <= _MAX_CELLS:
            travel_m = float(levers @ half_size)
            centres = centres[spheres.clearance(centres, travel_m) < travel_m]
            if travel_m < _MAX_MARGIN_M:
                centres = self._within_distance(pair, spheres, centres, travel_m)
            axis = np.argmax(levers * half_size)
            shift = np.zeros(len(half_size))
            shift[axis] = half_size[axis] / 2
            centres = np.concatenate([centres - shift, centres + shift])
            half_size = half_size - shift
        return len(centres) == 0

    def _within_distance(
        self, pair: Pair, spheres: BatchQueries, poses: Array, distance_m: float
    ) -> Array:
        """Drop the poses at which the links are further apart than the distance.

        If a few probes find no such pose, all are kept without being checked.
        """
        all_frames = spheres.frames(poses)
        probes = all_frames[:: len(all_frames) // _PROBES + 1]
        if all(self.touch(pair, frames, distance_m) for frames in probes):
            return poses
        return poses[[self.touch(pair, frames, distance_m) for frames in all_frames]]

    def _placed(self, link: str, frames: Array) -> list[tuple[Any, pin.SE3]]:
        """Return coal's geometries of a link, each with its pose in the base's frame."""
        if link not in self._geometries:
            self._rows[link], placement = self._tree.locate(link)
            self._geometries[link] = [
                (self._to_coal(shape), placement @ shape.pose) for shape in self._shapes[link]
            ]
        placed = []
        for geometry, local_pose in self._geometries[link]:
            pose = frames[self._rows[link]] @ local_pose
            placed.append((geometry, pin.SE3(pose[:, :3].copy(), pose[:, 3].copy())))
        return placed

    def _to_coal(self, shape: Shape) -> Any:
        if shape.kind == "box":
            x, y, z = shape.size.tolist()
            return self._coal.Box(x, y, z)
        if shape.kind == "sphere":
            return self._coal.Sphere(float(shape.size[0]))
        if shape.kind == "cylinder":
            height, radius = shape.size.tolist()
            return self._coal.Cylinder(radius, height)
        count = len(shape.size)
        mesh = self._coal.BVHModelOBBRSS()
        mesh.beginModel(count, 3 * count)
        mesh.addVertices(shape.size.reshape(-1, 3))
        mesh.addTriangles(np.arange(3 * count).reshape(-1, 3))
        mesh.endModel()
        return mesh
