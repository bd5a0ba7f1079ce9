"""Recognises a recording of a Universal Robots arm's RTDE stream.

UR's own Python client separates the columns with spaces, and ur_rtde with commas. Both write an
array as `<name>_0` to `<name>_5`, from the base to the last wrist joint.
"""

from armtrim.errors import error_at
from armtrim.logs.column_map import ColumnMap, Columns
from armtrim.logs.csv import Lines, header_names

UR_JOINTS = (
    "shoulder_pan_joint",
    "shoulder_lift_joint",
    "elbow_joint",
    "wrist_1_joint",
    "wrist_2_joint",
    "wrist_3_joint",
)
# The effort is the motors' current, as in the joint states of UR's ROS driver.
_VARIABLES = {
    "position": "actual_q",
    "velocity": "actual_qd",
    "effort": "actual_current",
    "target": "target_q",
}
_TIME = "timestamp"


def rtde_map(lines: Lines, joints: tuple[str, ...] | None, stated: ColumnMap) -> ColumnMap | None:
    """Return the column map of an RTDE recording, or None if the text is something else.

    Args:
        lines: The text.
        joints: The robot's joints, if there is a robot.
        stated: What the user has said about the joints' names and the rate.
    """
    header = header_names(lines, "actual_q_0")
    if not header:
        return None
    count = sum(f"actual_q_{index}" in header for index in range(len(UR_JOINTS)))
    entries = {}
    for signal, variable in _VARIABLES.items():
        names = tuple(f"{variable}_{index}" for index in range(count))
        if set(names) <= set(header):
            entries[signal] = Columns.model_construct(columns=names)
    if "position" not in entries:
        return None
    if not stated.rate_hz:
        if _TIME not in header:
            cause = f"has no '{_TIME}'; state its rate in a column map (--columns): 'rate_hz: 500'"
            raise error_at(lines.path, None, cause)
        entries["time"] = Columns.model_construct(columns=(_TIME,))
    return stated.model_copy(update={"joints": stated.joints or _names(joints, count), **entries})


def _names(joints: tuple[str, ...] | None, count: int) -> tuple[str, ...] | None:
    """Return UR's names, with the robot's prefix if it has one, or None for the robot's order."""
    if count != len(UR_JOINTS):
        return None
    if joints is None:
        return UR_JOINTS
    matches = [[joint for joint in joints if joint.endswith(name)] for name in UR_JOINTS]
    if any(matches) and all(len(found) <= 1 for found in matches):
        pairs = zip(matches, UR_JOINTS, strict=True)
        return tuple(found[0] if found else name for found, name in pairs)
    return None if len(joints) == count else UR_JOINTS
