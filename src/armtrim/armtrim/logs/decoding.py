"""Decodes the message types that a log is made from, without ROS."""

from collections.abc import Callable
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
    """Return whether two names mean one message type, in ROS 1's spelling or in ROS 2's."""
    return kind.replace("/msg/", "/") == wanted.replace("/msg/", "/")


def decoded(content: bytes, encoding: str, kind: str) -> Any:
    """Return a message of a standard type from its bytes, in the encoding "cdr" or "ros1"."""
    if encoding == "ros1":
        return _type_store(ros1=True).deserialize_ros1(content, kind)
    return _type_store(ros1=False).deserialize_cdr(content, kind)


def controller_state(content: bytes, encoding: str) -> tuple[Any, Any | None]:
    """Return a trajectory controller's reference and output, each in the shape of a JointState.

    The output is None if the message has none.
    """
    ros1 = encoding == "ros1"
    try:
        message = _prefix_decoder(4, ros1)(content)
    except Exception:  # an older type ends before the output
        message = _prefix_decoder(3, ros1)(content)
        return _as_joint_state(message, message.reference), None
    return _as_joint_state(message, message.reference), _as_joint_state(message, message.output)


def _as_joint_state(message: Any, point: Any) -> SimpleNamespace:
    return SimpleNamespace(
        header=message.header,
        name=message.joint_names,
        position=point.positions,
        effort=point.effort,
    )


@cache
def _type_store(*, ros1: bool) -> Any:
    from rosbags.typesys import Stores, get_typestore  # slow to import

    return get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)


@cache
def _prefix_decoder(points: int, ros1: bool) -> Callable[[bytes], Any]:
    """Return a decoder that reads the first points of a controller state, and ignores the rest."""
    from rosbags.typesys import get_types_from_msg

    store = _type_store(ros1=ros1)
    name = f"armtrim/msg/StatePrefix{points}"
    fields = [f"trajectory_msgs/JointTrajectoryPoint {point}" for point in _POINTS[:points]]
    text = "\n".join(["std_msgs/Header header", "string[] joint_names", *fields])
    store.register(get_types_from_msg(text, name))
    definition = store.get_msgdef(name)

    def decode_ros1(content: bytes) -> Any:
        return definition.deserialize_ros1(content, 0, definition.cls, store)[0]

    def decode_cdr(content: bytes) -> Any:
        # The second byte of CDR's four-byte header gives the byte order.
        deserialize = (definition.deserialize_cdr_be, definition.deserialize_cdr_le)[content[1]]
        return deserialize(content[4:], 0, definition.cls, store)[0]

    return decode_ros1 if ros1 else decode_cdr
