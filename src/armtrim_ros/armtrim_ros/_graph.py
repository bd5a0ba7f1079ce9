"""The graph, described once. Launch files and the `armtrim` command both start it from here."""

import contextlib
import json
import math
import os
import re
from dataclasses import dataclass, replace
from importlib.util import find_spec

from armtrim._control.authority import Authority
from armtrim._errors import InputError, located, suggestion
from armtrim._files import expand_home, require_output
from armtrim._force.requirements import require_force
from armtrim._model.store import load_version
from armtrim._model.version import Version
from armtrim._robot.load import load_robot
from armtrim._robot.robot import Robot, drive_of
from armtrim_ros._parameters import CHOICES, NODE_PARAMETERS
from armtrim_ros._scheduling import parse_cpus

COMPOSED = ("dynamics", "policy", "controller")
LEARNING = ("keeper", "estimator")
MIN_ALTERNATE_S = 3.0  # a fade takes one second, and feedback another to settle
Value = str | bool | float


@dataclass(frozen=True)
class Settings:
    """Each field is a node parameter, except the last four."""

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
    cameras: str = ""
    obstacles: str = ""
    alternate_s: float = 0.0
    train_every_s: float = 10.0
    promotion: str = ""  # automatic in a simulation, and otherwise manual
    replay: bool = False
    bag: str = ""
    out: str = ""
    planner: bool = False
    trainer: bool = True  # False: it runs on another computer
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
    if not re.fullmatch(r"/?([A-Za-z_]\w*(/|$))*", settings.namespace, re.ASCII):
        raise InputError(f"namespace '{settings.namespace}' is not a valid ROS name")
    if settings.replay:
        settings = _replaying(settings)
    if not settings.promotion:
        settings = replace(settings, promotion="automatic" if settings.simulated else "manual")
    for name in CHOICES:
        require_choice(name, getattr(settings, name))
    robot = load_robot(settings.robot)
    drive_of(robot)
    version = load_version(robot, settings.model)
    if settings.replay and settings.adapt and drive_of(robot).interface == "position":
        cause = "the nodes would learn from positions that the recorded arm never got"
        raise InputError(
            f"adapt is not for this arm's replay: {cause}; use `armtrim replay --adapt`"
        )
    if settings.simulated and not settings.replay:
        from armtrim_sim._figures import figures_for

        figures_for(robot)
    elif settings.mode == "live":
        require_fit_for_hardware(robot, version, settings.model)
    if settings.surface or robot._profile.force:
        require_force(robot, on_hardware=settings.mode == "live" and not settings.simulated)
    Authority(len(robot.joints)).want(settings.authority)
    parse_cpus(settings.cpus)
    require_alternation(settings.alternate_s)
    _require_cameras(settings, robot)
    # In lockstep time waits for the controller, so there is nothing to guard.
    wanted = {
        "sim": settings.simulated and not settings.replay,
        "player": settings.replay,
        "reference": not settings.replay,
        "trainer": settings.trainer,
        "planner": settings.planner,
        "mapper": bool(settings.cameras),
        "camera": bool(settings.obstacles),
        "guard": settings.mode == "live" and settings.clock == "wall",
    }
    names = [name for name in NODE_PARAMETERS if wanted.get(name, True)]
    # A slow disk must not delay the estimator's word of a collision.
    shared: list[tuple[str, ...]] = [COMPOSED] * settings.composed
    shared += [LEARNING] * (drive_of(robot).safety.on_collision != "hold")
    shared += [("camera", "sim")] * (bool(settings.obstacles) and settings.clock == "lockstep")
    groups = [next((group for group in shared if name in group), (name,)) for name in names]
    return [_process(nodes, settings) for nodes in dict.fromkeys(groups)]


def _replaying(settings: Settings) -> Settings:
    """Shadow mode, whatever was asked for: it has no publisher on the command topic."""
    if not (settings.bag and os.access(bag := expand_home(settings.bag), os.F_OK)):
        raise located(repr(settings.bag), None, "is not a bag or a CSV file that exists")
    if settings.out:
        require_output(expand_home(settings.out), bag)
    return replace(settings, mode="shadow", clock="lockstep", simulated=True)


def _require_cameras(settings: Settings, robot: Robot) -> None:
    if settings.obstacles and not (settings.simulated and settings.cameras):
        raise InputError("'obstacles' are seen only by a simulation's 'cameras'")
    if settings.cameras:
        from armtrim_motion._map.config import read_config

        read_config(expand_home(settings.cameras), robot)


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


def parse_number(name: str, text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise InputError(f"{name} '{text}' should be zero or a positive number")


def require_alternation(period_s: float) -> None:
    if period_s != 0 and not MIN_ALTERNATE_S <= period_s < math.inf:
        raise InputError(f"alternate_s should be 0, or {MIN_ALTERNATE_S:g} s or more: {period_s}")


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
