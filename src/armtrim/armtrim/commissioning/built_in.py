"""Recognises one of the built-in arms, and takes from its profile what only a data sheet tells."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from armtrim.commissioning.names import affixes
from armtrim.files import shipped
from armtrim.robot.load import load_robot
from armtrim.robot.profile import PER_JOINT_KEYS
from armtrim.robot.robot import Robot
from armtrim.robot.tree import WORLD

SAME_REACH_FRACTION = 0.1
_DRIVERS = {  # by the class of the hardware plugin, as a profile's `simulator` names them
    "URPositionHardwareInterface": "ur",
    "FrankaHardwareInterface": "franka",
    "KortexMultiInterfaceHardware": "kinova",
    "FeetechHardwareInterface": "feetech",
}
# These hold in any command mode. Consent to forward effort or velocity is never among them.
_ARM_KEYS: tuple[str, ...] = (
    "simulator",
    "home",
    "effort.scale",
    "effort.includes_gravity",
    "effort.link_side",
    "limits.torque",
    "limits.torque_rate",
    "limits.velocity",
    "limits.acceleration",
    "limits.jerk",
    "limits.deceleration",
    "limits.offset_rad",
    "limits.static_offset_rad",
    "safety.on_collision",
    "safety.max_error_rad",
    "safety.deadband_rad",
    "safety.state_timeout_s",
)
_DRIVER_TOPICS = ("topics.states", "topics.speed_scaling", "topics.full_speed", "topics.running")
_INTERFACE_KEYS = (
    "command.robot_adds_gravity",
    "command.robot_adds_coulomb",
    "command.robot_adds_viscous",
    "command.stiffness",
)


@dataclass(frozen=True)
class DataSheet:
    """A built-in profile's name, and its values by dotted key in the order of the user's joints."""

    name: str
    values: dict[str, Any]


def data_sheet(
    robot: Robot, kind: str, interface: str | None, *, with_topics: bool
) -> DataSheet | None:
    """Return what the nearest built-in profile knows of this arm, or None if it is not one.

    The arm must have the built-in one's joints, up to a prefix and a suffix, and its size. Its
    description must also have that arm's name, or a hardware plugin that only that arm can have.

    Args:
        robot: The arm, with only its own joints.
        kind: The command mode of the profile that is being drafted.
        interface: What reaches the hardware in that mode, if that is known.
        with_topics: Whether to take the driver's topics too. Files may be incomplete, and an arm
            whose profile lacks them would ignore its speed slider.
    """
    profiles = [load_robot(path) for path in sorted(shipped("config").glob("*.yaml"))]
    matches = [known for known in profiles if _is_same_arm(robot, known)]
    if len({known.name for known in matches}) != 1:
        return None

    def likeness(known: Robot) -> tuple[bool, bool]:
        command = known.profile.command
        assert command is not None
        return command.hardware_interface == interface, command.kind == kind

    known = max(matches, key=likeness)
    same_interface, same_kind = likeness(known)
    keys = _ARM_KEYS + _INTERFACE_KEYS if same_interface else _ARM_KEYS
    if with_topics and not known.profile.topics.states.startswith("/"):
        keys += _DRIVER_TOPICS
    values = _values(known, keys, _order(robot, known) or [])
    safety = known.profile.safety
    if safety and (same_kind or safety.on_fault == "hold"):
        values["safety.on_fault"] = safety.on_fault
    home = np.array(values.get("home", robot.home))
    if (home < robot.limits.lower).any() or (home > robot.limits.upper).any():
        del values["home"]
    return DataSheet(known.source.stem, values)


def plugged_in_driver(robot: Robot) -> str | None:
    """Return the driver whose hardware plugin the description names, if it is a known one."""
    classes = [plugin.rpartition("/")[2] for plugin in robot.hardware]
    return next((_DRIVERS[name] for name in classes if name in _DRIVERS), None)


def driver_of(robot: Robot) -> str:
    """Return the arm's driver by its hardware plugin, or else by the profile's `simulator`."""
    return plugged_in_driver(robot) or robot.profile.simulator


def reach_of(robot: Robot) -> float:
    """Return the sum of the distances from each joint to the next, in metres."""
    offsets = [body.placement[:3, 3] for body in robot.bodies if body.parent != WORLD]
    return float(sum(np.linalg.norm(offset) for offset in offsets))


def _is_same_arm(robot: Robot, known: Robot) -> bool:
    profile = known.profile
    if profile.simulation_only or profile.command is None or _order(robot, known) is None:
        return False
    if abs(reach_of(robot) - reach_of(known)) > SAME_REACH_FRACTION * reach_of(known):
        return False
    # UR has arms of one size with different motors, so its plugin settles nothing.
    by_plugin = profile.simulator != "ur" and plugged_in_driver(robot) == profile.simulator
    return by_plugin or _model_name(known.name) in _model_name(robot.name)


def _model_name(name: str) -> str:
    """Drop what makers spell in several ways, so that so_arm101 and SO-101 are the same."""
    return re.sub(r"arm|[^a-z0-9]", "", name.lower())


def _order(robot: Robot, known: Robot) -> list[int] | None:
    """Return the index in the built-in arm of each of the robot's joints."""
    found = affixes(known.joints, robot.joints)
    if not found or len(robot.joints) != len(known.joints):
        return None
    prefix, suffix = found[0]
    names = [prefix + name + suffix for name in known.joints]
    return [names.index(name) for name in robot.joints]


def _values(known: Robot, keys: tuple[str, ...], order: list[int]) -> dict[str, Any]:
    """Return what a built-in profile states for `keys`, with per-joint lists put in `order`."""
    stated = known.profile.model_dump(mode="json", exclude_unset=True)
    values = {}
    for key in keys:
        section, _, name = key.rpartition(".")
        parent = stated.get(section) if section else stated
        value = parent.get(name) if parent else None
        if isinstance(value, list) and tuple(key.split(".")) in PER_JOINT_KEYS:
            value = [value[index] for index in order]
        if value is not None:
            values[key] = value
    return values
