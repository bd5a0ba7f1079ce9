"""`armtrim report` measures the tracking error in a log."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option, Typer

from armtrim.errors import error_at
from armtrim.files import write_atomically
from armtrim.logs.query import Query
from armtrim.logs.read import MAX_STEP_S, read_recording_pieces
from armtrim.logs.repair import Recording, typical_step_s
from armtrim_cli.commands.inspect import MAX_TRAVEL_RAD
from armtrim_cli.commands.outputs import require_result
from armtrim_cli.console import progress_if_long, show
from armtrim_cli.options import Columns, Json, LogIn, ReportOut, Topic
from armtrim_cli.reports import report as reports
from armtrim_cli.reports.page import render, source_line
from armtrim_learn.evaluation.tracking_summary import TrackingSummary

_TARGETS_IN_A_BAG = (
    "armtrim/reference or a trajectory controller's state in the bag, or --target-topic"
)

app = Typer(add_completion=False)


@app.command()
def run_report(
    log_path: LogIn,
    out: ReportOut = Path("out/tracking.html"),
    columns: Columns = None,
    topic: Topic = None,
    target_topic: Annotated[
        str | None,
        Option(help="For a bag: a JointState topic, or a trajectory controller's state."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Report each joint's tracking error from a log.

    If the trim was switched off and on during the log, the report compares the two.
    """
    require_result(out, log_path, columns)
    query = Query(None, ("target", "authority"), columns, topic, target_topic)
    with progress_if_long(f"Reading {log_path.name}") as report_progress:
        summary, recording = _measure(read_recording_pieces(log_path, query, report_progress))
    joints = summary.joints
    metrics = summary.metrics()
    paired = summary.trim
    warnings = recording.warnings
    if paired is None and summary.no_trim_reason:
        warnings.append(f"No before and after: {summary.no_trim_reason}.")

    if paired is None:
        title = "Tracking"
        headline = reports.tracking_verdict(metrics)
        grid = reports.tracking_grid(metrics)
        sections = [reports.tracking_section(metrics)]
    else:
        title = "Before and after"
        headline = reports.trim_verdict(joints, paired)
        grid = reports.trim_grid(joints, paired)
        sections = reports.trim_sections(joints, paired)
    sections.append(reports.over_time_section(joints, summary.envelope(), paired is not None))
    source = source_line(log_path, recording.simulated)
    write_atomically(out, render(title, source, [headline, *warnings], sections))

    result = {
        "rms_rad": reports.overall_rms_rad(metrics),
        "joints": {joint: asdict(found) for joint, found in metrics.items()},
        "trim": None if paired is None else reports.trim_record(joints, paired),
        "report": str(out),
        "warnings": warnings,
    }
    show(result, as_json, grid, headline, *warnings, f"Report: {out}")


def _measure(pieces: Iterable[Recording]) -> tuple[TrackingSummary, Recording]:
    """Return the tracking wherever a log has targets, and the last piece with all warnings.

    A joint that no target names, such as a gripper, is left out.
    """
    summary = None
    largest_rad = 0.0
    for piece in pieces:
        if piece.unknown_unit:
            raise error_at(piece.source, None, piece.unknown_unit)
        if "target" not in piece.signals:
            continue
        step_s = typical_step_s(piece.time)
        if step_s > MAX_STEP_S:
            cause = f"rows are {step_s:g} apart in time, which should be in seconds"
            raise error_at(piece.source, None, cause)
        has_target = ~np.isnan(piece.signals["target"][0])
        joints = tuple(np.array(piece.joints)[has_target].tolist())
        summary = summary or TrackingSummary(joints)
        if not set(summary.joints) <= set(joints):
            continue
        piece.keep_joints(summary.joints)
        rows = slice(None) if piece.followed is None else piece.followed
        signals = {name: values[rows] for name, values in piece.signals.items()}
        if len(signals["position"]):
            position = signals["position"]
            summary.add(piece.time[rows], signals["target"], position, signals.get("authority"))
            largest_rad = max(largest_rad, np.abs(position).max())
    if summary is None:
        needed = _TARGETS_IN_A_BAG if piece.topic else "'<joint>.target' columns"
        raise error_at(piece.source, None, f"holds no targets to compare with; that needs {needed}")
    if largest_rad > MAX_TRAVEL_RAD:
        piece.warnings.append(
            "Positions pass two turns; if they are not radians, nor is this report."
        )
    return summary, piece
