"""Checks that several subcommands make before they write anything."""

import math
from pathlib import Path

import numpy as np

from armtrim._errors import InputError, located
from armtrim._files import shipped
from armtrim._model.store import ModelFolder
from armtrim._model.store import narrowed_to as narrowed_to
from armtrim._robot.load import load_robot
from armtrim._robot.robot import Robot, drive_of

_NEVER_A_RESULT = (".urdf", ".xacro", ".yaml", ".yml", ".mcap", ".db3", ".bag", ".active", ".zstd")


def require_finite(option: str, value: float) -> None:
    if not math.isfinite(value):
        raise InputError(f"{option} should be a number, not {value}")


def require_output(out: Path, *inputs: Path) -> None:
    """A result may replace an earlier one, but no input, description, profile, map or bag."""
    require_not_input(out, *inputs)
    if out.suffix.lower() in _NEVER_A_RESULT and out.exists():
        raise located(out, None, "exists, and is no earlier result; name another file to write")


def require_not_input(out: Path, *inputs: Path) -> None:
    if out.is_dir():
        raise located(out, None, "is a folder; name a file to write")
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise located(out, None, "is also an input; name another file to write")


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
