"""`armtrim identify`: fit a model to logs, store it as the active version, and report on it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from armtrim.errors import require_extra
from armtrim.files import write_atomically
from armtrim.logs.log import Log
from armtrim.model.version import Version, new_version
from armtrim.registry.store import ModelStore, narrowed_to
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim_cli.commands.effort_unit import in_unit_of
from armtrim_cli.commands.outputs import model_report, require_writable_model
from armtrim_cli.console import Grid, note, printable, show
from armtrim_cli.options import Columns, Description, Json, Topic, WritableModel
from armtrim_cli.reports.identify import torque_sections
from armtrim_cli.reports.page import Section, render
from armtrim_cli.reports.servos import (
    servo_grid,
    servo_parameters,
    servo_sections,
    servo_verdict,
    servo_warnings,
)
from armtrim_cli.reports.springs import SPRING_NOTE, spring_grid, spring_parameters, spring_verdict
from armtrim_cli.reports.verdict import error_grid, parameters, verdict, warnings
from armtrim_learn.identification.urdf_export import updated_urdf
from armtrim_learn.identification.workflow import (
    IdentifiedArm,
    identify_arm,
    read_logs,
    takes_positions,
)

app = Typer(add_completion=False)

NO_SERVO_FIT = (
    "This arm takes positions, and the logs do not hold those that were sent, so its lag and "
    "deflection stay untrimmed. Record them: the stock controller's state, or armtrim/command."
)


@app.command()
def run_identify(
    robot_name: Description,
    log_paths: Annotated[
        list[Path], Argument(metavar="LOG...", help="Bags or CSV files with effort or commands.")
    ],
    model: WritableModel,
    columns: Columns = None,
    topic: Topic = None,
    trust_effort: Annotated[
        bool, Option("--trust-effort", help="Fit even if effort and the URDF disagree in scale.")
    ] = False,
    as_json: Json = False,
    elastic: Annotated[
        bool, Option("--elastic", help="Also fit each joint's stiffness and damping.")
    ] = False,
) -> None:
    """Fit inertias, friction, ripple and delay to logs, as a new active version."""
    if elastic:
        require_extra("dynamics", "torch")
    store = ModelStore(model)
    whole_robot = load_robot(robot_name)
    require_writable_model(store)
    robot, logs = read_logs(narrowed_to(store, whole_robot), log_paths, columns, topic)
    unit_warnings: list[str] = []
    if not trust_effort:
        robot, unit_warnings = in_unit_of(logs, robot)
    store.require_room_for(robot)

    note(f"Fitting {sum(len(log.time) for log in logs)} rows ...")
    arm = identify_arm(robot, logs, trust_effort, elastic)
    made_by = printable(f"identify {' '.join(path.name for path in log_paths)}")
    version = new_version(robot, arm.physics, arm.data_source, made_by)

    unlogged = [joint for joint in whole_robot.joints if joint not in robot.joints]
    findings = _findings(robot, logs, arm, version, unlogged)
    all_warnings = unit_warnings + findings.warnings
    summary = findings.verdicts + all_warnings
    source = f"{arm.data_source.capitalize()}: {', '.join(log.source.name for log in logs)}"
    page = render(f"Identification of the {robot.name}", source, summary, findings.sections)
    urdf = updated_urdf(robot, arm.physics) if arm.torque_fit else None

    number = store.add(version, sources=log_paths)
    report_path = model_report(store, number)
    write_atomically(report_path, page)
    written = f"Version {number} is now active in {store.path}\nReport: {report_path}"
    urdf_path = report_path.with_suffix(".urdf")
    if urdf:
        write_atomically(urdf_path, urdf)
        written += f"\nURDF: {urdf_path}"
    result = {
        "model": str(store.path),
        "version": number,
        "report": str(report_path),
        "urdf": str(urdf_path) if urdf else None,
        "verdict": " ".join(findings.verdicts),
        "joints": findings.joints,
        "warnings": all_warnings,
    }
    show(result, as_json, *findings.grids, *summary, written)


@dataclass
class _Findings:
    """What the fits found: `joints` for JSON, `grids` for the terminal, `sections` for the page."""

    joints: dict[str, dict]
    grids: list[Grid] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    verdicts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def _findings(
    robot: Robot, logs: list[Log], arm: IdentifiedArm, version: Version, unlogged: list[str]
) -> _Findings:
    found = _Findings(joints={name: {} for name in robot.joints})
    for log in logs:
        found.warnings += [f"{log.source.name}: {warning}" for warning in log.warnings]
    if arm.torque_fit:
        found.warnings += warnings(robot, arm.torque_fit, unlogged)
        found.grids.append(error_grid(robot, arm.torque_fit))
        found.verdicts.append(verdict(arm.torque_fit))
        found.sections += torque_sections(robot, version, arm.torque_fit, logs)
        for index, joint in enumerate(found.joints.values()):
            joint["urdf_rms_nm"] = float(arm.torque_fit.urdf_error[index])
            joint["held_out_rms_nm"] = float(arm.torque_fit.model_error[index])
            joint["parameters"] = parameters(arm.torque_fit, index)
    if arm.spring_fit:
        grid = spring_grid(robot, arm.spring_fit)
        found.grids.append(grid)
        found.verdicts.append(spring_verdict(robot, arm.spring_fit))
        found.sections.append(Section("Elastic joints", SPRING_NOTE, grid))
        for index, joint in enumerate(found.joints.values()):
            joint["spring"] = spring_parameters(arm.spring_fit, index)
    if arm.servo_fit:
        found.warnings += servo_warnings(robot, arm.servo_fit)
        found.grids.append(servo_grid(robot, arm.servo_fit))
        found.verdicts.append(servo_verdict(arm.servo_fit))
        found.sections += servo_sections(robot, arm.servo_fit)
        for index, joint in enumerate(found.joints.values()):
            joint["servo"] = servo_parameters(arm.servo_fit, index)
    elif takes_positions(robot):
        found.warnings.append(NO_SERVO_FIT)
    return found
