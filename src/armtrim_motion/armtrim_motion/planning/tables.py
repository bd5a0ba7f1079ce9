"""Builds the kernels' tables of a robot: its bodies, its spheres and its actuators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim.model import friction
from armtrim.model.friction import Actuators
from armtrim.robot.robot import Robot
from armtrim.robot.tree import WORLD
from armtrim_motion.geometry.shapes import transformed
from armtrim_motion.kernels.tables import BODY, LINK, SPHERE, Table, flatten_pose, new_table

CLEARANCE_RANGE_M = 0.02  # distances are measured up to this far, unless a caller asks for more

# Where each entry of the inertia tensor is among a body's ten inertial parameters.
_TENSOR_INDICES = np.array([[4, 5, 7], [5, 6, 8], [7, 8, 9]])


@dataclass(frozen=True, eq=False)
class Part:
    """The spheres of a link, or of an object that a link holds.

    Attributes:
        body: The row of the body that carries them.
        spheres: Their centres and radii, (S, 4), in that body's frame.
    """

    name: str
    body: int
    spheres: Array


class PointMass(NamedTuple):
    """A mass at a position, (3,), in a link's frame."""

    mass_kg: float
    link: str
    position: Array


class Tree:
    """A robot's kinematic tree, as the kernels' table of bodies.

    Row 0 is the world. Row b + 1 is the robot's body b, rotated so that its joint's axis is z.
    """

    def __init__(self, robot: Robot) -> None:
        self._robot = robot
        self._links = {link.name: link for link in robot.links}
        self._rotations = np.tile(np.eye(4), (len(robot.bodies) + 1, 1, 1))
        self.bodies = new_table(BODY, len(robot.bodies) + 1)
        self.bodies["frame"][0] = flatten_pose(np.eye(4))[:, None]
        self.bodies["gravity"][0] = robot.profile.gravity
        z_axis = np.array([0.0, 0.0, 1.0])
        for index, body in enumerate(robot.bodies, 1):
            rotation = pin.Quaternion.FromTwoVectors(z_axis, np.array(body.axis))
            self._rotations[index, :3, :3] = rotation.matrix()
            parent = body.parent - WORLD
            placement = self._rotations[parent].T @ body.placement @ self._rotations[index]
            row = self.bodies[index]
            row["parent"] = parent
            row["driver"] = body.driver
            row["prismatic"] = body.prismatic
            row["ratio"] = body.ratio
            row["offset"] = body.offset
            row["placement"] = flatten_pose(placement)

    def locate(self, link: str) -> tuple[int, Array]:
        """Return the row that carries a link, and the link's pose in that row's frame."""
        if link not in self._links:
            raise InputError(f"unknown link '{link}'; {suggestion(str(link), self._links)}")
        row = self._links[link].body - WORLD
        return row, self._rotations[row].T @ self._links[link].placement

    def part(self, name: str, link: str, spheres: Array) -> Part:
        """Return a part that has these spheres, (S, 4), which are given in a link's frame."""
        row, pose = self.locate(link)
        return Part(name, row, np.column_stack([transformed(pose, spheres[:, :3]), spheres[:, 3]]))

    def chain(self, row: int) -> list[int]:
        """Return the rows of a body and of its ancestors, without the world."""
        rows = []
        while row:
            rows.append(row)
            row = int(self.bodies["parent"][row])
        return rows

    def set_masses(self, inertias: Array, point_masses: Sequence[PointMass]) -> None:
        """Set the bodies' inertial parameters, (bodies, 10), and add the point masses to them."""
        bodies = self.bodies
        rotations = self._rotations[1:, :3, :3]
        tensors = np.zeros_like(self._rotations)
        tensors[1:, :3, :3] = rotations.swapaxes(1, 2) @ inertias[:, _TENSOR_INDICES] @ rotations
        bodies["mass"][1:] = inertias[:, 0]
        bodies["first_moment"][1:] = np.einsum("bij,bi->bj", rotations, inertias[:, 1:4])
        for mass_kg, link, position in point_masses:
            row, pose = self.locate(link)
            point = transformed(pose, position)
            bodies["mass"][row] += mass_kg
            bodies["first_moment"][row] += mass_kg * point
            tensors[row, :3, :3] += mass_kg * (point @ point * np.eye(3) - np.outer(point, point))
        bodies["inertia"] = flatten_pose(tensors)

    def levers(self, parts: Sequence[Part], surfaces: bool = False) -> Array:
        """Return how far any sphere's centre can move for each unit of a joint's travel, (n,).

        With `surfaces`, the bound holds for every point of every sphere.
        """
        limits = self._robot.limits
        stroke = np.maximum(np.abs(limits.lower), np.abs(limits.upper))
        stroke[limits.continuous] = 4 * np.pi  # for a sliding joint that mimics a wheel

        # For each body that carries spheres, how far they can be from its origin.
        reach: dict[int, float] = {}
        for part in parts:
            distances = np.linalg.norm(part.spheres[:, :3], axis=1)
            if surfaces:
                distances += part.spheres[:, 3]
            reach[part.body] = max(reach.get(part.body, 0.0), distances.max())

        levers = np.zeros(len(stroke))
        for index in range(len(self.bodies) - 1, 0, -1):
            if index not in reach:
                continue
            body = self.bodies[index]
            ratio = abs(body["ratio"])
            driver = body["driver"]
            from_parent = reach[index] + float(np.linalg.norm(body["placement"][9:]))
            if body["prismatic"]:
                levers[driver] += ratio
                from_parent += ratio * stroke[driver] + abs(body["offset"])
            else:
                levers[driver] += ratio * reach[index]
            parent = int(body["parent"])
            reach[parent] = max(reach.get(parent, 0.0), from_parent)
        return levers


def sphere_tables(parts: Sequence[Part]) -> tuple[Table, Table]:
    """Return the table of all the parts' spheres, and the table of links with one row for each."""
    spheres = new_table(SPHERE, sum(len(part.spheres) for part in parts))
    links = new_table(LINK, len(parts))
    first = 0
    for link, part in zip(links, parts, strict=True):
        centres = part.spheres[:, :3]
        radii = part.spheres[:, 3]
        stop = first + len(part.spheres)
        spheres["offset"][first:stop] = centres
        spheres["radius"][first:stop] = radii
        lower = (centres - radii[:, None]).min(axis=0)
        upper = (centres + radii[:, None]).max(axis=0)
        middle = (lower + upper) / 2
        link["body"] = part.body
        link["first"] = first
        link["stop"] = stop
        link["offset"] = middle
        link["radius"] = (np.linalg.norm(centres - middle, axis=1) + radii).max()
        first = stop
    return spheres, links


def set_actuators(joints: Table, actuators: Actuators) -> None:
    """Copy the main terms of the actuator model into the joints' table, each at its worst.

    A finished motion is also checked with the whole model.
    """
    terms = actuators.coefficients.T
    coulomb = np.maximum(terms[friction.COULOMB], 0.0)
    stribeck = np.maximum(terms[friction.STRIBECK], 0.0)
    ripple = np.hypot(terms[friction.RIPPLE_SIN], terms[friction.RIPPLE_COS])
    joints["rotor"] = terms[friction.ROTOR]
    joints["viscous"] = terms[friction.VISCOUS]
    joints["bias"] = terms[friction.OFFSET]
    joints["load_friction"] = np.maximum(terms[friction.LOAD], 0.0)
    joints["reserve"] = coulomb + stribeck + ripple


def dense(values: Array) -> Array:
    """Return a writable, C-ordered copy. Any other layout would have a kernel compiled again."""
    return np.array(values, float, order="C")
