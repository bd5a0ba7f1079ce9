"""Decodes the message types that a log is made from."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from typing import Any

STRING = "std_msgs/msg/String"
JOINT_STATE = "sensor_msgs/msg/JointState"
CONTROLLER_STATE = "control_msgs/msg/JointTrajectoryControllerState"
# That type has changed with nearly every release, but always begins with the reference, the
# feedback and the error. Since Humble the output follows.
_POINTS = ("reference", "feedback", "error", "output")


def is_kind(kind: str, wanted: str) -> bool:
    return kind.replace("/msg/", "/") == wanted.replace("/msg/", "/")


def joint_state(content: bytes, encoding: str) -> Any:
    return decoded(content, encoding, JOINT_STATE)


def decoded(content: bytes, encoding: str, kind: str) -> Any:
    store = _store(encoding == "ros1")
    decode = store.deserialize_ros1 if encoding == "ros1" else store.deserialize_cdr
    return decode(content, kind)


def controller_state(content: bytes, encoding: str) -> tuple[Any, Any | None]:
    """The reference and, where there is one, the output; each in the shape of a JointState."""

    def as_state(point: Any) -> SimpleNamespace:
        names = {"header": message.header, "name": message.joint_names}
        return SimpleNamespace(**names, position=point.positions, effort=point.effort)

    ros1 = encoding == "ros1"
    message: Any = None
    with suppress(Exception):  # an older type ends before the output
        message = _opening(4, ros1)(content)
    message = message or _opening(3, ros1)(content)
    output = getattr(message, "output", None)
    return as_state(message.reference), output and as_state(output)


@cache
def _store(ros1: bool) -> Any:
    from rosbags.typesys import Stores, get_typestore  # slow to import

    return get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)


@cache
def _opening(points: int, ros1: bool) -> Callable[[bytes], Any]:
    """Reads that many points, and ignores what follows."""
    from rosbags.typesys import get_types_from_msg

    store, name = _store(ros1), f"armtrim/msg/Opening{points}"
    fields = [f"trajectory_msgs/JointTrajectoryPoint {point}" for point in _POINTS[:points]]
    text = "\n".join(["std_msgs/Header header", "string[] joint_names", *fields])
    store.register(get_types_from_msg(text, name))
    kind = store.get_msgdef(name)
    if ros1:
        return lambda content: kind.deserialize_ros1(content, 0, kind.cls, store)[0]
    orders = (kind.deserialize_cdr_be, kind.deserialize_cdr_le)
    return lambda content: orders[content[1]](content[4:], 0, kind.cls, store)[0]
