"""`armtrim predict` writes the effort that a model expects for a log's motion."""

from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Argument, Typer

from armtrim.arrays import Array, resample
from armtrim.logs.log import Log
from armtrim.logs.read import read_log, write_log
from armtrim.registry.store import ModelStore, load_version, narrowed_to
from armtrim.replay.run import predict_effort
from armtrim.robot.load import load_robot, with_joints
from armtrim.robot.robot import effort_scale, with_effort_in_nm
from armtrim_cli.commands.outputs import model_files, require_result
from armtrim_cli.console import show
from armtrim_cli.options import Columns, CsvOut, Description, Json, OptionalModel, Topic

_IN_NM = "The effort is in N m; divide it by the profile's 'effort.scale' for the driver's unit."

app = Typer(add_completion=False)


@app.command()
def run_predict(
    log_path: Annotated[Path, Argument(metavar="LOG", help="A bag or CSV. It needs no effort.")],
    robot_name: Description,
    out: CsvOut,
    model: OptionalModel = "",
    columns: Columns = None,
    topic: Topic = None,
    as_json: Json = False,
) -> None:
    """Write the effort that a model expects for a log's motion, row for row."""
    robot = load_robot(robot_name)
    require_result(out, log_path, robot.source, columns, *model_files(model))
    if model:
        robot = narrowed_to(ModelStore.for_reading(model), robot)
    log = read_log(log_path, robot, ("velocity",), columns, topic)
    warnings = list(log.warnings)
    if np.any(effort_scale(robot) != 1):
        warnings.append(_IN_NM)
    locked = [joint for joint in robot.joints if joint not in log.joints]
    if locked:
        warnings.append(f"Not in the log, and taken as locked: {', '.join(locked)}.")

    robot = with_effort_in_nm(with_joints(robot, log.joints))
    effort = predict_effort(robot, load_version(robot, model), log)
    stamps, effort = _restore_bad_rows(log, effort)
    write_log(out, robot.joints, stamps, {"effort": effort}, simulated=False)
    result = {"out": str(out), "rows": len(stamps), "joints": robot.joints, "warnings": warnings}
    show(result, as_json, *warnings, f"Wrote {len(stamps)} rows to {out}")


def _restore_bad_rows(log: Log, effort: Array) -> tuple[Array, Array]:
    """Return a stamp and an effort for each row of the log's file.

    The rows that reading left out are interpolated from their neighbours.
    """
    stamps = log.time if log.stamps is None else log.stamps
    if not log.left_out:
        return stamps, effort
    all_rows = np.arange(len(stamps) + len(log.left_out), dtype=float)
    good_rows = np.delete(all_rows, list(log.left_out))
    all_stamps = np.interp(all_rows, good_rows, stamps)
    for row, stamp in log.left_out.items():
        if np.isfinite(stamp):
            all_stamps[row] = stamp
    return all_stamps, resample(all_rows, good_rows, effort)
