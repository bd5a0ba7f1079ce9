"""Simulated arms behind a driver's interface: commands in, sensor readings out.

They stand in for hardware, so they share no actuator code with armtrim's model of them.
"""

import copy
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
import pinocchio as pin

from armtrim.arrays import Array
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot, drive_of
from armtrim_sim.parameters import PlantParameters, plant_parameters_for

# MERGED: What a robot's own electronics make of a command. Arrays are (arms, n).


class Firmware:
    def __init__(self, robot: Robot, figures: PlantParameters, step_s: float) -> None:
        self._limits, self._figures, self._step_s = robot.limits, figures, step_s
        self._interface = ""
        self._goal: Array = robot.home
        self._integral: Array = np.zeros(len(robot.joints))
        self._torque: Array | None = None

    def torque(
        self, interface: str, command: Array, angle: Array, speed: Array, gravity: Array
    ) -> Array:
        """For one step. `angle` is what the servo senses, `gravity` what the robot knows."""
        f, limit, entering = self._figures, self._limits.torque, interface != self._interface
        self._interface = interface
        if interface == "effort" and not f.ignores_torque:
            torque = command + f.adds_gravity * gravity
            if self._torque is not None and f.max_torque_rate < np.inf:
                step = f.max_torque_rate * self._step_s
                torque = np.clip(torque, self._torque - step, self._torque + step)
        else:
            known = f.servo_knows_gravity * gravity
            if entering:  # the servo takes the load over as it is
                self._goal = angle
                carried = 0 * angle if self._torque is None else self._torque - known
                self._integral = carried * (f.servo_integral_per_s > 0)
            if interface == "position":
                self._goal = command
            elif interface == "velocity":
                self._goal = self._goal + command * self._step_s
            error = self._limits.difference(self._goal, angle)
            pull = f.servo_kp * error - f.servo_kd * speed
            growth = f.servo_integral_per_s * pull * self._step_s
            self._integral = np.clip(self._integral + growth, -limit, limit)
            torque = pull + self._integral + known
        self._torque = np.minimum(np.maximum(torque, -limit), limit)
        return self._torque


# MERGED: The MuJoCo model of a robot whose gears have play.

PAYLOAD_RADIUS_M = 0.05
PAYLOAD_REACH_M = 0.06  # along the last joint's axis
# With MuJoCo's default softness, dry friction creeps and gear teeth sink into each other.
_HARD_SOLIMP = (0.9999, 0.9999, 0.001, 0.5, 2.0)
_HARD_SOLREF = (0.002, 1.0)
Furnish = Callable[[Any, list], None]  # adds to the MjSpec, given its links


def true_inertias(robot: Robot, figures: PlantParameters) -> list[pin.Inertia]:
    """Of each body, the payload included."""
    inertias = []
    for body, ratio in zip(robot.bodies, figures.mass_ratio, strict=True):
        parameters = body.inertia * ratio
        massive = parameters[0] > 0
        inertia = pin.Inertia.FromDynamicParameters(parameters) if massive else pin.Inertia.Zero()
        if body.driver == len(robot.joints) - 1:
            ball = pin.Inertia.FromSphere(figures.payload_kg, PAYLOAD_RADIUS_M)
            inertia += pin.SE3(np.eye(3), PAYLOAD_REACH_M * body.axis).act(ball)
        inertias.append(inertia)
    return inertias


def build_mechanism(
    robot: Robot, figures: PlantParameters, step_s: float, furnish: Furnish | None = None
) -> mujoco.MjModel:
    """Each body hangs on two hinges in series: `motor<i>`, then `play<i>` within the backlash."""
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    spec.compiler.balanceinertia = True
    spec.compiler.boundmass, spec.compiler.boundinertia = 1e-3, 1e-6
    spec.option.timestep = step_s
    spec.option.gravity = robot.profile.gravity
    made: list = []
    for body, inertia in zip(robot.bodies, true_inertias(robot, figures), strict=True):
        link = (made[body.parent] if body.parent >= 0 else spec.worldbody).add_body()
        link.pos, link.quat = body.placement[:3, 3], quaternion_of(body.placement[:3, :3])
        moments, axes = np.linalg.eigh(inertia.inertia)
        link.explicitinertial, link.mass, link.ipos = True, inertia.mass, inertia.lever
        link.inertia, link.iquat = np.abs(moments), quaternion_of(axes * np.linalg.det(axes))
        motor = link.add_joint(name=f"motor{body.driver}", axis=body.axis)
        motor.armature = figures.rotor_inertia[body.driver]
        motor.frictionloss = figures.coulomb[body.driver]
        motor.solimp_friction, motor.solref_friction = _HARD_SOLIMP, _HARD_SOLREF
        play = link.add_joint(name=f"play{body.driver}", axis=body.axis, limited=True)
        play.range = (-figures.backlash_rad / 2, figures.backlash_rad / 2)
        play.solimp_limit, play.solref_limit = _HARD_SOLIMP, _HARD_SOLREF
        play.frictionloss = figures.bearing_friction
        play.solimp_friction, play.solref_friction = _HARD_SOLIMP, _HARD_SOLREF
        if figures.stiffness is not None:
            _make_elastic(spec, play, figures.stiffness[body.driver], figures.damping_s)
        made.append(link)
    if furnish:
        furnish(spec, made)
    return spec.compile()


def _make_elastic(spec: Any, play: Any, stiffness: float, damping_s: float) -> None:
    """A spring that is slack within the backlash takes the place of the hard stops."""
    play.limited = mujoco.mjtLimited.mjLIMITED_FALSE
    spring = spec.add_tendon(springlength=play.range, stiffness=stiffness)
    spring.wrap_joint(play.name, 1.0)
    # On the joint, damping is integrated implicitly, which keeps a light link stable.
    play.damping = np.eye(np.size(play.damping))[0].squeeze() * damping_s * stiffness


def quaternion_of(rotation: np.ndarray) -> np.ndarray:
    quaternion = np.zeros(4)
    mujoco.mju_mat2Quat(quaternion, np.ascontiguousarray(rotation).ravel())
    return quaternion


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
        figures: PlantParameters | None = None,
        count: int = 1,
        seed: int = 0,
        furnish: Furnish | None = None,
    ) -> None:
        self.figures = self._when_new = figures or plant_parameters_for(robot)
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
            position[self._motor] = robot.home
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

    def become(self, figures: PlantParameters) -> None:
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
        return self._robot.limits.difference(self._encoder, 0 * self._encoder)

    @property
    def velocity(self) -> Array:
        return (self._encoder - self._encoder_before) / self.period_s

    def read(self) -> Reading:
        f, effort = self.figures, self._robot.profile.effort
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
