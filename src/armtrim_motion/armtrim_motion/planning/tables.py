"""Lays a robot out as the kernels' tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array
from armtrim.errors import InputError, suggestion
from armtrim.model import friction
from armtrim.model.friction import Actuators
from armtrim.robot.robot import Robot
from armtrim.robot.tree import WORLD
from armtrim_motion.geometry.shapes import transformed
from armtrim_motion.kernels import tables
from armtrim_motion.kernels.collision import DETECT, MEASURE, PUSH, survey
from armtrim_motion.kernels.tables import Table, Tables, flat, new_table

_SYMMETRIC = np.array([[4, 5, 7], [5, 6, 8], [7, 8, 9]])  # where Body.inertia has each entry


@dataclass(frozen=True, eq=False)
class Part:
    """The spheres of a link, or of an object that a link holds."""

    name: str
    body: int  # a row of the body table
    spheres: Array  # (S, 4), in that body's frame


class Tree:
    """Row 0 is the world, and row b + 1 the robot's body b, turned so that its axis is z."""

    def __init__(self, robot: Robot) -> None:
        self._robot, self._links = robot, {link.name: link for link in robot.links}
        self._turns = np.tile(np.eye(4), (len(robot.bodies) + 1, 1, 1))
        self.bodies = bodies = new_table(tables.BODY, len(self._turns))
        bodies["frame"][0] = flat(np.eye(4))[:, None]
        bodies["gravity"][0] = robot.profile.gravity
        for index, body in enumerate(robot.bodies, 1):
            turn = pin.Quaternion.FromTwoVectors(np.eye(3)[2], np.array(body.axis)).matrix()
            self._turns[index, :3, :3] = turn
            row, parent = bodies[index], body.parent - WORLD
            row["parent"], row["driver"], row["prismatic"] = parent, body.driver, body.prismatic
            row["ratio"], row["offset"] = body.ratio, body.offset
            row["placement"] = flat(self._turns[parent].T @ body.placement @ self._turns[index])

    def locate(self, link: str) -> tuple[int, Array]:
        """The row that carries a link, and the link's pose in that row's frame."""
        if link not in self._links:
            raise InputError(f"unknown link '{link}'; {suggestion(str(link), self._links)}")
        row = self._links[link].body - WORLD
        return row, self._turns[row].T @ self._links[link].placement

    def part(self, name: str, link: str, spheres: Array) -> Part:
        row, pose = self.locate(link)
        return Part(name, row, np.c_[transformed(pose, spheres[:, :3]), spheres[:, 3]])

    def chain(self, row: int) -> list[int]:
        """A body, and those that carry it."""
        rows = []
        while row:
            rows.append(row)
            row = int(self.bodies["parent"][row])
        return rows

    def set_masses(self, inertias: Array, points: Sequence[tuple[float, str, Array]]) -> None:
        """`inertias` as in Physics, and point masses, each at a place in a link's frame."""
        bodies, turns = self.bodies, self._turns[1:, :3, :3]
        tensors = np.zeros_like(self._turns)
        tensors[1:, :3, :3] = turns.swapaxes(1, 2) @ inertias[:, _SYMMETRIC] @ turns
        bodies["mass"][1:] = inertias[:, 0]
        bodies["moment"][1:] = np.einsum("bij,bi->bj", turns, inertias[:, 1:4])
        for mass_kg, link, place in points:
            row, pose = self.locate(link)
            point = transformed(pose, place)
            bodies["mass"][row] += mass_kg
            bodies["moment"][row] += mass_kg * point
            tensors[row, :3, :3] += mass_kg * (point @ point * np.eye(3) - np.outer(point, point))
        bodies["inertia"] = flat(tensors)

    def levers(self, parts: Sequence[Part], surfaces: bool = False) -> Array:
        """(n,): how far any sphere's centre can move, at most, for each unit of a joint's travel.

        With `surfaces`, any point of any sphere.
        """
        limits, bodies = self._robot.limits, self.bodies
        stroke = np.maximum(np.abs(limits.lower), np.abs(limits.upper))
        stroke[limits.continuous] = 4 * np.pi  # for a slide that mimics a wheel
        reach, levers = np.full(len(bodies), -np.inf), np.zeros(len(stroke))
        for part in parts:
            away = np.linalg.norm(part.spheres[:, :3], axis=1) + surfaces * part.spheres[:, 3]
            reach[part.body] = max(reach[part.body], away.max())
        for index in range(len(bodies) - 1, 0, -1):
            body = bodies[index]
            ratio, driver, length = abs(body["ratio"]), body["driver"], reach[index]
            if length < 0:
                continue
            levers[driver] += ratio * (1.0 if body["prismatic"] else length)
            length += np.linalg.norm(body["placement"][9:])
            length += ratio * stroke[driver] + abs(body["offset"]) if body["prismatic"] else 0.0
            reach[body["parent"]] = max(reach[body["parent"]], length)
        return levers


def sphere_tables(parts: Sequence[Part]) -> tuple[Table, Table]:
    spheres = new_table(tables.SPHERE, sum(len(part.spheres) for part in parts))
    links, first = new_table(tables.LINK, len(parts)), 0
    for link, part in zip(links, parts, strict=True):
        centres, radii, stop = part.spheres[:, :3], part.spheres[:, 3], first + len(part.spheres)
        spheres["offset"][first:stop], spheres["radius"][first:stop] = centres, radii
        corners = np.r_[centres - radii[:, None], centres + radii[:, None]]
        middle = (corners.min(axis=0) + corners.max(axis=0)) / 2
        link["body"], link["first"], link["stop"], link["offset"] = part.body, first, stop, middle
        link["radius"] = (np.linalg.norm(centres - middle, axis=1) + radii).max()
        first = stop
    return spheres, links


def set_actuators(joints: Table, actuators: Actuators) -> None:
    """The main terms, each at its worst. A finished motion is also checked with the whole model."""
    terms = actuators.coefficients.T
    dry = np.maximum(terms[[friction.COULOMB, friction.STRIBECK, friction.LOAD]], 0.0)
    ripple = np.hypot(terms[friction.RIPPLE_SIN], terms[friction.RIPPLE_COS])
    joints["rotor"], joints["viscous"] = terms[friction.ROTOR], terms[friction.VISCOUS]
    joints["bias"], joints["load_friction"] = terms[friction.OFFSET], dry[2]
    joints["reserve"] = dry[0] + dry[1] + ripple


# MERGED: Kinematics, distances and torques for batches of poses, on the kernels' tables.

SWEEP_TOLERANCE_M = 1e-4  # the deepest contact that can hide between two checked poses
LOOK_M = 0.02
_NO_CUBE, _NO_ROWS = np.empty((0, 0, 0)), np.empty((0, 0))


class Batches:
    """The tables hold working values, so it serves one thread at a time."""

    tree: Tree
    joints: Table
    tables: Tables

    def frames(self, position: Array) -> Array:
        """(T, n) -> (T, bodies + 1, 3, 4): rotation and origin, of the tree's rows."""
        frames = np.empty((len(position), len(self.tree.bodies), 12))
        survey(self.tables, dense(position[None]), 0.0, MEASURE, frames, _NO_ROWS, _NO_CUBE)
        return frames.reshape(*frames.shape[:2], 4, 3).swapaxes(2, 3)

    def centres(self, position: Array) -> Array:
        """(T, n) -> (T, spheres, 3)."""
        links, offsets = self.tables.links, self.tables.spheres["offset"]
        frames = self.frames(position)[:, np.repeat(links["body"], links["stop"] - links["first"])]
        return np.einsum("tsij,sj->tsi", frames[..., :3], offsets) + frames[..., 3]

    def clearance(self, position: Array, up_to_m: float = LOOK_M) -> Array:
        """(T, n) -> (T,): the least distance to the scene or between links; negative in contact."""
        return self._nearness(position, up_to_m, MEASURE)[:, 0]

    def collision_cost(self, position: Array, margin_m: float) -> tuple[Array, Array]:
        """The squared depths within the margin, (T,), and their gradient, (T, n)."""
        found = self._nearness(position, margin_m, PUSH)
        return found[:, 1], found[:, 2:]

    def touching(self, position: Array) -> tuple[int, int] | None:
        """At one pose: a row of the link table, and the owner of an obstacle or ~another row."""
        touching, nothing = self.tables.links["touching"], self.tables.exempt.shape[1]
        touching[:] = nothing
        self._nearness(position[None], 0.0, DETECT)
        return next(((k, touching[k]) for k in np.flatnonzero(touching != nothing).tolist()), None)

    def first_contact(self, position: Array) -> tuple[int, Array] | None:
        """A row, and a pose in contact on the straight way from it to the next, or None.

        A step is free when its ends' clearances add up to more than any sphere can travel on it.
        Other steps are halved.
        """
        room = self.clearance(position)
        if (room < 0).any():
            return (row := int(np.argmax(room < 0))), position[row]
        ends = np.column_stack([position, room, np.arange(len(room))])
        a, b = ends[:-1], ends[1:]
        travel = np.abs(b - a)[:, :-2] @ self.joints["lever"]
        while (unsure := travel > a[:, -2] + b[:, -2] + 2 * SWEEP_TOLERANCE_M).any():
            a, b, travel = a[unsure], b[unsure], travel[unsure] / 2
            middle = (a + b) / 2
            middle[:, -2] = self.clearance(middle[:, :-2])
            if (middle[:, -2] < 0).any():
                *pose, _, index = middle[middle[:, -2].argmin()]
                return int(index), np.array(pose)
            a, b = np.concatenate([a, middle]), np.concatenate([middle, b])
            travel = np.concatenate([travel, travel])
        return None

    def torques(self, states: Array) -> tuple[Array, Array]:
        """Rigid-body torque and the usage of each limit, (T, n) each.

        `states` is (3, T, n), or (1, T, n) for an arm that stands still.
        """
        found = np.empty((states.shape[1], 2, states.shape[2]))
        survey(self.tables, dense(states), 0.0, MEASURE, _NO_CUBE, _NO_ROWS, found)
        return found[:, 0], found[:, 1]

    def _nearness(self, position: Array, margin_m: float, wanted: int) -> Array:
        found = np.empty((len(position), 2 + position.shape[1]))
        survey(self.tables, dense(position[None]), margin_m, wanted, _NO_CUBE, found, _NO_CUBE)
        return found


def dense(values: Array) -> Array:
    """Any other layout, or a read-only array, would have the kernel compiled again."""
    return np.array(values, float, order="C")
