"""Reads one robot's log from any kind of file and checks its units, and writes a log as CSV."""

import contextlib
import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError, error_at, suggestion
from armtrim.files import atomic_writer, spreadsheet_text
from armtrim.logs.bag_files import whole_bag
from armtrim.logs.formats import holds_only_other_signals, join_file, recordings
from armtrim.logs.log import SIGNALS, Log
from armtrim.logs.query import Query
from armtrim.logs.repair import Recording, Repair, zero_in_motion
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
_LOG_PIECE = 0.5  # of the usual size, since a loop or a learner needs memory of its own
_WRITTEN_ROWS = 4096  # at a time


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
    """Read a whole log without repairing it. `Query` describes the arguments."""
    query = Query(joints, signals, columns, topic, target, sends_reference, preferred)
    (recording,) = recordings(path, query)
    return recording


def read_recording_pieces(
    path: Path, query: Query, report: Callable[[float], None] = lambda _: None
) -> Iterator[Recording]:
    """Yield a log of any length as repaired pieces, with whatever joints and signals it has.

    A signal that was measured for only some joints is NaN for the others. `report` is told the
    fraction that is done.
    """
    found = _with_measured_joints(recordings(path, replace(query, in_pieces=True)))
    for recording in Repair(per_joint=True).pieces(found):
        yield recording
        report(recording.done)


def read_log(
    path: Path,
    robot: Robot,
    signals: tuple[str, ...] = SIGNALS,
    columns: Path | None = None,
    topic: str | None = None,
    beside: Sequence[Path] = (),
    keeps_faults: bool = False,
) -> Log:
    """Read, repair and check a whole log of `robot`.

    Args:
        path: The bag, the file or the data set.
        robot: The arm. If it is a bare URDF, the log may have only some of its joints.
        signals: The signals to read besides the positions, if the file has them.
        columns: A column map, for a table in another layout.
        topic: The joint states, for a bag that has several.
        beside: Files without positions, whose signals are joined to the log by their times.
        keeps_faults: Keep bad rows for a replay, in the log's `raw_position` and the like.
    """
    query = _query(robot, signals, columns, topic)
    (recording,) = recordings(path, query)
    for other in beside:
        join_file(recording, other, query)
    (log,) = _logs([recording], robot, keeps_faults, lambda _: None)
    return log


def read_log_pieces(
    path: Path,
    robot: Robot,
    signals: tuple[str, ...] = SIGNALS,
    columns: Path | None = None,
    topic: str | None = None,
    report: Callable[[float], None] = lambda _: None,
    keeps_faults: bool = False,
) -> Iterator[Log]:
    """Yield a log of any length in consecutive pieces, so that memory stays bounded.

    A short log is one piece. All pieces have the same joints, and their time runs on, but a signal
    may be absent from only some of them. The warnings of each are those of the log so far.
    `report` is told the fraction that is done, and `read_log` describes the other arguments.
    """
    query = replace(_query(robot, signals, columns, topic), in_pieces=True, piece_scale=_LOG_PIECE)
    return _logs(recordings(path, query), robot, keeps_faults, report)


def read_logs(
    paths: Sequence[Path],
    robot: Robot,
    signals: tuple[str, ...] = SIGNALS,
    columns: Path | None = None,
    topic: str | None = None,
) -> tuple[Robot, list[Log]]:
    """Read several logs, and return them with the robot narrowed to the joints of the first.

    A file that has signals but no positions is joined to the log before it or, at the start, to
    the first. A split bag is read once, however many of its files are named.
    """
    others = [] if columns else [path for path in paths if holds_only_other_signals(path)]
    if len(others) == len(paths):
        others = []  # Reading the first will then say what it lacks.
    groups: list[tuple[Path, list[Path]]] = []
    early: list[Path] = []
    split_bags = set()
    for path in paths:
        if path in others:
            (groups[-1][1] if groups else early).append(path)
        elif whole_bag(path).resolve() not in split_bags:
            groups.append((path, [] if groups else early))
            if whole_bag(path) != path:
                split_bags.add(whole_bag(path).resolve())
    logs = []
    for path, beside in groups:
        logs.append(read_log(path, robot, signals, columns, topic, beside))
        if len(logs) == 1:
            robot = with_joints(robot, logs[0].joints)
    return robot, logs


def write_log(
    path: Path, joints: tuple[str, ...], time: Array, signals: Mapping[str, Array], simulated: bool
) -> None:
    """Write (T, n) signals as a CSV log.

    A simulated arm's log says so in every row, so that a model fitted to it is marked too.
    """
    with log_writer(path, joints, simulated) as write:
        write(time, signals)


@contextlib.contextmanager
def log_writer(
    path: Path, joints: tuple[str, ...], simulated: bool
) -> Iterator[Callable[[Array, Mapping[str, Array]], None]]:
    """Yield a function that appends times and their signals to a CSV log, as `write_log` has them.

    Every call must give the same signals. The file appears only when the block ends without error.
    """
    has_header = False

    def write(time: Array, signals: Mapping[str, Array]) -> None:
        nonlocal has_header
        names = [spreadsheet_text(f"{joint}.{signal}") for signal in signals for joint in joints]
        row_format = "%r" + ",%.9g" * len(names) + (",1\n" if simulated else "\n")
        if not has_header:
            has_header = True
            header = io.StringIO()
            titles = ["time", *names, "simulated"] if simulated else ["time", *names]
            csv.writer(header, lineterminator="\n").writerow(titles)
            append(header.getvalue().encode())
        for start in range(0, len(time), _WRITTEN_ROWS):
            rows = slice(start, start + _WRITTEN_ROWS)
            block = np.column_stack([time[rows], *(values[rows] for values in signals.values())])
            append((row_format * len(block) % tuple(block.ravel().tolist())).encode())

    with atomic_writer(path) as append:
        yield write


def _query(
    robot: Robot, signals: tuple[str, ...], columns: Path | None, topic: str | None
) -> Query:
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
    return Query(robot.joints, signals, columns, topic, None, sends_reference, preferred)


def _logs(
    found: Iterable[Recording], robot: Robot, keeps_faults: bool, report: Callable[[float], None]
) -> Iterator[Log]:
    """Repair and check the pieces of one recording, and yield each as a log."""
    own_warnings: dict[str, None] = {}
    for recording in Repair(keeps_faults=keeps_faults).pieces(_of_robot(found, robot)):
        log = _as_log(recording)
        _check_time_unit(log)
        # In a fault's bag, an impossible position or velocity is the very thing to replay.
        replays_fault = keeps_faults and log.fault is not None
        if not replays_fault:
            _check_position_unit(log, recording, robot)
        log = _with_checked_velocity(log, refuses=not replays_fault)
        if log.velocity is None and not replays_fault:
            log = replace(log, raw_velocity=None)
        if recording.description is not None:
            log = _in_profile_unit(log, robot, recording.description)
        own_warnings |= dict.fromkeys(log.warnings)
        yield replace(log, warnings=(*recording.warnings, *own_warnings))
        report(recording.done)


def _of_robot(found: Iterable[Recording], robot: Robot) -> Iterator[Recording]:
    """Yield pieces that have the robot's joints, or those of a bare URDF that the first one has."""
    joints = None
    for recording in found:
        if joints is None:
            _require_joints(recording, robot)
            if recording.unknown_unit:
                raise error_at(recording.source, None, recording.unknown_unit)
            if not robot.profile.joints:
                recording.keep_joints(_measured_joints(recording))
                _leave_out_gripper(recording)
            joints = recording.joints
        recording.keep_joints(joints)
        yield recording


def _with_measured_joints(found: Iterable[Recording]) -> Iterator[Recording]:
    """Yield pieces without the joints that have hardly any position in the first one."""
    joints = None
    for recording in found:
        joints = joints or _measured_joints(recording)
        others = [joint for joint in recording.joints if joint not in joints]
        if others:
            recording.warnings.append(f"Left out {', '.join(others)}, whose position is NaN.")
        recording.keep_joints(joints)
        yield recording


def _measured_joints(recording: Recording) -> tuple[str, ...]:
    """Return the joints that have a position in most rows, or all if none has."""
    measured = np.isnan(recording.signals["position"]).mean(axis=0) < 0.5
    return tuple(np.array(recording.joints)[measured].tolist()) or recording.joints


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
        recording.keep_joints(recording.joints[:count])


def _as_log(recording: Recording) -> Log:
    """Return a repaired recording as a log, without its warnings."""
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
        episode=recording.episode,
        raw_stamps=recording.raw.get("time"),
        raw_position=recording.raw.get("position"),
        raw_velocity=recording.raw.get("velocity"),
        raw_effort=recording.raw.get("effort"),
        fault=recording.fault,
        done=recording.done,
        left_out=recording.left_out,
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


def _with_checked_velocity(log: Log, refuses: bool) -> Log:
    """Compare the velocity with the position's rate, and leave it out if it is something else.

    Raises:
        InputError: If it has the shape of that rate, but another size or sign, and `refuses`.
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
            if 1 / _UNIT_FACTOR < factor < _UNIT_FACTOR:
                continue
            if refuses:
                cause = f"'{joint}.velocity' is {factor:.3g} times the rate of '{joint}.position'"
                raise error_at(log.source, None, f"{cause}; check its unit and sign")
            false.append(joint)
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
    if log.raw_effort is not None:
        log = replace(log, raw_effort=np.where(np.isfinite(log.raw_effort), effort, log.raw_effort))
    return replace(log, effort=effort, warnings=(*log.warnings, warning))
