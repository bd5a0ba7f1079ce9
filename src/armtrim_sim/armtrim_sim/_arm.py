"""Simulated arms behind a driver's interface: commands in, sensor readings out.

They stand in for hardware, so they share no actuator code with armtrim's model of them.
"""

import copy
import math
from collections import deque
from dataclasses import dataclass

import mujoco
import numpy as np

from armtrim._arrays import Array
from armtrim._model.rigid import RigidBody
from armtrim._robot.robot import Robot, drive_of
from armtrim_sim._figures import Figures, figures_for
from armtrim_sim._firmware import Firmware
from armtrim_sim._mechanism import Furnish, build_mechanism

MAX_STEP_S = 0.001
_MOVING_RAD_S = 0.05
_COMPENSATION_RAD_S = 0.02


@dataclass(frozen=True, eq=False)
class Reading:
    """What a driver would publish; each (arms, n)."""

    position: Array
    velocity: Array
    effort: Array


class SimulatedArms:
    """`count` copies of one arm, at home with their brakes on until the first command."""

    def __init__(
        self,
        robot: Robot,
        figures: Figures | None = None,
        count: int = 1,
        seed: int = 0,
        furnish: Furnish | None = None,
    ) -> None:
        self.figures = self._when_new = figures or figures_for(robot)
        self.period_s = drive_of(robot).period_s
        self._robot = robot
        self._substeps = math.ceil(self.period_s / MAX_STEP_S - 1e-9)
        self._step_s = self.period_s / self._substeps
        model = build_mechanism(robot, self.figures, self._step_s, furnish)
        joints = range(len(robot.joints))
        self._motor, self._play = (
            np.array([model.joint(f"{part}{i}").id for i in joints]) for part in ("motor", "play")
        )
        self._arms = [(m, mujoco.MjData(m)) for m in (copy.copy(model) for _ in range(count))]
        load = "qfrc_constraint" if self.figures.stiffness is None else "qfrc_passive"
        self._views = [
            (d.qpos, d.qvel, getattr(d, load), d.qfrc_applied, m.dof_frictionloss)
            for m, d in self._arms
        ]
        for position, *_ in self._views:
            position[self._motor] = robot._home
        self._state = np.array([view[:3] for view in self._views])  # (arms, 3, 2 n)
        self._random = np.random.default_rng(seed)
        self._warmth = np.zeros((count, len(joints)))
        self._drive: Array = np.zeros((count, len(joints)))
        self._in_transit: deque[tuple[str, Array]] = deque()
        self._firmware = Firmware(robot, self.figures, self._step_s)
        self._added: Array | float = 0.0  # the robot's own friction compensation
        self._encoder = self._encoder_before = self._count()
        self._urdf = RigidBody(robot)  # all that the robot itself knows about gravity

    def set_worn(self, worn: bool) -> None:
        if worn != (self.figures is not self._when_new):
            self.become(self._when_new.worn() if worn else self._when_new)

    def become(self, figures: Figures) -> None:
        """Take on the friction, backlash and payload of `figures`, in mid-motion if need be."""
        before, self.figures = self.figures, figures
        for model, _ in self._arms:
            model.jnt_range[self._play] = np.array([-0.5, 0.5]) * figures.backlash_rad
            if figures.stiffness is not None:  # the springs come before any other tendon
                model.tendon_lengthspring[: len(self._play)] = model.jnt_range[self._play]
        if figures.payload_kg != before.payload_kg:
            loaded = build_mechanism(self._robot, figures, self._step_s)
            for model, _ in self._arms:
                for name in ("body_mass", "body_ipos", "body_inertia", "body_iquat"):
                    getattr(model, name)[: loaded.nbody] = getattr(loaded, name)
                model.body_sameframe[: loaded.nbody] = loaded.body_sameframe

    @property
    def true_velocity(self) -> Array:
        """Of the links, (arms, n). For rewards and tests: no driver reports it."""
        return self._state[:, 1, self._motor] + self._state[:, 1, self._play]

    @property
    def position(self) -> Array:
        """As the encoders read, (arms, n). Continuous joints are reported within one turn."""
        return self._robot._limits.difference(self._encoder, 0 * self._encoder)

    @property
    def velocity(self) -> Array:
        return (self._encoder - self._encoder_before) / self.period_s

    def read(self) -> Reading:
        f, effort = self.figures, self._robot._profile.effort
        if effort is None:
            return Reading(self.position, self.velocity, np.full_like(self._drive, np.nan))
        torque = self._state[:, 2, self._play] if f.link_side_effort else self._drive + self._added
        torque = torque + f.torque_noise * self._random.normal(size=self._drive.shape)
        if not effort.includes_gravity:
            torque = torque - self._urdf.gravity(self._encoder)
        scale = -np.abs(effort.scale) if f.reverses_effort else np.array(effort.scale)
        return Reading(self.position, self.velocity, torque / scale)

    def advance(self, command: Array, interface: str = "effort") -> None:
        """Run one control period with `command`, (arms, n) or (n,), held."""
        f, order = self.figures, (interface, np.broadcast_to(command, self._drive.shape))
        released = not self._in_transit
        if released:
            self._in_transit.extend([order] * round(f.delay_s / self._step_s))
        knows = f.adds_gravity or interface != "effort" or f.ignores_torque
        gravity = self._urdf.gravity(self._encoder) if knows else 0 * self._encoder
        response = -math.expm1(-self._step_s / f.drive_lag_s)
        for step in range(self._substeps):
            self._in_transit.append(order)
            interface, command = self._in_transit.popleft()
            motor = self._state[:, :2, self._motor]
            angle = self._count() if f.servo_senses_link else motor[:, 0]
            wanted = self._firmware.torque(interface, command, angle, motor[:, 1], gravity)
            # The brakes open once the drives carry the first command.
            before = wanted if released and step == 0 else self._drive
            self._drive = before + response * (wanted - before)
            self._integrate((before + self._drive) / 2, motor, compensated=interface == "effort")
        moving = np.abs(self._state[:, 1, self._motor]) > _MOVING_RAD_S
        self._warmth += moving * (1 - self._warmth) * self.period_s / f.warm_up_s
        self._encoder_before, self._encoder = self._encoder, self._count()

    def stand(self, moved_by: Array) -> None:
        """One control period with the brakes on and commands ignored, as in an e-stop."""
        for index, view in enumerate(self._views):
            view[0][self._motor] += moved_by
            view[1][:] = 0.0
            self._state[index] = view[:3]
        self._in_transit.clear()
        self._firmware = Firmware(self._robot, self.figures, self._step_s)
        self._encoder_before, self._encoder = self._encoder, self._count()

    def _integrate(self, drive: Array, motor: Array, compensated: bool) -> None:
        f, angle, speed = self.figures, motor[:, 0], motor[:, 1]
        load = np.abs(self._state[:, 2, self._play])
        breakaway = 1 + f.stribeck_peak * np.exp(-np.square(speed / f.stribeck_rad_s))
        coulomb = f.coulomb + f.load_friction * load
        viscous = f.viscous * (1 - f.warm_viscous_drop * self._warmth) * speed
        self._added = 0.0
        if compensated and np.any(f.adds_coulomb):  # it cannot know which way a stuck joint will go
            dry_share = f.adds_coulomb * np.tanh(speed / _COMPENSATION_RAD_S)
            self._added = dry_share * coulomb + f.adds_viscous * viscous
        applied, dry = np.zeros((2, len(self._arms), 2 * len(self._motor)))
        dry[:, self._motor] = coulomb * breakaway
        dry[:, self._play] = f.bearing_friction
        ripple = f.ripple * np.sin(f.ripple_per_rad * angle + f.ripple_phase)
        applied[:, self._motor] = f.torque_constant * drive + self._added + ripple - viscous
        for index, (view, arm) in enumerate(zip(self._views, self._arms, strict=True)):
            view[3][:], view[4][:] = applied[index], dry[index]
            mujoco.mj_step(*arm)
            self._state[index] = view[:3]

    def _count(self) -> Array:
        """The encoders sit on the output side of the gears."""
        tick = 2 * np.pi / 2**self.figures.encoder_bits
        angle = self._state[:, 0, self._motor] + self._state[:, 0, self._play]
        return np.round(angle / tick) * tick
