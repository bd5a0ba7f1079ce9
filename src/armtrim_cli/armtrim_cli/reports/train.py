"""The tables and the report of `armtrim train`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from armtrim.logs.log import Log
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
    from armtrim_learn.training import Candidate


def twin_source(robot: Robot, active: Version, logs: Sequence[Log] = ()) -> str:
    """Return a sentence that says what the twins in training are modelled on."""
    if logs:
        return f"The twins are fitted to {', '.join(log.source.name for log in logs)}."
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
    rows = [["before training", *score_cells(robot, acceptance.before)]]
    if acceptance.basis_alone:
        rows.append(["basis layer alone", *score_cells(robot, acceptance.basis_alone)])
    rows.append(["new policy", *score_cells(robot, acceptance.after)])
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


def train_report(robot: Robot, candidate: "Candidate", twins: str, summary: str) -> str:
    """Return the HTML report of the run that trained `candidate`. `twins` is its `twin_source`."""
    acceptance = candidate.acceptance
    curve = candidate.curve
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
    held_out = acceptance.held_out
    if held_out is not None and held_out.active is not None:
        errors = zip(robot.joints, held_out.active, held_out.candidate, strict=True)
        rows = [[joint, f"{before:.2f}", f"{after:.2f}"] for joint, before, after in errors]
        text = (
            "This is the RMS error that the loop's response predicts on the end of the logs, which "
            "no fit saw. On an arm that takes torque, it leaves out what a joint loses while stuck."
        )
        grid = Grid(["Joint", "Active policy, mrad", "New basis layer, mrad"], rows)
        sections.insert(1, Section("Held-out logs", text, grid))
    length = f"{curve[-1].steps:,.0f} steps in {curve[-1].seconds:.0f} s"
    source = f"Simulated: {candidate.version.made_by}, {length}. {twins}"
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
