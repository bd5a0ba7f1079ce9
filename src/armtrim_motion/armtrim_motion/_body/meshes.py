"""The links' own shapes, for the pairs of which spheres alone cannot tell whether they touch."""

from itertools import product
from typing import Any

import numpy as np
import pinocchio as pin

from armtrim._arrays import Array
from armtrim._robot.robot import Robot
from armtrim_motion._geometry import Pair, read_shapes
from armtrim_motion._shapes import Shape, import_coal
from armtrim_motion._tabulate import Tree


class Meshes:
    def __init__(self, robot: Robot, tree: Tree) -> None:
        self._shapes, self._tree, self._coal = read_shapes(robot), tree, import_coal()
        self._request = self._coal.CollisionRequest()
        self._solids: dict[str, list[tuple[Any, int, Array]]] = {}

    def touch(self, pair: Pair, frames: Array) -> bool:
        """`frames` is (bodies + 1, 3, 4), at one pose."""
        return any(
            self._coal.collide(*first, *second, self._request, self._coal.CollisionResult())
            for first, second in product(*(self._placed(link, frames) for link in sorted(pair)))
        )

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
