"""The position servos in the report of `armtrim identify`."""

import numpy as np
from matplotlib.figure import Figure

from armtrim.model.servo import COMPLIANCE, DEADBAND, LAG, SERVO_BACKLASH
from armtrim.model.twin import NO_LIMIT, Twin
from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import BLUE, INK, Section, legend_above, stacked_panels
from armtrim_learn.identification.servos import ServoIdentification

PLOTTED_S = 30.0
STIFFEST_NM_RAD = 1000.0  # a stiffer servo deflects too little to measure


def servo_verdict(fit: ServoIdentification) -> str:
    """Return a sentence on how much of the joints' following error the servo model explains."""
    before_mrad = 1e3 * fit.stock_error.mean()
    after_mrad = 1e3 * fit.model_error.mean()
    return (
        f"The joints were {before_mrad:.3g} mrad from their commands. On held-out data the servo "
        f"model explains all but {after_mrad:.3g} mrad of that."
    )


def servo_warnings(robot: Robot, fit: ServoIdentification) -> list[str]:
    """Return a warning about the joints that stood still, if there are any."""
    if fit.moved.all():
        return []
    still = ", ".join(np.array(robot.joints)[~fit.moved])
    return [f"Never moved, so lag and backlash are not identifiable: {still}."]


def servo_parameters(fit: ServoIdentification, joint: int) -> dict[str, float | None]:
    """Return one joint's servo parameters for JSON, with None where the logs do not show one."""
    terms = fit.servos.coefficients[joint].tolist()
    identifiable = fit.identifiable[joint]
    deflects = identifiable[COMPLIANCE] and terms[COMPLIANCE] >= 1 / STIFFEST_NM_RAD
    return {
        "stiffness_nm_rad": 1 / terms[COMPLIANCE] if deflects else None,
        "lag_s": terms[LAG] if identifiable[LAG] else None,
        "deadband_rad": terms[DEADBAND] if identifiable[DEADBAND] else None,
        "play_rad": terms[SERVO_BACKLASH] if identifiable[SERVO_BACKLASH] else None,
        "max_speed_rad_s": _limit(fit.twin.joints.max_speed[joint]) if fit.twin else None,
        "max_acceleration_rad_s2": (
            _limit(fit.twin.joints.max_acceleration[joint]) if fit.twin else None
        ),
    }


def _limit(value: float) -> float | None:
    return float(value) if value < NO_LIMIT else None


def servo_grid(robot: Robot, fit: ServoIdentification) -> Grid:
    """Return each joint's servo parameters, its following error, and what the model leaves."""
    header = [
        "Joint",
        "Stiffness, N m/rad",
        "Lag, ms",
        "Deadband, mrad",
        "Backlash, mrad",
        "Error, mrad",
        "Unexplained, mrad",
    ]
    rows = []
    for index, joint in enumerate(robot.joints):
        parameters = servo_parameters(fit, index)
        rows.append(
            [
                joint,
                _cell(parameters["stiffness_nm_rad"], scale=1),
                _cell(parameters["lag_s"], scale=1e3),
                _cell(parameters["deadband_rad"], scale=1e3),
                _cell(parameters["play_rad"], scale=1e3),
                _cell(fit.stock_error[index], scale=1e3),
                _cell(fit.model_error[index], scale=1e3),
            ]
        )
    return Grid(header, rows)


def servo_sections(robot: Robot, fit: ServoIdentification) -> list[Section]:
    """Return the report's sections on the servos' parameters, their twin, and its errors."""
    if fit.held_out:
        method = (
            "The twin was fitted without these parts of the logs. It starts each part, between the "
            "dotted lines, at the measured position, and from there on sees only the commands."
        )
    elif fit.twin:
        method = "The twin sees only the commands. No part of these logs could be held out."
    else:
        method = "Each part of the log is predicted by a fit on the other parts."
    sections = [
        Section(
            "Position servos",
            "A dash marks a value that these logs do not show, or a servo that is too stiff to "
            "measure. Stiffness needs a changing load, and backlash a load that reverses. The lag "
            "is that at low speed, and grows under an acceleration limit. Errors are RMS.",
            servo_grid(robot, fit),
        ),
        Section(
            "Following error",
            f"This is the command less the position. {method}",
            figure=_following_error_figure(robot, fit),
        ),
    ]
    if fit.twin:
        text = (
            "These are the servos that prediction and training simulate. Friction is the "
            "following error that it causes without load. A dash marks a limit that the logs did "
            "not reach, or an integral that they do not show."
        )
        sections.append(Section("Twin", text, _twin_grid(robot, fit.twin)))
    return sections


def _twin_grid(robot: Robot, twin: Twin) -> Grid:
    header = [
        "Joint",
        "Delay, ms",
        "Response, ms",
        "Friction, mrad",
        "Breakaway, mrad",
        "Integral, 1/s",
        "Speed limit, rad/s",
        "Acceleration limit, rad/s²",
        "Network",
    ]
    joints = twin.joints
    rows = []
    for index, joint in enumerate(robot.joints):
        integral = joints.servo_integral_per_s[index]
        learned = twin.network is not None and twin.network.adds_to(index)
        rows.append(
            [
                joint,
                _cell(joints.delay_s[index], scale=1e3),
                _cell(joints.viscous[index] + joints.servo_kd[index], scale=1e3),
                _cell(joints.coulomb[index], scale=1e3),
                _cell(joints.coulomb[index] + joints.stribeck[index], scale=1e3),
                _cell(integral or None, scale=1),
                _cell(_limit(joints.max_speed[index]), scale=1),
                _cell(_limit(joints.max_acceleration[index]), scale=1),
                "used" if learned else "no gain",
            ]
        )
    return Grid(header, rows)


def _cell(value: float | None, scale: float) -> str:
    return "-" if value is None else f"{scale * value:.1f}"


def _following_error_figure(robot: Robot, fit: ServoIdentification) -> Figure:
    count = min(len(fit.lead), round(PLOTTED_S / fit.step_s))
    time = fit.step_s * np.arange(count)
    measured_mrad = 1e3 * fit.lead[:count]
    predicted_mrad = 1e3 * fit.predicted[:count]
    lengths_s = [len(part.time) * fit.step_s for part in fit.held_out]
    seams_s = [seam_s for seam_s in np.cumsum(lengths_s) if seam_s < time[-1]]
    figure, plots = stacked_panels(len(robot.joints), 1.35)
    for joint, axes in enumerate(plots):
        axes.plot(time, measured_mrad[:, joint], color=INK, lw=2, alpha=0.35, label="measured")
        axes.plot(time, predicted_mrad[:, joint], color=BLUE, label="model")
        for seam_s in seams_s:
            axes.axvline(seam_s, color=INK, ls=":")
        axes.set(title=robot.joints[joint], ylabel="mrad", xmargin=0)
    legend_above(figure)
    return figure
