"""`armtrim adapt` runs online learning over a recorded log."""

import itertools
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from armtrim.distillation.from_log import adapt_to
from armtrim.errors import ArmtrimError, error_at
from armtrim.estimation.blocks import Source, source_for
from armtrim.estimation.estimator import Estimator
from armtrim.estimation.priors import identified
from armtrim.estimation.wear import HISTORY_FILE, add_history_row
from armtrim.files import write_atomically
from armtrim.logs.log import SIGNALS, Log
from armtrim.logs.read import read_log_pieces
from armtrim.model.policy import unit_of
from armtrim.model.version import ONLINE_LEARNING, Version, nominal_version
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
from armtrim_cli.console import Grid, printable, progress, show
from armtrim_cli.options import Columns, Description, Json, LogIn, Topic, WritableModel
from armtrim_cli.reports.adapt import adapt_report, estimates_grid, payload_record, payload_text
from armtrim_cli.reports.examination import load_lines
from armtrim_cli.reports.models import how_to_promote
from armtrim_learn.identification.adaptation import Proposal, RecentMotion, propose
from armtrim_learn.twin.recording import commanded_positions

SLOWEST_STEP_S = 0.05
FASTEST_STEP_S = 5e-5
_UNIDENTIFIED = "That includes the URDF's errors: to weigh a load, first identify without it."

app = Typer(add_completion=False)


@app.command()
def run_adapt(
    robot_name: Description,
    model: WritableModel,
    log_path: LogIn,
    out: Annotated[
        Path | None, Option(help="The HTML report to write.", show_default="in the model's reports")
    ] = None,
    columns: Columns = None,
    topic: Topic = None,
    as_json: Json = False,
) -> None:
    """Run online learning over a log, to find payload, wear and collisions.

    What it learns becomes the active version if it passes its checks.
    """
    store = ModelStore(model)
    robot = narrowed_to(store, load_robot(robot_name))
    require_writable_model(store)
    if out:
        require_result(out, log_path, robot.source, columns, *model_files(store.path))
    if not store.path.is_dir():
        cause = "does not exist. To start a model from the URDF alone, name an empty folder"
        raise error_at(store.path, None, cause)
    with progress(f"Learning from {log_path.name}") as report_progress:
        pieces = read_log_pieces(log_path, robot, SIGNALS[1:], columns, topic, report_progress)
        first = next(pieces)
        robot, unit_warnings = in_unit_of([first], with_joints(robot, first.joints))
        store.require_room_for(robot)
        parent = store.index().active if store.exists() else None
        active = store.active_for(robot) if parent else nominal_version(robot)
        torque_source, commands_are_positions = _learning_inputs(robot, active, first)
        start_s = float(first.time[0])
        recent = RecentMotion()
        pieces = itertools.chain(iter([first]), pieces)
        del first
        if commands_are_positions:
            pieces = (replace(piece, command=commanded_positions(piece)) for piece in pieces)
        pieces = recent.remembering(pieces)
        adaptation = adapt_to(robot, active, pieces, torque_source, commands_are_positions)
    estimator = adaptation.estimator
    log = recent.log()
    proposal = propose(robot, active, adaptation.outcome, log, torque_source)
    payload = payload_record(estimator, proposal.weighed)

    warnings = [*unit_warnings, *log.warnings, *estimator.warnings]
    has_estimates = proposal.evidence and estimator.motion_s and not estimator.lost
    if has_estimates and not log.simulated:
        problem = add_history_row(store.path / HISTORY_FILE, recent.end_date_s, estimator.summary)
        if problem:
            warnings.append(problem)
    findings = [*_findings(estimator, active, payload, start_s), *warnings]
    if proposal.examination:
        findings += load_lines(proposal.examination)
    if parent is None:  # for rollback to return to, and for `predict` to find a model
        parent = store.add(active)
    number, verdict = _store_candidate(store, parent, proposal, log_path)
    out = out or model_report(store, number)
    try:
        write_atomically(out, adapt_report(robot, adaptation, log, start_s, [verdict, *findings]))
    except ArmtrimError as error:
        raise ArmtrimError(f"{verdict} But there is no report: {error}") from None

    events = estimator.events.latest
    result = {
        "model": str(store.path),
        "version": number,
        "activated": store.index().active == number,
        "verdict": verdict,
        "evidence": proposal.evidence,
        "payload": payload,
        "estimates": _estimate_records(estimator),
        "collisions": [asdict(event) for event in events if event.kind == "collision"],
        "changes": [asdict(event) for event in events if event.kind != "collision"],
        "warnings": warnings,
        "report": str(out),
    }
    parts: list[str | Grid] = [*findings, verdict, f"Report: {out}"]
    if estimator.motion_s:
        parts.insert(0, estimates_grid(robot, estimator))
    show(result, as_json, *parts)


def _learning_inputs(robot: Robot, active: Version, log: Log) -> tuple[Source, bool]:
    """Return the source of a log's torque, and whether its commands are positions."""
    if not FASTEST_STEP_S <= log.step_s <= SLOWEST_STEP_S * 1.01:
        cause = f"has a row every {log.step_s:.3g} s; learning needs 20 Hz to 20 kHz"
        raise error_at(log.source, None, cause)
    sent_positions = commanded_positions(log)
    takes_positions = _takes_positions(robot, active, log)
    if takes_positions and sent_positions is not None:
        return "effort", True

    has_torque_commands = log.command is not None and sent_positions is None
    # Commands that cover under half of the log are passed over, if there is effort instead.
    covers_the_log = log.followed is None or log.effort is None or log.followed.mean() > 0.5
    source = source_for(robot, commanding=has_torque_commands and covers_the_log)
    if source == "effort" and log.effort is None:
        cause = "needs an effort for every joint"
        if takes_positions:
            cause += ", or else the positions that were sent, as target or command"
        raise error_at(log.source, None, cause)
    return source, False


def _takes_positions(robot: Robot, active: Version, log: Log) -> bool:
    """Return whether the arm takes positions. Without a profile, the log and the model decide."""
    if unit_of(robot) == "rad":
        return True
    if robot.profile.command is not None:
        return False
    return log.effort is None or active.physics.servos is not None


def _store_candidate(
    store: ModelStore, parent: int, proposal: Proposal, log_path: Path
) -> tuple[int | None, str]:
    """Add the learned version, if there is one. Return its number, and the verdict in words."""
    if proposal.version is None:
        return None, f"Declined: {proposal.reason}. The active version stays."
    made_by = printable(f"adapt {log_path.name}: {ONLINE_LEARNING}")
    number = store.add(
        replace(proposal.version, made_by=made_by),
        activate=proposal.passed,
        sources=[log_path],
        evidence=proposal.evidence,
        parent=parent,
    )
    if not proposal.passed:
        advice = how_to_promote(store, number)
        return number, f"Version {number} was stored inactive: {proposal.reason}. {advice}."
    state = "is now active" if store.index().active == number else "was only stored"
    return number, f"Version {number} {state} in {store.path}: {proposal.reason}."


def _findings(
    estimator: Estimator, active: Version, payload: dict | None, start_s: float
) -> list[str]:
    """Return sentences about the payload, and about each collision or change."""
    lines = []
    if payload:
        lines.append(payload_text(payload))
        if not identified(active.physics):
            lines.append(_UNIDENTIFIED)
    for event in estimator.events.latest:
        lines.append(f"At {event.start_s - start_s:.1f} s: {event.text}")
    return lines


def _estimate_records(estimator: Estimator) -> dict[str, dict]:
    deviations = estimator.deviations
    return {
        name: {"value": value, "deviation": deviations.get(name)}
        for name, value in estimator.summary.items()
    }
