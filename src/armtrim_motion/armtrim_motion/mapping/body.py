"""The spheres that hide a robot from a camera."""

from collections.abc import Sequence

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import error_at
from armtrim.robot.robot import Robot
from armtrim_motion.geometry.shapes import link_poses, transformed
from armtrim_motion.geometry.urdf import read_spheres
from armtrim_motion.planning.scene import Held


class Body:
    def __init__(self, robot: Robot, margin_m: float) -> None:
        self.robot, self._margin_m = robot, margin_m
        self.held: Sequence[Held] = ()
        self._own = list(read_spheres(robot)[0].items())
        if not self._own:
            cause = "has no collision geometry, so it cannot be masked out of a depth image"
            raise error_at(robot.source, None, f"{cause}: use the maker's description")

    def spheres(self, position: Array) -> Array:
        """(S, 4), grown by the margin."""
        poses, parts = link_poses(self.robot, position), [(it.link, it.spheres) for it in self.held]
        placed = [
            np.c_[transformed(poses[link], spheres[:, :3]), spheres[:, 3] + self._margin_m]
            for link, spheres in self._own + parts
        ]
        return np.concatenate(placed)

    def reach(self) -> Array:
        """(2, 3): a box that no sphere can leave."""
        robot, limits = self.robot, self.robot.limits
        centres, lengths = np.zeros((len(robot.bodies) + 1, 3)), np.zeros(len(robot.bodies) + 1)
        for row, body in enumerate(robot.bodies):
            origin, fixed = body.placement[:3, 3], body.parent < 0
            stroke = max(abs(limits.lower[body.driver]), abs(limits.upper[body.driver]))
            centres[row] = origin if fixed else centres[body.parent]
            lengths[row] = 0.0 if fixed else lengths[body.parent] + np.linalg.norm(origin)
            lengths[row] += abs(body.ratio) * stroke + abs(body.offset) if body.prismatic else 0.0
        links, corners = {link.name: link for link in robot.links}, []
        for name, spheres in self._own:
            link = links[name]
            away = np.linalg.norm(transformed(link.placement, spheres[:, :3]), axis=1)
            radius = lengths[link.body] + (away + spheres[:, 3]).max()
            corners += [centres[link.body] - radius, centres[link.body] + radius]
        return np.array([np.min(corners, axis=0), np.max(corners, axis=0)])
