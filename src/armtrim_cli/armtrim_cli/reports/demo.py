"""The table and the report of `armtrim demo`."""

import numpy as np
from matplotlib.figure import Figure

from armtrim.arrays import rms
from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid
from armtrim_cli.demo.recording import COMPARED, PHASES, REPEATED, Recording
from armtrim_cli.reports.history import QUANTITIES
from armtrim_cli.reports.page import (
    BLUE,
    GREEN,
    GREY,
    INK,
    RED,
    Section,
    legend_above,
    panels,
    render,
    single_panel,
)

_COLOURS = {
    "nominal": GREY,
    "identified": "#7fb2e5",
    "trimmed": BLUE,
    "worn": RED,
    "learning": INK,
    "adapted": GREEN,
    "cycle": "#c98a1b",
    "repeated": "#7a4fb5",
}
_BEFORE_AND_AFTER = (("nominal", "identified", "trimmed"), ("worn", "adapted"), REPEATED)
_SCORED = (*COMPARED, *REPEATED)
_PLOTTED_ESTIMATES = ("coulomb_nm", "viscous_nms", "backlash_rad", "delay_s")


def error_grid(recording: Recording) -> Grid:
    """Return the RMS and the worst tracking error of each phase that is scored."""
    rows = []
    for name in _SCORED:
        error_mrad = 1e3 * recording.error[recording.during(name)]
        label = f"{name}: {PHASES[name]}"
        rows.append([label, f"{rms(error_mrad):.2f}", f"{np.abs(error_mrad).max():.1f}"])
    return Grid(["Simulated arm", "RMS error, mrad", "Worst, mrad"], rows)


def verdict(recording: Recording) -> str:
    """Return a sentence on how much trimming, adapting and repeating lowered the error."""
    trimmed = recording.rms_rad("nominal") / recording.rms_rad("trimmed")
    adapted = recording.rms_rad("worn") / recording.rms_rad("adapted")
    repeated = recording.rms_rad("cycle") / recording.rms_rad("repeated")
    return (
        f"RMS error fell {trimmed:.1f} times when trimmed, {adapted:.1f} times when adapted, and "
        f"another {repeated:.1f} times on a repeated cycle."
    )


def demo_report(robot: Robot, recording: Recording, swaps: int) -> str:
    """Return the demo's HTML report. `swaps` counts the policy updates that went live."""
    rms_mrad = {name: 1e3 * rms(recording.error[recording.during(name)], 0) for name in _SCORED}
    sections = [
        Section(
            "The whole run",
            "This is the error against the reference, over all joints. The five runs up to "
            "the adapted one are the same motion, which no model was fitted on. At the end the arm "
            "repeats a short cycle, and learns a correction for it.",
            error_grid(recording),
            _overview_figure(recording),
        ),
        Section(
            "Each joint",
            "The table has the RMS error in mrad, and the plots the error along the motion.",
            Grid.of_numbers("Joint", robot.joints, rms_mrad, decimals=2),
            _joints_figure(robot, recording),
        ),
        Section(
            "What it learned online",
            "These are the estimator's values, as the feedforward uses them. Learning is on in the "
            "shaded parts only. "
            f"Policy updates that passed their held-out check and went live: {swaps}. "
            "Backlash shows only in joints whose load reverses.",
            figure=_estimates_figure(robot, recording),
        ),
    ]
    source = "Simulated: a MuJoCo arm under the real ROS 2 nodes. Every number is from the bag."
    return render(f"Demo on the {robot.name}", source, [verdict(recording)], sections)


def _overview_figure(recording: Recording) -> Figure:
    figure, axes = single_panel(2.2)
    error_mrad = 1e3 * rms(recording.error, 1)
    axes.plot(recording.time, error_mrad, color="#c9ced4", linewidth=0.6)
    for name, phase in recording.phases.items():
        during = recording.during(name)
        axes.plot(recording.time[during], error_mrad[during], color=_COLOURS[name], linewidth=0.7)
        axes.text(
            x=(phase.start + phase.end) / 2,
            y=1.02,  # just above the plot
            s=name,
            color=_COLOURS[name],
            ha="center",
            weight="bold",
            fontsize="small",
            transform=axes.get_xaxis_transform(),
        )
    axes.set(xlabel="time, s", ylabel="error, mrad", ylim=(0, None), xmargin=0)
    return figure


def _joints_figure(robot: Robot, recording: Recording) -> Figure:
    figure, grid = panels(len(robot.joints), len(_BEFORE_AND_AFTER), 1.25, sharex="col")
    for joint, row in enumerate(grid):
        for axes, names in zip(row, _BEFORE_AND_AFTER, strict=True):
            for name in names:
                during = recording.during(name)
                time = recording.time[during] - recording.phases[name].start
                error_mrad = 1e3 * recording.error[during, joint]
                label = name if joint == 0 else None
                axes.plot(time, error_mrad, color=_COLOURS[name], label=label)
        row[0].set(title=robot.joints[joint], ylabel="mrad")
    figure.legend(loc="outside upper center", ncols=len(_SCORED))
    figure.supxlabel("time in the motion, s", fontsize="medium")
    return figure


def _estimates_figure(robot: Robot, recording: Recording) -> Figure:
    worn = recording.phases["worn"]
    learning = recording.phases["learning"]
    adapted = recording.phases["adapted"]
    repeated = recording.phases["repeated"]
    figure, grid = panels(2, 2, 1.9, sharex=True)
    for axes, key in zip(grid.flat, _PLOTTED_ESTIMATES, strict=True):
        quantity = QUANTITIES[key]
        curves = [quantity.scale * recording.estimates[f"{joint}.{key}"] for joint in robot.joints]
        for joint, curve in zip(robot.joints, curves, strict=True):
            axes.plot(recording.estimate_time, curve, label=joint)
        axes.axvspan(worn.end, learning.end, color=GREY, alpha=0.12, linewidth=0)
        axes.axvspan(adapted.end, repeated.end, color=GREY, alpha=0.12, linewidth=0)
        top = 1.15 * np.max(curves) + 1e-3
        axes.set(title=quantity.title, xlim=(worn.start, None), ylim=(0, top))
    legend_above(figure)
    figure.supxlabel("time, s", fontsize="medium")
    return figure
