"""The table for identified elastic joints."""

from typing import TYPE_CHECKING

import numpy as np

from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid

if TYPE_CHECKING:  # it loads torch
    from armtrim_learn.identification.elastic_joints import SpringIdentification

SPRING_NOTE = (
    "With 95 % intervals, in the log's unit of torque: an error in its scale carries over. "
    "A dash: not identifiable from these logs. The torque errors above are the rigid model's."
)
TORQUE_CAUTION = (
    " This arm takes torque, so its feedback acts through these springs, and gains made for a "
    "rigid arm can make it oscillate: start from lower ones."
)


def spring_parameters(fit: "SpringIdentification", joint: int) -> dict[str, dict | None]:
    """None where the logs do not show it."""
    (compliance, damping_s), known = fit.values[joint].tolist(), fit.known[joint]
    found: dict[str, dict | None] = {"stiffness_nm_rad": None, "damping_nms_rad": None}
    if known[0]:
        share = float(fit.margins[joint, 0]) / compliance
        interval = [1 / compliance / (1 + share), 1 / compliance / (1 - share)]
        found["stiffness_nm_rad"] = {"value": 1 / compliance, "interval": interval}
    if known[1]:
        share, value = (
            float(np.hypot(*fit.margins[joint] / fit.values[joint])),
            damping_s / compliance,
        )
        found["damping_nms_rad"] = {
            "value": value,
            "interval": [value * (1 - share), value * (1 + share)],
        }
    return found


def spring_grid(robot: Robot, fit: "SpringIdentification") -> Grid:
    def cell(found: dict | None, digits: int) -> str:
        if found is None:
            return "-"
        value, low, high = (f"{x:.{digits}f}" for x in (found["value"], *found["interval"]))
        return f"{value} ({low} to {high})"

    rows = [
        [joint, *map(cell, spring_parameters(fit, index).values(), (0, 1))]
        for index, joint in enumerate(robot.joints)
    ]
    return Grid(["Joint", "Stiffness, N m/rad", "Damping, N m s/rad"], rows)


def spring_verdict(robot: Robot, fit: "SpringIdentification") -> str:
    rigid = np.array(robot.joints)[~fit.known[:, 0]]
    verdict = (
        f"{len(robot.joints) - len(rigid)} of {len(robot.joints)} joints show their stiffness."
    )
    advice = (
        f" These stay rigid in the model: {', '.join(rigid)}. Stiffness needs an encoder on the "
        "link, and brisk moves under a changing load."
    )
    command = robot.profile.command
    elastic = bool(fit.known.any())
    on_torque = command is not None and command.hardware_interface == "effort"
    return verdict + advice * bool(len(rigid)) + TORQUE_CAUTION * (on_torque and elastic)
