"""The arm and the model that the commands which simulate start from."""

from pathlib import Path

from armtrim.commissioning.draft import ASSUMED_RATE_HZ, with_assumed_drive
from armtrim.errors import error_at
from armtrim.files import shipped
from armtrim.model.version import Version, nominal_version
from armtrim.registry.store import ModelStore, narrowed_to
from armtrim.robot.load import PROFILE_SUFFIXES, load_robot
from armtrim.robot.robot import Robot
from armtrim_cli.console import note

REFERENCE_ARM = "ur5e_reference"
ASSUMED_DRIVE = (
    f"With no profile, the arm is assumed to take torque at {ASSUMED_RATE_HZ:g} Hz, under the "
    "gains that `armtrim init` drafts. For a policy that is to run on an arm, give its profile."
)


def arm_to_simulate(name: str, folder: ModelStore | None) -> Robot:
    """A bare description gets a drive, unless the model shows that the arm takes positions."""
    robot = load_robot(name)
    if robot.source.suffix.lower() in PROFILE_SUFFIXES:
        return robot
    version = nominal_version(robot)
    if folder and folder.exists():
        version = folder.active_for(robot := narrowed_to(folder, robot))
    if version.physics.servos is not None:
        return robot
    note(ASSUMED_DRIVE)
    return with_assumed_drive(robot, version)


def shipped_model(robot: Robot) -> Path | None:
    """Return the model that ships with armtrim, if `robot` is the arm that it was made on."""
    folder = ModelStore(shipped("models") / "ur5e")
    return folder.path if _is_built_in(robot, REFERENCE_ARM) and folder.exists() else None


def reference_arm_hint(robot: Robot) -> str | None:
    """Return advice for a user who gave `ur5e`, which takes positions, where torque is needed."""
    if not _is_built_in(robot, "ur5e"):
        return None
    return f"use `--robot {REFERENCE_ARM}`, the simulated UR5e that takes torque"


def require_twin(robot: Robot, version: Version, model: Path | str) -> None:
    """Refuse a model of which no twin can be made for this arm."""
    from armtrim_learn.twin.plant import twin_problem

    problem = twin_problem(robot, version)
    if problem is None:
        return
    hint = reference_arm_hint(robot)
    if hint and version.arm == "simulated":
        problem = f"has no servo terms, and ur5e takes positions; {hint}"
    raise error_at(model, None, problem)


def _is_built_in(robot: Robot, name: str) -> bool:
    return robot.source.stem == name and robot.source.resolve().parent == shipped("config")
