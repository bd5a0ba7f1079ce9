"""The demo's table and report."""

import numpy as np
from matplotlib.figure import Figure

from armtrim.arrays import rms
from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid
from armtrim_cli.demo.recording import COMPARED, PHASES, Recording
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
)

_COLOURS = dict(zip(COMPARED, (GREY, BLUE, RED, GREEN), strict=True))
_PAIRS = (COMPARED[:2], COMPARED[2:])
_ESTIMATES = (
    ("coulomb_nm", "Coulomb, N m", 1.0),
    ("viscous_nms", "Viscous, N m s/rad", 1.0),
    ("backlash_rad", "Backlash, mrad", 1e3),
    ("delay_s", "Delay, ms", 1e3),
)


def error_grid(recording: Recording) -> Grid:
    errors = {name: 1e3 * recording.error[recording.during(name)] for name in COMPARED}
    return Grid(
        ["Simulated arm", "RMS error, mrad", "Worst, mrad"],
        [
            [f"{k}: {PHASES[k]}", f"{rms(e):.2f}", f"{np.abs(e).max():.1f}"]
            for k, e in errors.items()
        ],
    )


def verdict(recording: Recording) -> str:
    trim, adapt = (recording.rms_rad(a) / recording.rms_rad(b) for a, b in _PAIRS)
    return f"RMS error fell {trim:.1f} times when trimmed, and {adapt:.1f} times when adapted."


def demo_report(robot: Robot, recording: Recording, swaps: int) -> str:
    by_joint = np.array([1e3 * rms(recording.error[recording.during(k)], 0) for k in COMPARED]).T
    rows = [[j, *(f"{e:.2f}" for e in row)] for j, row in zip(robot.joints, by_joint, strict=True)]
    sections = [
        Section(
            "The whole run",
            "Joint error against the reference, over all joints. The four coloured runs are the "
            "same motion, which no model was fitted on.",
            error_grid(recording),
            _overview(recording),
        ),
        Section(
            "Each joint",
            "RMS error in mrad, then the error along the motion.",
            Grid(["Joint", *COMPARED], rows),
            _joints(robot, recording),
        ),
        Section(
            "What it learned online",
            "The estimator's values, as fed forward. Learning is on in the shaded part only. "
            f"Policy updates that passed their held-out check and went live: {swaps}. "
            "Backlash shows only in joints whose load reverses.",
            figure=_estimates(robot, recording),
        ),
    ]
    source = "Simulated: a MuJoCo arm under the real ROS 2 nodes. Every figure is from the bag."
    return render(f"Demo on the {robot.name}", source, [verdict(recording)], sections)


def _overview(recording: Recording) -> Figure:
    figure, ((axes,),) = panels(1, 1, 2.2)
    size = 1e3 * rms(recording.error, 1)
    axes.plot(recording.time, size, color="#c9ced4", linewidth=0.6)
    for name, phase in recording.phases.items():
        during, colour = recording.during(name), _COLOURS.get(name, INK)
        axes.plot(recording.time[during], size[during], color=colour, linewidth=0.7)
        middle, above = (phase.start + phase.end) / 2, axes.get_xaxis_transform()
        axes.text(middle, 1.02, name, color=colour, ha="center", weight="bold", transform=above)
    axes.set(xlabel="time, s", ylabel="error, mrad", ylim=(0, None), xmargin=0)
    return figure


def _joints(robot: Robot, recording: Recording) -> Figure:
    figure, grid = panels(len(robot.joints), 2, 1.25, sharex=True, sharey="row")
    for joint, row in enumerate(grid):
        for axes, pair in zip(row, _PAIRS, strict=True):
            for name in pair:
                during = recording.during(name)
                time = recording.time[during] - recording.phases[name].start
                error = 1e3 * recording.error[during, joint]
                axes.plot(time, error, color=_COLOURS[name], label=name if joint == 0 else None)
        row[0].set_title(robot.joints[joint])
        row[0].set_ylabel("mrad")
    figure.legend(loc="outside upper center", ncols=len(COMPARED))
    figure.supxlabel("time in the motion, s", fontsize="medium")
    return figure


def _estimates(robot: Robot, recording: Recording) -> Figure:
    figure, grid = panels(2, 2, 1.9, sharex=True)
    begin, end = recording.phases["worn"].end, recording.phases["learning"].end
    for axes, (quantity, title, unit) in zip(grid.flat, _ESTIMATES, strict=True):
        values = unit * np.column_stack(
            [recording.estimates[f"{j}.{quantity}"] for j in robot.joints]
        )
        for joint, column in zip(robot.joints, values.T, strict=True):
            axes.plot(recording.estimate_time, column, label=joint)
        axes.axvspan(begin, end, color=GREY, alpha=0.12, linewidth=0)
        axes.set_title(title)
        axes.set(xlim=(recording.phases["worn"].start, None), ylim=(0, 1.15 * values.max() + 1e-3))
    legend_above(figure)
    figure.supxlabel("time, s", fontsize="medium")
    return figure
