"""armtrim identify"""

from pathlib import Path

from armtrim._files import write_atomically
from armtrim._logs.csv_log import read_log
from armtrim._model.store import ModelFolder
from armtrim._model.version import Arm, new_version
from armtrim._robot.load import load_robot, with_joints
from armtrim_cli._commands.shared import narrowed_to
from armtrim_cli._console import note, show
from armtrim_cli._reports.identify import identification_report
from armtrim_cli._reports.verdict import error_grid, parameters, verdict, warnings
from armtrim_learn._identify import identify
from armtrim_learn._plausibility import require_kilograms, require_torque
from armtrim_learn._urdf_export import updated_urdf


def run_identify(
    robot_name: str,
    log_paths: list[Path],
    model: Path,
    columns: Path | None,
    topic: str | None,
    trust_effort: bool,
    as_json: bool,
) -> None:
    folder, described = ModelFolder(model), load_robot(robot_name)
    robot, logs = narrowed_to(folder, described), []
    for path in log_paths:
        logs.append(read_log(path, robot, ("velocity", "effort", "command"), columns, topic))
        robot = robot if len(logs) > 1 else with_joints(robot, logs[0].joints)
    folder.require_room_for(robot)
    if not trust_effort:
        require_kilograms(robot)
        require_torque(robot, logs)
    note(f"Fitting {sum(len(log.time) for log in logs)} rows ...")
    fit = identify(robot, logs)
    arm: Arm = "simulated" if any(log.simulated for log in logs) else "recorded"
    made_by = f"identify {' '.join(path.name for path in log_paths)}"
    version = new_version(robot, fit.physics, arm, made_by)
    cautions = [f"{log.source.name}: {warning}" for log in logs for warning in log.warnings]
    cautions += warnings(robot, fit, [j for j in described.joints if j not in robot.joints])
    page = identification_report(robot, version, fit, logs, cautions)
    description = updated_urdf(robot, fit.physics)
    number = folder.add(version)
    report = folder.path / "reports" / f"{number:04d}.html"
    write_atomically(report, page)
    write_atomically(urdf := report.with_suffix(".urdf"), description)
    errors = zip(robot.joints, fit.urdf_error.tolist(), fit.model_error.tolist(), strict=True)
    result = {
        "model": str(folder.path),
        "version": number,
        "report": str(report),
        "urdf": str(urdf),
        "verdict": verdict(fit),
        "joints": {
            name: {"urdf_rms_nm": a, "held_out_rms_nm": b, "parameters": parameters(fit, index)}
            for index, (name, a, b) in enumerate(errors)
        },
        "warnings": cautions,
    }
    ending = f"Version {number} is now active in {folder.path}\nReport: {report}\nURDF: {urdf}"
    show(result, as_json, error_grid(robot, fit), verdict(fit), *cautions, ending)
