"""The torque model in the report of `armtrim identify`."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from armtrim.logs.log import SMOOTHING_S, Log, portions
from armtrim.model.version import Version, nominal_version
from armtrim.replay.run import predict_effort
from armtrim.robot.robot import Robot
from armtrim.signals import low_pass
from armtrim_cli.reports import verdict
from armtrim_cli.reports.page import BLUE, INK, RED, Section, legend_above, panels, stacked_panels
from armtrim_learn.identification.identify import Identification
from armtrim_learn.identification.results import friction_samples

PLOTTED_S = 20.0
_PLOTS_PER_ROW = 3
_PALE_GREY = "#b9bfc6"


def torque_sections(
    robot: Robot, version: Version, fit: Identification, logs: Sequence[Log]
) -> list[Section]:
    """Return the report's sections on the fit's error, its parameters and its predictions."""
    excerpt = _busiest_excerpt(logs)
    return [
        Section(
            "Error on data that the fit did not see",
            "A fifth of the motion was set aside, and predicted by a fit whose terms and values "
            "came from the rest alone. Samples count while their joint moves.",
            verdict.error_grid(robot, fit),
        ),
        Section(
            "Actuators",
            "Intervals are at about 95 %. Delay needs the commands in the log. Backlash needs an "
            "encoder behind the gears, and a load that reverses while the joint moves.",
            verdict.actuator_grid(robot, fit, verdict.DRIVE_COLUMNS),
        ),
        Section(
            "Further effects",
            "A joint has only those that stood out, or that helped on held-out data.",
            verdict.refinement_grid(robot, fit),
        ),
        Section(
            "Friction",
            "The dots are the torque that is left after the links, the rotor, the offset and the "
            "ripple. Friction grows with the load, which widens the band.",
            verdict.actuator_grid(robot, fit, verdict.FRICTION_COLUMNS),
            _friction_figure(robot, fit),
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
            f"This is the busiest part of {excerpt.source.name}, which the final fit did see. "
            "Effort is in the driver's unit.",
            figure=_effort_figure(robot, version, excerpt),
        ),
    ]


def _busiest_excerpt(logs: Sequence[Log]) -> Log:
    """Return the part of the logs, `PLOTTED_S` long, in which the joints range furthest."""
    excerpts = (excerpt for log in logs for excerpt, _ in portions(log, PLOTTED_S))
    return max(excerpts, key=lambda excerpt: np.ptp(excerpt.position, axis=0).sum())


def _friction_figure(robot: Robot, fit: Identification) -> Figure:
    speed, measured, modelled = friction_samples(robot, fit.physics, fit.segments)
    count = len(robot.joints)
    figure, grid = panels(math.ceil(count / _PLOTS_PER_ROW), min(count, _PLOTS_PER_ROW), 2.2)
    plots = list(grid.flat)
    for joint, axes in enumerate(plots[:count]):
        speeds = speed[:, joint]
        axes.plot(speeds, measured[:, joint], ".", color=_PALE_GREY, ms=6, mew=0, label="measured")
        axes.plot(speeds, modelled[:, joint], ".", color=BLUE, ms=2, mew=0, label="model")
        axes.set_title(robot.joints[joint])
    for unused in plots[count:]:
        unused.remove()
    handles, labels = plots[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=2, markerscale=3)
    figure.supxlabel("motor speed, rad/s", fontsize="medium")
    figure.supylabel("friction, N m", fontsize="medium")
    return figure


def _effort_figure(robot: Robot, version: Version, log: Log) -> Figure:
    assert log.effort is not None
    time = log.time - log.time[0]
    measured = low_pass(log.effort, log.step_s, SMOOTHING_S)
    from_urdf = predict_effort(robot, nominal_version(robot), log)
    from_model = predict_effort(robot, version, log)
    figure, plots = stacked_panels(len(robot.joints), 1.35)
    for joint, axes in enumerate(plots):
        axes.plot(time, measured[:, joint], color=INK, lw=1.6, alpha=0.35, label="measured")
        axes.plot(time, from_urdf[:, joint], color=RED, lw=0.9, label="URDF")
        axes.plot(time, from_model[:, joint], color=BLUE, lw=0.9, label="model")
        axes.set(title=robot.joints[joint], ylabel="effort", xmargin=0)
    legend_above(figure)
    return figure
