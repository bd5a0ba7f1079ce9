"""Which arm a name means, for the commands that simulate one."""

from pathlib import Path

from armtrim._files import shipped
from armtrim._model.store import ModelFolder
from armtrim._robot.robot import Robot


def reference_arm(robot: str, folder: ModelFolder | None = None) -> str:
    """For `ur5e` the reference arm, which takes torque; unless the model is of position servos."""
    named = (shipped("config") / f"{robot}_reference.yaml").is_file() and not Path(robot).is_file()
    if named and folder and folder.exists() and folder.active().physics.servos is not None:
        return robot
    return f"{robot}_reference" if named else robot


def shipped_model(robot: Robot) -> Path | None:
    folder = ModelFolder(shipped("models") / robot._source.stem.removesuffix("_reference"))
    built_in = robot._source.resolve().parent == shipped("config")
    return folder.path if built_in and folder.exists() else None
