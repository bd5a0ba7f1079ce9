"""The spheres that mask a robot out of depth images."""

from collections.abc import Sequence

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import error_at
from armtrim.robot.robot import Robot
from armtrim_motion.geometry.shapes import link_poses, transformed
from armtrim_motion.geometry.urdf import read_spheres
from armtrim_motion.planning.scene import AttachedObject


class RobotMask:
    """Spheres that cover a robot's links and what it holds, so that neither becomes an obstacle."""

    def __init__(self, robot: Robot, margin_m: float) -> None:
        self.robot = robot
        self.held: Sequence[AttachedObject] = ()
        self.margin_m = margin_m
        self._link_spheres = list(read_spheres(robot)[0].items())
        if not self._link_spheres:
            cause = "has no collision geometry, so it cannot be masked out of a depth image"
            raise error_at(robot.source, None, f"{cause}: use the maker's description")

    def spheres(self, position: Array) -> Array:
        """Return the spheres at a joint position, (S, 4) in the world, without the margin."""
        poses = link_poses(self.robot, position)
        held_spheres = [(held.link, held.spheres) for held in self.held]
        placed = []
        for link, spheres in self._link_spheres + held_spheres:
            centres = transformed(poses[link], spheres[:, :3])
            placed.append(np.c_[centres, spheres[:, 3]])
        return np.concatenate(placed)

    def reach(self) -> Array:
        """Return the corners, (2, 3), of a box that no link's spheres can leave."""
        bodies = self.robot.bodies
        limits = self.robot.limits
        # Each body's origin stays within a length of its chain's first joint. The last row is the
        # root link's.
        centres = np.zeros((len(bodies) + 1, 3))
        lengths = np.zeros(len(bodies) + 1)
        for row, body in enumerate(bodies):
            origin = body.placement[:3, 3]
            if body.parent < 0:
                centres[row] = origin
            else:
                centres[row] = centres[body.parent]
                lengths[row] = lengths[body.parent] + np.linalg.norm(origin)
            if body.prismatic:
                stroke = max(abs(limits.lower[body.driver]), abs(limits.upper[body.driver]))
                lengths[row] += abs(body.ratio) * stroke + abs(body.offset)

        links = {link.name: link for link in self.robot.links}
        corners = []
        for name, spheres in self._link_spheres:
            link = links[name]
            distances = np.linalg.norm(transformed(link.placement, spheres[:, :3]), axis=1)
            radius = lengths[link.body] + (distances + spheres[:, 3]).max()
            corners += [centres[link.body] - radius, centres[link.body] + radius]
        return np.array([np.min(corners, axis=0), np.max(corners, axis=0)])
