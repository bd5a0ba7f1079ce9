"""armtrim adapt, and armtrim history"""

import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim.distillation.in_process import adapt_to
from armtrim.errors import error_at
from armtrim.estimation.blocks import Source, source_for
from armtrim.estimation.priors import identified
from armtrim.estimation.wear import HISTORY_FILE, History, add_row
from armtrim.files import write_atomically
from armtrim.logs.log import SIGNALS, Log
from armtrim.logs.read import read_log
from armtrim.model.policy import unit_of
from armtrim.model.version import Version, nominal_version
from armtrim.registry.store import ModelStore, narrowed_to
from armtrim.robot.load import load_robot, with_joints
from armtrim.robot.robot import Robot
from armtrim_cli.commands.effort_unit import in_unit_of
from armtrim_cli.commands.outputs import (
    model_files,
    model_report,
    require_result,
    require_writable_model,
)
from armtrim_cli.console import printable, progress, show
from armtrim_cli.options import (
    Columns,
    Description,
    Folder,
    Json,
    LogIn,
    Topic,
)
from armtrim_cli.reports.adapt import (
    DAY_S,
    adapt_sections,
    estimates_grid,
    history_grid,
    history_section,
    payload_record,
    payload_text,
)
from armtrim_cli.reports.page import render
from armtrim_learn.identification.servos import commanded_positions

app = Typer(add_completion=False)

SLOWEST_STEP_S = 0.05
FASTEST_STEP_S = 5e-5
_YEAR_2001_S = 1e9
_UNIDENTIFIED = (
    "That includes the URDF's errors: to weigh a load, first identify without it. "
    "Nor can the URDF alone show an effort scale that is off by a quarter or so: check yours."
)


def run_adapt(
    robot_name: str,
    model: Path,
    log_path: Path,
    out: Path | None,
    columns: Path | None,
    topic: str | None,
    as_json: bool,
) -> None:
    folder = ModelStore(model)
    robot = narrowed_to(folder, load_robot(robot_name))
    require_writable_model(folder)
    if out:
        require_result(out, log_path, robot.source, columns, *model_files(folder.path))
    log = read_log(log_path, robot, SIGNALS[1:], columns, topic)
    robot, cautions = in_unit_of([log], with_joints(robot, log.joints))
    folder.require_room_for(robot)
    parent = folder.index().active if folder.exists() else None
    active = folder.active_for(robot) if parent else nominal_version(robot)
    log, source, servos = _signals(robot, active, log)
    with progress(f"Learning from {len(log.time)} rows") as report:
        found = adapt_to(robot, active, log, source, servos, report)
    outcome, estimator = found.outcome, found.estimator
    number, verdict = None, f"Declined: {outcome.reason}. The active version stays."
    if parent is None:  # for rollback to return to, and for `predict` to find a model
        parent = folder.add(active)
    if outcome.candidate:
        made_by = printable(f"adapt {log_path.name}: online learning")
        version = replace(outcome.candidate, made_by=made_by)
        number = folder.add(version, sources=[log_path], evidence=outcome.evidence, parent=parent)
        state = "is now active" if folder.index().active == number else "was only stored"
        verdict = f"Version {number} {state} in {folder.path}: {outcome.reason}."
    events = list(estimator.events.latest)
    told_of = [f"At {event.start_s - log.time[0]:.1f} s: {event.text}" for event in events]
    warnings = [*cautions, *log.warnings, *estimator.warnings]
    if outcome.evidence and estimator.motion_s and not (estimator.lost or log.simulated):
        problem = add_row(folder.path / HISTORY_FILE, _date_s(log), estimator.summary)
        warnings += [problem] * bool(problem)
    weighed = payload_text(estimator)
    if weighed and not identified(active.physics):
        weighed.append(_UNIDENTIFIED)
    summary = [verdict, *weighed, *told_of, *warnings]
    origin = f"{'Simulated' if log.simulated else 'Recorded'}: {log.source.name}"
    page = render(f"Adapting the {robot.name}", origin, summary, adapt_sections(robot, found, log))
    out = out or model_report(folder, number)
    write_atomically(out, page)
    deviations = estimator.deviations
    result = {
        "model": str(folder.path),
        "version": number,
        "activated": folder.index().active == number,
        "verdict": verdict,
        "evidence": outcome.evidence,
        "payload": payload_record(estimator),
        "estimates": {
            name: {"value": value, "deviation": deviations.get(name)}
            for name, value in estimator.summary.items()
        },
        "collisions": [asdict(event) for event in events if event.kind == "collision"],
        "changes": [asdict(event) for event in events if event.kind != "collision"],
        "warnings": warnings,
        "report": str(out),
    }
    grids = [estimates_grid(robot, estimator)] * bool(estimator.motion_s)
    show(result, as_json, *grids, *summary[1:], verdict, f"Report: {out}")


def _date_s(log: Log) -> float:
    """When the log ended, if its stamps are dates; else now."""
    end_s = float((log.time if log.stamps is None else log.stamps)[-1])
    return end_s if _YEAR_2001_S < end_s < time.time() else time.time()


def _signals(robot: Robot, active: Version, log: Log) -> tuple[Log, Source, bool]:
    """The log to learn from, the source of its torque, and whether its command is positions."""
    if not FASTEST_STEP_S <= log.step_s <= SLOWEST_STEP_S * 1.01:
        cause = f"has a row every {log.step_s:.3g} s; learning needs 20 Hz to 20 kHz"
        raise error_at(log.source, None, cause)
    sent = commanded_positions(log)
    bare = robot.profile.command is None
    positions = unit_of(robot) == "rad" or (bare and (log.effort is None or active.physics.servos))
    if positions and sent is not None:
        return replace(log, command=sent), "effort", True
    whole = log.followed is None or log.effort is None or log.followed.mean() > 0.5
    source = source_for(robot, commanding=log.command is not None and sent is None and whole)
    if source == "effort" and log.effort is None:
        other = ", or else the positions that were sent, as target or command" * bool(positions)
        raise error_at(log.source, None, f"needs an effort for every joint{other}")
    return log, source, False


def run_history(model: str, out: Path, as_json: bool) -> None:
    folder = ModelStore.for_reading(model)
    folder.index()
    require_result(out, *model_files(model))
    if not (path := folder.path / HISTORY_FILE).exists():
        cause = "has no history yet: `armtrim adapt` adds to it, as does a real arm"
        raise error_at(folder.path, None, f"{cause} after 30 s of motion with adapt:=true")
    history = History.load(path)
    grid = history_grid(history)
    section = replace(history_section(history, dated=True), grid=grid)
    days = (history.time[-1] - history.time[0]) / DAY_S if len(history) else 0.0
    span = f"{len(history)} estimates over {days:.1f} days."
    write_atomically(out, render("Drift", f"Recorded: {path}", [span], [section]))
    result = {"model": str(folder.path), "rows": len(history), "report": str(out)}
    show(result, as_json, grid, span, f"Report: {out}")


@app.command()
def command(
    robot: Description,
    model: Folder,
    log: LogIn,
    out: Annotated[
        Path | None, Option(help="The HTML report to write.", show_default="in the model's reports")
    ] = None,
    columns: Columns = None,
    topic: Topic = None,
    as_json: Json = False,
) -> None:
    """Run online learning over a log: find payload, wear and collisions; activate what passes."""
    run_adapt(robot, model, log, out, columns, topic, as_json)
