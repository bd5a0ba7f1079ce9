"""The table and the report of `armtrim excite`, which preview an excitation trajectory."""

import numpy as np
from matplotlib.figure import Figure

from armtrim.model.rigid_body import RigidBody
from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import (
    AXIS_LABELS,
    BLUE,
    GREY,
    INK,
    PROJECTIONS,
    Section,
    legend_above,
    panels,
    render,
    stacked_panels,
)
from armtrim_learn.identification.excitation import Excitation

_PLOTTED_POSES = 1000
_POSES_PER_STICK_FIGURE = 8


def summary(excitation: Excitation, collision_text: str) -> list[str]:
    """Return sentences on how informative the motion is, and on what was checked for collisions."""
    return [
        f"The regressor's condition number is {excitation.condition:.0f}; random motions within "
        f"the same limits have {excitation.random_condition:.0f}.",
        f"{collision_text} Look at the report's plots, and run the motion slowly first.",
    ]


def extent_grid(robot: Robot, excitation: Excitation) -> Grid:
    """Return each joint's range of positions, and its peak speed, acceleration and torque."""
    motion = excitation.motion
    columns = {
        "Start, rad": motion.position[0],
        "Lowest": motion.position.min(axis=0),
        "Highest": motion.position.max(axis=0),
        "Peak rad/s": np.abs(motion.velocity).max(axis=0),
        "rad/s²": np.abs(motion.acceleration).max(axis=0),
        "N m": np.abs(excitation.torque).max(axis=0),
    }
    return Grid.of_numbers("Joint", robot.joints, columns, decimals=2)


def excitation_report(robot: Robot, excitation: Excitation, collision_text: str) -> str:
    """Return the HTML report that shows where the arm will go, and how fast."""
    sections = [
        Section(
            "Extent", "Torque is the URDF's, without friction.", extent_grid(robot, excitation)
        ),
        Section(
            "Space swept",
            "The lines connect the joints. The start is black, and the path of the last joint "
            "blue. The links and the tool reach further.",
            figure=_swept_space_figure(robot, excitation),
        ),
        Section(
            "Over time",
            "The motion starts and ends at rest.",
            figure=_over_time_figure(robot, excitation),
        ),
    ]
    source = f"Designed, not yet run: {excitation.motion.time[-1]:g} s"
    lines = summary(excitation, collision_text)
    return render(f"Excitation of the {robot.name}", source, lines, sections)


def _over_time_figure(robot: Robot, excitation: Excitation) -> Figure:
    motion = excitation.motion
    curves = {
        "position, rad": motion.position,
        "speed, rad/s": motion.velocity,
        "torque, N m": excitation.torque,
    }
    figure, plots = stacked_panels(len(curves), 1.8)
    for axes, (label, values) in zip(plots, curves.items(), strict=True):
        for index, joint in enumerate(robot.joints):
            axes.plot(motion.time, values[:, index], label=joint)
        axes.set(ylabel=label, xmargin=0)
    legend_above(figure)
    return figure


def _swept_space_figure(robot: Robot, excitation: Excitation) -> Figure:
    poses = excitation.motion.position
    stride = 1 + len(poses) // _PLOTTED_POSES
    origins = RigidBody(robot).origins(poses[::stride])  # (poses, joints, 3)
    figure, grid = panels(1, len(PROJECTIONS), 3.0)
    for axes, (across, up) in zip(grid[0], PROJECTIONS.values(), strict=True):
        x = origins[..., across]
        y = origins[..., up]
        every = _POSES_PER_STICK_FIGURE
        axes.plot(x[::every].T, y[::every].T, color=GREY, alpha=0.25, lw=0.6)
        axes.plot(x[:, -1], y[:, -1], color=BLUE, lw=0.7)
        axes.plot(x[0], y[0], "o-", color=INK, lw=2, ms=4)
        axes.set(xlabel=AXIS_LABELS[across], ylabel=AXIS_LABELS[up])
        axes.set_aspect("equal", "datalim")
    return figure
