"""Checks that several subcommands make before they write anything."""

import math
import os
from pathlib import Path

import numpy as np

from armtrim._errors import InputError, located
from armtrim._files import require_not_input as require_not_input
from armtrim._files import require_output as require_output
from armtrim._files import shipped
from armtrim._model.store import ModelFolder
from armtrim._model.store import narrowed_to as narrowed_to
from armtrim._robot.load import load_robot
from armtrim._robot.robot import Robot, drive_of


def require_finite(option: str, value: float) -> None:
    if not math.isfinite(value):
        raise InputError(f"{option} should be a number, not {value}")


def require_writable(out: Path) -> None:
    """Now, and not after minutes of work."""
    nearest = next(path for path in (out, *out.absolute().parents) if os.access(path, os.F_OK))
    if nearest != out and not nearest.is_dir():
        raise located(out, None, f"cannot be written: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK):
        raise located(out, None, f"cannot be written: {nearest} is read-only")


def scales_effort(robot: Robot) -> bool:
    """Whether the driver's effort is in another unit than N m."""
    effort = robot._profile.effort
    return effort is not None and bool(np.any(np.abs(effort.scale) != 1))


def reference_arm(robot: str, folder: ModelFolder | None = None) -> str:
    """For `ur5e` the reference arm, which takes torque; unless the model is of position servos."""
    named = (shipped("config") / f"{robot}_reference.yaml").is_file() and not Path(robot).exists()
    if named and folder and folder.exists() and folder.active().physics.servos is not None:
        return robot
    return f"{robot}_reference" if named else robot


def learning_arm(robot: str) -> str:
    """The simulated arm on which to learn torque."""
    loaded = load_robot(robot := reference_arm(robot))
    if (interface := drive_of(loaded).interface) != "effort":
        cause = f"this learns a torque, and the arm takes {interface} commands"
        raise located(
            loaded._source, None, f"{cause}; `armtrim identify` is what trims such an arm"
        )
    return robot
