"""`armtrim predict` writes the effort that a log's motion needs, or the motion that it commands."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Option, Typer

from armtrim.arrays import Array, resample
from armtrim.errors import error_at
from armtrim.logs.log import Log, episodes
from armtrim.logs.read import read_log, write_log
from armtrim.model.version import Version
from armtrim.registry.store import ModelStore, load_version, narrowed_to
from armtrim.replay.run import predict_effort
from armtrim.robot.load import load_robot, with_joints
from armtrim.robot.robot import Robot, effort_scale, with_effort_in_nm
from armtrim_cli.commands.outputs import model_files, require_result
from armtrim_cli.console import show
from armtrim_cli.options import Columns, CsvOut, Description, Json, OptionalModel, Topic
from armtrim_learn.identification.plausibility import massless_links

_IN_NM = "The effort is in N m; divide it by the profile's 'effort.scale' for the driver's unit."
_NO_TWIN = (
    "This version has no fitted twin, so the servos are only what its terms imply. Run `armtrim "
    "identify` on logs that hold the positions that were sent."
)

app = Typer(add_completion=False)


@app.command()
def run_predict(
    log_path: Annotated[Path, Argument(metavar="LOG", help="A bag or CSV. It needs no effort.")],
    robot_name: Description,
    out: CsvOut,
    model: OptionalModel = "",
    columns: Columns = None,
    topic: Topic = None,
    positions: Annotated[
        bool, Option("--positions", help="Simulate the positions from the log's commands instead.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write the effort that a model expects for a log's motion, row for row."""
    robot = load_robot(robot_name)
    require_result(out, log_path, robot.source, columns, *model_files(model))
    if model:
        robot = narrowed_to(ModelStore.for_reading(model), robot)
    signals = ("target", "command") if positions else ("velocity",)
    log = read_log(log_path, robot, signals, columns, topic)
    warnings = list(log.warnings)
    if not positions and np.any(effort_scale(robot) != 1):
        warnings.append(_IN_NM)
    locked = [joint for joint in robot.joints if joint not in log.joints]
    if locked:
        warnings.append(f"Not in the log, and taken as locked: {', '.join(locked)}.")

    robot = with_effort_in_nm(with_joints(robot, log.joints))
    version = load_version(robot, model)
    if positions:
        predicted = _simulated(robot, version, log)
        if not (version.twin and version.twin.takes_positions):
            warnings.append(_NO_TWIN)
    else:
        predicted = predict_effort(robot, version, log)
        massless = ", ".join(massless_links(robot))
        if massless and version.arm == "unseen":
            cause = "No mass in the URDF, so their weight is missing from the effort"
            warnings.append(f"{cause}: {massless}.")
    stamps, predicted = _restore_bad_rows(log, predicted)
    signal = "position" if positions else "effort"
    write_log(out, robot.joints, stamps, {signal: predicted}, simulated=False)
    result = {"out": str(out), "rows": len(stamps), "joints": robot.joints, "warnings": warnings}
    show(result, as_json, *warnings, f"Wrote {len(stamps)} rows to {out}")


def _simulated(robot: Robot, version: Version, log: Log) -> Array:
    """Return the twin's positions. Each episode starts at rest at its own first position."""
    # These load numba, which an effort does not need.
    from armtrim_learn.twin.recording import commanded_positions
    from armtrim_learn.twin.simulate import simulate_positions

    command = robot.profile.command
    if command and command.hardware_interface != "position":
        cause = f"this arm takes {command.hardware_interface} commands"
        raise error_at(
            robot.source, None, f"--positions needs an arm that takes positions; {cause}"
        )
    if command is None and commanded_positions(log.part(slice(0, 1))) is None:
        raise error_at(log.source, None, "needs the positions that were sent, as target or command")
    parts = [
        simulate_positions(robot, version.physics, version.twin, one, from_rest=True)
        for one in episodes(log)
    ]
    return np.concatenate(parts)


def _restore_bad_rows(log: Log, values: Array) -> tuple[Array, Array]:
    """Return a stamp and the values for each row of the log's file.

    The rows that reading left out are interpolated from their neighbours.
    """
    stamps = log.time if log.stamps is None else log.stamps
    if not log.left_out:
        return stamps, values
    all_rows = np.arange(len(stamps) + len(log.left_out), dtype=float)
    good_rows = np.delete(all_rows, list(log.left_out))
    all_stamps = np.interp(all_rows, good_rows, stamps)
    for row, stamp in log.left_out.items():
        if np.isfinite(stamp):
            all_stamps[row] = stamp
    return all_stamps, resample(all_rows, good_rows, values)
