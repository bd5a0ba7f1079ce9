"""The graph, described once. Launch files and the `armtrim` command both start it from here."""

import json
import re
from dataclasses import dataclass

from armtrim._errors import InputError, located, suggestion
from armtrim._model.store import load_version
from armtrim._model.version import Version
from armtrim._robot.load import load_robot
from armtrim._robot.robot import Robot, drive_of
from armtrim_ros._parameters import CHOICES, NODE_PARAMETERS

COMPOSED = ("dynamics", "policy", "controller")
Value = str | bool | float


@dataclass(frozen=True)
class Settings:
    """Each field is a node parameter, except the last two."""

    robot: str
    model: str = ""
    mode: str = "shadow"
    clock: str = "wall"
    simulated: bool = False
    adapt: bool = False
    speed: float = 1.0
    run_until_s: float = -1.0
    composed: bool = False
    namespace: str = ""


@dataclass(frozen=True)
class Process:
    name: str
    arguments: tuple[str, ...]  # for Python
    ros_arguments: tuple[str, ...]
    essential: bool  # whether the graph must stop when it does


def processes(settings: Settings) -> list[Process]:
    """Checks the settings first, so that a mistake gets one message and not one from each node."""
    if not re.fullmatch(r"/?([A-Za-z_]\w*/?)*", settings.namespace, re.ASCII):
        raise InputError(f"namespace '{settings.namespace}' is not a valid ROS name")
    for name in CHOICES:
        require_choice(name, getattr(settings, name))
    robot = load_robot(settings.robot)
    drive_of(robot)
    version = load_version(robot, settings.model)
    if settings.simulated:
        from armtrim_sim._figures import figures_for

        figures_for(robot)
    elif settings.mode == "live":
        require_fit_for_hardware(robot, version, settings.model)
    names = [name for name in NODE_PARAMETERS if settings.simulated or name != "sim"]
    groups = [(n,) for n in names if not (settings.composed and n in COMPOSED)]
    return [_process(nodes, settings) for nodes in groups + [COMPOSED] * settings.composed]


def require_choice(name: str, value: str) -> None:
    if value not in CHOICES[name]:
        raise InputError(f"unknown {name} '{value}'; {suggestion(value, CHOICES[name])}")


def require_fit_for_hardware(robot: Robot, version: Version, model: str) -> None:
    if robot._profile.simulation_only:
        raise located(robot._source, None, "is marked 'simulation_only': it cannot drive hardware")
    if version.arm == "simulated":
        cause = "was learned on a simulated arm, so it cannot drive hardware"
        raise located(model, None, f"{cause}; identify a model from the arm's own log")


def _process(nodes: tuple[str, ...], settings: Settings) -> Process:
    values: dict[str, Value] = {
        name: getattr(settings, name)
        for node in nodes
        for name in NODE_PARAMETERS[node]
        if getattr(settings, name, "") != ""
    }
    ros_arguments = ["-r", f"__ns:=/{settings.namespace.strip('/')}"]
    for name, value in values.items():
        # Quoted, a path such as 2026 or "on" stays a string.
        ros_arguments += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
    # In lockstep every node waits for every other.
    essential = settings.clock == "lockstep" or nodes[-1] in ("controller", "sim")
    return Process(nodes[-1], ("-m", "armtrim_ros", *nodes), tuple(ros_arguments), essential)
