"""Reads a log of one robot from CSV or a bag, and writes one as CSV."""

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

# MERGED: Reads a bag's effort by the robot description that was recorded with it.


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
    recorded = reported_effort(hardware) or robot.stated_effort
    if not hardware or recorded == robot.profile.effort:
        return log
    logged = with_joints(robot, log.joints)
    torque = EffortUnits(with_effort(logged, recorded)).to_command(log.effort, log.position)
    effort = EffortUnits(logged).to_effort(torque, log.position)
    unit = "N m without gravity" if reported_effort(hardware) else "the motors' current"
    warning = f"The bag's robot_description says that effort is {unit}, so it was read as that."
    return replace(log, effort=effort, warnings=(*log.warnings, warning))


# MERGED: Refuses a log whose numbers are plainly in other units than seconds and radians.

MAX_STEP_S = 0.2
MIN_STEP_S = 2e-5
_PAST_LIMIT = 0.5
_UNIT_FACTOR = 5.0  # below the 9.5 between rpm and rad/s, far above any filter's loss
_RATE_SPAN_S = 0.05  # over one step, a coarse encoder's rate is mostly noise
_MIN_UNIT_ROWS, _MAX_UNIT_ROWS = 50, 300_000


def check_units(log: Log, recording: Recording, robot: Robot) -> None:
    if len(log.time) > 1 and log.time[-1] == log.time[0]:
        raise error_at(log.source, None, "every row has the same time")
    if not MIN_STEP_S <= log.step_s <= MAX_STEP_S:
        cause = f"rows are {log.step_s:g} apart in time, which should be in seconds"
        raise error_at(log.source, None, f"{cause} and step by {MIN_STEP_S:g} to {MAX_STEP_S:g}")
    order = [robot.joints.index(joint) for joint in log.joints]
    lower, upper = robot.limits.lower[order], robot.limits.upper[order]
    outside = (log.position < lower - _PAST_LIMIT) | (log.position > upper + _PAST_LIMIT)
    for row, joint in np.argwhere(outside & (lower < upper)):
        raise recording.error(
            row,
            f"'{log.joints[joint]}.position' is {log.position[row, joint]:g}, far outside its "
            f"limits of {lower[joint]:.3g} to {upper[joint]:.3g}; is it in degrees, not radians?",
        )
    _check_velocity_unit(log.part(slice(_MAX_UNIT_ROWS)))


def _check_velocity_unit(log: Log) -> None:
    """Refuse a velocity that has the shape of the position's rate, but another size."""
    span = max(min(round(_RATE_SPAN_S / log.step_s), len(log.time) // 4), 1)
    steps = log.time[span:] - log.time[:-span]
    even = np.flatnonzero((steps > 0) & (steps < 2 * span * log.step_s))
    if log.velocity is None or len(even) < _MIN_UNIT_ROWS:
        return
    position, middles = np.unwrap(log.position, axis=0), log.velocity[even + span // 2]
    rates = (position[even + span] - position[even]) / steps[even, None]
    for joint, rate, stated in zip(log.joints, rates.T, middles.T, strict=True):
        shared = rate @ stated
        if shared**2 > 0.8 * (rate @ rate) * (stated @ stated):
            factor = shared / (rate @ rate)
            if not 1 / _UNIT_FACTOR < factor < _UNIT_FACTOR:
                cause = f"'{joint}.velocity' is {factor:.3g} times the rate of '{joint}.position'"
                raise error_at(log.source, None, f"{cause}; check its unit and sign")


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
    """Positions and `signals` of those of `joints` that the file has, or of all. Not repaired.

    Nothing else is parsed, so nothing else can spoil the log. `target` is a bag's topic for it.
    With `sends_reference`, a trajectory controller's output is not taken for the command.
    `preferred` is the topic to read if a bag has it, in any namespace, and no `topic` is given.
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
    """Positions and `signals` of `robot`'s joints; for a bare URDF, of those that the log has.

    Args:
        columns: A column map, for a CSV in another layout.
        topic: The joint states, for a bag that has several.
    """
    # On this path our positions become the controller's reference. Its output runs a cycle ahead
    # of that, so a lag that was fitted to the output would lead the arm by a cycle too much.
    command = robot.profile.command
    ours = bool(command and (command.kind, command.interface) == ("trajectory", "position"))
    # A profile that only describes the arm, and not its driver, has no say in the topic.
    topics = robot.profile.topics
    preferred = topics.states if command or "states" in topics.model_fields_set else None
    r = read_recording(
        path, robot.joints, signals, columns, topic, sends_reference=ours, preferred=preferred
    )
    _require_joints(r, robot)
    if not robot.profile.joints:
        _leave_out_gripper(r)
    places, stamps = r.places, r.stamps
    repair(r)
    bad = np.flatnonzero(~np.isin(places, r.places)).tolist()
    position, *others = (r.signals.get(signal) for signal in SIGNALS)
    assert position is not None
    found = dict(zip(SIGNALS[1:], others, strict=True))
    log = Log(
        path,
        r.joints,
        r.time,
        position,
        **found,
        simulated=r.simulated,
        followed=r.followed,
        stamps=r.stamps,
        left_out={row: float(stamps[row]) for row in bad},
        warnings=tuple(r.warnings),
    )
    check_units(log, r, robot)
    return log if r.description is None else in_profile_unit(log, robot, r.description)


def write_log(
    path: Path, joints: tuple[str, ...], time: Array, signals: Mapping[str, Array], simulated: bool
) -> None:
    """A simulated arm's log says so in every row, so that a model fitted on it is marked too."""
    names = [f"{joint}.{signal}" for signal in signals for joint in joints]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["time", *names, *["simulated"] * simulated])
    line = "%r" + ",%.9g" * len(names) + ",1" * simulated + "\n"
    for stamp, row in zip(time.tolist(), np.hstack(list(signals.values())), strict=True):
        text.write(line % (stamp, *row.tolist()))
    write_atomically(path, text.getvalue())


def _require_joints(r: Recording, robot: Robot) -> None:
    absent = [joint for joint in robot.joints if joint not in r.joints]
    known = {joint.lower() for joint in robot.joints} | {b.joint.lower() for b in robot.bodies}
    suffix, kind = ("", "joint") if r.topic else (".position", "column")
    others = [name for name in r.others if name.lower().rsplit(".", not r.topic)[0] not in known]
    strangers = [name for name in others if name.endswith(suffix)]
    logged = {name.lower().rpartition(".")[0] for name in r.others if not r.topic}
    halved = [joint for joint in absent if joint.lower() in logged]
    # A log may leave out a bare URDF's gripper, but a joint beside a stranger is a misspelling.
    if absent and (robot.profile.joints or strangers or halved or not r.joints):
        name = (halved or absent)[0] + suffix
        hint = suggestion(name, others).replace("valid:", f"other {kind}s:")
        raise error_at(r.source, None, f"has no {kind} '{name}'; {hint:.300}")


def _leave_out_gripper(r: Recording) -> None:
    """A last joint that reports no effort and hardly moves must not cost the arm its own."""
    if "effort" not in r.signals:
        return
    effort = r.signals["effort"]
    silent = np.all(np.isnan(effort), axis=0)
    if effort.any():
        silent |= zero_in_motion(r, "effort")
    count = len(silent)
    while count and silent[count - 1] and np.ptp(r.signals["position"][:, count - 1]) < 1.0:
        count -= 1
    if 0 < count < len(silent):
        r.joints, r.signals = r.joints[:count], {k: v[:, :count] for k, v in r.signals.items()}
