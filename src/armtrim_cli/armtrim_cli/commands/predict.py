"""armtrim predict"""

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
from armtrim_cli.options import (
    Columns,
    CsvOut,
    Description,
    Json,
    Model,
    Topic,
)

app = Typer(add_completion=False)

IN_NM = "The effort is in N m; over the profile's 'effort.scale' it is what the driver reports."


def run_predict(
    robot_name: str,
    model: str,
    log_path: Path,
    out: Path,
    columns: Path | None,
    topic: str | None,
    as_json: bool,
) -> None:
    robot = load_robot(robot_name)
    require_result(out, log_path, robot.source, columns, *model_files(model))
    if model:
        robot = narrowed_to(ModelStore.for_reading(model), robot)
    log = read_log(log_path, robot, ("velocity",), columns, topic)
    warnings = [*log.warnings, *[IN_NM] * bool(np.any(effort_scale(robot) != 1))]
    if locked := [joint for joint in robot.joints if joint not in log.joints]:
        warnings.append(f"Not in the log, and taken as locked: {', '.join(locked)}.")
    robot = with_effort_in_nm(with_joints(robot, log.joints))
    stamps, effort = _row_for_row(log, predict_effort(robot, load_version(robot, model), log))
    write_log(out, robot.joints, stamps, {"effort": effort}, simulated=False)
    result = {"out": str(out), "rows": len(stamps), "joints": robot.joints, "warnings": warnings}
    show(result, as_json, *warnings, f"Wrote {len(stamps)} rows to {out}")


def _row_for_row(log: Log, effort: Array) -> tuple[Array, Array]:
    """The file's stamps, and the effort with the bad rows filled in from their neighbours."""
    stamps = log.time if log.stamps is None else log.stamps
    if not log.left_out:
        return stamps, effort
    rows = np.arange(len(stamps) + len(log.left_out), dtype=float)
    kept = np.delete(rows, list(log.left_out))
    filled = np.interp(rows, kept, stamps)
    for row, stamp in log.left_out.items():
        if np.isfinite(stamp):
            filled[row] = stamp
    return filled, resample(rows, kept, effort)


@app.command()
def command(
    log: Annotated[Path, Argument(metavar="LOG", help="A bag or CSV. It needs no effort.")],
    robot: Description,
    out: CsvOut,
    model: Model = "",
    columns: Columns = None,
    topic: Topic = None,
    as_json: Json = False,
) -> None:
    """Write the effort that a model expects for a log's motion, row for row."""
    run_predict(robot, model, log, out, columns, topic, as_json)
