"""The report of `armtrim press`, in which the arm presses on a surface and slides along it."""

import numpy as np
from matplotlib.figure import Figure

from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import (
    BLUE,
    GREY,
    INK,
    Section,
    legend_above,
    panels,
    render,
    single_panel,
)
from armtrim_sim.contact import Surface, Trace

_PATH_STRIDE = 10  # so that jitter from cycle to cycle does not count as distance


def summary(trace: Trace) -> list[str]:
    """Return sentences on how well the force was held, or on the fault that stopped the arm."""
    peak = f"The highest force at any time was {trace.force_n.max():.1f} N."
    if trace.fault:
        return [f"The arm stopped with a fault: {trace.fault}.", peak]
    path = trace.tip[trace.sliding][::_PATH_STRIDE]
    distance_m = np.linalg.norm(np.diff(path, axis=0), axis=1).sum()
    held = (
        f"It held {trace.target_n:g} N within {trace.error_n:.2f} N RMS while it slid "
        f"{100 * distance_m:.0f} cm."
    )
    return [held, peak]


def press_report(robot: Robot, trace: Trace, surface: Surface, force_source: str) -> str:
    """Return the HTML report. `force_source` says in words where the measured force came from."""
    sections = [
        Section(
            "Force",
            "The true force is MuJoCo's. The error counts over the shaded time, while it slides.",
            figure=_force_figure(trace),
        ),
        Section(
            "Motion",
            "The targets are level, and the TCP finds the slope.",
            figure=_motion_figure(trace),
        ),
        Section("The surface", "The controller is told none of this.", _surface_grid(surface)),
    ]
    title = f"The {robot.name} presses and slides"
    source = f"Simulated. The force comes from {force_source}."
    return render(title, source, summary(trace), sections)


def _surface_grid(surface: Surface) -> Grid:
    tilt_rad = np.linalg.norm(surface.tilt_rad)
    rows = [
        ["Below the TCP, mm", f"{1e3 * surface.gap_m:.1f}"],
        ["Tilt, degrees", f"{np.degrees(tilt_rad):.1f}"],
        ["Stiffness, N/mm", f"{surface.stiffness_n_m / 1e3:.0f}"],
        ["Friction coefficient", f"{surface.friction:.2f}"],
    ]
    return Grid(["Surface", "Value"], rows)


def _force_figure(trace: Trace) -> Figure:
    figure, axes = single_panel(2.8)
    axes.plot(trace.time, trace.estimated_n, color=GREY, lw=0.4, label="as the controller sees it")
    axes.plot(trace.time, trace.force_n, color=BLUE, label="true")
    axes.axhline(trace.target_n, color=INK, ls="--", lw=0.7, label="target")
    sliding_time = trace.time[trace.sliding]
    if len(sliding_time):
        axes.axvspan(sliding_time[0], sliding_time[-1], color=BLUE, alpha=0.06)
    axes.set(xlabel="time, s", ylabel="force, N", xmargin=0)
    legend_above(figure)
    return figure


def _motion_figure(trace: Trace) -> Figure:
    targets_mm = 1e3 * (trace.tip_target - trace.tip[0])
    tcp_mm = 1e3 * (trace.tip - trace.tip[0])
    figure, grid = panels(1, 2, 2.8)
    from_above, height = grid[0]
    from_above.plot(targets_mm[:, 0], targets_mm[:, 1], color=GREY, lw=2.5, label="targets")
    from_above.plot(tcp_mm[:, 0], tcp_mm[:, 1], color=BLUE, label="TCP")
    from_above.set(xlabel="x, mm", ylabel="y, mm")
    from_above.set_aspect("equal", "datalim")
    height.plot(trace.time, targets_mm[:, 2], color=GREY)
    height.plot(trace.time, tcp_mm[:, 2], color=BLUE)
    height.set(xlabel="time, s", ylabel="height, mm", xmargin=0)
    legend_above(figure)
    return figure
