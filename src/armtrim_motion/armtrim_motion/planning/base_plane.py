"""The surface on which an arm stands, for when no scene describes its surroundings."""

import numpy as np

from armtrim.arrays import Array
from armtrim.robot.load import elements_of
from armtrim.robot.robot import Robot
from armtrim.robot.tree import WORLD
from armtrim_motion.geometry.shapes import Shape, body_frames
from armtrim_motion.planning.scene import Scene

BASE_PLANE = "the base plane"
_SLAB_M = np.array([40.0, 40.0, 10.0])


def base_plane_scene(robot: Robot) -> Scene:
    """Return a scene in which all the space below the base plane is solid.

    Links that only turn about the plane's normal may touch it, since they can get no nearer.
    """
    base = _base_pose(robot)
    below = np.eye(4)
    below[2, 3] = -_SLAB_M[2] / 2
    level_links = [link.name for link in robot.links if _stays_level(robot, link.body, base)]
    return Scene(
        objects={BASE_PLANE: (Shape("box", _SLAB_M, base @ below),)},
        allowed_contacts=frozenset(frozenset((link, BASE_PLANE)) for link in level_links),
    )


class Skeleton:
    """The origins and centres of mass of the links, which stand in for an arm's missing shapes."""

    def __init__(self, robot: Robot) -> None:
        reader, root = elements_of(robot)
        inertias = reader.description(root).inertias
        base = _base_pose(robot)
        self._robot = robot
        self._height_row = np.linalg.inv(base)[2]
        self._bodies = []
        points = []
        for link in robot.links:
            if link.body != WORLD and not _stays_level(robot, link.body, base):
                centre_of_mass = link.placement @ np.append(inertias[link.name].lever, 1.0)
                self._bodies += [link.body, link.body]
                points += [link.placement[:, 3], centre_of_mass]
        self._points = np.array(points).reshape(-1, 4)

    def lowest_m(self, position: Array) -> float:
        """Return the least height of any point above the base plane, over the poses, (T, n)."""
        frames = body_frames(self._robot, position)[:, self._bodies]
        return float(((self._height_row @ frames) * self._points).sum(axis=-1).min(initial=np.inf))


def _base_pose(robot: Robot) -> Array:
    """Return the pose of the link that carries the first joint. Its x-y plane is the base plane."""
    reader, root = elements_of(robot)
    base = reader.description(root).joints[robot.bodies[0].joint].parent
    return next(link.placement for link in robot.links if link.name == base)


def _stays_level(robot: Robot, index: int, base: Array) -> bool:
    """Return whether a body is jointed to the base, and turns about the base plane's normal."""
    if index == WORLD:
        return False
    body = robot.bodies[index]
    alignment = abs(float(base[:3, 2] @ body.placement[:3, :3] @ body.axis))
    return body.parent == WORLD and not body.prismatic and alignment > 1 - 1e-6
