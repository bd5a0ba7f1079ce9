"""The flexible joints in the report of `armtrim identify --elastic`."""

from typing import TYPE_CHECKING

import numpy as np

from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid

if TYPE_CHECKING:  # it loads torch
    from armtrim_learn.identification.elastic_joints import SpringIdentification

SPRING_NOTE = (
    "The intervals are at 95 %. Values are in the log's unit of torque, so an error in its scale "
    "carries over. A dash marks a value that these logs do not show. The torque errors above are "
    "the rigid model's."
)
TORQUE_CAUTION = (
    "This arm takes torque, so its feedback acts through these springs, and gains made for a "
    "rigid arm can make it oscillate: start from lower ones."
)


def spring_parameters(fit: "SpringIdentification", joint: int) -> dict[str, dict | None]:
    """Return a joint's stiffness and damping for JSON, each with its interval, or else None.

    The fit holds the compliance 1/k and the time constant d/k, which are converted here.
    """
    compliance, time_constant_s = fit.values[joint].tolist()
    compliance_margin, time_constant_margin_s = fit.margins[joint].tolist()
    stiffness_is_known, damping_is_known = fit.known[joint]
    parameters: dict[str, dict | None] = {"stiffness_nm_rad": None, "damping_nms_rad": None}
    if stiffness_is_known:
        stiffness = 1 / compliance
        spread = compliance_margin / compliance
        interval = [stiffness / (1 + spread), stiffness / (1 - spread)]
        parameters["stiffness_nm_rad"] = {"value": stiffness, "interval": interval}
    if damping_is_known:
        damping = time_constant_s / compliance
        spread = float(
            np.hypot(compliance_margin / compliance, time_constant_margin_s / time_constant_s)
        )
        interval = [damping * (1 - spread), damping * (1 + spread)]
        parameters["damping_nms_rad"] = {"value": damping, "interval": interval}
    return parameters


def spring_grid(robot: Robot, fit: "SpringIdentification") -> Grid:
    """Return each joint's stiffness and damping, with their intervals."""
    rows = []
    for index, joint in enumerate(robot.joints):
        parameters = spring_parameters(fit, index)
        stiffness = _cell(parameters["stiffness_nm_rad"], decimals=0)
        damping = _cell(parameters["damping_nms_rad"], decimals=1)
        rows.append([joint, stiffness, damping])
    return Grid(["Joint", "Stiffness, N m/rad", "Damping, N m s/rad"], rows)


def spring_verdict(robot: Robot, fit: "SpringIdentification") -> str:
    """Return a few sentences on which joints are flexible in the model, and what that means."""
    count = len(robot.joints)
    rigid = np.array(robot.joints)[~fit.known[:, 0]]
    sentences = [f"{count - len(rigid)} of {count} joints show their stiffness."]
    if len(rigid):
        sentences.append(
            f"These stay rigid in the model: {', '.join(rigid)}. Stiffness needs an encoder on "
            "the link, and brisk moves under a changing load."
        )
    command = robot.profile.command
    takes_torque = command is not None and command.hardware_interface == "effort"
    if takes_torque and fit.known.any():
        sentences.append(TORQUE_CAUTION)
    return " ".join(sentences)


def _cell(parameter: dict | None, decimals: int) -> str:
    if parameter is None:
        return "-"
    low, high = parameter["interval"]
    return f"{parameter['value']:.{decimals}f} ({low:.{decimals}f} to {high:.{decimals}f})"
