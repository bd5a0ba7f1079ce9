"""The links' own shapes, for the pairs of which spheres alone cannot tell whether they touch."""

from itertools import product
from typing import Any

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array
from armtrim.robot.robot import Robot
from armtrim_motion.geometry.shapes import Shape, import_coal
from armtrim_motion.geometry.urdf import Pair, read_shapes
from armtrim_motion.planning.tables import Batches, Tree

_MOST_CELLS, _PROBES, _PROVABLE_M = 8192, 16, 0.005
_MAX_MARGIN_M = 0.04  # with a wider one, coal can take half a second over two fine meshes


class Meshes:
    def __init__(self, robot: Robot, tree: Tree) -> None:
        self._shapes, self._tree, self._coal = read_shapes(robot), tree, import_coal()
        self._request = self._coal.CollisionRequest()
        self._solids: dict[str, list[tuple[Any, int, Array]]] = {}

    def touch(self, pair: Pair, frames: Array, within_m: float = 0.0) -> bool:
        """`frames` is (bodies + 1, 3, 4), at one pose."""
        self._request.security_margin = within_m
        return any(
            self._coal.collide(*first, *second, self._request, self._coal.CollisionResult())
            for first, second in product(*(self._placed(link, frames) for link in sorted(pair)))
        )

    def never_touch(self, pair: Pair, spheres: Batches, box: Array, levers: Array) -> bool:
        """Proves it for every pose in the box, (2, n), or gives up. `spheres` checks only the pair.

        A cell of poses is clear when the gap at its middle is more than a link can travel in it.
        """
        # Most pairs do touch, or pass too closely for a proof. The deepest overlaps show that.
        drawn = np.random.default_rng(0).uniform(box[0], box[1], (_PROBES**2, box.shape[1]))
        deepest = drawn[np.argsort(spheres.clearance(drawn))[:_PROBES]]
        if any(self.touch(pair, pose, _PROVABLE_M) for pose in spheres.frames(deepest)):
            return False
        middles, half = box.mean(axis=0)[None], np.ptp(box, axis=0) / 2
        while 0 < len(middles) <= _MOST_CELLS:
            travel_m = float(levers @ half)
            middles = middles[spheres.clearance(middles, travel_m) < travel_m]
            frames = spheres.frames(middles)
            some = frames[:: len(frames) // _PROBES + 1]  # if none is clear, halve them unseen
            if travel_m < _MAX_MARGIN_M and not all(self.touch(pair, at, travel_m) for at in some):
                middles = middles[[self.touch(pair, at, travel_m) for at in frames]]
            shift = half / 2 * (np.arange(len(half)) == np.argmax(levers * half))
            middles, half = np.r_[middles - shift, middles + shift], half - shift
        return not len(middles)

    def _placed(self, link: str, frames: Array) -> list[tuple[Any, pin.SE3]]:
        if link not in self._solids:
            row, placement = self._tree.locate(link)
            shapes = self._shapes[link]
            self._solids[link] = [(self._solid(s), row, placement @ s.pose) for s in shapes]
        poses = [(solid, frames[row] @ pose) for solid, row, pose in self._solids[link]]
        return [(solid, pin.SE3(pose[:, :3].copy(), pose[:, 3].copy())) for solid, pose in poses]

    def _solid(self, shape: Shape) -> Any:
        coal = self._coal
        if shape.kind != "mesh":
            kinds = {"box": coal.Box, "sphere": coal.Sphere, "cylinder": coal.Cylinder}
            return kinds[shape.kind](*shape.size[:: -1 if shape.kind == "cylinder" else 1].tolist())
        mesh, count = coal.BVHModelOBBRSS(), len(shape.size)
        mesh.beginModel(count, 3 * count)
        mesh.addVertices(shape.size.reshape(-1, 3))
        mesh.addTriangles(np.arange(3 * count).reshape(-1, 3))
        mesh.endModel()
        return mesh
