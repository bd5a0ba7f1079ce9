"""Checks that several subcommands make before they write anything."""

import math
from pathlib import Path

from armtrim._errors import InputError, located
from armtrim._model.store import ModelFolder
from armtrim._robot.load import with_joints
from armtrim._robot.robot import Robot


def require_finite(option: str, value: float) -> None:
    if not math.isfinite(value):
        raise InputError(f"{option} should be a number, not {value}")


def require_output(out: Path, *inputs: Path) -> None:
    if out.is_dir():
        raise located(out, None, "is a folder; name a file to write")
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise located(out, None, "is also an input; name another file to write")


def narrowed_to(folder: ModelFolder, robot: Robot) -> Robot:
    """A bare URDF does not say which joints count, so the model's are taken."""
    if robot._profile.joints or not folder.exists():
        return robot
    joints = folder.active().joints
    return with_joints(robot, joints) if set(joints) <= set(robot.joints) else robot
