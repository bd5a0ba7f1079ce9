"""The steps of `armtrim identify`: read the logs, then fit whatever they can show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from armtrim.errors import error_at
from armtrim.logs.log import SIGNALS, Log
from armtrim.logs.read import read_log
from armtrim.model.dynamics import Physics
from armtrim.model.version import DataSource
from armtrim.robot.load import with_joints
from armtrim.robot.robot import Robot
from armtrim_learn.identification.identify import Identification, identify
from armtrim_learn.identification.plausibility import require_kilograms, require_torque
from armtrim_learn.identification.servos import (
    ServoIdentification,
    commanded_positions,
    identify_servos,
)

if TYPE_CHECKING:
    from armtrim_learn.identification.elastic_joints import SpringIdentification


@dataclass(frozen=True, eq=False)
class IdentifiedArm:
    """An arm's model, with each of the fits that went into it.

    Attributes:
        physics: The model.
        data_source: "simulated" if any of the logs came from a simulated arm.
        torque_fit: Inertias and actuator terms, or None if a log holds no effort.
        servo_fit: The position servos, or None if the logs do not hold the positions sent.
        spring_fit: The flexible joints, or None if they were not asked for.
    """

    physics: Physics
    data_source: DataSource
    torque_fit: Identification | None
    servo_fit: ServoIdentification | None
    spring_fit: "SpringIdentification | None"


def read_logs(
    robot: Robot, paths: Sequence[Path], columns: Path | None, topic: str | None
) -> tuple[Robot, list[Log]]:
    """Read the logs, and return them with the robot narrowed to the joints of the first."""
    first = read_log(paths[0], robot, SIGNALS[1:], columns, topic)
    robot = with_joints(robot, first.joints)
    others = [read_log(path, robot, SIGNALS[1:], columns, topic) for path in paths[1:]]
    return robot, [first, *others]


def identify_arm(
    robot: Robot, logs: Sequence[Log], trust_effort: bool = False, elastic: bool = False
) -> IdentifiedArm:
    """Fit the torque if the logs hold effort, and the servos if they hold the positions sent.

    Args:
        robot: The arm, with the joints that the logs hold.
        logs: One or more recordings of it.
        trust_effort: Skip the checks that the effort and the URDF agree in scale.
        elastic: Also fit each joint's stiffness and damping, which needs torch.
    """
    without_effort = [log for log in logs if log.effort is None]
    has_effort = not without_effort
    sent_positions = takes_positions(robot) or (robot.profile.command is None and not has_effort)
    has_servos = sent_positions and all(commanded_positions(log) is not None for log in logs)
    if not has_effort and not has_servos:
        cause = "needs an effort for every joint"
        if sent_positions:
            cause += ", or else the positions that were sent, as target or command"
        raise error_at(without_effort[0].source, None, cause)

    physics = Physics.nominal(robot)
    torque_fit = None
    if has_effort:
        if not trust_effort:
            require_kilograms(robot)
            require_torque(robot, logs)
        # A command that is a position says nothing about the torque's delay.
        torque_logs = [replace(log, command=None) for log in logs] if sent_positions else logs
        torque_fit = identify(robot, torque_logs)
        physics = torque_fit.physics

    servo_fit = None
    if has_servos:
        servo_fit = identify_servos(robot, logs, physics)
        physics = replace(physics, servos=servo_fit.servos)

    spring_fit = None
    if elastic:
        from armtrim_learn.identification.elastic_joints import identify_springs

        spring_fit = identify_springs(robot, logs, physics)
        physics = spring_fit.physics
        servo_fit = spring_fit.servo_fit or servo_fit

    data_source: DataSource = "simulated" if any(log.simulated for log in logs) else "recorded"
    return IdentifiedArm(physics, data_source, torque_fit, servo_fit, spring_fit)


def takes_positions(robot: Robot) -> bool:
    """Return whether the profile says that the arm's hardware is sent positions."""
    command = robot.profile.command
    return command is not None and command.hardware_interface == "position"
