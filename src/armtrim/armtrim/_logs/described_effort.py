"""Reads a bag's effort by the robot description that was recorded with it."""

from dataclasses import replace

from armtrim._errors import InputError
from armtrim._logs.log import Log
from armtrim._model.physics import EffortUnits
from armtrim._robot.hardware import read_hardware, reported_effort
from armtrim._robot.load import with_joints
from armtrim._robot.robot import Robot, with_effort
from armtrim._robot.urdf import parse_text


def in_profile_unit(log: Log, robot: Robot, description: str) -> Log:
    """Return the log with its effort as `robot`'s profile expects it.

    A UR reports amperes or torque, and only its description says which. Converting here lets
    every command, and a fit to bags of both kinds, read all logs by the one profile.
    """
    if log.effort is None:
        return log
    try:
        _, root = parse_text(description, "robot_description")
    except InputError as error:
        warning = f"The bag's description was ignored ({error})."
        return replace(log, warnings=(*log.warnings, warning))
    hardware = read_hardware(root, log.joints)
    recorded = reported_effort(hardware) or robot._stated_effort
    if not hardware or recorded == robot._profile.effort:
        return log
    logged = with_joints(robot, log.joints)
    torque = EffortUnits(with_effort(logged, recorded)).to_command(log.effort, log.position)
    effort = EffortUnits(logged).to_effort(torque, log.position)
    unit = "N m without gravity" if reported_effort(hardware) else "the motors' current"
    warning = f"The bag's robot_description says that effort is {unit}, so it was read as that."
    return replace(log, effort=effort, warnings=(*log.warnings, warning))
