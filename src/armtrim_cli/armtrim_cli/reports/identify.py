"""Identification's report."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from armtrim.logs.log import SMOOTHING_S, Log, portions
from armtrim.model.version import Version, nominal_version
from armtrim.replay.run import predict_effort
from armtrim.robot.robot import Robot
from armtrim.signals import low_pass
from armtrim_cli.reports import verdict
from armtrim_cli.reports.page import BLUE, INK, RED, Section, legend_above, panels
from armtrim_learn.identification.identify import Identification
from armtrim_learn.identification.regression import FOLDS
from armtrim_learn.identification.results import friction_samples

PLOTTED_S = 20.0


def torque_sections(
    robot: Robot, version: Version, fit: Identification, logs: Sequence[Log]
) -> list[Section]:
    parts = (part for log in logs for part, _ in portions(log, PLOTTED_S))
    shown = max(parts, key=lambda part: np.ptp(part.position, axis=0).sum())
    return [
        Section(
            "Error on data that the fit did not see",
            f"The logs were cut into {FOLDS} parts in time, and each was predicted from a fit on "
            "the others. Samples count while their joint moves.",
            verdict.error_grid(robot, fit),
        ),
        Section(
            "Actuators",
            "Intervals are at about 95 %. Delay needs the commands in the log. Backlash needs an "
            "encoder behind the gears, and a load that reverses while the joint moves.",
            verdict.actuator_grid(robot, fit, verdict.DRIVE),
        ),
        Section(
            "Further effects",
            "A joint has only those that stood out, or that helped on held-out data.",
            verdict.refinement_grid(robot, fit),
        ),
        Section(
            "Friction",
            "The dots are torque less the links, rotor, offset and ripple; load widens the band.",
            verdict.actuator_grid(robot, fit, verdict.FRICTION),
            _friction(robot, fit),
        ),
        Section(
            "Links",
            f"The logs show about {fit.intervals.inertial_combinations} combinations of the "
            f"{fit.physics.inertias.size} inertial parameters; the rest stay near the URDF. "
            "Each link includes what is fixed to it, and is a physically possible body.",
            verdict.link_grid(robot, fit),
        ),
        Section(
            "Measured and predicted effort",
            f"The busiest part of {shown.source.name}, which the final fit did see. "
            "Effort is in the driver's unit.",
            figure=_efforts(robot, version, shown),
        ),
    ]


def _friction(robot: Robot, fit: Identification) -> Figure:
    speed, measured, modelled = friction_samples(robot, fit.physics, fit.pieces)
    count = len(robot.joints)
    figure, grid = panels(-(-count // 3), min(count, 3), 2.2)
    for joint, axes in enumerate(grid.flat):
        if joint >= count:
            axes.remove()
            continue
        for label, colour, size, torque in (
            ("measured", "#b9bfc6", 6, measured),
            ("model", BLUE, 2, modelled),
        ):
            axes.plot(
                speed[:, joint], torque[:, joint], ".", color=colour, ms=size, mew=0, label=label
            )
        axes.set_title(robot.joints[joint])
    figure.legend(
        *grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2, markerscale=3
    )
    figure.supxlabel("motor speed, rad/s", fontsize="medium")
    figure.supylabel("friction, N m", fontsize="medium")
    return figure


def _efforts(robot: Robot, version: Version, start: Log) -> Figure:
    assert start.effort is not None
    curves = (
        ("measured", INK, 1.6, low_pass(start.effort, start.step_s, SMOOTHING_S)),
        ("URDF", RED, 0.9, predict_effort(robot, nominal_version(robot), start)),
        ("model", BLUE, 0.9, predict_effort(robot, version, start)),
    )
    figure, grid = panels(len(robot.joints), 1, 1.35, sharex=True)
    for joint, (axes,) in enumerate(grid):
        for label, colour, width, effort in curves:
            alpha = 0.35 if label == "measured" else 1.0
            time = start.time - start.time[0]
            axes.plot(time, effort[:, joint], color=colour, lw=width, alpha=alpha, label=label)
        axes.set_title(robot.joints[joint])
        axes.set(ylabel="effort", xmargin=0)
    legend_above(figure)
    figure.supxlabel("time, s", fontsize="medium")
    return figure
