"""The one value that every model, controller and simulator is built from."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from armtrim._arrays import Array, Mask
from armtrim._errors import located
from armtrim._robot.profile import DRIVE_KEYS, Command, Gains, Profile, Safety
from armtrim._robot.tree import Body, Link


@dataclass(frozen=True, eq=False)
class JointLimits:
    """Each (n,), and infinite where there is no limit."""

    lower: Array
    upper: Array
    velocity: Array
    torque: Array
    torque_rate: Array
    continuous: Mask

    def difference(self, target: Array, position: Array) -> Array:
        """`target - position`, the short way round on continuous joints only."""
        error = target - position
        if not self.continuous.any():
            return error
        return np.where(self.continuous, (error + np.pi) % (2 * np.pi) - np.pi, error)


@dataclass(frozen=True)
class Drive:
    """The parts of a profile that moving an arm needs, none of them optional."""

    period_s: float
    command: Command
    safety: Safety
    gains: Gains


@dataclass(frozen=True, eq=False)
class Robot:
    """An arm's description and profile. Made by `load_robot`.

    Attributes:
        name: The URDF's name for the robot.
        joints: The controlled joints, in the order of every array that armtrim takes or gives.
    """

    name: str
    joints: tuple[str, ...]
    _source: Path = field(repr=False)
    _profile: Profile = field(repr=False)
    _bodies: tuple[Body, ...] = field(repr=False)
    _links: tuple[Link, ...] = field(repr=False)
    _limits: JointLimits = field(repr=False)
    _home: Array = field(repr=False)


def drive_of(robot: Robot) -> Drive:
    """Refuses a robot whose profile does not say enough to move it."""
    p = robot._profile
    if not (
        p.joints and p.rate_hz and p.command and p.effort and p.limits and p.safety and p.gains
    ):
        missing = ", ".join(key for key in DRIVE_KEYS if getattr(p, key) is None)
        raise located(robot._source, None, f"driving an arm needs a profile with: {missing}")
    if not p.safety.allow_effort:
        raise located(
            robot._source,
            None,
            "command.kind 'effort' needs 'safety.allow_effort: true', because a forward "
            "controller keeps the last torque on if armtrim dies",
        )
    return Drive(1 / p.rate_hz, p.command, p.safety, p.gains)
