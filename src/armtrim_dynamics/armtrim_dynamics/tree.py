"""The kinematic tree that both back ends work on.

Twists and wrenches have their linear part first. A floating base puts its position and its
quaternion (x, y, z, w) before the joints in q, and its twist, in its own axes, before them in v.
"""

from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim.robot.robot import Robot
from armtrim.robot.tree import WORLD, Body, Link

BASE = WORLD  # The base comes last wherever it has a row, so that this index finds it.
# Where each entry of the inertia tensor is among a body's ten inertial parameters.
TENSOR_ENTRIES = np.array([[4, 5, 7], [5, 6, 8], [7, 8, 9]])
_BASE_MOTIONS = ("x", "y", "z", "roll", "pitch", "yaw")


@dataclass(frozen=True, eq=False)
class Tree:
    """A robot's joints, bodies and inertias, with a fixed or a floating base.

    Attributes:
        joints: The joints that have an entry in q. A mimic joint has none.
        bodies: The moving bodies, each after its parent.
        links: Every link, by name.
        inertias: (rows, 10), for the bodies and then for a floating base.
        inertia_links: The link that names each row of `inertias`.
    """

    joints: tuple[str, ...]
    bodies: tuple[Body, ...]
    links: dict[str, Link]
    floating: bool
    gravity: Array
    inertias: Array
    inertia_links: tuple[str, ...]

    @staticmethod
    def of(robot: Robot, floating: bool) -> "Tree":
        """Build a robot's tree. A floating base carries every link that is fixed to the root."""
        rows = {body.link: body.inertia for body in robot.bodies}
        if floating:
            base = [link.inertia for link in robot.links if link.body == BASE]
            rows[robot.links[0].name] = np.sum(base, axis=0)
        return Tree(
            joints=robot.joints,
            bodies=robot.bodies,
            links={link.name: link for link in robot.links},
            floating=floating,
            gravity=np.array(robot.profile.gravity),
            inertias=np.array(list(rows.values())),
            inertia_links=tuple(rows),
        )

    @property
    def base_nq(self) -> int:
        """The number of entries that the base has in q."""
        return 7 if self.floating else 0

    @property
    def base_nv(self) -> int:
        """The number of entries that the base has in v."""
        return 6 if self.floating else 0

    @property
    def nq(self) -> int:
        """The width of q."""
        return self.base_nq + len(self.joints)

    @property
    def nv(self) -> int:
        """The width of v."""
        return self.base_nv + len(self.joints)

    def link(self, name: str) -> Link:
        """Find a link by its own name, or by that of the moving joint that carries it."""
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
        """Return `body` and every body between it and the base."""
        chain = []
        while body != BASE:
            chain.append(body)
            body = self.bodies[body].parent
        return chain

    def describe(self, column: int) -> str:
        """Name one entry of v, for a message."""
        if column < self.base_nv:
            return f"the base link '{self.inertia_links[BASE]}' ({_BASE_MOTIONS[column]})"
        joint = self.joints[column - self.base_nv]
        link = next(body.link for body in self.bodies if body.joint == joint)
        return f"link '{link}' (joint '{joint}')"


def motion_subspace(body: Body) -> Array:
    """Return a body's twist, in its own frame, when its joint moves at unit speed."""
    if body.prismatic:
        return np.concatenate([body.axis, np.zeros(3)])
    return np.concatenate([np.zeros(3), body.axis])


def skew(vector: Array) -> Array:
    """Return the matrix S for which S @ u is the cross product of `vector` and u."""
    x, y, z = vector
    return np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])


def spatial_inertia(inertia: Array) -> Array:
    """Return the (6, 6) matrix from a body's twist to its momentum, given its ten parameters."""
    mass = inertia[0]
    moment = skew(inertia[1:4])
    tensor = inertia[TENSOR_ENTRIES]
    return np.block([[np.diag([mass] * 3), -moment], [moment, tensor]])
