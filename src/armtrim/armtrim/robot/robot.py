"""`Robot`, the value from which every model, controller and simulator is built."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at
from armtrim.limits import JointLimits
from armtrim.robot.hardware import Hardware
from armtrim.robot.profile import Command, Effort, Gains, Profile, Safety, Topics
from armtrim.robot.tree import Body, Link

UNLIMITED_SPEED = 2.0  # rad/s or m/s: what is planned for a joint that states no limit
_MAX_COUPLING_CONDITION = 1e3


@dataclass(frozen=True)
class Drive:
    """The parts of a profile that moving an arm needs, checked to be complete and consistent.

    Attributes:
        period_s: The control period.
        command: The command mode.
        safety: What counts as a fault, and what follows one.
        topics: The driver's topics.
        gains: armtrim's gains or, in trajectory mode, the stock controller's. They are zero where
            no gains are used.
    """

    period_s: float
    command: Command
    safety: Safety
    topics: Topics
    gains: Gains

    @property
    def interface(self) -> str:
        """The command interface that reaches the hardware: effort, position or velocity."""
        return self.command.hardware_interface

    @property
    def streams(self) -> bool:
        """Whether commands are streamed as short trajectories to a trajectory controller."""
        return self.command.kind == "trajectory"

    @property
    def controller(self) -> str:
        """The ros2_control controller that listens on the command topic."""
        return self.command.topic.rpartition("/")[0].rpartition("/")[2]

    @property
    def stock_controllers(self) -> tuple[str, ...]:
        """The controllers that may get the arm back, in order of preference."""
        names = self.safety.stock_controller or ()
        return (names,) if isinstance(names, str) else names


@dataclass(frozen=True, eq=False)
class Robot:
    """An arm's description and profile, as `load_robot` returns them.

    Only `name` and `joints` are public API. The other attributes serve armtrim's own packages,
    and may change in any release.

    Attributes:
        name: The URDF's name for the robot.
        joints: The controlled joints, in the order of every array that armtrim takes or gives.
        source: The profile's file, or the URDF's if there is no profile.
        profile: The profile, with the full names of joints and links.
        bodies: The rigid bodies that move, with each parent before its children.
        links: Every link of the URDF, and the body that it belongs to.
        limits: The limits of the controlled joints.
        home: The pose in which a simulated arm starts, (n,).
        received: The URDF's text, if it came as a message in place of the file.
        hardware: The ros2_control hardware plugins that the URDF names for these joints.
        stated_effort: The profile file's own `effort`. `profile.effort` differs from it where the
            description overrules it.
    """

    name: str
    joints: tuple[str, ...]
    source: Path = field(repr=False)
    profile: Profile = field(repr=False)
    bodies: tuple[Body, ...] = field(repr=False)
    links: tuple[Link, ...] = field(repr=False)
    limits: JointLimits = field(repr=False)
    home: Array = field(repr=False)
    received: str | None = field(default=None, repr=False)
    hardware: Hardware = field(default_factory=dict, repr=False)
    stated_effort: Effort | None = field(default=None, repr=False)

    @cached_property
    def drive(self) -> Drive:
        """The settings for moving the arm. A copy made by `dataclasses.replace` derives its own.

        Raises:
            InputError: If the profile does not say enough to move the arm.
        """
        profile = self.profile
        if not (
            profile.joints
            and profile.rate_hz
            and profile.command
            and profile.limits
            and profile.safety
        ):
            keys = ("joints", "rate_hz", "command", "limits", "safety")
            missing = ", ".join(key for key in keys if getattr(profile, key) is None)
            cause = f"driving a real or simulated arm needs a profile with: {missing}"
            raise error_at(self.source, None, f"{cause}; `armtrim init` drafts one")
        problem = next(_drive_problems(profile, profile.command, profile.safety), None)
        if problem:
            raise error_at(self.source, None, problem)
        zeros = (0.0,) * len(profile.joints)
        gains = profile.gains or Gains.model_construct(kp=zeros, kd=zeros, ki=zeros)
        return Drive(1 / profile.rate_hz, profile.command, profile.safety, profile.topics, gains)


def require_robot(robot: object) -> None:
    """Raise `InputError` unless a user's argument is a `Robot`."""
    if not isinstance(robot, Robot):
        raise InputError(f"the robot should come from load_robot(...), not be {robot!r:.60}")


def effort_scale(robot: Robot) -> Array:
    """Return the N m for each unit of the driver's effort, as one value or as (n,)."""
    return np.array(robot.profile.effort.scale if robot.profile.effort else 1.0)


def with_effort(robot: Robot, effort: Effort | None) -> Robot:
    """Return the same arm, with another meaning of the effort that its driver reports."""
    return replace(robot, profile=robot.profile.model_copy(update={"effort": effort}))


def with_effort_in_nm(robot: Robot) -> Robot:
    """Return the same arm, as if its driver reported effort in N m."""
    effort = robot.profile.effort
    if effort is not None:
        effort = effort.model_copy(update={"scale": 1.0})
    return with_effort(robot, effort)


def sending_nothing(robot: Robot) -> Robot:
    """Return the same arm for a replay or shadow mode, which need no opt-in to a command mode."""
    safety = robot.profile.safety
    if safety is None:
        return robot
    safety = safety.model_copy(update={"allow_effort": True, "allow_velocity": True})
    return replace(robot, profile=robot.profile.model_copy(update={"safety": safety}))


def _drive_problems(profile: Profile, command: Command, safety: Safety) -> Iterator[str]:
    """Yield each key that the command mode needs and lacks, or has and cannot use."""
    mode = f"command.kind '{command.kind}'"
    streams = command.kind == "trajectory"
    sends_torque = command.hardware_interface == "effort"
    if streams:
        if not command.interface:
            yield f"{mode} needs 'command.interface': position or effort"
        if sends_torque and command.replaces:
            yield "'command.replaces' is for positions: switching would drop the torque for a cycle"
        if safety.stock_controller:
            yield f"{mode} already drives the stock controller: leave out 'safety.stock_controller'"
    else:
        if command.interface:
            yield f"{mode} takes no 'command.interface'"
        if command.replaces:
            yield (
                f"{mode} takes no 'command.replaces': name the controller that has the arm until "
                "then in 'safety.stock_controller'"
            )
    if command.kind == "effort" and not safety.allow_effort:
        yield (
            f"{mode} needs 'safety.allow_effort: true', because a forward controller keeps the "
            "last torque on if armtrim dies"
        )
    if command.kind == "velocity" and not safety.allow_velocity:
        yield (
            f"{mode} needs 'safety.allow_velocity: true', because a forward controller keeps the "
            "arm moving at the last velocity if armtrim dies"
        )
    if sends_torque and command.robot_adds_gravity is None:
        yield "sending torque needs 'command.robot_adds_gravity': true or false"
    if sends_torque and not profile.effort:
        yield "sending torque needs 'effort': what JointState.effort means"
    if (sends_torque or command.kind == "velocity") and not profile.gains:
        yield f"{mode} needs 'gains'"
    if safety.on_fault == "hand_back" and not (streams or safety.stock_controller):
        yield "'safety.on_fault: hand_back' needs 'safety.stock_controller'"
    if safety.stock_controller and not safety.stock_interface:
        yield "'safety.stock_controller' needs 'safety.stock_interface': position or effort"


def coupling_matrix(
    joints: Sequence[str], coupling: Mapping[str, Mapping[str, float]]
) -> Array | None:
    """Return C in `motor angles = C q`, or None if each motor turns with its own joint alone.

    Args:
        joints: The controlled joints.
        coupling: For a joint's motor, the ratio by which it also turns with other joints, as in
            some wrists.

    Raises:
        ValueError: If the motors could not turn the joints independently.
    """
    matrix = np.eye(len(joints))
    for motor, ratios in coupling.items():
        for joint, ratio in ratios.items():
            if motor in joints and joint in joints:
                matrix[joints.index(motor), joints.index(joint)] = ratio
    if not np.linalg.cond(matrix) < _MAX_COUPLING_CONDITION:
        raise ValueError("'coupling' leaves the motors unable to turn each joint alone")
    return None if np.array_equal(matrix, np.eye(len(joints))) else matrix
