"""Identification's table and report."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from armtrim._logs.log import SMOOTHING_S, Log
from armtrim._model.actuator import BACKLASH, COULOMB, LOAD, RIPPLE_SIN, ROTOR, STRIBECK, VISCOUS
from armtrim._model.predict import predict_effort
from armtrim._model.version import Version, nominal_version
from armtrim._motion import low_pass
from armtrim._robot.robot import Robot
from armtrim_cli._console import Grid
from armtrim_cli._reports.page import BLUE, INK, RED, Section, legend_above, panels, render
from armtrim_learn._identify import FOLDS, Identification

PLOTTED_S = 20.0


def error_grid(robot: Robot, fit: Identification) -> Grid:
    errors = np.column_stack([fit.urdf_error, fit.model_error])
    rows = zip((*robot.joints, "mean"), (*errors, errors.mean(axis=0)), strict=True)
    header = ["RMS torque error, N m", "URDF", "Model, held out"]
    return Grid(header, [[name, *(f"{error:.3f}" for error in row)] for name, row in rows])


def warnings(robot: Robot, fit: Identification, unlogged: Sequence[str]) -> list[str]:
    joints = np.array(robot.joints)
    findings = (
        (unlogged, "Not in the log, so taken as locked"),
        (joints[~fit.moved], "Never moved, so friction is not identifiable"),
        (joints[fit.model_error > fit.urdf_error], "No better than the URDF on held-out data"),
        (joints[fit.reversed], "Effort opposes the motion; check the sign of 'effort.scale'"),
    )
    return [f"{finding}: {', '.join(names)}." for names, finding in findings if len(names)]


def identification_report(
    robot: Robot, version: Version, fit: Identification, logs: Sequence[Log], cautions: list[str]
) -> str:
    before, after = fit.urdf_error.mean(), fit.model_error.mean()
    headline = (
        f"Torque error is {before:.3g} N m with the URDF, and {after:.3g} N m with this model."
    )
    sections = [
        Section(
            "Error on data that the fit did not see",
            f"The logs were cut into {FOLDS} parts in time, and each was predicted from a fit on "
            "the others. Samples count while their joint moves.",
            error_grid(robot, fit),
        ),
        Section(
            "Actuators",
            "A dash: no ripple stood out, or the logs hold no commands from which to see a delay.",
            _actuator_grid(version),
        ),
        Section(
            "Measured and predicted effort",
            f"The start of {logs[0].source.name}, which the final fit did see.",
            figure=_efforts(robot, version, logs[0]),
        ),
    ]
    source = f"{version.arm.capitalize()}: {', '.join(log.source.name for log in logs)}"
    return render(f"Identification of the {robot.name}", source, [headline, *cautions], sections)


def _actuator_grid(version: Version) -> Grid:
    actuators = version.physics.actuators
    terms = actuators.coefficients
    columns = {
        "Coulomb, N m": terms[:, COULOMB],
        "Load friction, %": 100 * terms[:, LOAD],
        "Stribeck, N m": terms[:, STRIBECK],
        "Viscous, N m s/rad": terms[:, VISCOUS],
        "Rotor, kg m²": terms[:, ROTOR],
        "Backlash, mrad": 1e3 * terms[:, BACKLASH],
    }
    sometimes = {
        "Ripple, N m": np.linalg.norm(terms[:, RIPPLE_SIN:], axis=1)
        * (actuators.ripple_per_rad > 0),
        "Delay, ms": 1e3 * actuators.delay_s,
    }
    cells = [[f"{abs(value):.2f}" for value in column] for column in columns.values()]
    cells += [
        [f"{value:.2f}" if value else "-" for value in column] for column in sometimes.values()
    ]
    rows = [list(row) for row in zip(version.joints, *cells, strict=True)]
    return Grid(["Joint", *columns, *sometimes], rows)


def _efforts(robot: Robot, version: Version, log: Log) -> Figure:
    assert log.effort is not None
    shown = log.time <= log.time[0] + PLOTTED_S
    velocity = None if log.velocity is None else log.velocity[shown]
    start = replace(log, time=log.time[shown], position=log.position[shown], velocity=velocity)
    curves = (
        ("measured", INK, 1.6, low_pass(log.effort[shown], log.step_s, SMOOTHING_S)),
        ("URDF", RED, 0.9, predict_effort(robot, nominal_version(robot), start)),
        ("model", BLUE, 0.9, predict_effort(robot, version, start)),
    )
    figure, grid = panels(len(robot.joints), 1, 1.35, sharex=True)
    for joint, (axes,) in enumerate(grid):
        for label, colour, width, effort in curves:
            alpha = 0.35 if label == "measured" else 1.0
            time = start.time - start.time[0]
            axes.plot(time, effort[:, joint], color=colour, lw=width, alpha=alpha, label=label)
        axes.set_title(robot.joints[joint], loc="left")
        axes.set(ylabel="effort", xmargin=0)
    legend_above(figure)
    figure.supxlabel("time, s", fontsize="medium")
    return figure
