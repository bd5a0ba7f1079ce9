"""Rigid-body dynamics of a `Robot`, through Pinocchio."""

import numpy as np
import pinocchio as pin

from armtrim.arrays import Array, frozen
from armtrim.robot.robot import Robot
from armtrim.robot.tree import WORLD

_NO_MASS_KG = 1e-15
_INSTANT_S = 1e-6


class RigidBody:
    """tau = M(q) a + C(q, v) v + g(q), for the controlled joints, without rotors or friction.

    Continuous joints are plain angles, so `q` has one entry per joint. Mimic joints move with
    their driver: with q_all = S q + offset, their torques come back as S^T tau_all.
    """

    def __init__(self, robot: Robot, inertias: Array | None = None) -> None:
        """`inertias`, (bodies, 10), replaces the URDF's."""
        bodies = robot.bodies
        self._model = model = pin.Model()
        model.gravity = pin.Motion(np.array(robot.profile.gravity), np.zeros(3))
        self._spread = np.zeros((len(bodies), len(robot.joints)))
        self._offset = np.array([body.offset for body in bodies])
        for index, body in enumerate(bodies):
            slides, turns = pin.JointModelPrismaticUnaligned, pin.JointModelRevoluteUnaligned
            joint = (slides if body.prismatic else turns)(*body.axis)
            model.addJoint(body.parent + 1, joint, pin.SE3(body.placement.copy()), body.joint)
            parameters = np.array(body.inertia if inertias is None else inertias[index], float)
            # Pinocchio divides by the mass, yet a body without one may have rotational inertia.
            parameters[0] = parameters[0] or _NO_MASS_KG
            model.inertias[index + 1] = pin.Inertia.FromDynamicParameters(parameters)
            self._spread[index, body.driver] = body.ratio
        self._data = model.createData()

    def torque(self, position: Array, velocity: Array, acceleration: Array) -> Array:
        """(T, n) each -> (T, n)."""
        states = self._states(position, velocity, acceleration)
        return np.array([pin.rnea(self._model, self._data, *s) for s in states]) @ self._spread

    def gravity(self, position: Array) -> Array:
        """(T, n) -> (T, n)."""
        rest = np.zeros_like(position)
        return self.torque(position, rest, rest)

    def regressor(self, position: Array, velocity: Array, acceleration: Array) -> Array:
        """Y, (T, n, 10 bodies), such that torque = Y @ inertias.ravel()."""
        states = self._states(position, velocity, acceleration)
        rows = [pin.computeJointTorqueRegressor(self._model, self._data, *s).copy() for s in states]
        return self._spread.T @ np.reshape(rows, (len(position), self._model.nv, -1))

    def momentum(self, position: Array, velocity: Array) -> tuple[Array, Array]:
        """M v, and C^T v - g, the rate at which it changes with no torque; at one state, (n,)."""
        model, data, spread = self._model, self._data, self._spread
        angles, speeds = spread @ position + self._offset, spread @ velocity

        def momentum_at(angles: Array) -> Array:
            whole = pin.rnea(model, data, angles, 0 * speeds, speeds).copy()
            return whole - pin.computeGeneralizedGravity(model, data, angles)

        # C^T v = M' v - C v. Pinocchio's own C fails on a link that a payload makes negative.
        momentum = momentum_at(angles)
        rate = (momentum_at(angles + _INSTANT_S * speeds) - momentum) / _INSTANT_S
        return momentum @ spread, (
            rate - pin.rnea(model, data, angles, speeds, 0 * speeds)
        ) @ spread

    def joint_inertia(self, position: Array) -> Array:
        """The diagonal of M at one pose: (n,) -> (n,)."""
        count = len(position)
        poses = np.tile(position, (count, 1))
        return np.diag(self.torque(poses, 0 * poses, np.eye(count)) - self.gravity(poses))

    def origins(self, position: Array) -> Array:
        """Where each body's joint is, in the base's frame: (T, n) -> (T, bodies, 3)."""
        places = []
        for angles, _, _ in self._states(position, position, position):
            pin.forwardKinematics(self._model, self._data, angles)
            places.append(np.array([frame.translation for frame in list(self._data.oMi)[1:]]))
        return np.array(places)

    def path_of(self, position: Array, body: int, point: Array) -> Array:
        """Where a point in a body's frame is, in the base's: (T, n) -> (T, 3)."""
        places = []
        for angles, _, _ in self._states(position, position, position):
            pin.forwardKinematics(self._model, self._data, angles)
            places.append(self._data.oMi[body + 1].act(point))
        return np.array(places)

    def _states(self, position: Array, velocity: Array, acceleration: Array) -> zip:
        spread = self._spread.T
        angles = position @ spread + self._offset
        return zip(angles, velocity @ spread, acceleration @ spread, strict=True)


# MERGED: What the tool carries beyond the link inertias: m, then m c in the frame of the last joint.
#
# The mass is negative when the links were identified with a load that has since gone.

PAYLOAD_TERMS = ("mass_kg", "moment_x_kgm", "moment_y_kgm", "moment_z_kgm")
NO_PAYLOAD = frozen(np.zeros(len(PAYLOAD_TERMS)))
MAX_LEVER_M = 0.5
_INERTIA_ORDER = ([0, 0, 1, 0, 1, 2], [0, 1, 1, 2, 2, 2])


def payload_body(robot: Robot) -> int:
    """The body that holds the tool: the one behind most turning joints. Fingers do not count."""
    depth = {WORLD: 0.0}
    for index, body in enumerate(robot.bodies):
        depth[index] = depth[body.parent] + (body.joint in robot.joints and not body.prismatic)
    # Where nothing turns after it, a sliding joint is an axis of the arm only if it has no twin.
    parents = [body.parent for body in robot.bodies]
    return max(range(len(parents)), key=lambda k: (depth[k], parents.count(parents[k]) == 1, k))


def centre_m(payload: Array) -> Array:
    """(3,). It shrinks to zero with the mass, where m c alone says little."""
    mass, moment = payload[0], payload[1:]
    return moment * mass / max(mass**2, moment @ moment / MAX_LEVER_M**2, 1e-18)


def with_payload(robot: Robot, inertias: Array, payload: Array) -> Array:
    """(bodies, 10), with the payload as a point mass."""
    moment, centre = payload[1:], centre_m(payload)
    turning = moment @ centre * np.eye(3) - np.outer(moment, centre)
    loaded = np.array(inertias, dtype=float)
    loaded[payload_body(robot)] += np.concatenate([payload, turning[_INERTIA_ORDER]])
    return loaded
