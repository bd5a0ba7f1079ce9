"""armtrim predict"""

from pathlib import Path

from armtrim._logs.log_file import read_log, write_log
from armtrim._model.predict import predict_effort
from armtrim._model.store import ModelFolder, load_version, narrowed_to
from armtrim._robot.load import load_robot, with_joints
from armtrim._robot.robot import scales_effort
from armtrim_cli._commands.outputs import model_files, require_result
from armtrim_cli._console import show

DRIVER_UNITS = "The effort is in the driver's unit; times the profile's 'effort.scale' it is N m."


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
    require_result(out, log_path, robot._source, columns, *model_files(model))
    if model:
        robot = narrowed_to(ModelFolder.for_reading(model), robot)
    log = read_log(log_path, robot, ("velocity",), columns, topic)
    robot = with_joints(robot, log.joints)
    effort = predict_effort(robot, load_version(robot, model), log)
    stamps = log.time if log.stamps is None else log.stamps
    write_log(out, robot.joints, stamps, {"effort": effort}, simulated=False)
    warnings = [*log.warnings, *[DRIVER_UNITS] * scales_effort(robot)]
    result = {"out": str(out), "rows": len(log.time), "joints": robot.joints, "warnings": warnings}
    show(result, as_json, *warnings, f"Wrote {len(log.time)} rows to {out}")
