"""The physical model of an arm: link inertias and actuators."""

from dataclasses import dataclass, field

import numpy as np

from armtrim.arrays import Array
from armtrim.model.friction import Actuators, Presliding, actuator_basis, refinement_basis
from armtrim.model.rigid_body import NO_PAYLOAD, RigidBody, with_payload
from armtrim.model.servo import Servos, behind_springs
from armtrim.robot.robot import Robot, effort_scale
from armtrim.signals import Motion

FALLBACK_TORQUE_SCALE = 50.0


@dataclass(frozen=True, eq=False)
class Physics:
    inertias: Array  # (bodies, 10), as in Body.inertia
    actuators: Actuators
    servos: Servos | None = None  # of an arm that takes positions, once identified
    payload: Array = field(default_factory=lambda: NO_PAYLOAD)  # (4,), on top of `inertias`
    residual_nm: Array | None = None  # (n,): the RMS torque that it misses while a motor moves
    servo_integrals: Array | None = None  # (n, 3), of an elastic arm: see `servo_integral`

    def loaded(self, robot: Robot) -> Array:
        """The inertias with the payload."""
        return with_payload(robot, self.inertias, self.payload)

    @staticmethod
    def nominal(robot: Robot) -> "Physics":
        inertias = np.array([body.inertia for body in robot.bodies])
        return Physics(inertias, Actuators.ideal(len(robot.joints)))


def torque_scale(robot: Robot) -> Array:
    """The size of each joint's torques, (n,), for priors and bounds."""
    limit = robot.limits.torque
    return np.where(np.isfinite(limit), limit, FALLBACK_TORQUE_SCALE)


def motor_torque(
    actuators: Actuators, motors: Motion, load: Array, scale: Array, slip: Array | None
) -> tuple[Array, Array]:
    """What the motors need beyond their rigid-body `load`, (T, n), and its basis."""
    basis = actuator_basis(actuators, motors, load, scale)
    extra = np.einsum("tnk,nk->tn", basis, actuators.coefficients)
    if actuators.refinements is not None:
        slip = Presliding().along(motors) if slip is None else slip
        finer = refinement_basis(motors, actuators.direction(motors.velocity), load, slip)
        extra += np.einsum("tnk,nk->tn", finer, actuators.refinements)
    return extra, basis


class TorqueModel:
    """The torque to command for a motion: all of it, less the gravity that the robot adds."""

    def __init__(self, robot: Robot, inertias: Array) -> None:
        self._rigid = RigidBody(robot, inertias)
        self._added = added_gravity(robot)
        self._scale = torque_scale(robot)

    def torque(self, motion: Motion, actuators: Actuators, slip: Array | None = None) -> Array:
        """(T, n). `slip` is from a `Presliding` that saw what came before; without, nothing did."""
        return self.torque_and_basis(motion, actuators, slip)[0]

    def torque_and_basis(
        self, motion: Motion, actuators: Actuators, slip: Array | None = None
    ) -> tuple[Array, Array]:
        """The basis is the motors', (T, n, TERMS)."""
        rigid = self._rigid.torque(motion.position, motion.velocity, motion.acceleration)
        gears = behind_springs(motion, rigid, actuators.springs)
        motors, load = actuators.motors(gears), actuators.to_motors(rigid)
        extra, basis = motor_torque(actuators, motors, load, self._scale, slip)
        return rigid + actuators.to_joints(extra) - self._added.at(motion.position), basis

    def holding(self, position: Array) -> Array:
        """What keeps the arm still at one pose, (n,), or at each of (T, n)."""
        poses = np.atleast_2d(position)
        return (self._rigid.gravity(poses) - self._added.at(poses)).reshape(position.shape)


class NominalGravity:
    """The URDF's gravity torque, standing in for a driver's own; zero when not `present`."""

    def __init__(self, robot: Robot, present: bool) -> None:
        self._rigid = RigidBody(robot) if present else None

    def at(self, position: Array) -> Array:
        """(T, n) -> (T, n)."""
        return self._rigid.gravity(position) if self._rigid else np.zeros_like(position)


def added_gravity(robot: Robot) -> NominalGravity:
    command = robot.profile.command
    return NominalGravity(robot, bool(command and command.robot_adds_gravity))


class EffortUnits:
    """Between a driver's `effort` and the torque that would be commanded; both (T, n)."""

    def __init__(self, robot: Robot) -> None:
        effort = robot.profile.effort
        self._scale = effort_scale(robot)
        self._hidden = NominalGravity(robot, effort is not None and not effort.includes_gravity)
        self._added = added_gravity(robot)

    def to_command(self, effort: Array, position: Array) -> Array:
        return effort * self._scale + self._hidden.at(position) - self._added.at(position)

    def to_effort(self, command: Array, position: Array) -> Array:
        return (command + self._added.at(position) - self._hidden.at(position)) / self._scale
