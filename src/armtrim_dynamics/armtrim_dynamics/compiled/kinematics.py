"""Poses and Jacobians of one sample, on arrays of traced scalars."""

from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.robot.tree import Body
from armtrim_dynamics.compiled.graph import Symbols, reciprocal, sin_cos
from armtrim_dynamics.tree import BASE, Tree, skew

_ROUNDING = 1e-15  # what cos(pi / 2) and sin(pi) come to


@dataclass(frozen=True, eq=False)
class Joint:
    """A body's frame in its parent's. Two sparse rotations cost less than their dense product."""

    mounting: Array
    turn: Symbols
    origin: Symbols

    def inward(self, vector: Symbols) -> Symbols:
        return self.mounting @ (self.turn @ vector)

    def outward(self, vector: Symbols) -> Symbols:
        return self.turn.T @ (self.mounting.T @ vector)

    def wrench_inward(self, wrench: Symbols) -> Symbols:
        """(6, ...) -> (6, ...)."""
        force = self.inward(wrench[:3])
        return np.concatenate([force, self.inward(wrench[3:]) + skew(self.origin) @ force])

    def twist_outward(self, twist: Symbols) -> Symbols:
        linear = twist[:3] - skew(self.origin) @ twist[3:]
        return np.concatenate([self.outward(linear), self.outward(twist[3:])])


def joints_at(tree: Tree, q: Symbols) -> list[Joint]:
    joints = []
    for body in tree.bodies:
        position = body.ratio * q[tree.base_nq + body.driver] + body.offset
        placement = np.where(np.abs(body.placement) < _ROUNDING, 0.0, body.placement)
        mounting, origin, turn = placement[:3, :3], placement[:3, 3], np.eye(3)
        if body.prismatic:
            origin = origin + mounting @ body.axis * position
        else:
            along, (sin, cos) = np.outer(body.axis, body.axis), sin_cos(position)
            turn = along + (np.eye(3) - along) * cos + skew(body.axis) * sin
        joints.append(Joint(mounting, turn, origin))
    return joints


def unit_twist(body: Body) -> Array:
    return np.concatenate([body.axis * body.prismatic, body.axis * (not body.prismatic)])


def base_rotation(tree: Tree, q: Symbols) -> Symbols:
    if not tree.floating:
        return np.eye(3)
    vector = skew(q[3:6])
    return np.eye(3) + (vector * q[6] + vector @ vector) * (2 * reciprocal(sum(q[3:7] * q[3:7])))


def poses(tree: Tree, q: Symbols, *, links: tuple[str, ...]) -> Symbols:
    bodies = _body_poses(tree, q)
    return np.array([bodies[tree.links[name].body] @ tree.links[name].placement for name in links])


def jacobians(tree: Tree, q: Symbols, *, links: tuple[str, ...]) -> Symbols:
    bodies = _body_poses(tree, q)
    result = np.zeros((len(links), 6, tree.nv), object)
    for jacobian, link in zip(result, (tree.links[name] for name in links), strict=True):
        motions = [(BASE, column, np.eye(6)[column]) for column in range(tree.base_nv)]
        for index in tree.ancestry(link.body):
            body = tree.bodies[index]
            motions.append((index, tree.base_nv + body.driver, body.ratio * unit_twist(body)))
        point = (bodies[link.body] @ link.placement[:, 3])[:3]
        for index, column, twist in motions:
            turn, origin = bodies[index][:3, :3], bodies[index][:3, 3]
            angular = turn @ twist[3:]
            jacobian[:3, column] += turn @ twist[:3] + skew(angular) @ (point - origin)
            jacobian[3:, column] += angular
    return result


def _body_poses(tree: Tree, q: Symbols) -> dict[int, Symbols]:
    found = {BASE: _pose(base_rotation(tree, q), q[:3] if tree.floating else np.zeros(3))}
    for index, (body, joint) in enumerate(zip(tree.bodies, joints_at(tree, q), strict=True)):
        mounted = found[body.parent] @ _pose(joint.mounting, joint.origin)
        found[index] = mounted @ _pose(joint.turn, np.zeros(3))
    return found


def _pose(turn: Symbols, origin: Symbols) -> Symbols:
    return np.vstack([np.column_stack([turn, origin]), [0.0, 0.0, 0.0, 1.0]])
