"""armtrim identify"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from armtrim.errors import error_at, require_extra
from armtrim.files import write_atomically
from armtrim.logs.log import SIGNALS, Log
from armtrim.logs.read import read_log
from armtrim.model.dynamics import Physics
from armtrim.model.version import DataSource, new_version
from armtrim.registry.store import ModelStore, narrowed_to
from armtrim.robot.load import load_robot, with_joints
from armtrim.robot.robot import Robot
from armtrim_cli.commands.effort_unit import in_unit_of
from armtrim_cli.commands.outputs import model_report, require_writable_model
from armtrim_cli.console import note, printable, show
from armtrim_cli.options import (
    Columns,
    Description,
    Folder,
    Json,
    Topic,
)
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
from armtrim_learn.identification.identify import Identification, identify
from armtrim_learn.identification.plausibility import require_kilograms, require_torque
from armtrim_learn.identification.results import updated_urdf
from armtrim_learn.identification.servos import (
    ServoIdentification,
    commanded_positions,
    identify_servos,
)

app = Typer(add_completion=False)

NO_SERVO_FIT = (
    "This arm takes positions, and the logs do not hold those that were sent, so its lag and sag "
    "stay untrimmed. Record them: the stock controller's state, or armtrim/command."
)


@app.command()
def run_identify(
    robot_name: Description,
    log_paths: Annotated[
        list[Path], Argument(metavar="LOG...", help="Bags or CSV files with effort or commands.")
    ],
    model: Folder,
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
    folder, described = ModelStore(model), load_robot(robot_name)
    require_writable_model(folder)
    robot, logs = narrowed_to(folder, described), []
    for path in log_paths:
        logs.append(read_log(path, robot, SIGNALS[1:], columns, topic))
        robot = robot if len(logs) > 1 else with_joints(robot, logs[0].joints)
    robot, cautions = (robot, []) if trust_effort else in_unit_of(logs, robot)
    folder.require_room_for(robot)
    note(f"Fitting {sum(len(log.time) for log in logs)} rows ...")
    fit, servo_fit, physics = _fit(robot, logs, trust_effort)
    if elastic:
        from armtrim_learn.identification.elastic_joints import identify_springs

        spring_fit = identify_springs(robot, logs, physics)
        physics, servo_fit = spring_fit.physics, spring_fit.servo_fit or servo_fit
    arm: DataSource = "simulated" if any(log.simulated for log in logs) else "recorded"
    made_by = printable(f"identify {' '.join(path.name for path in log_paths)}")
    version = new_version(robot, physics, arm, made_by)
    cautions += [f"{log.source.name}: {warning}" for log in logs for warning in log.warnings]
    joints: dict[str, dict] = {name: {} for name in robot.joints}
    grids, verdicts, sections = [], [], []
    if fit:
        cautions += warnings(robot, fit, [j for j in described.joints if j not in robot.joints])
        grids, verdicts = [error_grid(robot, fit)], [verdict(fit)]
        sections = torque_sections(robot, version, fit, logs)
        for index, entry in enumerate(joints.values()):
            entry["urdf_rms_nm"] = float(fit.urdf_error[index])
            entry["held_out_rms_nm"] = float(fit.model_error[index])
            entry["parameters"] = parameters(fit, index)
    if elastic:
        grids.append(spring_grid(robot, spring_fit))
        verdicts.append(spring_verdict(robot, spring_fit))
        sections.append(Section("Elastic joints", SPRING_NOTE, grids[-1]))
        for index, entry in enumerate(joints.values()):
            entry["spring"] = spring_parameters(spring_fit, index)
    if servo_fit:
        cautions += servo_warnings(robot, servo_fit)
        grids.append(servo_grid(robot, servo_fit))
        verdicts.append(servo_verdict(servo_fit))
        sections += servo_sections(robot, servo_fit)
        for index, entry in enumerate(joints.values()):
            entry["servo"] = servo_parameters(servo_fit, index)
    elif _takes_positions(robot):
        cautions.append(NO_SERVO_FIT)
    source = f"{arm.capitalize()}: {', '.join(log.source.name for log in logs)}"
    page = render(f"Identification of the {robot.name}", source, [*verdicts, *cautions], sections)
    description = updated_urdf(robot, physics) if fit else None
    number = folder.add(version, sources=log_paths)
    report = model_report(folder, number)
    write_atomically(report, page)
    ending = f"Version {number} is now active in {folder.path}\nReport: {report}"
    result = {"model": str(folder.path), "version": number, "report": str(report), "urdf": None}
    if description:
        write_atomically(urdf := report.with_suffix(".urdf"), description)
        result["urdf"], ending = str(urdf), f"{ending}\nURDF: {urdf}"
    details = {"verdict": " ".join(verdicts), "joints": joints, "warnings": cautions}
    show({**result, **details}, as_json, *grids, *verdicts, *cautions, ending)


def _fit(
    robot: Robot, logs: list[Log], trust_effort: bool
) -> tuple[Identification | None, ServoIdentification | None, Physics]:
    """Torque where the logs hold effort, and servos where they hold the positions sent."""
    has_effort = all(log.effort is not None for log in logs)
    positions = _takes_positions(robot) or (robot.profile.command is None and not has_effort)
    has_servos = positions and all(commanded_positions(log) is not None for log in logs)
    if not (has_effort or has_servos):
        lacking = next(log for log in logs if log.effort is None)
        other = ", or else the positions that were sent, as target or command" * positions
        raise error_at(lacking.source, None, f"needs an effort for every joint{other}")
    fit, physics = None, Physics.nominal(robot)
    if has_effort:
        if not trust_effort:
            require_kilograms(robot)
            require_torque(robot, logs)
        fit = identify(robot, [replace(log, command=None) for log in logs] if positions else logs)
        physics = fit.physics
    if not has_servos:
        return fit, None, physics
    servo_fit = identify_servos(robot, logs, physics)
    return fit, servo_fit, replace(physics, servos=servo_fit.servos)


def _takes_positions(robot: Robot) -> bool:
    command = robot.profile.command
    return command is not None and command.hardware_interface == "position"
