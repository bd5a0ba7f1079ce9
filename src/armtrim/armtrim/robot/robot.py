"""The one value that every model, controller and simulator is built from."""

from collections.abc import Mapping, Sequence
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


@dataclass(frozen=True, eq=False)
class Robot:
    """An arm's description and profile. Made by `load_robot`.

    Attributes:
        name: The URDF's name for the robot.
        joints: The controlled joints, in the order of every array that armtrim takes or gives.
    """

    name: str
    joints: tuple[str, ...]
    source: Path = field(repr=False)
    profile: Profile = field(repr=False)
    bodies: tuple[Body, ...] = field(repr=False)
    links: tuple[Link, ...] = field(repr=False)
    limits: JointLimits = field(repr=False)
    home: Array = field(repr=False)
    received: str | None = field(default=None, repr=False)  # a URDF that came as a message
    hardware: Hardware = field(default_factory=dict, repr=False)
    # The profile's own `effort`, which `_profile` lacks where the description overrules it.
    stated_effort: Effort | None = field(default=None, repr=False)

    @cached_property
    def drive(self) -> "Drive":
        """The settings for moving the arm. A copy made by `dataclasses.replace` derives its own.

        Raises:
            InputError: If the profile does not say enough to move the arm.
        """
        p = self.profile
        if not (p.joints and p.rate_hz and p.command and p.limits and p.safety):
            keys = ("joints", "rate_hz", "command", "limits", "safety")
            missing = ", ".join(key for key in keys if getattr(p, key) is None)
            cause = f"driving a real or simulated arm needs a profile with: {missing}"
            raise error_at(self.source, None, f"{cause}; `armtrim init` drafts one")
        if lack := _lack(p, p.command, p.safety):
            raise error_at(self.source, None, lack)
        zero = (0.0,) * len(p.joints)
        gains = p.gains or Gains.model_construct(kp=zero, kd=zero, ki=zero)
        return Drive(1 / p.rate_hz, p.command, p.safety, p.topics, gains)


@dataclass(frozen=True)
class Drive:
    """The parts of a profile that moving an arm needs."""

    period_s: float
    command: Command
    safety: Safety
    topics: Topics
    gains: Gains  # ours, or on the trajectory path the stock controller's; zero where unused

    @property
    def interface(self) -> str:
        return self.command.hardware_interface

    @property
    def streams(self) -> bool:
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


def require_robot(robot: object) -> None:
    if not isinstance(robot, Robot):
        raise InputError(f"the robot should come from load_robot(...), not be {robot!r:.60}")


def effort_scale(robot: Robot) -> Array:
    """N m for each unit of the driver's effort: one value, or (n,)."""
    return np.array(robot.profile.effort.scale if robot.profile.effort else 1.0)


def with_effort(robot: Robot, effort: Effort | None) -> Robot:
    """Return the same arm, with another meaning of the effort that its driver reports."""
    return replace(robot, profile=robot.profile.model_copy(update={"effort": effort}))


def with_effort_in_nm(robot: Robot) -> Robot:
    """The same arm, as if its driver reported N m."""
    effort = robot.profile.effort
    return with_effort(robot, effort and effort.model_copy(update={"scale": 1.0}))


def drive_of(robot: Robot) -> Drive:
    """Refuses a robot whose profile does not say enough to move it."""
    return robot.drive


def _lack(profile: Profile, command: Command, safety: Safety) -> str | None:
    path = f"command.kind '{command.kind}'"
    streams, torque = command.kind == "trajectory", command.hardware_interface == "effort"
    rules = (
        (
            streams and not command.interface,
            f"{path} needs 'command.interface': position or effort",
        ),
        (command.interface and not streams, f"{path} takes no 'command.interface'"),
        (
            command.replaces and not streams,
            f"{path} takes no 'command.replaces': name the controller that has the arm until "
            "then in 'safety.stock_controller'",
        ),
        (
            streams and safety.stock_controller,
            f"{path} already drives the stock controller: leave out 'safety.stock_controller'",
        ),
        (
            command.kind == "effort" and not safety.allow_effort,
            f"{path} needs 'safety.allow_effort: true', because a forward controller keeps the "
            "last torque on if armtrim dies",
        ),
        (
            torque and command.robot_adds_gravity is None,
            "sending torque needs 'command.robot_adds_gravity': true or false",
        ),
        (
            torque and not profile.effort,
            "sending torque needs 'effort': what JointState.effort means",
        ),
        ((torque or command.kind == "velocity") and not profile.gains, f"{path} needs 'gains'"),
        (
            safety.on_fault == "hand_back" and not (streams or safety.stock_controller),
            "'safety.on_fault: hand_back' needs 'safety.stock_controller'",
        ),
        (
            safety.stock_controller and not safety.stock_interface,
            "'safety.stock_controller' needs 'safety.stock_interface': position or effort",
        ),
    )
    return next((cause for broken, cause in rules if broken), None)


# MERGED: Wrists in which a motor turns with more than one joint.

_MAX_CONDITION = 1e3


def coupling_matrix(joints: Sequence[str], also: Mapping[str, Mapping[str, float]]) -> Array | None:
    """C in motor angles = C q, or None where each motor turns with its own joint alone.

    Raises:
        ValueError: The motors could not turn the joints independently.
    """
    matrix = np.eye(len(joints))
    for motor, shares in also.items():
        for joint, share in shares.items():
            if motor in joints and joint in joints:
                matrix[joints.index(motor), joints.index(joint)] = share
    if not np.linalg.cond(matrix) < _MAX_CONDITION:
        raise ValueError("'coupling' leaves the motors unable to turn each joint alone")
    return None if np.array_equal(matrix, np.eye(len(joints))) else matrix
