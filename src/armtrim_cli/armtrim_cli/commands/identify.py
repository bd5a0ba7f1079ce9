"""`armtrim identify`: fit a model to logs, report on it, and activate it if it is proven."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from armtrim.errors import ArmtrimError, require_extra
from armtrim.logs.log import SIGNALS
from armtrim.logs.read import read_logs
from armtrim.model.version import Version, new_version, nominal_version
from armtrim.registry.store import ModelStore, narrowed_to
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot
from armtrim_cli.commands.effort_unit import in_unit_of
from armtrim_cli.commands.outputs import require_writable_model
from armtrim_cli.console import Grid, note, printable, show
from armtrim_cli.options import Columns, Description, Json, Topic, WritableModel
from armtrim_cli.reports.examination import (
    examination_lines,
    examination_sections,
    left_out_records,
    load_records,
)
from armtrim_cli.reports.identify import torque_sections
from armtrim_cli.reports.models import how_to_promote
from armtrim_cli.reports.page import Section, render
from armtrim_cli.reports.servos import (
    servo_grid,
    servo_parameters,
    servo_sections,
    servo_verdict,
    servo_warnings,
)
from armtrim_cli.reports.springs import SPRING_NOTE, spring_grid, spring_parameters, spring_verdict
from armtrim_cli.reports.verdict import (
    error_grid,
    lag_and_deflection,
    parameters,
    verdict,
    warnings,
)
from armtrim_learn.identification.urdf_export import updated_urdf
from armtrim_learn.identification.workflow import (
    IdentifiedArm,
    identify_arm,
    takes_positions,
)

app = Typer(add_completion=False)

NO_SERVO_FIT = (
    "This arm takes positions, and the logs do not hold those that were sent, so its lag and "
    "deflection stay untrimmed. Record them: the stock controller's state, or armtrim/command."
)
SERVOS_KEPT = "The logs give no clearly better servos than the active version's, so those are kept."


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
        bool, Option("--trust-effort", help="Fit even if the effort and the URDF disagree.")
    ] = False,
    as_json: Json = False,
    elastic: Annotated[
        bool, Option("--elastic", help="Also fit each joint's stiffness and damping.")
    ] = False,
) -> None:
    """Fit inertias, friction, ripple and delay to logs, as a new version.

    The status is 0 if it became active, 1 if it was stored inactive, and 2 if a log is wrong.
    """
    if elastic:
        require_extra("dynamics", "torch")
    store = ModelStore(model)
    whole_robot = load_robot(robot_name)
    require_writable_model(store)
    narrowed = narrowed_to(store, whole_robot)
    robot, logs = read_logs(log_paths, narrowed, SIGNALS[1:], columns, topic)
    unit_warnings: list[str] = []
    if not trust_effort:
        robot, unit_warnings = in_unit_of(logs, robot)
    store.require_room_for(robot)
    parent = store.index().active if store.exists() else None
    active = store.active_for(robot) if parent else None

    note(f"Fitting {sum(len(log.time) for log in logs)} rows ...")
    arm = identify_arm(robot, logs, active, trust_effort, elastic)
    made_by = printable(f"identify {' '.join(path.name for path in log_paths)}")
    version = new_version(robot, arm.physics, arm.data_source, made_by, arm.twin)

    unlogged = [joint for joint in whole_robot.joints if joint not in robot.joints]
    findings = _findings(robot, arm, version, unlogged)
    all_warnings = unit_warnings + findings.warnings
    summary = findings.verdicts + all_warnings
    source = f"{arm.data_source.capitalize()}: {', '.join(log.source.name for log in logs)}"
    reports: dict[str, bytes | str] = {
        ".html": render(f"Identification of the {robot.name}", source, summary, findings.sections)
    }
    if arm.torque_fit:
        reports[".urdf"] = updated_urdf(robot, arm.physics)

    if parent is None and not arm.gate.passed:  # A folder always has an active version.
        parent = store.add(nominal_version(robot))
    number = store.add(
        version,
        activate=arm.gate.passed,
        sources=log_paths,
        evidence=arm.gate.evidence,
        parent=parent,
        reports=reports,
    )
    activated = store.index().active == number
    written = [f"Report: {store.report_path(number)}"]
    if activated:
        written.insert(0, f"Version {number} is now active in {store.path}")
    if arm.torque_fit:
        written.append(f"URDF: {store.report_path(number, '.urdf')}")
    result = {
        "model": str(store.path),
        "version": number,
        "activated": activated,
        "report": str(store.report_path(number)),
        "urdf": str(store.report_path(number, ".urdf")) if arm.torque_fit else None,
        "verdict": " ".join(findings.verdicts),
        "joints": findings.joints,
        "left_out": left_out_records(arm.examination),
        "loads": load_records(arm.examination),
        "warnings": all_warnings,
    }
    show(result, as_json, *findings.grids, *summary, *written)
    if not activated:
        reason = arm.gate.reason or "another version became active meanwhile"
        advice = how_to_promote(store, number)
        raise ArmtrimError(f"version {number} was stored inactive: {reason}. {advice}")


@dataclass
class _Findings:
    """What the fits found: `joints` for JSON, `grids` for the terminal, `sections` for the page."""

    joints: dict[str, dict]
    grids: list[Grid] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    verdicts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def _findings(robot: Robot, arm: IdentifiedArm, version: Version, unlogged: list[str]) -> _Findings:
    """Gather the findings, with the servos first, since they decide how a position arm tracks."""
    found = _Findings(joints={name: {} for name in robot.joints})
    examination = arm.examination
    if not arm.gate.passed:
        found.verdicts.append(f"Not activated: {arm.gate.reason}.")
    for log in examination.logs:
        found.warnings += [f"{log.source.name}: {warning}" for warning in log.warnings]
    found.warnings += examination_lines(examination)
    if arm.servo_fit:
        found.warnings += servo_warnings(robot, arm.servo_fit)
        found.grids.append(servo_grid(robot, arm.servo_fit))
        found.verdicts.append(
            lag_and_deflection(robot, arm.physics, arm.servo_fit, examination.logs)
        )
        found.verdicts.append(servo_verdict(arm.servo_fit))
        found.sections += servo_sections(robot, arm.servo_fit)
        for index, joint in enumerate(found.joints.values()):
            joint["servo"] = servo_parameters(arm.servo_fit, index)
    elif takes_positions(robot) and not arm.keeps_servos:
        found.warnings.append(NO_SERVO_FIT)
    if arm.keeps_servos:
        found.verdicts.append(SERVOS_KEPT)
    if arm.spring_fit:
        grid = spring_grid(robot, arm.spring_fit)
        found.grids.append(grid)
        found.verdicts.append(spring_verdict(robot, arm.spring_fit))
        found.sections.append(Section("Elastic joints", SPRING_NOTE, grid))
        for index, joint in enumerate(found.joints.values()):
            joint["spring"] = spring_parameters(arm.spring_fit, index)
    if arm.torque_fit:
        found.warnings += warnings(robot, arm.torque_fit, unlogged)
        found.grids.append(error_grid(robot, arm.torque_fit))
        found.verdicts.append(verdict(arm.torque_fit, arm.gate.passed))
        logs = examination.torque_logs(robot, arm.physics)
        found.sections += torque_sections(robot, version, arm.torque_fit, logs)
        for index, joint in enumerate(found.joints.values()):
            joint["urdf_rms_nm"] = float(arm.torque_fit.urdf_error[index])
            joint["held_out_rms_nm"] = float(arm.torque_fit.model_error[index])
            joint["parameters"] = parameters(arm.torque_fit, index)
    found.sections[1:1] = examination_sections(examination)
    return found
