"""The requests that start, steer and stop a force task, and what a profile needs to allow them."""

from collections.abc import Callable
from numbers import Real
from typing import NamedTuple

import pinocchio as pin
from numpy.typing import ArrayLike

from armtrim.arrays import Array, as_floats
from armtrim.control.controller import Controller
from armtrim.errors import ArmtrimError, InputError, error_at
from armtrim.files import expand_home
from armtrim.force.policy import ForceLabels, PolicyRunner, load_force_policy
from armtrim.force.task import ForceTask, Stage
from armtrim.force.tool import METRIC, Pose, Tool, length
from armtrim.force.wrench import WrenchSensor
from armtrim.model.policy import Network
from armtrim.robot.profile import Force
from armtrim.robot.robot import Robot

MIN_FORCE_N = 1.0
MAX_FORCE_FRACTION = 0.8  # of 'force.max_force_n'; a larger target would trip it on arrival
CLEARANCE_M = 0.01  # nearer than this to where a task ended, the tool may still be touching
_MAX_MAGNITUDE = 1e100  # of an argument, so that its square does not overflow


class ForceSetup(NamedTuple):
    """A profile's `force` section, with the tool and any policy that it names."""

    settings: Force
    tool: Tool
    policy: Network[ForceLabels] | None


def require_force(robot: Robot, on_hardware: bool = False) -> ForceSetup:
    """Check that a robot can do force control, and return what that needs.

    Raises:
        InputError: If its command mode, its profile or its force policy does not allow it.
    """
    kind = robot.drive.command.kind
    if kind != "effort":
        cause = (
            f"force control needs command.kind 'effort', not '{kind}': it must answer each wrench "
            "within a cycle, through feedback whose stiffness it knows"
        )
        raise error_at(robot.source, None, cause)
    settings = robot.profile.force
    if settings is None:
        raise error_at(robot.source, None, "force control needs 'force', with at least its 'tool'")
    if not all(robot.drive.gains.kd):
        raise error_at(robot.source, None, "force control needs 'gains.kd' above zero")
    tool = Tool(robot)
    if not settings.policy:
        return ForceSetup(settings, tool, policy=None)
    path = robot.source.parent / expand_home(settings.policy)
    policy = load_force_policy(path, robot)
    if on_hardware:
        raise error_at(path, None, "was learned on a simulated arm, so it cannot drive hardware")
    return ForceSetup(settings, tool, policy)


class ForceControl:
    """Cartesian impedance and hybrid force/position control, as `Loop.force` offers them.

    Positions and forces are those of the tool centre point (TCP), in the frame of the URDF's root
    link. Orientations are quaternions x, y, z, w. A refused request raises, and changes nothing.

    These attributes and `task` are for armtrim's own tools.

    Attributes:
        settings: The profile's `force` section.
        tool: The tool's kinematics.
        act: The force policy for the next task, as `PolicyRunner` takes it, or None.
    """

    def __init__(self, robot: Robot, controller: Controller, on_hardware: bool = False) -> None:
        self.settings, self.tool, policy = require_force(robot, on_hardware)
        self.act: Callable[[Array], Array] | None = None if policy is None else policy.residual
        self._robot = robot
        self._controller = controller
        self._last_task: ForceTask | None = None
        self._last_sensor: WrenchSensor | None = None

    @property
    def task(self) -> ForceTask | None:
        """The task that is running, if any."""
        return self._last_task if self._last_task is self._controller.task else None

    @property
    def state(self) -> str:
        """One of "off", "zeroing", "yielding", "approaching", "pressing" and "stopping"."""
        task = self.task
        if task is None:
            return "off"
        if task.stage is Stage.ZEROING:
            return "zeroing"
        if task.stage is not Stage.ACTIVE:
            return "stopping"
        if task.press is None:
            return "approaching" if task.target_force.any() else "yielding"
        return "pressing" if task.press.touching else "approaching"

    @property
    def pose(self) -> tuple[Array, Array]:
        """The TCP's position and orientation at the last joint state."""
        position = self._controller.states.position
        if position is None:
            raise ArmtrimError("no joint state has come yet")
        task = self.task
        pose = self.tool.at(position)[0] if task is None else task.pose
        return pose.position.copy(), pin.Quaternion(pose.rotation).coeffs().copy()

    @property
    def wrench(self) -> Array | None:
        """The force and moment that the tool exerts, (6,), or None outside a task."""
        task = self.task
        return None if task is None else -task.wrench

    @property
    def expiry(self) -> str:
        """Which target of the latest task has expired and what followed, or an empty string."""
        return "" if self._last_task is None else self._last_task.expiry

    def start(
        self,
        stiffness: ArrayLike | None = None,
        *,
        sensorless: bool = False,
        timeout_s: float | None = None,
    ) -> None:
        """Begin a task where the arm rests, out of contact. This alone moves nothing.

        Args:
            stiffness: (6,) in N/m and N m/rad, where `inf` is rigid. By default the profile's.
            sensorless: Take the wrench from the joint torques, as with no `force.sensor_topic`.
            timeout_s: Let a target expire unless it is repeated within this time. By default none
                does, since the program that gives the targets is the one that steps the loop.
        """
        if timeout_s is not None and not (isinstance(timeout_s, Real) and timeout_s > 0):
            raise InputError("timeout_s should be a number above zero, or None")
        if stiffness is None:
            stiffness = self.settings.stiffness
        stiffness = as_floats("stiffness", stiffness, count=6)
        if not (stiffness >= 0).all():
            raise InputError("stiffness should be 6 numbers, each zero or more")
        sensorless = sensorless or self.settings.sensor_topic is None
        physics = self._controller.physics
        if sensorless and not physics.actuators.coefficients.any():
            raise ArmtrimError(
                "without a sensor, force control needs an identified model: "
                "to the URDF alone, friction and payload look like contact"
            )
        task = ForceTask(self._robot, physics, self.tool, stiffness, sensorless, timeout_s)
        if self.act is not None and not sensorless:
            task.policy_runner = PolicyRunner(self.act)
        self._controller.comply(task)
        if isinstance(task.source, WrenchSensor):
            self._keep_bias_if_touching(task.source, task.pose)
            self._last_sensor = task.source
        self._last_task = task

    def sense(self, time: float, wrench: ArrayLike) -> None:
        """Give the wrench on the tool, (6,) in the sensor's frame, before each step of a task.

        A malformed reading does not raise. It ends the task in a fault at the next step.
        """
        task = self.task
        if task is None or not isinstance(task.source, WrenchSensor):
            return
        try:
            stamp = float(time)
            reading = as_floats("a wrench", wrench, count=6, bound=_MAX_MAGNITUDE)
        except (TypeError, ValueError):
            task.source.reject_reading()
        else:
            task.source.put(stamp, reading)

    def press(self, force: ArrayLike) -> None:
        """Exert this force, (3,), moving along it until there is a surface. Zero lets go."""
        force = as_floats("force", force, count=3, bound=_MAX_MAGNITUDE)
        max_force_n = MAX_FORCE_FRACTION * self.settings.max_force_n
        if force.any() and not MIN_FORCE_N <= length(force) <= max_force_n:
            raise InputError(
                f"force should be zero, or from {MIN_FORCE_N:g} to {max_force_n:g} N: "
                f"{MAX_FORCE_FRACTION:.0%} of 'force.max_force_n'"
            )
        self._steerable_task().exert(force)

    def aim(self, position: ArrayLike, orientation: ArrayLike | None = None) -> None:
        """Move the TCP toward a pose, in a straight line. Call it once, or as often as you like.

        Without an `orientation`, that of the last target stays.
        """
        task = self._steerable_task()
        position = as_floats("position", position, count=3, bound=_MAX_MAGNITUDE)
        rotation = task.target_pose.rotation if orientation is None else _rotation(orientation)
        target = Pose(position, rotation)
        step = task.target_filter.pose.step_to(target)
        max_step_m = self.settings.max_step_m
        if not length(METRIC * step) <= max_step_m:
            distance = f"{length(step[:3]):.3g} m and {length(step[3:]):.2f} rad"
            raise InputError(
                f"the target is {distance} away, beyond 'force.max_step_m', {max_step_m:g}"
            )
        task.aim(target)

    def stop(self) -> None:
        """Ramp the force to zero and come to rest. The arm then follows again, from there."""
        if self.task is not None:
            self.task.stop()

    def _keep_bias_if_touching(self, sensor: WrenchSensor, pose: Pose) -> None:
        """Keep the last zero if the tool may still be in contact, which zeroing would hide."""
        if self._last_task is None or self._last_sensor is None:
            return
        bias = self._last_sensor.bias
        moved_m = length(METRIC * self._last_task.pose.step_to(pose))
        if bias is not None and moved_m < CLEARANCE_M:
            sensor.keep_bias(bias)

    def _steerable_task(self) -> ForceTask:
        """Return the running task, or raise if there is none that still takes targets."""
        task = self.task
        if task is not None and task.stage in (Stage.ZEROING, Stage.ACTIVE):
            return task
        cause = self._controller.fault or self.expiry
        if cause:
            raise ArmtrimError(f"no force task is running: {cause}")
        raise ArmtrimError("no force task is running")


def _rotation(orientation: ArrayLike) -> Array:
    """Return the rotation matrix of a user's quaternion."""
    quaternion = as_floats("orientation", orientation, count=4, bound=_MAX_MAGNITUDE)
    if abs(length(quaternion) - 1) > 0.01:
        raise InputError("orientation should be a unit quaternion: x, y, z, w")
    return pin.Quaternion(quaternion / length(quaternion)).matrix().copy()
