"""armtrim report"""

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
from armtrim_cli.options import (
    Columns,
    Json,
    LogIn,
    ReportOut,
    Topic,
)
from armtrim_cli.reports.before_after import summary, trim_grid, trim_sections, verdict
from armtrim_cli.reports.page import render
from armtrim_cli.reports.tracking import by_joint, over_time, tracking_grid
from armtrim_learn.evaluation.tracking import Tracking, before_and_after, tracking

app = Typer(add_completion=False)

_IN_A_BAG = "armtrim/reference or a trajectory controller's state in the bag, or --target-topic"


def run_report(
    path: Path,
    out: Path,
    columns: Path | None,
    topic: str | None,
    target_topic: str | None,
    as_json: bool,
) -> None:
    require_result(out, path, columns)
    r = _read(path, columns, topic, target_topic)
    rows = slice(None) if r.followed is None else r.followed
    time, target, position = r.time[rows], r.signals["target"][rows], r.signals["position"][rows]
    found, errors = zip(*map(tracking, [time] * len(r.joints), target.T, position.T), strict=True)
    joints: dict[str, Tracking] = dict(zip(r.joints, found, strict=True))
    worst = max(joints, key=lambda name: joints[name].rms_rad)
    overall = float(np.sqrt(np.mean([joint.rms_rad**2 for joint in found])))
    headline = f"RMS tracking error is {1e3 * overall:.3g} mrad; {worst} has the most."
    title, grid, sections = "Tracking", tracking_grid(joints), [by_joint(joints)]
    trim = off = None
    if "authority" in r.signals:
        authority = r.signals["authority"][rows]
        try:
            paired = before_and_after(time, target, np.column_stack(errors), authority)
        except InputError as error:
            r.warnings.append(f"No before and after: {error}.")
        else:
            title, headline = "Before and after", verdict(r.joints, paired)
            grid, sections = trim_grid(r.joints, paired), trim_sections(r.joints, paired)
            trim, off = summary(r.joints, paired), authority.max(axis=1) == 0
    sections.append(over_time(r.joints, time, target, errors, off))
    source = f"{'Simulated' if r.simulated else 'Recorded'}: {path.name}"
    write_atomically(out, render(title, source, [headline, *r.warnings], sections))
    result = {
        "rms_rad": overall,
        "joints": {name: asdict(joint) for name, joint in joints.items()},
        "trim": trim,
        "report": str(out),
        "warnings": r.warnings,
    }
    show(result, as_json, grid, headline, *r.warnings, f"Report: {out}")


def _read(path: Path, columns: Path | None, topic: str | None, target: str | None) -> Recording:
    r = read_recording(path, None, ("target", "authority"), columns, topic, target)
    # A gripper among the joints has no target.
    if "target" in r.signals and (kept := ~np.isnan(r.signals["target"]).all(axis=0)).any():
        r.joints = tuple(np.array(r.joints)[kept].tolist())
        r.signals = {name: values[:, kept] for name, values in r.signals.items()}
    repair(r)
    if "target" not in r.signals:
        needed = _IN_A_BAG if r.topic else "'<joint>.target' columns"
        raise error_at(path, None, f"holds no targets to compare with; that needs {needed}")
    if (step_s := typical_step_s(r.time)) > MAX_STEP_S:
        raise error_at(path, None, f"rows are {step_s:g} apart in time, which should be in seconds")
    if np.abs(r.signals["position"]).max() > MAX_TRAVEL_RAD:
        r.warnings.append("Positions pass two turns; if they are not radians, nor is this report.")
    return r


@app.command()
def command(
    log: LogIn,
    out: ReportOut = Path("out/tracking.html"),
    columns: Columns = None,
    topic: Topic = None,
    target_topic: Annotated[
        str | None,
        Option(help="For a bag: a JointState topic, or a trajectory controller's state."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Give each joint's tracking error from a log; before and after, if the trim alternated."""
    run_report(log, out, columns, topic, target_topic, as_json)
