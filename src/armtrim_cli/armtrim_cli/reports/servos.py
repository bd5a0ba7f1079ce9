"""The table and report sections for identified position servos."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from armtrim.model.servo import COMPLIANCE, DEADBAND, LAG, PLAY
from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import BLUE, INK, Section, legend_above, panels
from armtrim_learn.identification.servos import ServoIdentification

PLOTTED_S = 20.0
STIFFEST_NM_RAD = 1000.0


def servo_verdict(fit: ServoIdentification) -> str:
    before, after = (1e3 * error.mean() for error in (fit.stock_error, fit.model_error))
    return (
        f"The joints were {before:.3g} mrad from their commands. On held-out data the servo model "
        f"explains all but {after:.3g} mrad of that."
    )


def servo_warnings(robot: Robot, fit: ServoIdentification) -> list[str]:
    still = ", ".join(np.array(robot.joints)[~fit.moved])
    return [f"Never moved, so lag and play are not identifiable: {still}."] * bool(still)


def servo_parameters(fit: ServoIdentification, joint: int) -> dict[str, float | None]:
    """None where the logs do not show it."""
    terms, shown = fit.servos.coefficients[joint].tolist(), fit.identifiable[joint]
    stiff = terms[COMPLIANCE] < 1 / STIFFEST_NM_RAD
    return {
        "stiffness_nm_rad": None if stiff or not shown[COMPLIANCE] else 1 / terms[COMPLIANCE],
        "lag_s": terms[LAG] if shown[LAG] else None,
        "deadband_rad": terms[DEADBAND] if shown[DEADBAND] else None,
        "play_rad": terms[PLAY] if shown[PLAY] else None,
    }


def servo_grid(robot: Robot, fit: ServoIdentification) -> Grid:
    titles = ("Stiffness, N m/rad", "Lag, ms", "Deadband, mrad", "Play, mrad")
    rows = []
    for index, joint in enumerate(robot.joints):
        values = zip(servo_parameters(fit, index).values(), (1, 1e3, 1e3, 1e3), strict=True)
        cells = ["-" if value is None else f"{unit * value:.1f}" for value, unit in values]
        errors = (fit.stock_error[index], fit.model_error[index])
        rows.append([joint, *cells, *(f"{1e3 * error:.1f}" for error in errors)])
    return Grid(["Joint", *titles, "Error, mrad", "Left, mrad"], rows)


def servo_sections(robot: Robot, fit: ServoIdentification) -> Sequence[Section]:
    return (
        Section(
            "Position servos",
            "A dash: not identifiable from these logs, or too stiff to measure. Stiffness needs a "
            "changing load, and play a load that reverses. Errors are RMS.",
            servo_grid(robot, fit),
        ),
        Section(
            "Command less position",
            "Each part is predicted by a fit on the other parts.",
            figure=_leads(robot, fit),
        ),
    )


def _leads(robot: Robot, fit: ServoIdentification) -> Figure:
    count = min(len(fit.lead), round(PLOTTED_S / fit.step_s))
    time = fit.step_s * np.arange(count)
    figure, grid = panels(len(robot.joints), 1, 1.35, sharex=True)
    for joint, (axes,) in enumerate(grid):
        axes.plot(
            time, 1e3 * fit.lead[:count, joint], color=INK, lw=2, alpha=0.35, label="measured"
        )
        axes.plot(time, 1e3 * fit.predicted[:count, joint], color=BLUE, label="model")
        axes.set_title(robot.joints[joint])
        axes.set(ylabel="mrad", xmargin=0)
    legend_above(figure)
    figure.supxlabel("time, s", fontsize="medium")
    return figure
