"""The graph, described once. Launch files and the `armtrim` command both start it from here."""

import json
import os
import re
from dataclasses import dataclass
from importlib.util import find_spec

from armtrim._control.authority import Authority
from armtrim._errors import InputError, located, suggestion
from armtrim._force.requirements import require_force
from armtrim._model.store import load_version
from armtrim._model.version import Version
from armtrim._robot.load import load_robot
from armtrim._robot.robot import Robot, drive_of
from armtrim_ros._parameters import CHOICES, NODE_PARAMETERS
from armtrim_ros._scheduling import parse_cpus

COMPOSED = ("dynamics", "policy", "controller")
Value = str | bool | float


@dataclass(frozen=True)
class Settings:
    """Each field is a node parameter, except the last three."""

    robot: str
    model: str = ""
    mode: str = "shadow"
    clock: str = "wall"
    simulated: bool = False
    adapt: bool = False
    surface: bool = False
    speed: float = 1.0
    run_until_s: float = -1.0
    authority: tuple[float, ...] = (1.0,)
    cpus: str = ""
    priority: int = 0
    faults_dir: str = ""
    scene: str = ""
    srdf: str = ""
    tool: str = ""
    planner: bool = False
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
    if settings.surface or robot._profile.force:
        require_force(robot, on_hardware=settings.mode == "live" and not settings.simulated)
    Authority(len(robot.joints)).want(settings.authority)
    parse_cpus(settings.cpus)
    # In lockstep time waits for the controller, so there is nothing to guard.
    wanted = {
        "sim": settings.simulated,
        "planner": settings.planner,
        "guard": settings.mode == "live" and settings.clock == "wall",
    }
    names = [name for name in NODE_PARAMETERS if wanted.get(name, True)]
    groups = [(n,) for n in names if not (settings.composed and n in COMPOSED)]
    return [_process(nodes, settings) for nodes in groups + [COMPOSED] * settings.composed]


def can_switch() -> bool:
    return find_spec("controller_manager_msgs") is not None


def parse_shares(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(word) for word in text.strip("[]").split(","))
    except ValueError:
        raise InputError(f"authority '{text}' should be numbers from 0 to 1, with commas") from None


def parse_priority(text: str) -> int:
    if not re.fullmatch(r"\d\d?", text, re.ASCII):
        raise InputError(f"priority '{text}' should be 0 (normal) or 1 to 99 (real time)")
    return int(text)


def require_choice(name: str, value: str) -> None:
    if value not in CHOICES[name]:
        raise InputError(f"unknown {name} '{value}'; {suggestion(value, CHOICES[name])}")


def require_fit_for_hardware(robot: Robot, version: Version, model: str) -> None:
    drive = drive_of(robot)
    if drive.safety.stock_controller and not can_switch():
        cause = "'safety.stock_controller' needs controller_manager_msgs: source ros2_control"
        raise located(robot._source, None, cause)
    if drive.streams and drive.interface == "effort" and os.environ.get("ROS_DISTRO") == "humble":
        cause = "Humble's trajectory controller rejects effort in a trajectory: use Jazzy or later"
        raise located(robot._source, None, cause)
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
    # In lockstep every node waits for every other. On wall time the rest stay to hold the arm.
    essential = settings.clock == "lockstep" or nodes[-1] == "sim"
    return Process(nodes[-1], ("-m", "armtrim_ros", *nodes), tuple(ros_arguments), essential)
