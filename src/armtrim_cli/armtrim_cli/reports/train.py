"""The report of a training run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from armtrim.model.policy import unit_of
from armtrim.model.version import Version
from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import BLUE, RED, Section, panels, render
from armtrim_learn.twin.plant import is_identified

if TYPE_CHECKING:
    from armtrim_learn.evaluation.acceptance import AcceptanceResult
    from armtrim_learn.evaluation.testbed import Score
    from armtrim_learn.rl.train import Point


def twin_source(robot: Robot, active: Version) -> str:
    if is_identified(robot, active.physics):
        return f"The twins are of the model identified from a {active.arm} arm."
    return (
        f"There is no identified model, so the twins are of {robot.source.stem}'s simulated arm. "
        "Live hardware will refuse this policy."
    )


def score_header(robot: Robot) -> list[str]:
    chatter = "Chatter, mrad" if unit_of(robot) == "rad" else "Chatter, N m"
    return ["RMS, mrad", "Worst, mrad", "Tool, mm", chatter]


def score_cells(robot: Robot, score: "Score") -> list[str]:
    if score.stopped:
        return ["stopped"] * 4
    chatter = score.chatter * (1e3 if unit_of(robot) == "rad" else 1.0)
    errors = (score.rms_rad, score.worst_rad, score.tool_rms_m)
    return [*(f"{1e3 * value:.2f}" for value in errors), f"{chatter:.3f}"]


def scores_grid(robot: Robot, verdict: "AcceptanceResult") -> Grid:
    scores = {"before training": verdict.before, "new policy": verdict.after}
    rows = [[name, *score_cells(robot, score)] for name, score in scores.items()]
    return Grid(["On the twin" if verdict.on_twin else "Simulated", *score_header(robot)], rows)


def checks_grid(verdict: "AcceptanceResult") -> Grid:
    rows = [
        [
            f"{check.name}: {check.what}",
            f"{check.found:.3f}",
            f"{check.most:.2f}",
            "yes" if check.passed else "NO",
        ]
        for check in verdict.checks
    ]
    return Grid(["Check", "Found", "At most", "Passed"], rows)


def train_report(
    robot: Robot,
    active: Version,
    candidate: Version,
    curve: Sequence["Point"],
    verdict: "AcceptanceResult",
    summary: str,
) -> str:
    steps, seconds, error_rad, failures = np.array(curve).T
    spans = np.diff(steps, prepend=0)
    full = spans >= np.median(spans) / 3  # a checkpoint leaves a point of only a few steps
    figure, ((error, failed),) = panels(1, 2, 2.6, sharex=True)
    error.plot(seconds[full], 1e3 * error_rad[full], ".-", color=BLUE)
    error.set(title="RMS error, mrad", xlabel="training, s", ylim=(0, None))
    failed.locator_params(axis="y", integer=True)
    failed.plot(seconds, np.cumsum(failures), color=RED)
    title = "Episodes that broke a limit or collided, so far"
    failed.set(title=title, xlabel="training, s", ylim=(-0.1, max(failures.sum(), 1) * 1.1))
    sections = [
        Section(
            "Tracking",
            "The whole loop, on a motion that training never saw.",
            scores_grid(robot, verdict),
        ),
        Section("Checks", "A policy becomes active only if it passes all.", checks_grid(verdict)),
        Section(
            "Learning curve",
            "The error is of the twins that get no exploration noise. Each point has other twins "
            "and other motions, so the curve is rough.",
            figure=figure,
        ),
    ]
    length = f"{steps[-1]:,.0f} steps in {seconds[-1]:.0f} s"
    source = f"Simulated: {candidate.made_by}, {length}. {twin_source(robot, active)}"
    return render(f"Training for the {robot.name}", source, [summary], sections)
