"""The recursive algorithms for one sample, on arrays of traced scalars.

They take what `Plain`'s methods take, without the batch axis. Work that no output needs is never
compiled, so nothing here avoids it.
"""

from dataclasses import dataclass

import numpy as np

from armtrim_dynamics.compiled.graph import Symbols, reciprocal
from armtrim_dynamics.compiled.kinematics import Joint, base_rotation, joints_at, unit_twist
from armtrim_dynamics.tree import BASE, TENSOR_ENTRIES, Tree, skew, spatial_inertia


@dataclass(frozen=True, eq=False)
class _Motion:
    """A body's, in its own axes. Gravity enters as an upward acceleration."""

    spin: Symbols
    spin_rate: Symbols
    acceleration: Symbols  # of its origin
    field: Symbols  # a point at p accelerates by acceleration + field @ p

    @staticmethod
    def of(spin: Symbols, spin_rate: Symbols, acceleration: Symbols) -> "_Motion":
        return _Motion(spin, spin_rate, acceleration, skew(spin) @ skew(spin) + skew(spin_rate))

    def wrench(self, inertia: Symbols) -> Symbols:
        mass, moment, tensor = inertia[0], inertia[1:4], inertia[TENSOR_ENTRIES]
        force = self.acceleration * mass + self.field @ moment
        torque = tensor @ self.spin_rate + skew(self.spin) @ (tensor @ self.spin)
        return np.concatenate([force, torque + skew(moment) @ self.acceleration])


def inverse(
    tree: Tree, q: Symbols, v: Symbols | None, a: Symbols | None, inertias: Symbols | None,
    rotor: Symbols | None,
) -> Symbols:  # fmt: skip
    """Recursive Newton-Euler."""
    v, a = (np.zeros(tree.nv) if x is None else x for x in (v, a))
    joints = joints_at(tree, q)
    motions = _motions(tree, joints, v, a, _lift(tree, q))
    return _torque(tree, joints, motions, inertias) + _on_joints(tree, rotor) * a


def mass_matrix(tree: Tree, q: Symbols, inertias: Symbols | None, rotor: Symbols | None) -> Symbols:
    """Each column is the torque for one unit acceleration from rest, without gravity."""
    joints, rest = joints_at(tree, q), np.zeros(tree.nv)
    motions = (_motions(tree, joints, rest, unit, np.zeros(3)) for unit in np.eye(tree.nv))
    columns = np.array([_torque(tree, joints, motion, inertias) for motion in motions])
    return _symmetric(columns.T) + np.diag(_on_joints(tree, rotor))


def regressor(tree: Tree, q: Symbols, v: Symbols, a: Symbols) -> Symbols:
    joints = joints_at(tree, q)
    motions = _motions(tree, joints, v, a, _lift(tree, q))
    units = np.eye(tree.inertias.size).reshape(-1, *tree.inertias.shape)
    return np.array([_torque(tree, joints, motions, unit) for unit in units]).T


def forward(
    tree: Tree, q: Symbols, v: Symbols, tau: Symbols, inertias: Symbols | None,
    rotor: Symbols | None,
) -> Symbols:  # fmt: skip
    surplus = tau - inverse(tree, q, v, None, inertias, None)
    if len(tree.bodies) > len(tree.joints):  # mimic joints tie bodies together across the tree
        return _solve(mass_matrix(tree, q, inertias, rotor), surplus)
    rows = tree.inertias if inertias is None else inertias
    return _articulated(tree, joints_at(tree, q), rows, _on_joints(tree, rotor), surplus)


def _motions(
    tree: Tree, joints: list[Joint], v: Symbols, a: Symbols, lift: Symbols
) -> list[_Motion]:
    base = _Motion.of(np.zeros(3), np.zeros(3), lift)
    if tree.floating:
        base = _Motion.of(v[3:6], a[3:6], lift + a[:3] + skew(v[3:6]) @ v[:3])
    motions = [base] * (len(joints) + 1)
    for index, (body, joint) in enumerate(zip(tree.bodies, joints, strict=True)):
        parent = motions[body.parent]
        speed, push = (body.axis * (body.ratio * x[tree.base_nv + body.driver]) for x in (v, a))
        spin, spin_rate = joint.outward(parent.spin), joint.outward(parent.spin_rate)
        acceleration = joint.outward(parent.acceleration + parent.field @ joint.origin)
        if body.prismatic:
            acceleration = acceleration + push + 2 * (skew(spin) @ speed)
        else:
            spin, spin_rate = spin + speed, spin_rate + push + skew(spin) @ speed
        motions[index] = _Motion.of(spin, spin_rate, acceleration)
    return motions


def _torque(
    tree: Tree, joints: list[Joint], motions: list[_Motion], inertias: Symbols | None
) -> Symbols:
    rows = tree.inertias if inertias is None else inertias
    torque, carried = np.zeros(tree.nv, object), np.zeros((len(motions), 6), object)
    for index, body in reversed(list(enumerate(tree.bodies))):
        if any(rows[index]):
            carried[index] += motions[index].wrench(rows[index])
        if any(carried[index]):
            torque[tree.base_nv + body.driver] += body.ratio * (unit_twist(body) @ carried[index])
            carried[body.parent] += joints[index].wrench_inward(carried[index])
    if tree.floating:
        torque[:6] = carried[BASE] + motions[BASE].wrench(rows[BASE])
    return torque


def _articulated(
    tree: Tree, joints: list[Joint], inertias: Symbols, rotor: Symbols, torque: Symbols
) -> Symbols:
    """Solves M a = torque in O(n): Featherstone's articulated bodies, at rest and weightless."""
    felt = [spatial_inertia(row) for row in inertias] + [np.zeros((6, 6))] * (not tree.floating)
    bias = np.zeros((len(felt), 6), object)
    answers = {}  # a joint accelerates by free - gain @ (its parent's acceleration)
    for index, body in reversed(list(enumerate(tree.bodies))):
        axis, column, joint = unit_twist(body), tree.base_nv + body.driver, joints[index]
        coupling = felt[index] @ axis
        mobility = reciprocal(axis @ coupling + rotor[column])
        free, gain = mobility * (torque[column] - axis @ bias[index]), coupling * mobility
        passed = _symmetric(felt[index] - np.outer(coupling, gain))
        passed = _symmetric(joint.wrench_inward(joint.wrench_inward(passed).T))
        felt[body.parent] = felt[body.parent] + passed
        bias[body.parent] += joint.wrench_inward(bias[index] + coupling * free)
        answers[index] = (free, gain)
    result, rates = np.zeros(tree.nv, object), np.zeros((len(felt), 6), object)
    if tree.floating:
        result[:6] = rates[BASE] = _solve(felt[BASE], torque[:6] - bias[BASE])
    for index, body in enumerate(tree.bodies):
        (free, gain), rate = answers[index], joints[index].twist_outward(rates[body.parent])
        result[tree.base_nv + body.driver] = acceleration = free - gain @ rate
        rates[index] = rate + unit_twist(body) * acceleration
    return result


def _solve(matrix: Symbols, vector: Symbols) -> Symbols:
    """For a positive definite matrix. Eliminating from the last row keeps a tree's zeros."""
    if not len(vector):
        return vector
    mobility = reciprocal(matrix[-1, -1])
    gain = matrix[:-1, -1] * mobility
    reduced = matrix[:-1, :-1] - np.outer(gain, matrix[:-1, -1])
    rest = _solve(reduced, vector[:-1] - gain * vector[-1])
    return np.array([*rest, vector[-1] * mobility - sum(gain * rest)], object)


def _lift(tree: Tree, q: Symbols) -> Symbols:
    return -tree.gravity @ base_rotation(tree, q)


def _on_joints(tree: Tree, values: Symbols | None) -> Symbols:
    return np.zeros(tree.nv) if values is None else np.concatenate([np.zeros(tree.base_nv), values])


def _symmetric(matrix: Symbols) -> Symbols:
    """From the upper triangle alone, so that the lower is never computed."""
    return np.where(np.tri(len(matrix), dtype=bool), matrix.T, matrix)
