"""The physical model of an arm, and the torque that it predicts for a motion."""

from dataclasses import dataclass, field

import numpy as np

from armtrim.arrays import Array
from armtrim.model.friction import Actuators, Presliding, actuator_basis, refinement_basis
from armtrim.model.rigid_body import NO_PAYLOAD, RigidBody, with_payload
from armtrim.model.servo import Servos, gear_motion
from armtrim.robot.robot import Robot, effort_scale
from armtrim.signals import Motion

FALLBACK_TORQUE_SCALE = 50.0  # N m, for a joint without a torque limit


@dataclass(frozen=True, eq=False)
class Physics:
    """All the physical parameters of an arm with n joints.

    Attributes:
        inertias: (bodies, 10), each row as in `Body.inertia`.
        actuators: Friction, backlash, rotor inertia and delay.
        servos: The position servos of an arm that takes positions, once they are identified.
        payload: (4,), the mass and its first moment, on top of `inertias`.
        residual_nm: (n,), the RMS model error while each motor moves, if it has been measured.
        servo_integrals: (n, 3), for an arm with flexible joints. See `integral_correction`.
    """

    inertias: Array
    actuators: Actuators
    servos: Servos | None = None
    payload: Array = field(default_factory=lambda: NO_PAYLOAD)
    residual_nm: Array | None = None
    servo_integrals: Array | None = None

    def loaded(self, robot: Robot) -> Array:
        """Return the inertias with the payload added, (bodies, 10)."""
        return with_payload(robot, self.inertias, self.payload)

    @staticmethod
    def nominal(robot: Robot) -> "Physics":
        """Return the URDF's inertias with ideal actuators."""
        inertias = np.array([body.inertia for body in robot.bodies])
        return Physics(inertias, Actuators.ideal(len(robot.joints)))


class TorqueModel:
    """Predicts the torque to command for a motion.

    command = rigid-body torque + actuator torque - the gravity that the robot adds itself
    """

    def __init__(self, robot: Robot, inertias: Array) -> None:
        self._rigid_body = RigidBody(robot, inertias)
        self._added_gravity = added_gravity(robot)
        self._scale = torque_scale(robot)

    def torque(self, motion: Motion, actuators: Actuators, slip: Array | None = None) -> Array:
        """Return the torque to command, (T, n).

        `slip` is the deflection from a `Presliding` that has seen the motion before this one.
        Without it, the motion is taken to have no history.
        """
        torque, _ = self.torque_and_basis(motion, actuators, slip)
        return torque

    def torque_and_basis(
        self, motion: Motion, actuators: Actuators, slip: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the torque to command, (T, n), and the motors' `actuator_basis`."""
        rigid = self._rigid_body.torque(motion.position, motion.velocity, motion.acceleration)
        motors = actuators.motors(gear_motion(motion, rigid, actuators.springs))
        load = actuators.to_motors(rigid)
        extra, basis = motor_torque(actuators, motors, load, self._scale, slip)
        torque = rigid + actuators.to_joints(extra) - self._added_gravity.at(motion.position)
        return torque, basis

    def holding(self, position: Array) -> Array:
        """Return the command that holds the arm still at one pose, (n,), or at several, (T, n)."""
        poses = np.atleast_2d(position)
        torque = self._rigid_body.gravity(poses) - self._added_gravity.at(poses)
        return torque.reshape(position.shape)


def motor_torque(
    actuators: Actuators, motors: Motion, load: Array, scale: Array, slip: Array | None
) -> tuple[Array, Array]:
    """Return what the motors need beyond their rigid-body `load`, (T, n), and its basis."""
    basis = actuator_basis(actuators, motors, load, scale)
    extra = np.einsum("tnk,nk->tn", basis, actuators.coefficients)
    if actuators.refinements is not None:
        if slip is None:
            slip = Presliding().along(motors)
        refinements = refinement_basis(motors, actuators.direction(motors.velocity), load, slip)
        extra += np.einsum("tnk,nk->tn", refinements, actuators.refinements)
    return extra, basis


def torque_scale(robot: Robot) -> Array:
    """Return the size of each joint's torques, (n,), by which priors and bounds are scaled."""
    limit = robot.limits.torque
    return np.where(np.isfinite(limit), limit, FALLBACK_TORQUE_SCALE)


class NominalGravity:
    """The URDF's gravity torque, which stands in for a driver's own. It is zero if not present."""

    def __init__(self, robot: Robot, present: bool) -> None:
        self._rigid_body = RigidBody(robot) if present else None

    def at(self, position: Array) -> Array:
        """Return the torque at each pose, (T, n)."""
        if self._rigid_body is None:
            return np.zeros_like(position)
        return self._rigid_body.gravity(position)


def added_gravity(robot: Robot) -> NominalGravity:
    """Return the gravity compensation that the robot adds to every torque command."""
    command = robot.profile.command
    return NominalGravity(robot, bool(command and command.robot_adds_gravity))


class EffortUnits:
    """Converts between the `effort` that a driver reports and a torque command, both (T, n)."""

    def __init__(self, robot: Robot) -> None:
        effort = robot.profile.effort
        self._scale = effort_scale(robot)
        self._unreported = NominalGravity(robot, effort is not None and not effort.includes_gravity)
        self._added = added_gravity(robot)

    def to_command(self, effort: Array, position: Array) -> Array:
        """Return the torque command for which the driver would report `effort`."""
        return effort * self._scale + self._unreported.at(position) - self._added.at(position)

    def to_effort(self, command: Array, position: Array) -> Array:
        """Return the effort that the driver would report for a torque command."""
        return (command + self._added.at(position) - self._unreported.at(position)) / self._scale
