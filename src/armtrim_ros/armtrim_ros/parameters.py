"""Every node's parameters, and what values they take."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from armtrim.errors import InputError, suggestion
from armtrim.reference.goals import GOAL_TOLERANCE_RAD

Value = str | bool | float | tuple[float, ...]


@dataclass(frozen=True)
class Parameter:
    """A node parameter. Its default gives its type."""

    default: str | bool | float
    description: str
    writable: bool = False  # while the node runs


FAULTS = (
    "silent",
    "repeat",
    "nan",
    "zeros",
    "frozen_arm",
    "frozen_joint",
    "false_pose",
    "velocity_sign",
    "blocked",
    "pause",
    "program_stop",
    "estop",
    "no_switch",
    "no_wrench",
)
PARAMETERS = {
    "robot": Parameter("", "A built-in robot's name, or a profile."),
    "model": Parameter("", "A model folder, or a shipped model's name. Empty: the URDF alone."),
    "clock": Parameter("wall", "wall, or lockstep: the simulated arm waits for every node."),
    "mode": Parameter("shadow", "shadow sends no command; live does, once enabled."),
    "simulated": Parameter(False, "Take states from the simulated arm only, and enable at once."),
    "trim": Parameter(True, "false: feed the URDF alone forward.", writable=True),
    "adapt": Parameter(False, "Learn while the arm works.", writable=True),
    "authority": Parameter(
        1.0, "The fraction of the trim to apply, or one for each joint.", writable=True
    ),
    "alternate_s": Parameter(0.0, "Turn the trim off and on this often. 0: never.", writable=True),
    "train_every_s": Parameter(
        10.0, "The time between training rounds, in s. 0: on armtrim/train only.", writable=True
    ),
    "promotion": Parameter("manual", "manual: candidates wait for armtrim/promote. Or automatic."),
    "replay": Parameter(False, "The states come from a log: follow at once, and save nothing."),
    "bag": Parameter("", "The log to play: a bag or a CSV file."),
    "out": Parameter("", "A CSV file for the controller's commands. Empty: none."),
    "cpus": Parameter("", "Pin the controller and the guard to these cores, such as 2,3."),
    "priority": Parameter(
        0, "The real-time priority of the controller and the guard, 1 to 99. 0: normal."
    ),
    "faults_dir": Parameter("~/.ros/armtrim/faults", "Where the seconds before a fault are saved."),
    "fault": Parameter("", f"Inject one of: {', '.join(FAULTS)}.", writable=True),
    "worn": Parameter(False, "Raise friction by 60 % and triple the backlash.", writable=True),
    "surface": Parameter(False, "Give the simulated arm a wrist sensor and a plate to press on."),
    "speed": Parameter(1.0, "In lockstep, the most simulated seconds per second. 0: no limit."),
    "run_until_s": Parameter(-1.0, "In lockstep, pause at this time. -1: never.", writable=True),
    "scene": Parameter("", "The planner's obstacles: a MoveIt scene, in YAML.", writable=True),
    "srdf": Parameter("", "Which links may touch. Empty: found by sampling.", writable=True),
    "tool": Parameter(
        "", "The link that pose goals are for, and that carries objects.", writable=True
    ),
    "carried_kg": Parameter(
        0.0, "A point mass at the tool. 0: the estimated payload.", writable=True
    ),
    "acceleration": Parameter(5.0, "The planner's acceleration limit, in rad/s^2.", writable=True),
    "velocity_share": Parameter(
        0.5, "The fraction of each speed limit that a plan may use.", writable=True
    ),
    "torque_share": Parameter(
        0.8,
        "The fraction of each torque limit that a plan may use. The rest is for feedback.",
        writable=True,
    ),
    "clearance_m": Parameter(0.02, "A plan's least distance to any obstacle.", writable=True),
    "joint_limits": Parameter("", "A MoveIt joint_limits.yaml for the planner.", writable=True),
    "tool_speed": Parameter(
        0.25, "The tool's top speed along a straight line, in m/s.", writable=True
    ),
    "blend_m": Parameter(
        0.0, "The radius within which a corner between lines is rounded. 0: stop.", writable=True
    ),
    "approach_m": Parameter(
        0.0, "The length of a straight approach to a pose goal, along the tool's z.", writable=True
    ),
    "hold": Parameter(
        "", "What the tool keeps on the way: its 'orientation', or 'upright'.", writable=True
    ),
    "cameras": Parameter("", "A file that lists depth cameras. The planner then needs their map."),
    "max_map_age_s": Parameter(1.0, "An older map stops the planner's motion.", writable=True),
    "obstacles": Parameter("", "A MoveIt scene that only simulated cameras see."),
    "path_tolerance": Parameter(
        0.0, "A goal's largest error on the way, in rad. 0: any.", writable=True
    ),
    "goal_tolerance": Parameter(
        GOAL_TOLERANCE_RAD, "A goal's largest error at its end, in rad. 0: any.", writable=True
    ),
    "stopped_velocity_tolerance": Parameter(
        0.05, "A goal's largest speed at its end, in rad/s.", writable=True
    ),
    "goal_time_tolerance": Parameter(2.0, "The time to settle, in s. 0: no limit.", writable=True),
}
# The parameters' names by type, so that a type checker knows what `ArmNode.value` returns.
TextName = Literal[
    "robot",
    "model",
    "clock",
    "mode",
    "promotion",
    "bag",
    "out",
    "cpus",
    "faults_dir",
    "fault",
    "scene",
    "srdf",
    "tool",
    "joint_limits",
    "hold",
    "cameras",
    "obstacles",
]
BoolName = Literal["simulated", "trim", "adapt", "replay", "worn", "surface", "use_sim_time"]
FloatName = Literal[
    "alternate_s",
    "train_every_s",
    "speed",
    "run_until_s",
    "carried_kg",
    "acceleration",
    "velocity_share",
    "torque_share",
    "clearance_m",
    "tool_speed",
    "blend_m",
    "approach_m",
    "max_map_age_s",
    "goal_time_tolerance",
]
CHOICES = {
    "mode": ("shadow", "live"),
    "clock": ("wall", "lockstep"),
    "promotion": ("manual", "automatic"),
}
TOLERANCES = (
    "path_tolerance",
    "goal_tolerance",
    "stopped_velocity_tolerance",
    "goal_time_tolerance",
)
# These take one number, or a list. The default of `stiffness` is the profile's.
LISTS = ("authority", "path_tolerance", "goal_tolerance", "stopped_velocity_tolerance", "stiffness")
_COMMON = ("robot", "clock", "mode", "simulated")  # the last two decide where the URDF comes from
NODE_PARAMETERS = {
    "reference": (*_COMMON, *TOLERANCES),
    "dynamics": (*_COMMON, "model", "trim"),
    "policy": (*_COMMON, "model", "trim"),
    "keeper": (*_COMMON, "model", "promotion", "replay"),
    "estimator": (*_COMMON, "model", "adapt"),
    "trainer": (*_COMMON, "model", "adapt", "train_every_s"),
    "controller": (*_COMMON, "model", "cpus", "priority", "authority", "alternate_s", "replay"),
    "guard": (*_COMMON, "model", "cpus", "priority", "faults_dir"),
    "camera": (*_COMMON, "cameras", "obstacles"),
    "sim": (*_COMMON, "fault", "worn", "surface", "speed", "run_until_s"),
    "planner": (
        *_COMMON,
        "model",
        "scene",
        "srdf",
        "tool",
        "carried_kg",
        "acceleration",
        "velocity_share",
        "torque_share",
        "clearance_m",
        "joint_limits",
        "tool_speed",
        "blend_m",
        "approach_m",
        "hold",
        "cameras",
        "max_map_age_s",
    ),
    "mapper": (*_COMMON, "cameras", "scene"),
    "player": (*_COMMON, "bag", "out", "speed"),
}


def accepted_names(node: str) -> tuple[str, ...]:
    """Return the names of all the parameters that a user may give a node."""
    if node == "controller":  # force control declares its own parameter
        return (*NODE_PARAMETERS[node], "stiffness", "use_sim_time")
    return (*NODE_PARAMETERS[node], "use_sim_time")


def is_misspelt(name: str, known: Iterable[str]) -> bool:
    """Return whether a name that no node of ours has is nearly one of the `known` ones."""
    ours = {each for node in NODE_PARAMETERS for each in accepted_names(node)}
    return name not in ours and bool(get_close_matches(name, list(known), cutoff=0.8))


def parse_value(name: str, value: object) -> Value:
    """Return a parameter's value in its own type, from text or from what YAML made of it.

    Raises:
        InputError: If it cannot be a value of that parameter.
    """
    if name in LISTS:
        return _parse_list(name, value)
    default = False if name == "use_sim_time" else PARAMETERS[name].default
    if isinstance(default, bool):
        return parse_switch(name, value)
    if isinstance(default, str):
        return _parse_text(name, value)
    number = _number(value)
    if name == "priority":
        if number not in range(100):
            raise InputError(f"priority '{value}' should be 0 (normal) or 1 to 99 (real time)")
        return int(number)
    if not (0 <= number < math.inf or number == default):
        raise InputError(f"{name} '{value}' should be zero or a positive number")
    return number


def parse_switch(name: str, value: object) -> bool:
    """Return true or false, written in any letter case."""
    word = str(value).lower()
    if word not in ("true", "false"):
        raise InputError(f"{name} '{value}' should be true or false")
    return word == "true"


def parse_cpus(text: str) -> set[int]:
    """Return the cores in a list such as `taskset` takes: 2,3 or 2-3."""
    if not re.fullmatch(r"(\d{1,4}(-\d{1,4})?(,|$))*", text, re.ASCII):
        raise InputError(f"cpus '{text}' should be a list such as 2,3 or 2-3")
    cpus: set[int] = set()
    for span in text.split(","):
        if span:
            first, _, last = span.partition("-")
            cpus.update(range(int(first), int(last or first) + 1))
    return cpus


def require_choice(name: str, value: str) -> None:
    """Refuse a value that is not among a parameter's `CHOICES`."""
    if value not in CHOICES[name]:
        raise InputError(f"unknown {name} '{value}'; {suggestion(value, CHOICES[name])}")


def _parse_text(name: str, value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"{name} '{value}' should be text; put it in quotes")
    if name in CHOICES:
        require_choice(name, str(value))
    return str(value)


def _parse_list(name: str, value: object) -> tuple[float, ...]:
    items = value if isinstance(value, list | tuple) else str(value).strip("[]").split(",")
    numbers = tuple(map(_number, items))
    if not numbers or any(map(math.isnan, numbers)):
        raise InputError(f"{name} '{value}' should be a number, or numbers with commas between")
    return numbers


def _number(value: object) -> float:
    """Return a value as a number. Anything else gives NaN, which every range check refuses."""
    try:
        return float(str(value))
    except ValueError:
        return math.nan
