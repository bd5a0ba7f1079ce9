"""Reads a log of one robot from CSV or a bag, and writes one as CSV."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import located, suggestion
from armtrim._files import write_atomically
from armtrim._logs.bag_recording import read_bag
from armtrim._logs.bags import is_bag
from armtrim._logs.csv_recording import read_csv
from armtrim._logs.described_effort import in_profile_unit
from armtrim._logs.log import SIGNALS, Log
from armtrim._logs.recording import Recording, repair, zero_in_motion
from armtrim._logs.units import check_units
from armtrim._robot.robot import Robot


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
        raise located(path, None, "is not a bag, so it has no target topic")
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
    command = robot._profile.command
    ours = bool(command and (command.kind, command.interface) == ("trajectory", "position"))
    # A profile that only describes the arm, and not its driver, has no say in the topic.
    topics = robot._profile.topics
    preferred = topics.states if command or "states" in topics.model_fields_set else None
    r = read_recording(
        path, robot.joints, signals, columns, topic, sends_reference=ours, preferred=preferred
    )
    _require_joints(r, robot)
    if not robot._profile.joints:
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
    known = {joint.lower() for joint in robot.joints} | {b.joint.lower() for b in robot._bodies}
    suffix, kind = ("", "joint") if r.topic else (".position", "column")
    others = [name for name in r.others if name.lower().rsplit(".", not r.topic)[0] not in known]
    strangers = [name for name in others if name.endswith(suffix)]
    logged = {name.lower().rpartition(".")[0] for name in r.others if not r.topic}
    halved = [joint for joint in absent if joint.lower() in logged]
    # A log may leave out a bare URDF's gripper, but a joint beside a stranger is a misspelling.
    if absent and (robot._profile.joints or strangers or halved or not r.joints):
        name = (halved or absent)[0] + suffix
        hint = suggestion(name, others).replace("valid:", f"other {kind}s:")
        raise located(r.source, None, f"has no {kind} '{name}'; {hint:.300}")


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
