"""Simulated arms behind a driver's interface: commands go in, and sensor readings come out.

A command passes through a transport delay, the robot's firmware and a lagging drive to a MuJoCo
mechanism with friction and backlash. These arms stand in for hardware, so they share no actuator
code with armtrim's model of them.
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

from armtrim.arrays import Array, Mask
from armtrim.limits import clamp
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot
from armtrim_sim.parameters import PlantParameters, plant_parameters_for

MAX_STEP_S = 0.001
PAYLOAD_RADIUS_M = 0.05
PAYLOAD_REACH_M = 0.06  # along the last joint's axis
OWN_STOP = "own_stop"  # in place of an interface: the robot brakes by itself, and then stands
OWN_STOP_S = 0.2
_BLOCK_STRENGTH = 5.0  # what an obstacle can bear, as a multiple of the joint's torque limit
_MOVING_RAD_S = 0.05  # a joint warms up above this speed
_COMPENSATION_RAD_S = 0.02  # the robot's own friction compensation fades in over this speed
# With MuJoCo's default softness, dry friction creeps and gear teeth sink into each other.
_HARD_SOLIMP = (0.9999, 0.9999, 0.001, 0.5, 2.0)
_HARD_SOLREF = (0.002, 1.0)
# The rows of an arm's state. The load is the torque that the gears pass on to the link.
_POSITION = 0
_VELOCITY = 1
_LOAD = 2

# A function that adds to an MjSpec before it is compiled. It is given the spec and the arm's links.
ExtendSpec = Callable[[Any, list], None]


@dataclass(frozen=True, eq=False)
class Reading:
    """What a driver would publish. Each array is (arms, n)."""

    position: Array
    velocity: Array
    effort: Array


class Firmware:
    """The robot's own electronics, which turn a command into a motor torque.

    An effort command is passed on, perhaps with gravity added and its rate limited. Position and
    velocity commands go to a PID position servo. Arrays are (arms, n).
    """

    def __init__(self, robot: Robot, parameters: PlantParameters, step_s: float) -> None:
        self._limits = robot.limits
        self._parameters = parameters
        self._step_s = step_s
        self._interface = ""
        self._goal: Array = robot.home
        self._integral: Array = np.zeros(len(robot.joints))
        self._torque: Array | None = None
        self._ramp_speed: Array = np.zeros(len(robot.joints))
        self._stop_from_speed: Array = np.zeros(len(robot.joints))
        self._stopping_for_s = 0.0

    def torque(
        self, interface: str, command: Array, angle: Array, speed: Array, gravity: Array
    ) -> Array:
        """Return the motor torque for one step.

        Args:
            interface: The command's interface: effort, position, velocity or `OWN_STOP`.
            command: The command, in that interface's unit.
            angle: The angle that the servo senses.
            speed: The motor's speed.
            gravity: The gravity torque as far as the robot knows it.
        """
        if interface == "effort" and not self._parameters.ignores_torque:
            torque = self._commanded_torque(command, gravity)
        else:
            torque = self._servo_torque(interface, command, angle, speed, gravity)
        self._interface = interface
        limit = self._limits.torque
        self._torque = np.minimum(np.maximum(torque, -limit), limit)  # faster than np.clip
        return self._torque

    def _commanded_torque(self, command: Array, gravity: Array) -> Array:
        plant = self._parameters
        torque = command + gravity if plant.adds_gravity else command
        if self._torque is None or plant.max_torque_rate == np.inf:
            return torque
        step = plant.max_torque_rate * self._step_s
        return np.clip(torque, self._torque - step, self._torque + step)

    def _servo_torque(
        self, interface: str, command: Array, angle: Array, speed: Array, gravity: Array
    ) -> Array:
        plant = self._parameters
        feedforward = gravity if plant.servo_knows_gravity else 0.0
        if interface != self._interface:  # the servo takes the load over as it is
            self._goal = angle
            self._ramp_speed = np.zeros_like(angle)
            self._integral = np.zeros_like(angle)
            if self._torque is not None and plant.servo_integral_per_s > 0:
                self._integral = self._torque - feedforward
            if interface == OWN_STOP:
                self._begin_own_stop(angle, speed)
        if interface == "position":
            self._goal = self._ramped(self._accepted(command))
        elif interface == "velocity":
            self._goal = self._goal + command * self._step_s
        elif interface == OWN_STOP:
            self._stopping_for_s += self._step_s
            speed_left = max(1 - self._stopping_for_s / OWN_STOP_S, 0.0)
            self._goal = self._goal + speed_left * self._stop_from_speed * self._step_s
        error = self._limits.difference(self._goal, angle)
        pd_torque = plant.servo_kp * error - plant.servo_kd * speed
        growth = plant.servo_integral_per_s * pd_torque * self._step_s
        limit = self._limits.torque
        self._integral = np.clip(self._integral + growth, -limit, limit)
        return pd_torque + self._integral + feedforward

    def _accepted(self, command: Array) -> Array:
        """Return the position command, or the last goal on an arm that finds the step too large."""
        if self._parameters.max_step_rad == np.inf:
            return command
        step = np.abs(self._limits.difference(command, self._goal)).max(axis=-1, keepdims=True)
        return np.where(step <= self._parameters.max_step_rad, command, self._goal)

    def _ramped(self, command: Array) -> Array:
        """Return the next goal on the quickest way to rest at `command`, if the servo plans one."""
        if self._parameters.servo_ramp is None:
            return command
        max_speed, acceleration = self._parameters.servo_ramp
        way = command - self._goal
        speed_step = acceleration * self._step_s
        stoppable = np.sqrt(speed_step**2 / 4 + 2 * acceleration * np.abs(way)) - speed_step / 2
        wanted = np.sign(way) * np.minimum(stoppable, max_speed)
        self._ramp_speed = clamp(
            wanted, self._ramp_speed - speed_step, self._ramp_speed + speed_step
        )
        return self._goal + self._ramp_speed * self._step_s

    def _begin_own_stop(self, angle: Array, speed: Array) -> None:
        lag_s = self._parameters.servo_kd / self._parameters.servo_kp
        self._goal = angle + lag_s * speed
        self._stop_from_speed = speed
        self._stopping_for_s = 0.0


class SimulatedArms:
    """Copies of one arm, which start at home with their brakes on until the first command.

    Attributes:
        parameters: The arms' present friction, backlash, payload and so on.
        period_s: The control period, which each call to `advance` simulates.
        blocked: The joints that an obstacle holds fast, (n,).
    """

    def __init__(
        self,
        robot: Robot,
        parameters: PlantParameters | None = None,
        count: int = 1,
        seed: int = 0,
        extend_spec: ExtendSpec | None = None,
    ) -> None:
        self.parameters = parameters or plant_parameters_for(robot)
        self.period_s = robot.drive.period_s
        self._parameters_when_new = self.parameters
        self._robot = robot
        self._substeps = math.ceil(self.period_s / MAX_STEP_S - 1e-9)
        self._step_s = self.period_s / self._substeps

        model = build_mechanism(robot, self.parameters, self._step_s, extend_spec)
        joints = len(robot.joints)
        self._motor = np.array([model.joint(f"motor{i}").id for i in range(joints)])
        self._backlash = np.array([model.joint(f"backlash{i}").id for i in range(joints)])
        flexible = self.parameters.stiffness is not None
        self._arms = [_MujocoArm(model, flexible) for _ in range(count)]
        for arm in self._arms:
            arm.data.qpos[self._motor] = robot.home
        self._state = np.array([arm.state for arm in self._arms])  # (arms, 3, 2 n)

        self.blocked: Mask = np.zeros(joints, bool)
        self._random = np.random.default_rng(seed)
        self._warmth = np.zeros((count, joints))  # from 0, cold, to 1
        self._drive_torque: Array = np.zeros((count, joints))
        self._in_transit: deque[tuple[str, Array]] = deque()
        self._firmware = Firmware(robot, self.parameters, self._step_s)
        self._friction_compensation: Array | float = 0.0  # the robot's own
        self._encoder = self._read_encoders()
        self._encoder_before = self._encoder
        self._urdf = RigidBody(robot)  # all that the robot itself knows about gravity

    @property
    def position(self) -> Array:
        """The encoders' angles, (arms, n). Continuous joints are reported within one turn."""
        return self._robot.limits.difference(self._encoder, np.zeros(self._encoder.shape))

    @property
    def velocity(self) -> Array:
        """The encoders' change over the last period, in rad/s, (arms, n)."""
        return (self._encoder - self._encoder_before) / self.period_s

    @property
    def true_position(self) -> Array:
        """The links' exact angles, (arms, n), which never wrap."""
        position = self._state[:, _POSITION]
        return position[:, self._motor] + position[:, self._backlash]

    @property
    def true_velocity(self) -> Array:
        """The links' velocity, (arms, n). No driver reports it; it serves rewards and tests."""
        velocity = self._state[:, _VELOCITY]
        return velocity[:, self._motor] + velocity[:, self._backlash]

    def set_worn(self, worn: bool) -> None:
        """Make the arms fully worn, or as they were when new."""
        is_worn = self.parameters is not self._parameters_when_new
        if worn != is_worn:
            self.become(self._parameters_when_new.worn() if worn else self._parameters_when_new)

    def become(self, parameters: PlantParameters) -> None:
        """Take on the friction, backlash and payload of `parameters`, in mid-motion if need be."""
        payload_changed = parameters.payload_kg != self.parameters.payload_kg
        self.parameters = parameters
        gap = np.array([-0.5, 0.5]) * parameters.backlash_rad
        for arm in self._arms:
            arm.model.jnt_range[self._backlash] = gap
            if parameters.stiffness is not None:  # the springs come before any other tendon
                arm.model.tendon_lengthspring[: len(self._backlash)] = gap
        if payload_changed:
            loaded = build_mechanism(self._robot, parameters, self._step_s)
            for arm in self._arms:
                arm.copy_inertias(loaded)

    def read(self) -> Reading:
        """Return what the driver would publish now. The effort is NaN if it has none."""
        return Reading(self.position, self._read_velocity(), self._read_effort())

    def advance(self, command: Array, interface: str = "effort") -> None:
        """Simulate one control period, with `command`, (arms, n) or (n,), held throughout."""
        plant = self.parameters
        sent = (interface, np.broadcast_to(command, self._drive_torque.shape))
        brakes_on = not self._in_transit
        if brakes_on:
            self._in_transit.extend([sent] * round(plant.delay_s / self._step_s))
        if plant.adds_gravity or interface != "effort" or plant.ignores_torque:
            gravity = self._urdf.gravity(self._encoder)
        else:
            gravity = np.zeros(self._encoder.shape)
        response = -math.expm1(-self._step_s / plant.drive_lag_s)
        for _ in range(self._substeps):
            self._in_transit.append(sent)
            interface, command = self._in_transit.popleft()
            motor = self._state[:, :_LOAD, self._motor]
            angle = motor[:, _POSITION]
            speed = motor[:, _VELOCITY]
            sensed = self._read_encoders() if plant.servo_senses_link else angle
            wanted = self._firmware.torque(interface, command, sensed, speed, gravity)
            # The brakes open once the drives carry the first command.
            before = wanted if brakes_on else self._drive_torque
            brakes_on = False
            self._drive_torque = before + response * (wanted - before)
            mean_torque = (before + self._drive_torque) / 2
            self._integrate(mean_torque, angle, speed, compensated=interface == "effort")
        moving = np.abs(self._state[:, _VELOCITY, self._motor]) > _MOVING_RAD_S
        self._warmth += moving * (1 - self._warmth) * self.period_s / plant.warm_up_s
        self._latch_encoders()

    def advance_braked(self, moved_by: Array) -> None:
        """Simulate one control period of an e-stop, in which a person may move the joints."""
        for index, arm in enumerate(self._arms):
            arm.data.qpos[self._motor] += moved_by
            arm.data.qvel[:] = 0.0
            self._state[index] = arm.state
        self._in_transit.clear()
        self._firmware = Firmware(self._robot, self.parameters, self._step_s)
        self._latch_encoders()

    def _integrate(self, drive: Array, angle: Array, speed: Array, compensated: bool) -> None:
        """Take one MuJoCo step with the drives' torque, and the motors' friction and ripple."""
        plant = self.parameters
        load = np.abs(self._state[:, _LOAD, self._backlash])
        breakaway = 1 + plant.stribeck_peak * np.exp(-np.square(speed / plant.stribeck_rad_s))
        coulomb = plant.coulomb + plant.load_friction * load
        viscous = plant.viscous * (1 - plant.warm_viscous_drop * self._warmth) * speed
        compensation: Array | float = 0.0
        if compensated and np.any(plant.adds_coulomb):
            # The robot cannot know which way a stuck joint will go, so it adds nothing at rest.
            fraction = plant.adds_coulomb * np.tanh(speed / _COMPENSATION_RAD_S)
            compensation = fraction * coulomb + plant.adds_viscous * viscous
        self._friction_compensation = compensation
        ripple = plant.ripple * np.sin(plant.ripple_per_rad * angle + plant.ripple_phase)

        shape = (len(self._arms), 2 * len(self._motor))
        applied = np.zeros(shape)
        applied[:, self._motor] = plant.torque_constant * drive + compensation + ripple - viscous
        dry_friction = np.zeros(shape)
        dry_friction[:, self._motor] = coulomb * breakaway
        dry_friction[:, self._backlash] = plant.bearing_friction
        if self.blocked.any():
            obstacle = np.where(self.blocked, _BLOCK_STRENGTH * self._robot.limits.torque, 0.0)
            dry_friction[:, self._motor] += obstacle
        for index, arm in enumerate(self._arms):
            arm.applied[:] = applied[index]
            arm.dry_friction[:] = dry_friction[index]
            mujoco.mj_step(arm.model, arm.data)
            self._state[index] = arm.state

    def _subtract_from_load(self, torque: Array) -> None:
        """Take a torque, (2 n,), out of what MuJoCo's last step gave as the gears' load."""
        self._state[:, _LOAD] -= torque

    def _read_velocity(self) -> Array:
        velocity = self.velocity
        offset = self.parameters.backward_speed_offset
        return velocity if offset is None else np.where(velocity < 0, offset - velocity, velocity)

    def _read_effort(self) -> Array:
        plant = self.parameters
        effort = self._robot.profile.effort
        if effort is None:
            return np.full_like(self._drive_torque, np.nan)
        if plant.link_side_effort:
            torque = self._state[:, _LOAD, self._backlash]
        else:
            torque = self._drive_torque + self._friction_compensation
        torque = torque + plant.torque_noise * self._random.normal(size=torque.shape)
        if not effort.includes_gravity:
            torque = torque - self._urdf.gravity(self._encoder)
        scale = -np.abs(effort.scale) if plant.reverses_effort else np.array(effort.scale)
        return torque / scale

    def _read_encoders(self) -> Array:
        """Return the quantised angles. The encoders sit on the output side of the gears."""
        resolution = 2 * np.pi / 2**self.parameters.encoder_bits
        return np.round(self.true_position / resolution) * resolution

    def _latch_encoders(self) -> None:
        self._encoder_before = self._encoder
        self._encoder = self._read_encoders()


class _MujocoArm:
    """One arm's own MuJoCo model and data, with views of the arrays that every step uses."""

    def __init__(self, model: mujoco.MjModel, flexible: bool) -> None:
        self.model = copy.copy(model)
        self.data = mujoco.MjData(self.model)
        self._flexible = flexible
        self.make_views()

    def __deepcopy__(self, memo: dict) -> "_MujocoArm":
        """Return a copy whose views look into its own model and data."""
        twin = copy.copy(self)
        twin.model = copy.deepcopy(self.model, memo)
        twin.data = copy.deepcopy(self.data, memo)
        twin.make_views()
        return twin

    def make_views(self) -> None:
        """Point the views at this arm's model and data."""
        load = self.data.qfrc_passive if self._flexible else self.data.qfrc_constraint
        self.state = (self.data.qpos, self.data.qvel, load)
        self.applied = self.data.qfrc_applied
        self.dry_friction = self.model.dof_frictionloss

    def copy_inertias(self, source: mujoco.MjModel) -> None:
        """Give the links the masses and inertias that they have in another model of the arm."""
        for name in ("body_mass", "body_ipos", "body_inertia", "body_iquat", "body_sameframe"):
            getattr(self.model, name)[: source.nbody] = getattr(source, name)


def true_inertias(robot: Robot, parameters: PlantParameters) -> list[pin.Inertia]:
    """Return the inertia of each of the simulated arm's bodies, with the payload on the last."""
    inertias = []
    for body, ratio in zip(robot.bodies, parameters.mass_ratio, strict=True):
        scaled = body.inertia * ratio
        mass = scaled[0]
        inertia = pin.Inertia.FromDynamicParameters(scaled) if mass > 0 else pin.Inertia.Zero()
        if body.driver == len(robot.joints) - 1:
            ball = pin.Inertia.FromSphere(parameters.payload_kg, PAYLOAD_RADIUS_M)
            inertia += pin.SE3(np.eye(3), PAYLOAD_REACH_M * body.axis).act(ball)
        inertias.append(inertia)
    return inertias


def build_mechanism(
    robot: Robot, parameters: PlantParameters, step_s: float, extend_spec: ExtendSpec | None = None
) -> mujoco.MjModel:
    """Return the MuJoCo model of a robot whose gears have backlash.

    Each body hangs on two hinges in series: `motor<i>`, and then `backlash<i>`, which turns only
    within the gap between the teeth.
    """
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    spec.compiler.balanceinertia = True
    spec.compiler.boundmass = 1e-3
    spec.compiler.boundinertia = 1e-6
    spec.option.timestep = step_s
    spec.option.gravity = robot.profile.gravity
    links: list = []
    for body, inertia in zip(robot.bodies, true_inertias(robot, parameters), strict=True):
        parent = links[body.parent] if body.parent >= 0 else spec.worldbody
        link = _add_link(parent, body.placement, inertia)
        _add_motor(link, body.driver, body.axis, parameters)
        _add_backlash(spec, link, body.driver, body.axis, parameters)
        links.append(link)
    if extend_spec:
        extend_spec(spec, links)
    return spec.compile()


def quaternion_of(rotation: np.ndarray) -> np.ndarray:
    """Return a rotation matrix as a quaternion in MuJoCo's order: w, x, y, z."""
    quaternion = np.zeros(4)
    mujoco.mju_mat2Quat(quaternion, np.ascontiguousarray(rotation).ravel())
    return quaternion


def _add_link(parent: Any, placement: Array, inertia: pin.Inertia) -> Any:
    link = parent.add_body()
    link.pos = placement[:3, 3]
    link.quat = quaternion_of(placement[:3, :3])
    moments, axes = np.linalg.eigh(inertia.inertia)
    link.explicitinertial = True
    link.mass = inertia.mass
    link.ipos = inertia.lever
    link.inertia = np.abs(moments)
    link.iquat = quaternion_of(axes * np.linalg.det(axes))  # makes the axes right-handed
    return link


def _add_motor(link: Any, joint: int, axis: Array, parameters: PlantParameters) -> None:
    hinge = link.add_joint(name=f"motor{joint}", axis=axis)
    hinge.armature = parameters.rotor_inertia[joint]
    hinge.frictionloss = parameters.coulomb[joint]
    hinge.solimp_friction = _HARD_SOLIMP
    hinge.solref_friction = _HARD_SOLREF


def _add_backlash(
    spec: Any, link: Any, joint: int, axis: Array, parameters: PlantParameters
) -> None:
    hinge = link.add_joint(name=f"backlash{joint}", axis=axis, limited=True)
    hinge.range = (-parameters.backlash_rad / 2, parameters.backlash_rad / 2)
    hinge.solimp_limit = _HARD_SOLIMP
    hinge.solref_limit = _HARD_SOLREF
    hinge.frictionloss = parameters.bearing_friction
    hinge.solimp_friction = _HARD_SOLIMP
    hinge.solref_friction = _HARD_SOLREF
    if parameters.stiffness is not None:
        _make_flexible(spec, hinge, parameters.stiffness[joint], parameters.damping_s)


def _make_flexible(spec: Any, hinge: Any, stiffness: float, damping_s: float) -> None:
    """Replace a backlash hinge's hard stops with a spring that is slack within the gap."""
    hinge.limited = mujoco.mjtLimited.mjLIMITED_FALSE
    spring = spec.add_tendon(springlength=hinge.range, stiffness=stiffness)
    spring.wrap_joint(hinge.name, 1.0)
    # On the joint, damping is integrated implicitly, which keeps a light link stable.
    # Later MuJoCo releases take a polynomial's coefficients, of which the first is the linear one.
    damping = np.zeros(np.shape(hinge.damping))
    damping.flat[0] = damping_s * stiffness
    hinge.damping = damping
