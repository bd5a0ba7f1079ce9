"""The requests that start, steer and stop a force task."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pinocchio as pin
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.control.controller import Controller
from armtrim.errors import ArmtrimError, InputError, error_at
from armtrim.files import expand_home
from armtrim.force.policy import ForceLabels, Reflex, load_force_policy
from armtrim.force.task import ForceTask, Stage
from armtrim.force.tool import METRIC, Pose, Tool, length
from armtrim.force.wrench import Sensor
from armtrim.model.policy import Network
from armtrim.robot.profile import Force
from armtrim.robot.robot import Robot, drive_of

# MERGED: What a profile must say, and be, for force control.


class Outfit(NamedTuple):
    settings: Force
    tool: Tool
    policy: Network[ForceLabels] | None


def require_force(robot: Robot, on_hardware: bool = False) -> Outfit:
    """Refuses a robot that cannot do force control."""
    if (kind := drive_of(robot).command.kind) != "effort":
        cause = (
            f"force control needs command.kind 'effort', not '{kind}': it must answer each wrench "
            "within a cycle, through feedback whose stiffness it knows"
        )
        raise error_at(robot.source, None, cause)
    if (settings := robot.profile.force) is None:
        raise error_at(robot.source, None, "force control needs 'force', with at least its 'tool'")
    if not all(drive_of(robot).gains.kd):
        raise error_at(robot.source, None, "force control needs 'gains.kd' above zero")
    tool, policy = Tool(robot), None
    if settings.policy:
        path = robot.source.parent / expand_home(settings.policy)
        policy = load_force_policy(path, robot)
        if on_hardware:
            raise error_at(
                path, None, "was learned on a simulated arm, so it cannot drive hardware"
            )
    return Outfit(settings, tool, policy)


MOST_OF_THE_LIMIT = 0.8  # a target this near to the fault would trip it on arrival
LEAST_FORCE_N = 1.0
CLEAR_M = 0.01  # nearer than this to where a task ended, the tool may still be touching


class ForceControl:
    """Cartesian impedance and hybrid force/position control: see `Loop.force`.

    Positions and forces are in the frame of the URDF's root link, at the tool's tip. Orientations
    are quaternions x, y, z, w. A refused request raises, and changes nothing.
    """

    def __init__(self, robot: Robot, controller: Controller, on_hardware: bool = False) -> None:
        self.settings, self.tool, policy = require_force(robot, on_hardware)
        self._last: ForceTask | None = None
        self._last_sensor: Sensor | None = None
        self.act: Callable[[Array], Array] | None = policy.residual if policy else None
        self._robot, self._controller = robot, controller

    @property
    def state(self) -> str:
        """off, zeroing, yielding, approaching, pressing or stopping."""
        if (task := self.task) is None:
            return "off"
        if task.stage is not Stage.ACTIVE:
            return "zeroing" if task.stage is Stage.ZEROING else "stopping"
        if task.press is None:
            return "approaching" if task.force.any() else "yielding"
        return "pressing" if task.press.touching else "approaching"

    @property
    def pose(self) -> tuple[Array, Array]:
        """The tip's position and orientation at the last state."""
        if (position := self._controller.states.position) is None:
            raise ArmtrimError("no joint state has come yet")
        pose = self.task.pose if self.task else self.tool.at(position)[0]
        return pose.position.copy(), pin.Quaternion(pose.rotation).coeffs().copy()

    @property
    def wrench(self) -> Array | None:
        """The force and moment that the tool exerts, (6,); None outside a task."""
        return -self.task.wrench if self.task else None

    def start(self, stiffness: ArrayLike | None = None, *, sensorless: bool = False) -> None:
        """Begin a task where the arm rests, out of contact. This alone moves nothing.

        Args:
            stiffness: (6,) in N/m and N m/rad; `inf` is rigid. By default the profile's.
            sensorless: Take the wrench from the joint torques, as with no `force.sensor_topic`.
        """
        stiffness = self.settings.stiffness if stiffness is None else stiffness
        springs = _numbers(stiffness, 6, "stiffness", finite=False)
        if not (springs >= 0).all():
            raise InputError("stiffness should be 6 numbers, each zero or more")
        sensorless = sensorless or self.settings.sensor_topic is None
        physics = self._controller.physics
        if sensorless and not physics.actuators.coefficients.any():
            raise ArmtrimError(
                "without a sensor, force control needs an identified model: "
                "to the URDF alone, friction and payload look like contact"
            )
        task = ForceTask(self._robot, physics, self.tool, springs, sensorless)
        task.reflex = Reflex(self.act) if self.act and not sensorless else None
        self._controller.comply(task)
        last, self._last = self._last, task
        if isinstance(task.source, Sensor):
            earlier, self._last_sensor = self._last_sensor, task.source
            if earlier and last and length(METRIC * last.pose.step_to(task.pose)) < CLEAR_M:
                task.source.keep_zero_of(earlier)

    def sense(self, time: float, wrench: ArrayLike) -> None:
        """Give the wrench on the tool, (6,) in the sensor's frame, before each step of a task."""
        if (task := self.task) and isinstance(task.source, Sensor):
            try:
                task.source.put(float(time), _numbers(wrench, 6, "a wrench"))
            except (TypeError, ValueError):
                task.source.put(np.nan, np.zeros(6))

    def press(self, force: ArrayLike) -> None:
        """Exert this force, (3,), moving along it until there is a surface. Zero lets go."""
        vector, most = _numbers(force, 3, "force"), MOST_OF_THE_LIMIT * self.settings.max_force_n
        if vector.any() and not LEAST_FORCE_N <= length(vector) <= most:
            raise InputError(
                f"force should be zero, or from {LEAST_FORCE_N:g} to {most:g} N: "
                f"{MOST_OF_THE_LIMIT:.0%} of 'force.max_force_n'"
            )
        self._steerable().force = vector

    def aim(self, position: ArrayLike, orientation: ArrayLike | None = None) -> None:
        """Move the tip toward a pose, in a straight line. Call it once, or as often as you like."""
        task, place = self._steerable(), _numbers(position, 3, "position")
        rotation = (task.aimed_at or task.guide.target or task.guide.pose).rotation
        if orientation is not None:
            quaternion = _numbers(orientation, 4, "orientation")
            if abs(length(quaternion) - 1) > 0.01:
                raise InputError("orientation should be a unit quaternion: x, y, z, w")
            rotation = pin.Quaternion(quaternion / length(quaternion)).matrix().copy()
        target, most = Pose(place, rotation), self.settings.max_step_m
        if not length(METRIC * (step := task.guide.pose.step_to(target))) <= most:
            far = f"{length(step[:3]):.3g} m and {length(step[3:]):.2f} rad"
            raise InputError(f"the target is {far} away, beyond 'force.max_step_m', {most:g}")
        task.aimed_at = target

    def stop(self) -> None:
        """Ramp the force to zero and come to rest. The arm then follows again, from there."""
        if self.task:
            self.task.stop()

    @property
    def task(self) -> ForceTask | None:
        """The task that is running, if any. It is for armtrim's own tools."""
        return self._last if self._last is self._controller.task else None

    def _steerable(self) -> ForceTask:
        if self.task is None or self.state == "stopping":
            fault = self._controller.fault
            raise ArmtrimError(f"no force task is running{f': {fault}' if fault else ''}")
        return self.task


def _numbers(values: ArrayLike, count: int, name: str, finite: bool = True) -> Array:
    try:
        array = np.array(values, dtype=float)
    except (TypeError, ValueError, OverflowError):
        array = np.zeros(0)
    if array.shape != (count,) or (finite and not (np.abs(array) < 1e100).all()):
        raise InputError(f"{name} should be {count} {'finite ' * finite}numbers")
    return array
