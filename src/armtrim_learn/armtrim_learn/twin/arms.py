"""Twins behind a driver's interface. Each may have its own parameters, and restart alone."""

import math

import numpy as np
import torch

from armtrim.arrays import Array, Mask
from armtrim.model.friction import PRESLIDING_WIDTHS_RAD, refinement_basis
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim_dynamics import Dynamics, Parameters
from armtrim_learn.twin import kernel
from armtrim_learn.twin.plant import Joints, Plant
from armtrim_sim.arm import MAX_STEP_S, Reading

MAX_DELAY_S = 0.25
MASS_MATRIX_PERIOD_S = 0.02  # It changes slowly, and is costly to invert.
_DIRECTION_RAD_S = 0.01


class Twins:
    """A batch of simulated arms, with the part of `SimulatedArms` that a rollout uses.

    Attributes:
        period_s: The control period.
        joints: Each arm's parameters.
        position: What the encoders read, (arms, n).
        velocity: The difference of those readings over a period, (arms, n).
        mass: The mass matrices at the joints, rotors included, (arms, n, n). The first `advance`
            sets them.
    """

    def __init__(self, robot: Robot, plant: Plant, count: int = 1) -> None:
        shape = (count, len(robot.joints))
        self.period_s = robot.drive.period_s
        self._plant = plant
        self._dynamics = Dynamics(robot)
        self._substeps = math.ceil(self.period_s / MAX_STEP_S - 1e-9)
        # The kernel works at the motors. These take rows of angles there and back.
        self._to_motors = np.eye(shape[1]) if plant.coupling is None else plant.coupling.T
        self._to_joints = np.linalg.inv(self._to_motors)

        self.joints = Joints(*np.zeros((len(Joints._fields), *shape)))
        self._inertias = np.zeros((count, len(robot.bodies), 10))
        self._parameters = Parameters(torch.from_numpy(self._inertias))  # shares their memory

        self._zeros: Array = np.zeros(shape)
        self._state = kernel.State(*np.zeros((len(kernel.State._fields), *shape)))
        self._slip = np.zeros((*shape, len(PRESLIDING_WIDTHS_RAD)))
        self._commands = np.zeros((math.ceil(MAX_DELAY_S / self.period_s) + 2, *shape))
        self._cycle = 0
        self._next_mass_cycle = 0
        self._just_restarted = np.ones(count, bool)
        self.position: Array = np.zeros(shape)
        self.velocity: Array = np.zeros(shape)
        self.restart(self._just_restarted, plant, np.tile(robot.home, (count, 1)), self._zeros)

    def restart(self, which: Mask, plant: Plant, position: Array, velocity: Array) -> None:
        """Start those arms again, as if their first command had long been in force."""
        self.change(which, plant)
        angle = position @ self._to_motors
        speed = velocity @ self._to_motors
        state = self._state
        state.angle[which] = angle
        state.speed[which] = speed
        state.motor_angle[which] = angle
        state.motor_speed[which] = speed
        state.drive[which] = 0.0
        state.integral[which] = 0.0
        state.load[which] = 0.0
        self._slip[which] = np.sign(speed)[..., None]
        # A caller may still hold the last reading.
        self.position = self.position.copy()
        self.velocity = self.velocity.copy()
        self.position[which] = position
        self.velocity[which] = velocity
        self._just_restarted = self._just_restarted | which

    def change(self, which: Mask, plant: Plant) -> None:
        """Give those arms the joints and the inertias of `plant`, and leave their state alone."""
        for values, new_values in zip(self.joints, plant.joints, strict=True):
            values[which] = new_values
        np.minimum(self.joints.delay_s, MAX_DELAY_S, out=self.joints.delay_s)
        self._inertias[which] = plant.inertias
        self._next_mass_cycle = 0

    @property
    def true_position(self) -> Array:
        """The links' exact positions, (arms, n)."""
        return self._state.angle @ self._to_joints

    @property
    def true_velocity(self) -> Array:
        """The links' exact velocities, (arms, n)."""
        return self._state.speed @ self._to_joints

    def read(self) -> Reading:
        """Return what a driver would report. A twin has no torque sensor, so effort is NaN."""
        return Reading(self.position, self.velocity, np.full_like(self._zeros, np.nan))

    def advance(self, command: Array, interface: str = "") -> None:
        """Run one control period with `command` held, always on the profile's interface."""
        q = torch.from_numpy(self.true_position)
        v = torch.from_numpy(self.true_velocity)
        zeros = torch.from_numpy(self._zeros)
        if self._cycle >= self._next_mass_cycle:
            self._update_mass(q)
        torque_to_motors = self._to_joints.T
        bias = self._dynamics.inverse(q, v, zeros, self._parameters).numpy() @ torque_to_motors
        added_gravity = self._zeros
        if self._plant.adds_gravity:
            added_gravity = self._dynamics.inverse(q, zeros, zeros).numpy() @ torque_to_motors
        newest = self._cycle % len(self._commands)
        self._commands[newest] = command @ torque_to_motors
        if self._just_restarted.any():
            self._release_brakes(self._commands[newest], bias, added_gravity)
        refinements = self._zeros
        if self._plant.refinements is not None:
            refinements = self._refinement_torque(self._plant.refinements)
        kernel.advance(
            self._state,
            self.joints,
            self._inverse_mass,
            bias,
            added_gravity,
            refinements,
            self._commands,
            newest,
            self.period_s,
            self._substeps,
        )
        previous = self.position
        self.position = np.rint(self.true_position / self._plant.tick_rad) * self._plant.tick_rad
        self.velocity = (self.position - previous) / self.period_s
        self._cycle += 1

    def _update_mass(self, position: torch.Tensor) -> None:
        links = self._dynamics.mass_matrix(position, self._parameters).numpy()
        rotors = np.einsum("ik,ak,jk->aij", self._to_motors, self.joints.rotor, self._to_motors)
        self.mass = links + rotors
        at_motors = self._to_joints @ links @ self._to_joints.T
        self._inverse_mass = np.linalg.inv(at_motors + 1e-6 * np.eye(position.shape[1]))
        self._next_mass_cycle = self._cycle + round(MASS_MATRIX_PERIOD_S / self.period_s)

    def _release_brakes(self, command: Array, bias: Array, added_gravity: Array) -> None:
        """Put the arms that have just restarted in equilibrium with their first command."""
        which = self._just_restarted
        joints = self.joints
        drive = np.where(joints.servo_kp > 0, joints.load_coupling * bias, command + added_gravity)
        integral = np.where(joints.servo_integral_per_s > 0, bias - added_gravity, 0.0)
        self._commands[:, which] = command[which]
        self._state.load[which] = bias[which]
        self._state.drive[which] = drive[which]
        self._state.integral[which] = integral[which]
        self._just_restarted = np.zeros_like(which)

    def _refinement_torque(self, weights: Array) -> Array:
        """Advance the model's finer friction terms on the twins' own state, and return their sum.

        Presliding is a set of springs here.
        """
        state = self._state
        travel = state.motor_speed[..., None] * self.period_s / PRESLIDING_WIDTHS_RAD
        self._slip = np.clip(self._slip + travel, -1.0, 1.0)
        direction = np.tanh(state.motor_speed / _DIRECTION_RAD_S)
        motors = Motion(self._zeros[:, 0], state.motor_angle, state.motor_speed, self._zeros)
        basis = refinement_basis(motors, direction, state.load, self._slip + direction[..., None])
        return np.einsum("ank,nk->an", basis, weights)
