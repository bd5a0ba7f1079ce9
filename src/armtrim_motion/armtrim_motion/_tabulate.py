"""Lays a robot out as the kernels' tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pinocchio as pin

from armtrim._arrays import Array
from armtrim._errors import InputError, suggestion
from armtrim._model import actuator
from armtrim._model.actuator import Actuators
from armtrim._robot.robot import Robot
from armtrim._robot.tree import WORLD
from armtrim_motion._kernels import tables
from armtrim_motion._kernels.tables import Table, flat, new_table
from armtrim_motion._shapes import transformed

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
        self._robot, self._links = robot, {link.name: link for link in robot._links}
        self._turns = np.tile(np.eye(4), (len(robot._bodies) + 1, 1, 1))
        self.bodies = bodies = new_table(tables.BODY, len(self._turns))
        bodies["frame"][0] = flat(np.eye(4))[:, None]
        bodies["gravity"][0] = robot._profile.gravity
        for index, body in enumerate(robot._bodies, 1):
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
        limits, bodies = self._robot._limits, self.bodies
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
    dry = np.maximum(terms[[actuator.COULOMB, actuator.STRIBECK, actuator.LOAD]], 0.0)
    ripple = np.hypot(terms[actuator.RIPPLE_SIN], terms[actuator.RIPPLE_COS])
    joints["rotor"], joints["viscous"] = terms[actuator.ROTOR], terms[actuator.VISCOUS]
    joints["bias"], joints["load_friction"] = terms[actuator.OFFSET], dry[2]
    joints["reserve"] = dry[0] + dry[1] + ripple
