"""armtrim identify"""

from pathlib import Path

from armtrim._files import write_atomically
from armtrim._logs.csv_log import read_log
from armtrim._model.store import ModelFolder
from armtrim._model.version import Arm, new_version
from armtrim._robot.load import load_robot, with_joints
from armtrim_cli._commands.shared import narrowed_to
from armtrim_cli._console import note, show
from armtrim_cli._reports.identify import error_grid, identification_report, warnings
from armtrim_learn._identify import identify


def run_identify(robot_name: str, log_paths: list[Path], model: Path, as_json: bool) -> None:
    folder, described = ModelFolder(model), load_robot(robot_name)
    robot, logs = narrowed_to(folder, described), []
    for path in log_paths:
        logs.append(read_log(path, robot, signals=("velocity", "effort", "command")))
        robot = robot if len(logs) > 1 else with_joints(robot, logs[0].joints)
    folder.require_room_for(robot)
    note(f"Fitting {sum(len(log.time) for log in logs)} rows ...")
    fit = identify(robot, logs)
    arm: Arm = "simulated" if any(log.simulated for log in logs) else "recorded"
    made_by = f"identify {' '.join(path.name for path in log_paths)}"
    version = new_version(robot, fit.physics, arm, made_by)
    cautions = warnings(robot, fit, unlogged=[j for j in described.joints if j not in robot.joints])
    page = identification_report(robot, version, fit, logs, cautions)
    number = folder.add(version)
    report = folder.path / "reports" / f"{number:04d}.html"
    write_atomically(report, page)
    errors = zip(robot.joints, fit.urdf_error.tolist(), fit.model_error.tolist(), strict=True)
    result = {
        "model": str(folder.path),
        "version": number,
        "report": str(report),
        "joints": {name: {"urdf_rms_nm": a, "held_out_rms_nm": b} for name, a, b in errors},
        "warnings": cautions,
    }
    ending = f"Version {number} is now active in {folder.path}\nReport: {report}"
    show(result, as_json, error_grid(robot, fit), *cautions, ending)
