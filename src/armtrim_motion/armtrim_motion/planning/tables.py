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
from armtrim_motion.geometry.contact import Placed
from armtrim_motion.geometry.shapes import Shape, balls, transformed
from armtrim_motion.kernels.tables import BODY, LINK, SPHERE, Table, flatten_pose, new_table

CLEARANCE_RANGE_M = 0.02  # distances are measured up to this far, unless a caller asks for more

# Where each entry of the inertia tensor is among a body's ten inertial parameters.
_TENSOR_INDICES = np.array([[4, 5, 7], [5, 6, 8], [7, 8, 9]])


@dataclass(frozen=True, eq=False)
class Part:
    """The spheres and the true shapes of a link, or of an object that a link holds.

    Attributes:
        body: The row of the body that carries them.
        spheres: Their centres and radii, (S, 4), in that body's frame.
        shapes: What the spheres cover, in the same frame.
    """

    name: str
    body: int
    spheres: Array
    shapes: tuple[Shape, ...]

    @property
    def fitted(self) -> bool:
        """Whether the spheres only approximate the shapes."""
        return any(shape.kind != "sphere" for shape in self.shapes)

    def placed(self, frames: Array) -> Placed:
        """Return the shapes where they are, given the tree's frames, (bodies + 1, 3, 4)."""
        return Placed(self.shapes, frames[self.body])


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

        # How far each body's origin can be from its parent's.
        limits = robot.limits
        stroke = np.maximum(np.abs(limits.lower), np.abs(limits.upper))
        stroke[np.isinf(stroke)] = 4 * np.pi  # for a sliding joint that mimics a wheel
        bodies = self.bodies
        slide_m = np.abs(bodies["ratio"]) * stroke[bodies["driver"]] + np.abs(bodies["offset"])
        self._lengths_m = np.linalg.norm(bodies["placement"][:, 9:], axis=1)
        self._lengths_m += np.where(bodies["prismatic"], slide_m, 0.0)

    def locate(self, link: str) -> tuple[int, Array]:
        """Return the row that carries a link, and the link's pose in that row's frame."""
        if link not in self._links:
            raise InputError(f"unknown link '{link}'; {suggestion(str(link), self._links)}")
        row = self._links[link].body - WORLD
        return row, self._rotations[row].T @ self._links[link].placement

    def part(self, name: str, link: str, spheres: Array, shapes: Sequence[Shape]) -> Part:
        """Return a part with spheres, (S, 4), around shapes, both given in a link's frame.

        If there are no shapes, the spheres are the shapes.
        """
        row, pose = self.locate(link)
        in_body = np.column_stack([transformed(pose, spheres[:, :3]), spheres[:, 3]])
        moved = tuple(shape.moved(pose) for shape in shapes or balls(spheres))
        return Part(name, row, in_body, moved)

    def chain(self, row: int) -> list[int]:
        """Return the rows of a body and of its ancestors, without the world."""
        rows = []
        while row:
            rows.append(row)
            row = int(self.bodies["parent"][row])
        return rows

    def length_m(self, link: str) -> float:
        """Return how far a link can be from the first joint that moves it, or at least 1 cm."""
        row, placement = self.locate(link)
        length_m = self._lengths_m[self.chain(row)[:-1]].sum() + np.linalg.norm(placement[:3, 3])
        return max(float(length_m), 0.01)

    def between(self, row: int, other: int) -> list[int]:
        """Return the rows of the bodies whose joints lie between two bodies."""
        return sorted(set(self.chain(row)) ^ set(self.chain(other)))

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
        # For each body that carries spheres, how far they can be from its origin.
        reach: dict[int, float] = {}
        for part in parts:
            distances = np.linalg.norm(part.spheres[:, :3], axis=1)
            if surfaces:
                distances += part.spheres[:, 3]
            reach[part.body] = max(reach.get(part.body, 0.0), distances.max())

        levers = np.zeros(len(self._robot.joints))
        for index in range(len(self.bodies) - 1, 0, -1):
            if index not in reach:
                continue
            body = self.bodies[index]
            lever_m = 1.0 if body["prismatic"] else reach[index]
            levers[body["driver"]] += abs(body["ratio"]) * lever_m
            parent = int(body["parent"])
            reach[parent] = max(reach.get(parent, 0.0), reach[index] + self._lengths_m[index])
        return levers

    def closing_levers(self, first: Part, second: Part, surfaces: bool = True) -> Array:
        """Return how far two parts can approach each other for each unit of a joint's travel, (n,).

        Only the joints between them count. A turn moves either part relative to the other, so the
        part that is nearer to the axis sets the bound. Without `surfaces`, it holds only for the
        spheres' centres.
        """
        levers = np.zeros(len(self._robot.joints))
        for row in self.between(first.body, second.body):
            body = self.bodies[row]
            lever_m = min(self._from_axis_m(part, row, surfaces) for part in (first, second))
            levers[body["driver"]] += abs(body["ratio"]) * (1.0 if body["prismatic"] else lever_m)
        return levers

    def _from_axis_m(self, part: Part, row: int, surfaces: bool) -> float:
        """Return a bound on the distance of a part's points from the axis of a body's joint."""
        centres = part.spheres[:, :3]
        radii = part.spheres[:, 3] if surfaces else 0.0
        if part.body == row:
            return float((np.linalg.norm(centres[:, :2], axis=1) + radii).max())
        if part.body == self.bodies["parent"][row]:
            axis, origin = self.bodies["placement"][row, 6:].reshape(2, 3)
            return float((np.linalg.norm(np.cross(centres - origin, axis), axis=1) + radii).max())
        reach_m = (np.linalg.norm(centres, axis=1) + radii).max()
        return float(reach_m + self._lengths_m[self.between(part.body, row)].sum())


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
