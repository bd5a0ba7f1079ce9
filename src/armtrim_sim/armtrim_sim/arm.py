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
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot
from armtrim_sim import drives
from armtrim_sim.parameters import PlantParameters, plant_parameters_for

MAX_STEP_S = 0.001
PAYLOAD_RADIUS_M = 0.05
PAYLOAD_REACH_M = 0.06  # along the last joint's axis
OWN_STOP = "own_stop"  # in place of an interface: the robot brakes by itself, and then stands
OWN_STOP_S = drives.OWN_STOP_S
_INTERFACES = {
    "effort": drives.EFFORT,
    "position": drives.POSITION,
    "velocity": drives.VELOCITY,
    OWN_STOP: drives.STOP,
}
# With MuJoCo's default softness, dry friction creeps and gear teeth sink into each other.
_HARD_SOLIMP = (0.9999, 0.9999, 0.001, 0.5, 2.0)
_HARD_SOLREF = (0.002, 1.0)

# A function that adds to an MjSpec before it is compiled. It is given the spec and the arm's links.
ExtendSpec = Callable[[Any, list], None]


@dataclass(frozen=True, eq=False)
class Reading:
    """What a driver would publish. Each array is (arms, n)."""

    position: Array
    velocity: Array
    effort: Array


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
        self._arms = [MujocoArm(model, flexible) for _ in range(count)]
        for arm in self._arms:
            arm.data.qpos[self._motor] = robot.home

        self.blocked: Mask = np.zeros(joints, bool)
        self._random = np.random.default_rng(seed)
        self._drives = np.zeros((count, joints), drives.STATE)
        self._constants = self._joint_constants()
        self._in_transit: deque[tuple[int, Array]] = deque()
        self._encoder = self._read_encoders()
        self._encoder_before = self._encoder
        self._urdf = RigidBody(robot)  # all that the robot itself knows about gravity
        self._compile_drives()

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
        position = np.array([arm.angles for arm in self._arms])
        return position[:, self._motor] + position[:, self._backlash]

    @property
    def true_velocity(self) -> Array:
        """The links' velocity, (arms, n). No driver reports it; it serves rewards and tests."""
        velocity = np.array([arm.speeds for arm in self._arms])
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
        self._constants = self._joint_constants()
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
        commands: Array = np.empty(self._drives.shape)
        commands[:] = command
        sent = (_INTERFACES[interface], commands)
        if not self._in_transit:
            self._in_transit.extend([sent] * round(plant.delay_s / self._step_s))
        on_servos = interface != "effort" or plant.ignores_torque
        if plant.adds_gravity or (on_servos and plant.servo_knows_gravity):
            gravity = self._urdf.gravity(self._encoder)
        else:
            gravity = np.zeros(commands.shape)
        for _ in range(self._substeps):
            self._in_transit.append(sent)
            kind, commands = self._in_transit.popleft()
            for index, arm in enumerate(self._arms):
                self._step_drives(arm, self._drives[index], kind, commands[index], gravity[index])
                self._step_mechanism(arm)
        self._latch_encoders()

    def advance_braked(self, moved_by: Array) -> None:
        """Simulate one control period of an e-stop, in which a person may move the joints."""
        for arm in self._arms:
            arm.angles[self._motor] += moved_by
            arm.speeds[:] = 0.0
        self._in_transit.clear()
        self._drives["interface"] = drives.BRAKED
        self._latch_encoders()

    def _joint_constants(self) -> tuple[np.ndarray, Array]:
        return drives.joint_constants(
            self._robot, self.parameters, self._step_s, self._motor, self._backlash
        )

    def _compile_drives(self) -> None:
        """Have numba compile the drives now, so that an arm on wall time does not stall later."""
        zeros = np.zeros(len(self._motor))
        spare = copy.deepcopy(self._arms[0])
        self._step_drives(spare, self._drives[0].copy(), drives.EFFORT, zeros, zeros)

    def _step_drives(
        self, arm: "MujocoArm", states: np.ndarray, kind: int, command: Array, gravity: Array
    ) -> None:
        drives.step_drives(
            *self._constants,
            states,
            kind,
            command,
            gravity,
            self.blocked,
            arm.angles,
            arm.speeds,
            arm.loads,
            arm.applied,
            arm.dry_friction,
        )

    def _step_mechanism(self, arm: "MujocoArm") -> None:
        mujoco.mj_step(arm.model, arm.data)

    def _read_velocity(self) -> Array:
        velocity = self.velocity
        offset = self.parameters.backward_speed_offset
        return velocity if offset is None else np.where(velocity < 0, offset - velocity, velocity)

    def _read_effort(self) -> Array:
        plant = self.parameters
        effort = self._robot.profile.effort
        if effort is None:
            return np.full(self._drives.shape, np.nan)
        if plant.link_side_effort:
            torque = np.array([arm.loads[self._backlash] for arm in self._arms])
        else:
            torque = self._drives["drive"] + self._drives["compensation"]
        torque = torque + plant.torque_noise * self._random.normal(size=torque.shape)
        if not effort.includes_gravity:
            torque = torque - self._urdf.gravity(self._encoder)
        scale = -np.abs(effort.scale) if plant.reverses_effort else np.array(effort.scale)
        return torque / scale

    def _read_encoders(self) -> Array:
        """Return the quantised angles. The encoders sit on the output side of the gears."""
        count_rad = self.parameters.count_rad
        return np.rint(self.true_position / count_rad) * count_rad

    def _latch_encoders(self) -> None:
        self._encoder_before = self._encoder
        self._encoder = self._read_encoders()


class MujocoArm:
    """One arm's own MuJoCo model and data, with views of the arrays that every step uses."""

    def __init__(self, model: mujoco.MjModel, flexible: bool) -> None:
        self.model = copy.copy(model)
        self.data = mujoco.MjData(self.model)
        self._flexible = flexible
        self.make_views()

    def __deepcopy__(self, memo: dict) -> "MujocoArm":
        """Return a copy whose views look into its own model and data."""
        twin = copy.copy(self)
        twin.model = copy.deepcopy(self.model, memo)
        twin.data = copy.deepcopy(self.data, memo)
        twin.make_views()
        return twin

    def make_views(self) -> None:
        """Point the views at this arm's model and data."""
        self.angles = self.data.qpos
        self.speeds = self.data.qvel
        # On a backlash hinge, this is the torque that the gears pass on to the link.
        self.loads = self.data.qfrc_passive if self._flexible else self.data.qfrc_constraint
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
