"""The recursive dynamics algorithms for one sample, on arrays of traced scalars.

They take what the methods of `TorchBackend` take, without the batch axis. Work that no output needs
is never compiled, so nothing here avoids it.
"""

from dataclasses import dataclass

import numpy as np

from armtrim_dynamics.compiled.graph import Symbols, reciprocal
from armtrim_dynamics.compiled.kinematics import JointTransform, base_rotation, joint_transforms
from armtrim_dynamics.tree import BASE, TENSOR_ENTRIES, Tree, motion_subspace, skew, spatial_inertia


@dataclass(frozen=True, eq=False)
class _Motion:
    """A body's motion, in its own axes. Gravity enters as an upward acceleration.

    Attributes:
        omega: Its angular velocity.
        alpha: Its angular acceleration.
        acceleration: The linear acceleration of its origin.
        tensor: The acceleration tensor. A point at p accelerates by acceleration + tensor @ p.
    """

    omega: Symbols
    alpha: Symbols
    acceleration: Symbols
    tensor: Symbols

    @staticmethod
    def of(omega: Symbols, alpha: Symbols, acceleration: Symbols) -> "_Motion":
        """Build a motion, with its acceleration tensor."""
        return _Motion(omega, alpha, acceleration, skew(omega) @ skew(omega) + skew(alpha))

    def wrench(self, inertia: Symbols) -> Symbols:
        """Return the wrench that this motion needs, for a body with these ten parameters."""
        mass = inertia[0]
        first_moment = inertia[1:4]
        rotational = inertia[TENSOR_ENTRIES]
        force = self.acceleration * mass + self.tensor @ first_moment
        torque = rotational @ self.alpha + skew(self.omega) @ (rotational @ self.omega)
        return np.concatenate([force, torque + skew(first_moment) @ self.acceleration])


def inverse(
    tree: Tree,
    q: Symbols,
    v: Symbols | None,
    a: Symbols | None,
    inertias: Symbols | None,
    rotor: Symbols | None,
) -> Symbols:
    """Return the torque, by the recursive Newton-Euler algorithm."""
    if v is None:
        v = np.zeros(tree.nv)
    if a is None:
        a = np.zeros(tree.nv)
    joints = joint_transforms(tree, q)
    motions = _outward_pass(tree, joints, v, a, _upward_acceleration(tree, q))
    return _inward_pass(tree, joints, motions, inertias) + _rotor_diagonal(tree, rotor) * a


def mass_matrix(tree: Tree, q: Symbols, inertias: Symbols | None, rotor: Symbols | None) -> Symbols:
    """Return M. A column is the torque for one unit acceleration from rest, without gravity."""
    joints = joint_transforms(tree, q)
    columns = []
    for unit in np.eye(tree.nv):
        motions = _outward_pass(tree, joints, np.zeros(tree.nv), unit, np.zeros(3))
        columns.append(_inward_pass(tree, joints, motions, inertias))
    return _symmetric(np.array(columns).T) + np.diag(_rotor_diagonal(tree, rotor))


def regressor(tree: Tree, q: Symbols, v: Symbols, a: Symbols) -> Symbols:
    """Return Y. A column is the torque for a unit value of one inertial parameter."""
    joints = joint_transforms(tree, q)
    motions = _outward_pass(tree, joints, v, a, _upward_acceleration(tree, q))
    units = np.eye(tree.inertias.size).reshape(-1, *tree.inertias.shape)
    return np.array([_inward_pass(tree, joints, motions, unit) for unit in units]).T


def forward(
    tree: Tree,
    q: Symbols,
    v: Symbols,
    tau: Symbols,
    inertias: Symbols | None,
    rotor: Symbols | None,
) -> Symbols:
    """Return the acceleration, by the articulated-body algorithm where the tree allows it."""
    net_torque = tau - inverse(tree, q, v, None, inertias, None)
    if len(tree.bodies) > len(tree.joints):  # Mimic joints tie bodies together across the tree.
        return _solve(mass_matrix(tree, q, inertias, rotor), net_torque)
    if inertias is None:
        inertias = tree.inertias
    joints = joint_transforms(tree, q)
    return _articulated_body(tree, joints, inertias, _rotor_diagonal(tree, rotor), net_torque)


def _outward_pass(
    tree: Tree, joints: list[JointTransform], v: Symbols, a: Symbols, upward: Symbols
) -> list[_Motion]:
    """Return each body's motion, from the base outward. The base's own comes last."""
    if tree.floating:
        base = _Motion.of(v[3:6], a[3:6], upward + a[:3] + skew(v[3:6]) @ v[:3])
    else:
        base = _Motion.of(np.zeros(3), np.zeros(3), upward)
    motions = [base] * (len(joints) + 1)
    for index, (body, joint) in enumerate(zip(tree.bodies, joints, strict=True)):
        parent = motions[body.parent]
        column = tree.base_nv + body.driver
        joint_velocity = body.axis * (body.ratio * v[column])
        joint_acceleration = body.axis * (body.ratio * a[column])
        omega = joint.to_child(parent.omega)
        alpha = joint.to_child(parent.alpha)
        acceleration = joint.to_child(parent.acceleration + parent.tensor @ joint.origin)
        if body.prismatic:
            acceleration = acceleration + joint_acceleration + 2 * (skew(omega) @ joint_velocity)
            motions[index] = _Motion.of(omega, alpha, acceleration)
        else:
            child_omega = omega + joint_velocity
            child_alpha = alpha + joint_acceleration + skew(omega) @ joint_velocity
            motions[index] = _Motion.of(child_omega, child_alpha, acceleration)
    return motions


def _inward_pass(
    tree: Tree, joints: list[JointTransform], motions: list[_Motion], inertias: Symbols | None
) -> Symbols:
    """Return the torque for these motions, by summing the wrenches toward the base."""
    if inertias is None:
        inertias = tree.inertias
    torque = np.zeros(tree.nv, object)
    wrenches = np.zeros((len(motions), 6), object)
    for index, body in reversed(list(enumerate(tree.bodies))):
        if any(inertias[index]):
            wrenches[index] += motions[index].wrench(inertias[index])
        if any(wrenches[index]):
            column = tree.base_nv + body.driver
            torque[column] += body.ratio * (motion_subspace(body) @ wrenches[index])
            wrenches[body.parent] += joints[index].wrench_to_parent(wrenches[index])
    if tree.floating:
        torque[:6] = wrenches[BASE] + motions[BASE].wrench(inertias[BASE])
    return torque


def _articulated_body(
    tree: Tree, joints: list[JointTransform], inertias: Symbols, rotor: Symbols, torque: Symbols
) -> Symbols:
    """Solve M a = torque in O(n), by Featherstone's algorithm at rest and without gravity."""
    articulated = [spatial_inertia(row) for row in inertias]
    if not tree.floating:
        articulated.append(np.zeros((6, 6)))  # A fixed base has no row of inertia.
    bias = np.zeros((len(articulated), 6), object)
    # A joint accelerates by free - gain @ (its parent's spatial acceleration).
    free = {}
    gain = {}
    for index, body in reversed(list(enumerate(tree.bodies))):
        axis = motion_subspace(body)
        column = tree.base_nv + body.driver
        to_parent = joints[index].wrench_to_parent
        coupling = articulated[index] @ axis
        inverse_inertia = reciprocal(axis @ coupling + rotor[column])
        free[index] = inverse_inertia * (torque[column] - axis @ bias[index])
        gain[index] = coupling * inverse_inertia
        apparent = _symmetric(articulated[index] - np.outer(coupling, gain[index]))
        apparent = _symmetric(to_parent(to_parent(apparent).T))
        articulated[body.parent] = articulated[body.parent] + apparent
        bias[body.parent] += to_parent(bias[index] + coupling * free[index])

    a = np.zeros(tree.nv, object)
    accelerations = np.zeros((len(articulated), 6), object)
    if tree.floating:
        accelerations[BASE] = _solve(articulated[BASE], torque[:6] - bias[BASE])
        a[:6] = accelerations[BASE]
    for index, body in enumerate(tree.bodies):
        column = tree.base_nv + body.driver
        inherited = joints[index].twist_to_child(accelerations[body.parent])
        a[column] = free[index] - gain[index] @ inherited
        accelerations[index] = inherited + motion_subspace(body) * a[column]
    return a


def _solve(matrix: Symbols, vector: Symbols) -> Symbols:
    """Solve a positive definite system. Eliminating from the last row keeps a tree's zeros."""
    if not len(vector):
        return vector
    inverse_pivot = reciprocal(matrix[-1, -1])
    factors = matrix[:-1, -1] * inverse_pivot
    reduced = matrix[:-1, :-1] - np.outer(factors, matrix[:-1, -1])
    rest = _solve(reduced, vector[:-1] - factors * vector[-1])
    last = vector[-1] * inverse_pivot - sum(factors * rest)
    return np.array([*rest, last], object)


def _upward_acceleration(tree: Tree, q: Symbols) -> Symbols:
    """Return the acceleration of the base, in its own axes, that stands in for gravity."""
    return -tree.gravity @ base_rotation(tree, q)


def _rotor_diagonal(tree: Tree, rotor: Symbols | None) -> Symbols:
    """Return what the rotors add to the diagonal of the mass matrix, (nv,)."""
    if rotor is None:
        return np.zeros(tree.nv)
    return np.concatenate([np.zeros(tree.base_nv), rotor])


def _symmetric(matrix: Symbols) -> Symbols:
    """Mirror the upper triangle, so that the lower one is never computed."""
    return np.where(np.tri(len(matrix), dtype=bool), matrix.T, matrix)
