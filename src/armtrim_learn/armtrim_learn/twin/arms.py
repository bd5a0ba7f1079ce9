"""Twins behind a driver's interface. Each may have its own parameters, and restart alone."""

import math
from functools import cached_property

import numpy as np
import torch

from armtrim.arrays import Array, Mask
from armtrim.model.friction import PRESLIDING_WIDTHS_RAD, presliding_step, refinement_basis
from armtrim.model.twin import OUTPUTS, ActuatorNetwork, effects
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim_dynamics import Dynamics, Parameters
from armtrim_learn.twin import kernel
from armtrim_learn.twin.plant import Plant
from armtrim_sim.arm import Reading

DELAY_ROOM_S = 0.25  # by which `change` may lengthen the first plant's delays
ENSEMBLE_MEAN = -1  # in place of a member
MASS_MATRIX_PERIOD_S = 0.02  # It changes slowly, and is costly to invert.
_DIRECTION_RAD_S = 0.01


class Twins:
    """A batch of simulated arms, with the part of `SimulatedArms` that a rollout uses.

    Attributes:
        period_s: The control period.
        joints: Each arm's parameters, as records with the fields of `Joints`, (arms, n).
        member: The member of the network's ensemble that each arm runs, (arms,).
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
        # The kernel works at the motors. These take rows of angles there and back.
        self._to_motors = np.eye(shape[1]) if plant.coupling is None else plant.coupling.T
        self._to_joints = np.linalg.inv(self._to_motors)

        self.joints = np.zeros(shape, kernel.PARAMETERS).view(np.recarray)
        self.member = np.full(count, ENSEMBLE_MEAN)
        self._inertias = np.zeros((count, len(robot.bodies), 10))
        self._parameters = Parameters(torch.from_numpy(self._inertias))  # shares their memory

        self._zeros: Array = np.zeros(shape)
        self._state = np.zeros(shape, kernel.STATE)
        self._surroundings = np.zeros(shape, kernel.SURROUNDINGS)
        self._encoder_offset: Array = np.zeros(shape)
        self._slip: Array = np.zeros((*shape, len(PRESLIDING_WIDTHS_RAD)))
        self._max_delay_s = float(plant.joints.delay_s.max()) + DELAY_ROOM_S
        self._commands = np.zeros((math.ceil(self._max_delay_s / self.period_s) + 2, *shape))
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
        self._state["angle"][which] = angle
        self._state["speed"][which] = speed
        self._state["motor_speed"][which] = speed
        self._encoder_offset[which] = 0.0
        self._slip[which] = np.sign(speed)[..., None]
        # A caller may still hold the last reading.
        self.position = self.position.copy()
        self.velocity = self.velocity.copy()
        self.position[which] = position
        self.velocity[which] = velocity
        self._just_restarted = self._just_restarted | which

    def change(self, which: Mask, plant: Plant) -> None:
        """Give those arms the joints and the inertias of `plant`, and leave their state alone."""
        for name, values in plant.joints._asdict().items():
            self.joints[name][which] = values
        self.joints.delay_s = np.minimum(self.joints.delay_s, self._max_delay_s)
        self._inertias[which] = plant.inertias
        self._next_mass_cycle = 0

    @property
    def true_position(self) -> Array:
        """The links' exact positions, (arms, n)."""
        return (self._state["angle"] + self._encoder_offset) @ self._to_joints

    @property
    def true_velocity(self) -> Array:
        """The links' exact velocities, (arms, n)."""
        return self._state["speed"] @ self._to_joints

    def read(self) -> Reading:
        """Return what a driver would report. A twin has no torque sensor, so effort is NaN."""
        return Reading(self.position, self.velocity, np.full_like(self._zeros, np.nan))

    def disagreement(self) -> Array:
        """Return the ensemble's standard deviation at each arm's present state, (arms, n).

        It is in the unit of a command, and is zero for a twin without a network.
        """
        if self._plant.network is None:
            return np.zeros_like(self._zeros)
        torque, friction, offset = self._ensemble(self._plant.network, self._held_angle())
        against = torque + friction * np.sign(self._state["motor_speed"])[..., None]
        kp = self.joints.servo_kp
        lacking = against / np.where(kp > 0, kp, 1.0)[..., None] - offset
        return lacking[..., :ENSEMBLE_MEAN].std(axis=-1)

    def advance(self, command: Array, interface: str = "") -> None:
        """Run one control period with `command` held, always on the profile's interface."""
        q = torch.from_numpy(self.true_position)
        v = torch.from_numpy(self.true_velocity)
        zeros = torch.from_numpy(self._zeros)
        if self._cycle >= self._next_mass_cycle:
            self._update_mass(q)
        torque_to_motors = self._to_joints.T
        around = self._surroundings
        bias = self._dynamics.inverse(q, v, zeros, self._parameters).numpy()
        around["link_torque"] = bias @ torque_to_motors
        if self._plant.joints.gravity_share.any():
            around["gravity"] = self._dynamics.inverse(q, zeros, zeros).numpy() @ torque_to_motors
        restarted = self._just_restarted
        self._state["load"][restarted] = around["link_torque"][restarted]
        self._update_disturbances()

        joints = np.asarray(self.joints)
        newest = self._cycle % len(self._commands)
        self._commands[newest] = command @ torque_to_motors
        if restarted.any():
            self._release_brakes(newest)
        kernel.advance(
            self._state,
            joints,
            around,
            self._inverse_mass,
            self._commands,
            newest,
            self.period_s,
            self._plant.step_s,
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

    def _release_brakes(self, newest: int) -> None:
        """Put the arms that have just restarted in equilibrium with their first command."""
        which = self._just_restarted
        command = self._commands[newest].copy()
        # The commands that are still on their way to a servo are those of the same steady motion.
        ages_s = self.period_s * ((newest - np.arange(len(self._commands))) % len(self._commands))
        rate = np.where(self.joints.servo_kp > 0, self._state["speed"], 0.0)
        self._commands[:, which] = command[which] - ages_s[:, None, None] * rate[which]
        self._state["angle"][which] -= self._encoder_offset[which]
        kernel.start(self._state, np.asarray(self.joints), self._surroundings, command, which)
        self._just_restarted = np.zeros_like(which)

    def _update_disturbances(self) -> None:
        """Find the ripple, the finer friction terms and the network's effects for this period."""
        joints = self.joints
        around = self._surroundings
        angle = self._held_angle()
        phase = (joints.ripple_per_rad * angle).astype(np.float32)
        around["torque"] = joints.ripple_sin * np.sin(phase) + joints.ripple_cos * np.cos(phase)
        if self._plant.refinements is not None:
            around["torque"] += self._refinement_torque(self._plant.refinements)
        if self._plant.network is not None:
            torque, friction, offset = self._ensemble(self._plant.network, angle)
            arms = np.arange(len(self.member))
            around["torque"] += torque[arms, :, self.member]
            around["friction"] = friction[arms, :, self.member]
            self._encoder_offset = offset[arms, :, self.member]

    def _held_angle(self) -> Array:
        """Return the angles at the mean start of this period's steps, which share one torque."""
        ahead_s = (self.period_s - self._plant.step_s) / 2
        return self._state["angle"] + ahead_s * self._state["speed"]

    def _ensemble(self, network: ActuatorNetwork, angle: Array) -> tuple[Array, Array, Array]:
        """Return each member's effects and then their mean's, each (arms, n, members + 1)."""
        speed = self._state["motor_speed"]
        load = self._state["load"]
        weights = self._output_weights
        hidden = [network.hidden(i, angle, speed[:, i], load[:, i]) for i in range(len(weights))]
        products = [layer @ table for layer, table in zip(hidden, weights, strict=True)]
        outputs = np.stack(products, axis=1).reshape(*load.shape, -1, len(OUTPUTS))
        return effects(outputs, (load / network.load_scale)[..., None])

    @cached_property
    def _output_weights(self) -> Array:
        """The members' weights and then their mean, (n, units, (members + 1) * OUTPUTS)."""
        assert self._plant.network is not None
        weights = self._plant.network.weights
        weights = np.concatenate([weights, weights.mean(axis=0, keepdims=True)], dtype=np.float32)
        return weights.transpose(1, 2, 0, 3).reshape(*weights.shape[1:3], -1)

    def _refinement_torque(self, weights: Array) -> Array:
        """Advance the model's finer friction terms on the twins' own state, and return their sum.

        Presliding is a set of springs here.
        """
        speed = self._state["motor_speed"]
        self._slip = presliding_step(self._slip, speed * self.period_s)
        direction = np.tanh(speed / _DIRECTION_RAD_S)
        motors = Motion(self._zeros[:, 0], self._state["angle"], speed, self._zeros)
        deflection = self._slip + direction[..., None]
        basis = refinement_basis(motors, direction, self._state["load"], deflection)
        return np.einsum("ank,nk->an", basis, weights)
