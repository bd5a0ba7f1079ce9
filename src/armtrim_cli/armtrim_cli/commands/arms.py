"""Loads the arm and the model that several commands start from."""

from pathlib import Path

from armtrim.commissioning.draft import ASSUMED_RATE_HZ, with_assumed_drive
from armtrim.errors import InputError, error_at
from armtrim.files import shipped
from armtrim.force.control import require_force
from armtrim.model.version import Version, nominal_version
from armtrim.registry.store import ModelStore, load_version, narrowed_to
from armtrim.robot.load import PROFILE_SUFFIXES, load_robot
from armtrim.robot.robot import Robot
from armtrim_cli.console import note

REFERENCE_ARM = "ur5e_reference"
ASSUMED_DRIVE = (
    f"With no profile, the arm is assumed to take torque at {ASSUMED_RATE_HZ:g} Hz, under the "
    "gains that `armtrim init` drafts. For a policy that is to run on an arm, give its profile."
)


def load_robot_of_model(name: str, model: str) -> Robot:
    """Load a robot. If a model folder is named, keep only the joints that the model has."""
    robot = load_robot(name)
    if not model:
        return robot
    return narrowed_to(ModelStore.for_reading(model), robot)


def arm_to_simulate(name: str, store: ModelStore | None) -> Robot:
    """Load a robot for simulation.

    A URDF without a profile is assumed to take torque, unless the model shows that the arm takes
    positions.
    """
    robot = load_robot(name)
    if robot.source.suffix.lower() in PROFILE_SUFFIXES:
        return robot
    version = nominal_version(robot)
    if store and store.exists():
        robot = narrowed_to(store, robot)
        version = store.active_for(robot)
    if version.physics.servos is not None:
        return robot
    note(ASSUMED_DRIVE)
    return with_assumed_drive(robot, version)


def arm_to_press(name: str, model: str | None) -> tuple[Robot, Version]:
    """Load an arm that can press, and its model. The reference arm's default is the shipped one."""
    robot = load_robot(name)
    hint = reference_arm_hint(robot)
    if hint:
        raise InputError(f"force control needs torque commands, and ur5e takes positions; {hint}")
    require_force(robot)
    if model is None:
        model = str(shipped_model(robot) or "")
    version = load_version(robot, model)
    if version.arm == "recorded":
        raise error_at(model, None, "is a real arm's model, and this runs the stock simulated arm")
    return robot, version


def shipped_model(robot: Robot) -> Path | None:
    """Return the model that ships with armtrim, if `robot` is the arm that it was made on."""
    store = ModelStore(shipped("models") / "ur5e")
    if _is_built_in(robot, REFERENCE_ARM) and store.exists():
        return store.path
    return None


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
