"""armtrim report"""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from armtrim._arrays import Array, Mask
from armtrim._errors import InputError, located
from armtrim._files import write_atomically
from armtrim._logs.csv_log import read_recording
from armtrim._logs.damage import typical_step_s
from armtrim._logs.recording import Recording, repair
from armtrim._logs.units import MAX_STEP_S
from armtrim_cli._commands.inspect import MAX_TRAVEL_RAD
from armtrim_cli._commands.shared import require_output
from armtrim_cli._console import Grid, show
from armtrim_cli._reports.before_after import summary, trim_grid, trim_sections, verdict
from armtrim_cli._reports.page import BLUE, GREY, Section, panels, render
from armtrim_learn._tracking.before_after import before_and_after
from armtrim_learn._tracking.errors import AFTER_REVERSAL_S, Tracking, tracking

_PLOTTED_POINTS = 2000
_IN_A_BAG = "armtrim/reference or a trajectory controller's state in the bag, or --target"


def run_report(
    path: Path,
    out: Path,
    columns: Path | None,
    topic: str | None,
    target_topic: str | None,
    as_json: bool,
) -> None:
    require_output(out, path)
    r = _read(path, columns, topic, target_topic)
    rows = slice(None) if r.followed is None else r.followed
    time, target, position = r.time[rows], r.signals["target"][rows], r.signals["position"][rows]
    found, errors = zip(*map(tracking, [time] * len(r.joints), target.T, position.T), strict=True)
    joints: dict[str, Tracking] = dict(zip(r.joints, found, strict=True))
    grid, worst = _grid(joints), max(joints, key=lambda name: joints[name].rms_rad)
    overall = float(np.sqrt(np.mean([joint.rms_rad**2 for joint in found])))
    headline = f"RMS tracking error is {1e3 * overall:.3g} mrad; {worst} has the most."
    method = (
        "Lag is the delay of the target that fits the motion best. Reversal error is the largest "
        f"error within {AFTER_REVERSAL_S:g} s after the target turns back, with the lag taken "
        "out; the median of all reversals. Friction and backlash cause most of it."
    )
    figure = _figure(r.joints, time - time[0], target, errors)
    sections = [
        Section("By joint", method, grid),
        Section("Over time", "The error is blue, and the target grey.", figure=figure),
    ]
    title, grids, trim = "Tracking", [grid], None
    if "authority" in r.signals:
        try:
            paired = before_and_after(
                time, target, np.column_stack(errors), r.signals["authority"][rows]
            )
        except InputError as error:
            r.warnings.append(f"No before and after: {error}.")
        else:
            title, headline, trim = (
                "Before and after",
                verdict(r.joints, paired),
                summary(r.joints, paired),
            )
            _shade(figure, time - time[0], r.signals["authority"][rows].max(axis=1) == 0)
            over_time = replace(sections[1], text=f"{sections[1].text} Shaded: the trim is off.")
            sections = [*trim_sections(r.joints, paired), over_time]
            grids = [trim_grid(r.joints, paired)]
    source = f"{'Simulated' if r.simulated else 'Recorded'}: {path.name}"
    write_atomically(out, render(title, source, [headline, *r.warnings], sections))
    result = {
        "rms_rad": overall,
        "joints": {name: asdict(joint) for name, joint in joints.items()},
        "trim": trim,
        "report": str(out),
        "warnings": r.warnings,
    }
    show(result, as_json, *grids, headline, *r.warnings, f"Report: {out}")


def _read(path: Path, columns: Path | None, topic: str | None, target: str | None) -> Recording:
    r = read_recording(path, None, ("target", "authority"), columns, topic, target)
    # A gripper among the joints has no target.
    if "target" in r.signals and (kept := ~np.isnan(r.signals["target"]).all(axis=0)).any():
        r.joints = tuple(np.array(r.joints)[kept].tolist())
        r.signals = {name: values[:, kept] for name, values in r.signals.items()}
    repair(r)
    if "target" not in r.signals:
        needed = _IN_A_BAG if r.topic else "'<joint>.target' columns"
        raise located(path, None, f"holds no targets to compare with; that needs {needed}")
    if (step_s := typical_step_s(r.time)) > MAX_STEP_S:
        raise located(path, None, f"rows are {step_s:g} apart in time, which should be in seconds")
    if np.abs(r.signals["position"]).max() > MAX_TRAVEL_RAD:
        r.warnings.append("Positions pass two turns; if they are not radians, nor is this report.")
    return r


def _grid(joints: dict[str, Tracking]) -> Grid:
    header = ["Error, mrad", "RMS", "Peak", "Lag, ms", "RMS less lag", "Reversal"]
    rows = []
    for name, t in joints.items():
        values = (t.rms_rad, t.peak_rad, t.lag_s, t.rms_without_lag_rad, t.reversal_rad)
        rows.append([name, *("-" if v is None else f"{1e3 * v:.2f}" for v in values)])
    return Grid(header, rows)


def _figure(joints: tuple[str, ...], time: Array, target: Array, errors: tuple) -> Figure:
    figure, grid = panels(len(joints), 1, 1.3, sharex=True)
    starts = np.arange(0, len(time), 1 + len(time) // _PLOTTED_POINTS)
    for (axes,), name, wanted, error in zip(grid, joints, target.T, errors, strict=True):
        # Each point spans the extremes of the samples that it stands for, so no peak is lost.
        band = (1e3 * extreme.reduceat(error, starts) for extreme in (np.minimum, np.maximum))
        axes.fill_between(time[starts], *band, color=BLUE, lw=0.8)
        axes.set(ylabel="error, mrad", xmargin=0)
        axes.set_title(name, loc="left")
        twin = axes.twinx()
        twin.plot(time[starts], wanted[starts], color=GREY, lw=0.7)
        twin.set_ylabel("target, rad", color=GREY)
        twin.grid(False)
    figure.supxlabel("time, s", fontsize="medium")
    return figure


def _shade(figure: Figure, time: Array, off: Mask) -> None:
    edges = np.flatnonzero(np.diff(off, prepend=False, append=False)).clip(max=len(time) - 1)
    for axes in figure.axes[: len(figure.axes) // 2]:  # the others are their twins
        for start, end in time[edges].reshape(-1, 2):
            axes.axvspan(start, end, color=GREY, alpha=0.15, lw=0)
