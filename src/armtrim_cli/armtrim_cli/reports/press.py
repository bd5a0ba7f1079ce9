"""The report of pressing on a surface and sliding along it."""

import numpy as np
from matplotlib.figure import Figure

from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import BLUE, GREY, INK, Section, legend_above, panels, render
from armtrim_sim.contact import Surface, Trace


def summary(trace: Trace) -> list[str]:
    peak = f"The highest force at any time was {trace.force_n.max():.1f} N."
    if trace.fault:
        return [f"The arm stopped with a fault: {trace.fault}.", peak]
    way_m = np.linalg.norm(np.diff(trace.tip[trace.sliding][::10], axis=0), axis=1).sum()
    held = f"It held {trace.target_n:g} N within {trace.error_n:.2f} N RMS"
    return [f"{held} while it slid {100 * way_m:.0f} cm.", peak]


def press_report(robot: Robot, trace: Trace, surface: Surface, source: str) -> str:
    facts = {
        "Below the tip, mm": f"{1e3 * surface.gap_m:.1f}",
        "Tilt, degrees": f"{np.degrees(np.hypot(*surface.tilt_rad)):.1f}",
        "Stiffness, N/mm": f"{surface.stiffness_n_m / 1e3:.0f}",
        "Friction coefficient": f"{surface.friction:.2f}",
    }
    grid = Grid(["Surface", "Value"], [list(row) for row in facts.items()])
    shaded = "The true force is MuJoCo's. The error counts over the shaded time, while it slides."
    sections = [
        Section("Force", shaded, figure=_force(trace)),
        Section("Motion", "The targets are level; the tip finds the slope.", figure=_motion(trace)),
        Section("The surface", "The controller is told none of this.", grid),
    ]
    title = f"The {robot.name} presses and slides"
    return render(title, f"Simulated. The force comes from {source}.", summary(trace), sections)


def _force(trace: Trace) -> Figure:
    figure, ((axes,),) = panels(1, 1, 2.8)
    axes.plot(trace.time, trace.believed_n, color=GREY, lw=0.4, label="as the controller sees it")
    axes.plot(trace.time, trace.force_n, color=BLUE, label="true")
    axes.axhline(trace.target_n, color=INK, ls="--", lw=0.7, label="target")
    if len(sliding := trace.time[trace.sliding]):
        axes.axvspan(sliding[0], sliding[-1], color=BLUE, alpha=0.06)
    axes.set(xlabel="time, s", ylabel="force, N", xmargin=0)
    legend_above(figure)
    return figure


def _motion(trace: Trace) -> Figure:
    figure, ((above, height),) = panels(1, 2, 2.8)
    for path, colour, label in ((trace.aimed, GREY, "targets"), (trace.tip, BLUE, "tip")):
        x, y, z = 1e3 * (path - trace.tip[0]).T
        above.plot(x, y, color=colour, lw=2.5 if colour == GREY else 1.0, label=label)
        height.plot(trace.time, z, color=colour)
    above.set(xlabel="x, mm", ylabel="y, mm")
    above.set_aspect("equal", "datalim")
    height.set(xlabel="time, s", ylabel="height, mm", xmargin=0)
    legend_above(figure)
    return figure
