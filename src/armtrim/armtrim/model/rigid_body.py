"""The rigid-body dynamics of a `Robot` and its payload, through Pinocchio.

A payload is what the tool carries beyond the link inertias: the mass m, then the first moment m c
in the frame of the last joint. The mass is negative if the links were identified with a load that
has since been removed.
"""

from collections.abc import Iterator

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array, frozen
from armtrim.robot.robot import Robot
from armtrim.robot.tree import WORLD

PAYLOAD_TERMS = ("mass_kg", "moment_x_kgm", "moment_y_kgm", "moment_z_kgm")
NO_PAYLOAD = frozen(np.zeros(len(PAYLOAD_TERMS)))
MAX_LEVER_M = 0.5  # from the last joint to a payload's centre of mass

_TINY_MASS_KG = 1e-15
_DIFFERENCE_STEP_S = 1e-6
_INERTIA_ORDER = ([0, 0, 1, 0, 1, 2], [0, 1, 1, 2, 2, 2])  # xx, xy, yy, xz, yz, zz


class RigidBody:
    """The dynamics of the controlled joints, without rotors or friction.

        torque = M(q) a + C(q, v) v + g(q)

    Continuous joints are plain angles, so q has one entry for each joint. Mimic joints move with
    the joint that drives them: with q_all = S q + offset, the torque is S^T torque_all.

    Args:
        robot: The arm.
        inertias: (bodies, 10), to use in place of the URDF's.

    Attributes:
        mimic_matrix: S, (bodies, n).
    """

    def __init__(self, robot: Robot, inertias: Array | None = None) -> None:
        bodies = robot.bodies
        model = pin.Model()
        model.gravity = pin.Motion(np.array(robot.profile.gravity), np.zeros(3))
        self.mimic_matrix = np.zeros((len(bodies), len(robot.joints)))
        self._offset = np.array([body.offset for body in bodies])
        for index, body in enumerate(bodies):
            if body.prismatic:
                joint = pin.JointModelPrismaticUnaligned(*body.axis)
            else:
                joint = pin.JointModelRevoluteUnaligned(*body.axis)
            model.addJoint(body.parent + 1, joint, pin.SE3(body.placement.copy()), body.joint)
            parameters = np.array(body.inertia if inertias is None else inertias[index], float)
            # Pinocchio divides by the mass, yet a body without one may have rotational inertia.
            if parameters[0] == 0:
                parameters[0] = _TINY_MASS_KG
            model.inertias[index + 1] = pin.Inertia.FromDynamicParameters(parameters)
            self.mimic_matrix[index, body.driver] = body.ratio
        self._model = model
        self._data = model.createData()

    def torque(self, position: Array, velocity: Array, acceleration: Array) -> Array:
        """Return the inverse dynamics. Every array is (T, n)."""
        states = self._body_states(position, velocity, acceleration)
        torques = [pin.rnea(self._model, self._data, q, v, a) for q, v, a in states]
        return np.array(torques) @ self.mimic_matrix

    def gravity(self, position: Array) -> Array:
        """Return the gravity torque at each pose, (T, n)."""
        rest = np.zeros_like(position)
        return self.torque(position, rest, rest)

    def regressor(self, position: Array, velocity: Array, acceleration: Array) -> Array:
        """Return Y, (T, n, 10 bodies), such that torque = Y @ inertias.ravel()."""
        rows = [
            pin.computeJointTorqueRegressor(self._model, self._data, q, v, a).copy()
            for q, v, a in self._body_states(position, velocity, acceleration)
        ]
        return self.mimic_matrix.T @ np.reshape(rows, (len(position), self._model.nv, -1))

    def momentum(self, position: Array, velocity: Array) -> tuple[Array, Array]:
        """Return the momentum M v at one state, and its rate C^T v - g under no torque, (n,)."""
        angles = self.mimic_matrix @ position + self._offset
        speeds = self.mimic_matrix @ velocity
        rest = np.zeros_like(speeds)

        def momentum_at(angles: Array) -> Array:
            with_gravity = pin.rnea(self._model, self._data, angles, rest, speeds).copy()
            return with_gravity - pin.computeGeneralizedGravity(self._model, self._data, angles)

        # C^T v = M' v - C v. Pinocchio's own C fails on a link that a payload makes negative.
        momentum = momentum_at(angles)
        ahead = momentum_at(angles + _DIFFERENCE_STEP_S * speeds)
        bias = pin.rnea(self._model, self._data, angles, speeds, rest)
        rate = (ahead - momentum) / _DIFFERENCE_STEP_S - bias
        return momentum @ self.mimic_matrix, rate @ self.mimic_matrix

    def mass_matrix(self, position: Array) -> Array:
        """Return M at each pose, (T, n, n)."""
        poses = self._body_angles(position)
        upper = np.triu([pin.crba(self._model, self._data, angles).copy() for angles in poses])
        whole = upper + np.triu(upper, 1).transpose(0, 2, 1)
        return self.mimic_matrix.T @ whole @ self.mimic_matrix

    def joint_inertia(self, position: Array) -> Array:
        """Return the diagonal of M at one pose, (n,)."""
        count = len(position)
        poses = np.tile(position, (count, 1))
        accelerating = self.torque(poses, np.zeros_like(poses), np.eye(count))
        return np.diag(accelerating - self.gravity(poses))

    def origins(self, position: Array) -> Array:
        """Return where each body's joint is in the base frame at each pose, (T, bodies, 3)."""
        places = []
        for angles in self._body_angles(position):
            pin.forwardKinematics(self._model, self._data, angles)
            frames = list(self._data.oMi)[1:]
            places.append(np.array([frame.translation for frame in frames]))
        return np.array(places)

    def point_positions(self, position: Array, body: int, point: Array) -> Array:
        """Return where a point that is fixed to a body is in the base frame, (T, 3)."""
        places = []
        for angles in self._body_angles(position):
            pin.forwardKinematics(self._model, self._data, angles)
            places.append(self._data.oMi[body + 1].act(point))
        return np.array(places)

    def _body_angles(self, position: Array) -> Array:
        return position @ self.mimic_matrix.T + self._offset

    def _body_states(
        self, position: Array, velocity: Array, acceleration: Array
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the state of all the joints, mimic joints included, at each time."""
        speeds = velocity @ self.mimic_matrix.T
        accelerations = acceleration @ self.mimic_matrix.T
        return zip(self._body_angles(position), speeds, accelerations, strict=True)


def payload_body(robot: Robot) -> int:
    """Return the index of the body that holds the tool.

    It is the body behind the most controlled revolute joints, so a gripper's fingers do not count.
    """
    depth = {WORLD: 0}
    for index, body in enumerate(robot.bodies):
        depth[index] = depth[body.parent]
        if body.joint in robot.joints and not body.prismatic:
            depth[index] += 1
    parents = [body.parent for body in robot.bodies]

    def rank(index: int) -> tuple[int, bool, int]:
        # A last prismatic joint is an axis of the arm only if it has no sibling, as a finger has.
        is_only_child = parents.count(parents[index]) == 1
        return depth[index], is_only_child, index

    return max(range(len(parents)), key=rank)


def centre_m(payload: Array) -> Array:
    """Return a payload's centre of mass, (3,).

    It shrinks to zero with the mass, because the first moment of a light payload says little.
    """
    mass = payload[0]
    moment = payload[1:]
    return moment * mass / max(mass**2, moment @ moment / MAX_LEVER_M**2, 1e-18)


def with_payload(robot: Robot, inertias: Array, payload: Array) -> Array:
    """Return the inertias, (bodies, 10), with the payload added as a point mass."""
    moment = payload[1:]
    centre = centre_m(payload)
    rotational = moment @ centre * np.eye(3) - np.outer(moment, centre)
    loaded = np.array(inertias, dtype=float)
    loaded[payload_body(robot)] += np.concatenate([payload, rotational[_INERTIA_ORDER]])
    return loaded
