"""`armtrim report` measures the tracking error in a log."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option, Typer

from armtrim.errors import InputError, error_at
from armtrim.files import write_atomically
from armtrim.logs.read import MAX_STEP_S, read_recording
from armtrim.logs.repair import Recording, repair, typical_step_s
from armtrim_cli.commands.inspect import MAX_TRAVEL_RAD
from armtrim_cli.commands.outputs import require_result
from armtrim_cli.console import show
from armtrim_cli.options import Columns, Json, LogIn, ReportOut, Topic
from armtrim_cli.reports import report as reports
from armtrim_cli.reports.page import render, source_line
from armtrim_learn.evaluation.tracking import before_and_after, tracking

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
    recording = _read_with_targets(log_path, columns, topic, target_topic)
    joints = recording.joints
    warnings = recording.warnings
    rows = slice(None) if recording.followed is None else recording.followed
    time = recording.time[rows]
    target = recording.signals["target"][rows]
    position = recording.signals["position"][rows]

    metrics = {}
    errors = np.empty(position.shape)
    for index, joint in enumerate(joints):
        metrics[joint], errors[:, index] = tracking(time, target[:, index], position[:, index])

    paired = None
    trim_is_off = None
    if "authority" in recording.signals:
        authority = recording.signals["authority"][rows]
        try:
            paired = before_and_after(time, target, errors, authority)
            trim_is_off = authority.max(axis=1) == 0
        except InputError as error:
            warnings.append(f"No before and after: {error}.")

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
    sections.append(reports.over_time_section(joints, time, target, errors, trim_is_off))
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


def _read_with_targets(
    path: Path, columns: Path | None, topic: str | None, target_topic: str | None
) -> Recording:
    """Read and repair a recording, and refuse one that has no targets."""
    recording = read_recording(path, None, ("target", "authority"), columns, topic, target_topic)
    if "target" in recording.signals:
        _drop_joints_without_target(recording)
    repair(recording)
    if "target" not in recording.signals:
        needed = _TARGETS_IN_A_BAG if recording.topic else "'<joint>.target' columns"
        raise error_at(path, None, f"holds no targets to compare with; that needs {needed}")
    step_s = typical_step_s(recording.time)
    if step_s > MAX_STEP_S:
        raise error_at(path, None, f"rows are {step_s:g} apart in time, which should be in seconds")
    if np.abs(recording.signals["position"]).max() > MAX_TRAVEL_RAD:
        recording.warnings.append(
            "Positions pass two turns; if they are not radians, nor is this report."
        )
    return recording


def _drop_joints_without_target(recording: Recording) -> None:
    """Leave out a joint that no target names, such as a gripper."""
    has_target = ~np.isnan(recording.signals["target"]).all(axis=0)
    if not has_target.any():
        return
    recording.joints = tuple(np.array(recording.joints)[has_target].tolist())
    recording.signals = {name: values[:, has_target] for name, values in recording.signals.items()}
