"""The tables and the report of `armtrim train`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from armtrim.model.policy import unit_of
from armtrim.model.version import Version
from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import BLUE, RED, Section, panels, render
from armtrim_learn.twin.plant import is_identified

if TYPE_CHECKING:  # they load torch and MuJoCo
    from armtrim_learn.evaluation.acceptance import AcceptanceResult
    from armtrim_learn.evaluation.testbed import Score
    from armtrim_learn.rl.train import CurvePoint


def twin_source(robot: Robot, active: Version) -> str:
    """Return a sentence that says what the twins in training are modelled on."""
    if is_identified(robot, active.physics):
        return f"The twins are of the model identified from a {active.arm} arm."
    return (
        f"There is no identified model, so the twins are of {robot.source.stem}'s simulated arm. "
        "Live hardware will refuse this policy."
    )


def score_header(robot: Robot) -> list[str]:
    """Return the column titles for `score_cells`. Chatter is in the unit of the arm's command."""
    chatter = "Chatter, mrad" if unit_of(robot) == "rad" else "Chatter, N m"
    return ["RMS, mrad", "Worst, mrad", "TCP, mm", chatter]


def score_cells(robot: Robot, score: "Score") -> list[str]:
    """Return a run's RMS error, worst error, TCP error and chatter as text."""
    if score.stopped:
        return ["stopped"] * 4
    chatter = 1e3 * score.chatter if unit_of(robot) == "rad" else score.chatter
    return [
        f"{1e3 * score.rms_rad:.2f}",
        f"{1e3 * score.worst_rad:.2f}",
        f"{1e3 * score.tool_rms_m:.2f}",
        f"{chatter:.3f}",
    ]


def scores_grid(robot: Robot, acceptance: "AcceptanceResult") -> Grid:
    """Return the tracking scores before training and with the new policy."""
    title = "On the twin" if acceptance.on_twin else "Simulated"
    rows = [
        ["before training", *score_cells(robot, acceptance.before)],
        ["new policy", *score_cells(robot, acceptance.after)],
    ]
    return Grid([title, *score_header(robot)], rows)


def checks_grid(acceptance: "AcceptanceResult") -> Grid:
    """Return each acceptance check with its result and its limit."""
    rows = [
        [
            f"{check.name}: {check.what}",
            f"{check.found:.3f}",
            f"{check.most:.2f}",
            "yes" if check.passed else "NO",
        ]
        for check in acceptance.checks
    ]
    return Grid(["Check", "Found", "At most", "Passed"], rows)


def train_report(
    robot: Robot,
    active: Version,
    candidate: Version,
    curve: Sequence["CurvePoint"],
    acceptance: "AcceptanceResult",
    summary: str,
) -> str:
    """Return the HTML report of the run that trained `candidate`, starting from `active`."""
    sections = [
        Section(
            "Tracking",
            "This is the whole loop, on a motion that training never saw.",
            scores_grid(robot, acceptance),
        ),
        Section(
            "Checks", "A policy becomes active only if it passes all.", checks_grid(acceptance)
        ),
        Section(
            "Learning curve",
            "The error is of the twins that get no exploration noise. Each point has other twins "
            "and other motions, so the curve is rough.",
            figure=_learning_curve_figure(curve),
        ),
    ]
    length = f"{curve[-1].steps:,.0f} steps in {curve[-1].seconds:.0f} s"
    source = f"Simulated: {candidate.made_by}, {length}. {twin_source(robot, active)}"
    return render(f"Training for the {robot.name}", source, [summary], sections)


def _learning_curve_figure(curve: Sequence["CurvePoint"]) -> Figure:
    steps, seconds, error_rad, failures = np.array(curve).T
    steps_per_point = np.diff(steps, prepend=0)
    # A checkpoint leaves a point that averages over only a few steps.
    is_full = steps_per_point >= np.median(steps_per_point) / 3
    figure, grid = panels(1, 2, 2.6, sharex=True)
    error_axes, failure_axes = grid[0]
    error_axes.plot(seconds[is_full], 1e3 * error_rad[is_full], ".-", color=BLUE)
    error_axes.set(title="RMS error, mrad", xlabel="training, s", ylim=(0, None))
    failure_axes.locator_params(axis="y", integer=True)
    failure_axes.plot(seconds, np.cumsum(failures), color=RED)
    failure_axes.set(
        title="Episodes that broke a limit or collided, so far",
        xlabel="training, s",
        ylim=(-0.1, max(failures.sum(), 1) * 1.1),
    )
    return figure
