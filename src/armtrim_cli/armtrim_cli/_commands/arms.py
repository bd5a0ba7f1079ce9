"""Which arm a name means, for the commands that simulate one."""

from pathlib import Path

from armtrim._files import shipped
from armtrim._model.store import ModelFolder, narrowed_to
from armtrim._model.version import nominal_version
from armtrim._robot.load import PROFILE_SUFFIXES, load_robot
from armtrim._robot.robot import Robot
from armtrim._setup.assumed import with_assumed_drive
from armtrim._setup.draft import ASSUMED_RATE_HZ
from armtrim_cli._console import note

ASSUMED_DRIVE = (
    f"With no profile, the arm is assumed to take torque at {ASSUMED_RATE_HZ:g} Hz, under the "
    "gains that `armtrim init` drafts. For a policy that is to run on an arm, give its profile."
)


def reference_arm(robot: str, folder: ModelFolder | None = None) -> str:
    """For `ur5e` the reference arm, which takes torque; unless the model is of position servos."""
    named = (shipped("config") / f"{robot}_reference.yaml").is_file() and not Path(robot).is_file()
    if named and folder and folder.exists() and folder.active().physics.servos is not None:
        return robot
    return f"{robot}_reference" if named else robot


def arm_to_simulate(name: str, folder: ModelFolder | None) -> Robot:
    """A bare description gets a drive, unless the model shows that the arm takes positions."""
    robot = load_robot(reference_arm(name, folder))
    if robot._source.suffix.lower() in PROFILE_SUFFIXES:
        return robot
    version = nominal_version(robot)
    if folder and folder.exists():
        version = folder.active_for(robot := narrowed_to(folder, robot))
    if version.physics.servos is not None:
        return robot
    note(ASSUMED_DRIVE)
    return with_assumed_drive(robot, version)


def shipped_model(robot: Robot) -> Path | None:
    folder = ModelFolder(shipped("models") / robot._source.stem.removesuffix("_reference"))
    built_in = robot._source.resolve().parent == shipped("config")
    return folder.path if built_in and folder.exists() else None
