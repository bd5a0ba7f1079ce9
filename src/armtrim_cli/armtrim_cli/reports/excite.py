"""The preview of an excitation motion."""

import numpy as np
from matplotlib.figure import Figure

from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import BLUE, GREY, INK, Section, legend_above, panels, render
from armtrim_learn.identification.excitation import Excitation


def summary(found: Excitation, collisions: str) -> list[str]:
    return [
        f"The regressor's condition number is {found.condition:.0f}; random motions within the "
        f"same limits have {found.random_condition:.0f}.",
        f"{collisions} Look at the report's plots, and run the motion slowly first.",
    ]


def extent_grid(robot: Robot, found: Excitation) -> Grid:
    m = found.motion
    peaks = (np.abs(values).max(axis=0) for values in (m.velocity, m.acceleration, found.torque))
    table = np.column_stack([m.position[0], m.position.min(0), m.position.max(0), *peaks])
    header = ["Joint", "Start, rad", "Lowest", "Highest", "Peak rad/s", "rad/s²", "N m"]
    rows = zip(robot.joints, table, strict=True)
    return Grid(header, [[name, *(f"{value:.2f}" for value in row)] for name, row in rows])


def excitation_report(robot: Robot, found: Excitation, collisions: str) -> str:
    m = found.motion
    figure, grid = panels(3, 1, 1.8, sharex=True)
    curves = {"position, rad": m.position, "speed, rad/s": m.velocity, "torque, N m": found.torque}
    for (axes,), (label, values) in zip(grid, curves.items(), strict=True):
        for joint, column in zip(robot.joints, values.T, strict=True):
            axes.plot(m.time, column, label=joint)
        axes.set(ylabel=label, xmargin=0)
    legend_above(figure)
    figure.supxlabel("time, s", fontsize="medium")
    swept = "Lines join the joints: black at the start, blue the path of the last. Links and the "
    sections = [
        Section("Extent", "Torque is the URDF's, without friction.", extent_grid(robot, found)),
        Section("Space swept", f"{swept}tool reach further.", figure=_sweep(robot, found)),
        Section("Over time", "It starts and ends at rest.", figure=figure),
    ]
    source = f"Designed, not yet run: {m.time[-1]:g} s"
    return render(f"Excitation of the {robot.name}", source, summary(found, collisions), sections)


def _sweep(robot: Robot, found: Excitation) -> Figure:
    poses = found.motion.position
    origins = RigidBody(robot).origins(poses[:: 1 + len(poses) // 1000])
    figure, (row,) = panels(1, 3, 3.0)
    for axes, (a, b) in zip(row, ((0, 2), (1, 2), (0, 1)), strict=True):
        axes.plot(origins[::8, :, a].T, origins[::8, :, b].T, color=GREY, alpha=0.25, lw=0.6)
        axes.plot(origins[:, -1, a], origins[:, -1, b], color=BLUE, lw=0.7)
        axes.plot(origins[0, :, a], origins[0, :, b], "o-", color=INK, lw=2, ms=4)
        axes.set(xlabel=f"{'xyz'[a]}, m", ylabel=f"{'xyz'[b]}, m")
        axes.set_aspect("equal", "datalim")
    return figure
