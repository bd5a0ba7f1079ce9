"""The limits that a plan keeps to: the URDF's, its soft limits, the profile's and MoveIt's."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array
from armtrim.errors import suggestion
from armtrim.limits import JointLimits
from armtrim.robot.load import elements_of
from armtrim.robot.robot import Robot
from armtrim_motion.arguments import one_or_each
from armtrim_motion.geometry.urdf import limits_with_mimics
from armtrim_motion.planning.yaml_value import Value, read_yaml

# For the joints whose limits nothing states.
DEFAULT_ACCELERATION = 15.0
DEFAULT_JERK = 500.0

# The sections in which a ROS parameter file may wrap `joint_limits`.
_WRAPPERS = ("/**", "move_group", "/move_group", "ros__parameters", "robot_description_planning")
# Each of MoveIt's and ros2_control's limits, and the field of `JointLimits` that it narrows.
_FIELDS = {
    "velocity": "velocity",
    "acceleration": "acceleration",
    "deceleration": "acceleration",
    "jerk": "jerk",
    "effort": "torque",
}
_JOINT_KEYS = (
    *(f"has_{name}_limits" for name in (*_FIELDS, "position", "soft")),
    *(f"max_{name}" for name in (*_FIELDS, "position")),
    "min_position",
    "min_velocity",
    "angle_wraparound",
    "soft_lower_limit",
    "soft_upper_limit",
    "k_position",
    "k_velocity",
)


def planning_limits(
    robot: Robot,
    joint_limits: Path | None = None,
    max_acceleration: ArrayLike | None = None,
    max_jerk: ArrayLike | None = None,
) -> JointLimits:
    """Return the tightest of all the limits that are stated for each joint.

    Args:
        robot: Its URDF has hard and soft limits, and its profile may state more.
        joint_limits: A file such as MoveIt's joint_limits.yaml.
        max_acceleration: One number, or one for each joint.
        max_jerk: Likewise.
    """
    n = len(robot.joints)
    stated = robot.profile.limits
    acceleration: Array = np.full(n, np.inf)
    jerk: Array = np.full(n, np.inf)
    if stated and stated.acceleration:
        acceleration = robot.limits.acceleration
    if stated and stated.jerk:
        jerk = robot.limits.jerk
    if max_acceleration is not None:
        given = one_or_each("acceleration limit", max_acceleration, 1e-3, 1e6, n)
        acceleration = np.minimum(acceleration, given)
    if max_jerk is not None:
        jerk = np.minimum(jerk, one_or_each("jerk limit", max_jerk, 1e-3, 1e9, n))
    limits = replace(_with_soft_limits(robot), acceleration=acceleration, jerk=jerk)
    if joint_limits is not None:
        limits = _narrowed_by_file(limits, robot, joint_limits)

    acceleration = np.nan_to_num(limits.acceleration, posinf=DEFAULT_ACCELERATION)
    jerk = np.nan_to_num(limits.jerk, posinf=DEFAULT_JERK)
    if stated and (stated.acceleration or stated.jerk):
        # The controller derives the one that the profile leaves out, and enforces both.
        acceleration = np.minimum(acceleration, robot.limits.acceleration)
        jerk = np.minimum(jerk, robot.limits.jerk)
    return replace(limits, acceleration=acceleration, jerk=jerk)


def narrowed(limits: JointLimits, lower: Array, upper: Array) -> JointLimits:
    """Return the limits within these positions. A joint that gets a range stops wrapping round."""
    lower = np.maximum(limits.lower, lower)
    upper = np.minimum(limits.upper, upper)
    continuous = limits.continuous & np.isinf(lower) & np.isinf(upper)
    return replace(limits, lower=lower, upper=upper, continuous=continuous)


def _with_soft_limits(robot: Robot) -> JointLimits:
    """Return the robot's limits, within those of its mimic joints and its <safety_controller>s."""
    reader, root = elements_of(robot)
    limits = limits_with_mimics(robot, reader.description(root))
    lower = limits.lower.copy()
    upper = limits.upper.copy()
    for joint in root.findall("joint[safety_controller]"):
        if joint.get("name") not in robot.joints or joint.get("type") == "continuous":
            continue
        j = robot.joints.index(joint.get("name"))
        safety = joint.find("safety_controller")
        soft_lower = reader.number(safety, "soft_lower_limit", -math.inf)
        soft_upper = reader.number(safety, "soft_upper_limit", math.inf)
        if soft_lower == soft_upper == 0:  # exporters write this for limits that they do not know
            continue
        lower[j] = max(lower[j], soft_lower)
        upper[j] = min(upper[j], soft_upper)
        if lower[j] > upper[j]:
            raise reader.error(safety, "its soft limits leave no range within its <limit>")
    return narrowed(limits, lower, upper)


def _narrowed_by_file(limits: JointLimits, robot: Robot, path: Path) -> JointLimits:
    """Apply a joint_limits.yaml, which may also name joints that are not controlled."""
    reader, root = elements_of(robot)
    known = reader.description(root).joints
    entries = _joint_limits_section(read_yaml(path))
    if not set(entries.keys()) & set(robot.joints):
        raise entries.error(f"names none of the joints {', '.join(robot.joints):.300}")
    lower = limits.lower.copy()
    upper = limits.upper.copy()
    maxima = {field: getattr(limits, field).copy() for field in _FIELDS.values()}
    unnamed = [joint for joint in robot.joints if not entries[joint]]
    for name in entries.keys():  # noqa: SIM118 (it is no dictionary)
        if name not in known and unnamed:  # it may be one of those, misspelt
            raise entries[name].error(f"is not a joint; {suggestion(name, unnamed)}")
        if name not in robot.joints:
            continue
        j = robot.joints.index(name)
        entry = entries[name].check_keys(_JOINT_KEYS)
        for kind, field in _FIELDS.items():
            maxima[field][j] = min(maxima[field][j], _maximum(entry, kind))
        if entry["has_position_limits"].flag(default=True):
            lower[j] = max(lower[j], _angle(entry["min_position"], -math.inf))
            upper[j] = min(upper[j], _angle(entry["max_position"], math.inf))
        if entry["has_soft_limits"].flag(default=False):
            lower[j] = max(lower[j], _angle(entry["soft_lower_limit"], -math.inf))
            upper[j] = min(upper[j], _angle(entry["soft_upper_limit"], math.inf))
        if lower[j] > upper[j]:
            raise entry.error("has no range that is within the URDF's")
    return narrowed(replace(limits, **maxima), lower, upper)


def _joint_limits_section(section: Value) -> Value:
    for key in _WRAPPERS:
        if section[key]:
            section = section[key]
    return section.required("joint_limits")


def _maximum(entry: Value, kind: str) -> float:
    """Return one of a joint's limits, or infinity. One that has a value and no flag counts."""
    value = entry[f"max_{kind}"]
    if not entry[f"has_{kind}_limits"].flag(default=bool(value)):
        return math.inf
    limit = _angle(entry.required(f"max_{kind}"), math.inf)
    if kind == "deceleration":  # Pilz writes it as a negative number
        limit = abs(limit)
    if limit < 1e-3:
        raise value.error(f"should be at least 0.001, or else 'has_{kind}_limits' false")
    return limit


def _angle(value: Value, default: float) -> float:
    """Return a number, which may have the tag `!degrees`, as in the files that xacro reads."""
    number = value.number(default)
    if value.node is not None and value.node.tag == "!degrees":
        return math.radians(number)
    return number
