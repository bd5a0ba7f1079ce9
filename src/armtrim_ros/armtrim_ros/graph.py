"""The graph, described once. Launch files and the `armtrim` command both start it from here."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any

import yaml

from armtrim.control.authority import Authority
from armtrim.errors import InputError, error_at, require_extra, suggestion
from armtrim.files import expand_home, require_not_input
from armtrim.force.control import require_force
from armtrim.model.version import Version
from armtrim.reference.goals import default_tolerances
from armtrim.registry.store import load_version
from armtrim.results import require_own_result
from armtrim.robot.load import load_robot
from armtrim.robot.robot import Robot, sending_nothing
from armtrim_ros.parameters import (
    CHOICES,
    NODE_PARAMETERS,
    PARAMETERS,
    TOLERANCES,
    Value,
    parse_cpus,
    require_choice,
)

# The nodes that may share a process. It takes the name of the last.
COMPOSED = ("dynamics", "policy", "controller")
LEARNING = ("keeper", "estimator")
SIMULATORS = ("camera", "sim")
MIN_ALTERNATE_S = 3.0  # a fade takes one second, and feedback another to settle
LOG_LEVELS = ("debug", "info", "warn", "error", "fatal")


@dataclass(frozen=True)
class Settings:
    """What a graph is started with. The fields down to `use_sim_time` are node parameters."""

    robot: str
    model: str = ""
    mode: str = "shadow"
    clock: str = "wall"
    simulated: bool = False
    trim: bool = True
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
    use_sim_time: bool = False
    planner: bool = False
    trainer: bool = True  # False: it runs on another computer
    composed: bool = False
    namespace: str = ""
    log_level: str = "info"
    # Further parameters, by the node's short name.
    node_parameters: Mapping[str, Mapping[str, Value]] = field(default_factory=dict)


@dataclass(frozen=True)
class Process:
    """One process of the graph, which runs one node or several."""

    name: str
    arguments: tuple[str, ...]  # for Python
    essential: bool  # whether the graph must stop when it does
    namespace: str = "/"
    parameters: Mapping[str, Value] = field(default_factory=dict)
    log_level: str = "info"

    @property
    def ros_arguments(self) -> list[str]:
        """The words that follow `--ros-args` on its command line."""
        words = ["-r", f"__ns:={self.namespace}", "--log-level", self.log_level]
        for name, value in self.parameters.items():
            words += ["-p", f"{name}:={_as_yaml(value)}"]
        return words


def processes(settings: Settings) -> list[Process]:
    """Return the processes that the settings ask for.

    The settings are checked first, so that a mistake gets one message and not one from each node.

    Raises:
        InputError: If a setting, or a file that it names, cannot be used.
    """
    _require_ros_options(settings)
    if settings.replay:
        settings = _replaying(settings)
    if not settings.promotion:
        settings = replace(settings, promotion="automatic" if settings.simulated else "manual")
    for name in CHOICES:
        require_choice(name, getattr(settings, name))
    robot = load_robot(settings.robot)
    if settings.mode == "shadow":
        robot = sending_nothing(robot)
    _require_drivable(settings, robot)
    _require_node_parameters(settings, robot)
    _require_cameras(settings, robot)
    _require_planning_files(settings, robot)
    return [_process(nodes, settings) for nodes in _nodes_by_process(settings, robot)]


def _nodes_by_process(settings: Settings, robot: Robot) -> list[tuple[str, ...]]:
    """Return the nodes that the graph needs, in one tuple for each process."""
    is_needed = {
        "sim": settings.simulated and not settings.replay,
        "player": settings.replay,
        "reference": not settings.replay,
        "trainer": settings.trainer,
        "planner": settings.planner,
        "mapper": bool(settings.cameras),
        "camera": bool(settings.obstacles),
        # In lockstep time waits for the controller, so there is nothing to guard.
        "guard": settings.mode == "live" and settings.clock == "wall",
    }
    shared: list[tuple[str, ...]] = []
    if settings.composed:
        shared.append(COMPOSED)
    # Where a collision stops the arm, the keeper's slow disk must not delay the estimator.
    if robot.drive.safety.on_collision != "hold":
        shared.append(LEARNING)
    if settings.obstacles and settings.clock == "lockstep":
        shared.append(SIMULATORS)
    group_of = {name: group for group in shared for name in group}
    groups = []
    for name in NODE_PARAMETERS:
        group = group_of.get(name, (name,))
        if is_needed.get(name, True) and group not in groups:
            groups.append(group)
    return groups


def _require_ros_options(settings: Settings) -> None:
    if not re.fullmatch(r"/?([A-Za-z_]\w*(/|$))*", settings.namespace, re.ASCII):
        raise InputError(f"namespace '{settings.namespace}' is not a valid ROS name")
    if not settings.robot:
        raise InputError("no robot is named: give robot:=ur5e, or the path of your profile")
    if settings.log_level.lower() not in LOG_LEVELS:
        hint = suggestion(settings.log_level.lower(), LOG_LEVELS)
        raise InputError(f"unknown log_level '{settings.log_level}'; {hint}")
    if settings.use_sim_time and settings.simulated and settings.clock == "wall":
        raise InputError("use_sim_time needs clock:=lockstep: on wall time there is no /clock")


def _require_drivable(settings: Settings, robot: Robot) -> None:
    """Check that the profile and the model suit the arm, be it real, simulated or recorded."""
    drive = robot.drive
    version = load_version(robot, settings.model)
    adapts = _value("estimator", "adapt", settings) or _value("trainer", "adapt", settings)
    if settings.replay and adapts and drive.interface == "position":
        cause = "the nodes would learn from positions that the recorded arm never got"
        raise InputError(
            f"adapt is not for this arm's replay: {cause}; use `armtrim replay --adapt`"
        )
    if settings.simulated and not settings.replay:
        require_extra("sim", "mujoco")
        from armtrim_sim.parameters import plant_parameters_for

        plant_parameters_for(robot)
    elif settings.mode == "live":
        require_fit_for_hardware(robot, version, settings.model)
    if settings.surface or robot.profile.force:
        require_force(robot, on_hardware=settings.mode == "live" and not settings.simulated)


def _require_node_parameters(settings: Settings, robot: Robot) -> None:
    """Give values to the code that will take them in the nodes, which refuses bad ones."""
    Authority(len(robot.joints)).set_target(settings.authority)
    path, goal, velocity, time = (_value("reference", name, settings) for name in TOLERANCES)
    default_tolerances(robot, path, goal, velocity, time)
    parse_cpus(settings.cpus)
    require_alternation(settings.alternate_s)


def _replaying(settings: Settings) -> Settings:
    """Return a replay's settings. It is always in shadow mode, which has no command publisher."""
    if not settings.bag:
        raise InputError("no log is named: give bag:=PATH")
    bag = expand_home(settings.bag)
    if not os.access(bag, os.F_OK):
        raise error_at(repr(settings.bag), None, "is not a bag or a CSV file that exists")
    if settings.out:
        require_not_input(expand_home(settings.out), bag)
        require_own_result(expand_home(settings.out), "replay")
    return replace(settings, mode="shadow", clock="lockstep", simulated=True)


def _require_cameras(settings: Settings, robot: Robot) -> None:
    if settings.obstacles and not (settings.simulated and settings.cameras):
        raise InputError("'obstacles' are seen only by a simulation's 'cameras'")
    if settings.cameras:
        require_extra("motion", "numba")
        from armtrim_motion.mapping.cameras import read_config

        read_config(expand_home(settings.cameras), robot)


def _require_planning_files(settings: Settings, robot: Robot) -> None:
    if not (settings.planner or settings.cameras):
        return
    require_extra("motion", "numba")
    from armtrim_motion import read_scene

    if settings.scene:
        read_scene(settings.scene, robot)
    if settings.srdf and not expand_home(settings.srdf).is_file():
        raise error_at(settings.srdf, None, "is not a file that exists")
    links = [link.name for link in robot.links]
    if settings.tool and settings.tool not in links:
        raise InputError(f"unknown tool '{settings.tool}'; {suggestion(settings.tool, links)}")


def can_switch() -> bool:
    """Return whether ros2_control's messages are installed, which switching controllers needs."""
    return find_spec("controller_manager_msgs") is not None


def require_alternation(period_s: float) -> None:
    """Refuse an `alternate_s` that leaves the arm no time to settle."""
    if period_s != 0 and not MIN_ALTERNATE_S <= period_s < math.inf:
        raise InputError(f"alternate_s should be 0, or {MIN_ALTERNATE_S:g} s or more: {period_s}")


def require_fit_for_hardware(robot: Robot, version: Version, model: str) -> None:
    """Refuse a profile, a model or an installation with which a real arm must not be driven."""
    drive = robot.drive
    if drive.safety.stock_controller and not can_switch():
        cause = "'safety.stock_controller' needs controller_manager_msgs: source ros2_control"
        raise error_at(robot.source, None, cause)
    if drive.streams and drive.interface == "effort" and os.environ.get("ROS_DISTRO") == "humble":
        cause = "Humble's trajectory controller rejects effort in a trajectory: use Jazzy or later"
        raise error_at(robot.source, None, cause)
    if robot.profile.simulation_only:
        raise error_at(robot.source, None, "is marked 'simulation_only': it cannot drive hardware")
    if version.arm == "simulated":
        cause = "was learned on a simulated arm, so it cannot drive hardware"
        raise error_at(model, None, f"{cause}; identify a model from the arm's own log")


def _parameters(node: str, settings: Settings) -> dict[str, Value]:
    """Return the parameters that the settings give a node. The rest keep their defaults."""
    values = {name: getattr(settings, name, "") for name in NODE_PARAMETERS[node]}
    values = {name: value for name, value in values.items() if value != ""}
    if settings.use_sim_time:  # otherwise an including launch file may still set it
        values["use_sim_time"] = True
    return values | dict(settings.node_parameters.get(node, {}))


def _process(nodes: tuple[str, ...], settings: Settings) -> Process:
    values: dict[str, Value] = {}
    for node in nodes:
        values |= _parameters(node, settings)
    for name, value in values.items():
        sharing = [node for node in nodes if name in NODE_PARAMETERS[node]]
        if any(_value(node, name, settings) != value for node in sharing):
            raise InputError(f"{' and '.join(sharing)} share a process, so give both one '{name}'")
    # In lockstep every node waits for every other. On wall time the rest stay to hold the arm.
    essential = settings.clock == "lockstep" or nodes[-1] == "sim"
    arguments = ("-m", "armtrim_ros", *nodes)
    namespace = f"/{settings.namespace.strip('/')}"
    return Process(nodes[-1], arguments, essential, namespace, values, settings.log_level.lower())


def _value(node: str, name: str, settings: Settings) -> Any:
    return _parameters(node, settings).get(name, PARAMETERS[name].default)


def _as_yaml(value: Value) -> str:
    """Return a value as one line of YAML. Quoted, a path such as 2026 or "on" stays a string."""
    style = '"' if isinstance(value, str) else None
    # PyYAML ends a lone scalar with a document marker, but not the only item of a list.
    in_list = yaml.safe_dump([value], default_style=style, default_flow_style=True, width=math.inf)
    return in_list.strip()[1:-1]
