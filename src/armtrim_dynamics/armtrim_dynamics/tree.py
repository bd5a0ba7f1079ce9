"""A `Robot` as both back ends see it.

Twists and wrenches have their linear part first. A floating base puts its position and its
quaternion (x, y, z, w) before the joints in q, and its twist, in its own axes, before them in v.
"""

from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim.robot.robot import Robot
from armtrim.robot.tree import WORLD, Body, Link

BASE = WORLD  # the base comes last wherever it has a row, so that this index finds it
_BASE_MOTIONS = ("x", "y", "z", "roll", "pitch", "yaw")


@dataclass(frozen=True, eq=False)
class Tree:
    joints: tuple[str, ...]
    bodies: tuple[Body, ...]
    links: dict[str, Link]
    floating: bool
    gravity: Array
    inertias: Array  # (rows, 10): the bodies, then a floating base
    rows: tuple[str, ...]  # the link that names each of those

    @staticmethod
    def of(robot: Robot, floating: bool) -> "Tree":
        rows = {body.link: body.inertia for body in robot.bodies}
        if floating:
            base = [link.inertia for link in robot.links if link.body == BASE]
            rows[robot.links[0].name] = np.sum(base, axis=0)
        links = {link.name: link for link in robot.links}
        gravity, inertias = np.array(robot.profile.gravity), np.array(list(rows.values()))
        return Tree(robot.joints, robot.bodies, links, floating, gravity, inertias, tuple(rows))

    @property
    def base_nq(self) -> int:
        return 7 if self.floating else 0

    @property
    def base_nv(self) -> int:
        return 6 if self.floating else 0

    @property
    def nq(self) -> int:
        return self.base_nq + len(self.joints)

    @property
    def nv(self) -> int:
        return self.base_nv + len(self.joints)

    def link(self, name: str) -> Link:
        """By its own name, or by that of the moving joint that carries it."""
        if not isinstance(name, str):
            raise InputError(f"a link is named by a string, not by {type(name).__name__}")
        if name in self.links:
            return self.links[name]
        carried = {body.joint: body.link for body in self.bodies}
        if name in carried:
            return self.links[carried[name]]
        hint = suggestion(name, [*self.links, *carried])
        raise InputError(f"no link or moving joint is named '{name}'; {hint}")

    def ancestry(self, body: int) -> list[int]:
        """`body` and every body between it and the base."""
        path = []
        while body != BASE:
            path.append(body)
            body = self.bodies[body].parent
        return path

    def describe(self, column: int) -> str:
        """One entry of v, in words."""
        if column < self.base_nv:
            return f"the base link '{self.rows[BASE]}' ({_BASE_MOTIONS[column]})"
        joint = self.joints[column - self.base_nv]
        link = next(body.link for body in self.bodies if body.joint == joint)
        return f"link '{link}' (joint '{joint}')"


def skew(vector: Array) -> Array:
    """The matrix of `vector` x."""
    x, y, z = vector
    return np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])


def spatial_inertia(inertia: Array) -> Array:
    """(10,) -> (6, 6): momentum = this @ twist."""
    mass, moment, tensor = inertia[0], skew(inertia[1:4]), inertia[TENSOR_ENTRIES]
    return np.block([[np.diag([mass] * 3), -moment], [moment, tensor]])


TENSOR_ENTRIES = np.array([[4, 5, 7], [5, 6, 8], [7, 8, 9]])  # where the ten numbers keep Ixx, ...
