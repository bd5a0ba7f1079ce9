"""Reads one robot's log from CSV or a bag and checks its units, and writes a log as CSV."""

import csv
import io
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at, suggestion
from armtrim.files import write_atomically
from armtrim.logs.bag import read_bag
from armtrim.logs.bag_files import is_bag
from armtrim.logs.csv import read_csv
from armtrim.logs.log import SIGNALS, Log
from armtrim.logs.repair import Recording, repair, zero_in_motion
from armtrim.model.dynamics import EffortUnits
from armtrim.robot.hardware import read_hardware, reported_effort
from armtrim.robot.load import with_joints
from armtrim.robot.robot import Robot, with_effort
from armtrim.robot.urdf import parse_text
from armtrim.signals import contradicts

MAX_STEP_S = 0.2
MIN_STEP_S = 2e-5
_FAR_PAST_LIMIT_RAD = 0.5
_UNIT_FACTOR = 5.0  # below the 9.5 between rpm and rad/s, far above any filter's loss
_RATE_SPAN_S = 0.05  # over one step, a coarse encoder's rate is mostly noise
_MIN_SQUARED_CORRELATION = 0.8
_MIN_UNIT_ROWS = 50
_MAX_UNIT_ROWS = 300_000
_MAX_GRIPPER_TRAVEL = 1.0  # rad or m


def read_recording(
    path: Path,
    joints: tuple[str, ...] | None = None,
    signals: tuple[str, ...] = SIGNALS,
    columns: Path | None = None,
    topic: str | None = None,
    target: str | None = None,
    sends_reference: bool = False,
    preferred: str | None = None,
) -> Recording:
    """Read the positions and `signals` from a bag or a CSV file, without repairing them.

    Nothing else is parsed, so nothing else in the file can spoil the recording.

    Args:
        path: The bag or the file.
        joints: The joints to read if the file has them, or None for all that it has.
        signals: The signals to read if the file has them.
        columns: A column map, for a CSV in another layout.
        topic: The joint states, for a bag that has several.
        target: The topic of the target, for a bag.
        sends_reference: If true, a trajectory controller's output is not taken for the command.
        preferred: The topic to read if a bag has it, in any namespace, and no `topic` is given.
    """
    if is_bag(path):
        return read_bag(path, joints, signals, topic, target, sends_reference, preferred)
    if target:
        raise error_at(path, None, "is not a bag, so it has no target topic")
    return read_csv(path, joints, signals, columns)


def read_log(
    path: Path,
    robot: Robot,
    signals: tuple[str, ...] = SIGNALS,
    columns: Path | None = None,
    topic: str | None = None,
) -> Log:
    """Read, repair and check a log of `robot`.

    Args:
        path: The bag or the CSV file.
        robot: The arm. If it is a bare URDF, the log may have only some of its joints.
        signals: The signals to read besides the positions, if the file has them.
        columns: A column map, for a CSV in another layout.
        topic: The joint states, for a bag that has several.
    """
    # When positions are streamed as trajectories, they become the controller's reference. Its
    # output runs a cycle ahead of that, so a lag that was fitted to the output would lead the arm
    # by a cycle too much.
    command = robot.profile.command
    sends_reference = (
        command is not None and command.kind == "trajectory" and command.interface == "position"
    )
    # A profile that only describes the arm, and not its driver, has no say in the topic.
    topics = robot.profile.topics
    preferred = topics.states if command or "states" in topics.model_fields_set else None
    recording = read_recording(
        path,
        robot.joints,
        signals,
        columns,
        topic,
        sends_reference=sends_reference,
        preferred=preferred,
    )
    _require_joints(recording, robot)
    if not robot.profile.joints:
        _leave_out_gripper(recording)
    log = _repaired_log(recording)
    _check_time_unit(log)
    _check_position_unit(log, recording, robot)
    log = _with_checked_velocity(log)
    if recording.description is None:
        return log
    return _in_profile_unit(log, robot, recording.description)


def write_log(
    path: Path, joints: tuple[str, ...], time: Array, signals: Mapping[str, Array], simulated: bool
) -> None:
    """Write (T, n) signals as a CSV log.

    A simulated arm's log says so in every row, so that a model fitted to it is marked too.
    """
    names = [f"{joint}.{signal}" for signal in signals for joint in joints]
    row_format = "%r" + ",%.9g" * len(names)
    if simulated:
        names.append("simulated")
        row_format += ",1"
    row_format += "\n"
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(["time", *names])
    for stamp, row in zip(time.tolist(), np.hstack(list(signals.values())), strict=True):
        text.write(row_format % (stamp, *row.tolist()))
    write_atomically(path, text.getvalue())


def _require_joints(recording: Recording, robot: Robot) -> None:
    """Refuse a recording that lacks one of the robot's joints.

    A log may leave out joints of a bare URDF, such as its gripper. But if it also has a joint that
    the URDF does not know, or a joint's other signals without its position, a name is misspelt.
    """
    absent = [joint for joint in robot.joints if joint not in recording.joints]
    if not absent:
        return
    known = {joint.lower() for joint in robot.joints}
    known |= {body.joint.lower() for body in robot.bodies}
    if recording.topic:
        kind = "joint"
        suffix = ""
        unknown = [name for name in recording.others if name.lower() not in known]
        without_position = []
    else:
        kind = "column"
        suffix = ".position"
        unknown = [name for name in recording.others if name.lower().rsplit(".", 1)[0] not in known]
        logged = {name.lower().rpartition(".")[0] for name in recording.others}
        without_position = [joint for joint in absent if joint.lower() in logged]
    has_unknown_joint = any(name.endswith(suffix) for name in unknown)
    if robot.profile.joints or has_unknown_joint or without_position or not recording.joints:
        name = (without_position or absent)[0] + suffix
        hint = suggestion(name, unknown, label=f"other {kind}s")
        raise error_at(recording.source, None, f"has no {kind} '{name}'; {hint:.300}")


def _leave_out_gripper(recording: Recording) -> None:
    """Drop the last joints if they report no effort and hardly move, as a gripper's do.

    Otherwise the effort would count as absent for the whole arm.
    """
    if "effort" not in recording.signals:
        return
    effort = recording.signals["effort"]
    position = recording.signals["position"]
    no_effort = np.all(np.isnan(effort), axis=0)
    if effort.any():
        no_effort |= zero_in_motion(recording, "effort")
    count = len(no_effort)
    while count and no_effort[count - 1] and np.ptp(position[:, count - 1]) < _MAX_GRIPPER_TRAVEL:
        count -= 1
    if 0 < count < len(no_effort):
        recording.joints = recording.joints[:count]
        recording.signals = {name: values[:, :count] for name, values in recording.signals.items()}


def _repaired_log(recording: Recording) -> Log:
    """Repair a recording in place, and return it as a log."""
    all_places = recording.places
    all_stamps = recording.stamps
    repair(recording)
    dropped = np.flatnonzero(~np.isin(all_places, recording.places)).tolist()
    return Log(
        source=recording.source,
        joints=recording.joints,
        time=recording.time,
        position=recording.signals["position"],
        velocity=recording.signals.get("velocity"),
        effort=recording.signals.get("effort"),
        target=recording.signals.get("target"),
        command=recording.signals.get("command"),
        simulated=recording.simulated,
        followed=recording.followed,
        stamps=recording.stamps,
        left_out={row: float(all_stamps[row]) for row in dropped},
        warnings=tuple(recording.warnings),
    )


def _check_time_unit(log: Log) -> None:
    """Refuse a time that is plainly not in seconds."""
    if len(log.time) > 1 and log.time[-1] == log.time[0]:
        raise error_at(log.source, None, "every row has the same time")
    if not MIN_STEP_S <= log.step_s <= MAX_STEP_S:
        cause = f"rows are {log.step_s:g} apart in time, which should be in seconds"
        raise error_at(log.source, None, f"{cause} and step by {MIN_STEP_S:g} to {MAX_STEP_S:g}")


def _check_position_unit(log: Log, recording: Recording, robot: Robot) -> None:
    """Refuse a position that is far outside its joint's limits, as one in degrees would be."""
    order = [robot.joints.index(joint) for joint in log.joints]
    lower = robot.limits.lower[order]
    upper = robot.limits.upper[order]
    below = log.position < lower - _FAR_PAST_LIMIT_RAD
    above = log.position > upper + _FAR_PAST_LIMIT_RAD
    outside = (below | above) & (lower < upper)
    if outside.any():
        row, joint = np.argwhere(outside)[0]
        raise recording.error(
            row,
            f"'{log.joints[joint]}.position' is {log.position[row, joint]:g}, far outside its "
            f"limits of {lower[joint]:.3g} to {upper[joint]:.3g}; is it in degrees, not radians?",
        )


def _with_checked_velocity(log: Log) -> Log:
    """Compare the velocity with the position's rate, and leave it out if it is something else.

    Raises:
        InputError: If it has the shape of that rate, but another size or sign.
    """
    first = log.part(slice(_MAX_UNIT_ROWS))
    span = max(min(round(_RATE_SPAN_S / first.step_s), len(first.time) // 4), 1)
    durations = first.time[span:] - first.time[:-span]
    starts = np.flatnonzero((durations > 0) & (durations < 2 * span * first.step_s))
    if first.velocity is None or len(starts) < _MIN_UNIT_ROWS:
        return log
    position = np.unwrap(first.position, axis=0)
    rates = (position[starts + span] - position[starts]) / durations[starts, None]
    velocities = first.velocity[starts + span // 2]
    false = []
    for joint, rate, velocity in zip(log.joints, rates.T, velocities.T, strict=True):
        product = rate @ velocity
        if product**2 > _MIN_SQUARED_CORRELATION * (rate @ rate) * (velocity @ velocity):
            factor = product / (rate @ rate)
            if not 1 / _UNIT_FACTOR < factor < _UNIT_FACTOR:
                cause = f"'{joint}.velocity' is {factor:.3g} times the rate of '{joint}.position'"
                raise error_at(log.source, None, f"{cause}; check its unit and sign")
        elif contradicts(velocity, rate):
            false.append(joint)
    if not false:
        return log
    warning = (
        f"The velocity is not the rate of the position for {', '.join(false)} and counts as "
        "absent: it is taken from the positions."
    )
    return replace(log, velocity=None, warnings=(*log.warnings, warning))


def _in_profile_unit(log: Log, robot: Robot, description: str) -> Log:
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
    recorded = reported_effort(hardware) or robot.stated_effort
    if not hardware or recorded == robot.profile.effort:
        return log
    logged = with_joints(robot, log.joints)
    torque = EffortUnits(with_effort(logged, recorded)).to_command(log.effort, log.position)
    effort = EffortUnits(logged).to_effort(torque, log.position)
    unit = "N m without gravity" if reported_effort(hardware) else "the motors' current"
    warning = f"The bag's robot_description says that effort is {unit}, so it was read as that."
    return replace(log, effort=effort, warnings=(*log.warnings, warning))
