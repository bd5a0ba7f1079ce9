"""Writes MCAP bags with the format's own library, from messages that rosbags serialises."""

import numpy as np
from mcap.writer import CompressionType, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

STATE = "sensor_msgs/msg/JointState"
STOCK = "control_msgs/msg/JointTrajectoryControllerState"
IMAGE = "sensor_msgs/msg/Image"
JOINTS = ["shoulder", "elbow"]

_STORE = get_typestore(Stores.ROS2_JAZZY)
_POINTS = [
    f"trajectory_msgs/JointTrajectoryPoint {point}"
    for point in ("reference", "feedback", "error", "output")
]
_STORE.register(
    get_types_from_msg(
        "\n".join(["std_msgs/Header header", "string[] joint_names", *_POINTS]), STOCK
    )
)


def _header(time, frame=""):
    stamp = _STORE.types["builtin_interfaces/msg/Time"](*divmod(round(time * 1e9), 10**9))
    return _STORE.types["std_msgs/msg/Header"](stamp, frame)


def joint_state(time, position, velocity=(), effort=(), names=JOINTS, frame="", little=True):
    arrays = [np.array(values, float) for values in (position, velocity, effort)]
    message = _STORE.types[STATE](_header(time, frame), list(names), *arrays)
    return bytes(_STORE.serialize_cdr(message, STATE, little_endian=little))


def controller_state(time, reference, feedback, names=JOINTS):
    def point(position):
        zero = _STORE.types["builtin_interfaces/msg/Duration"](0, 0)
        kind = _STORE.types["trajectory_msgs/msg/JointTrajectoryPoint"]
        return kind(np.array(position, float), *[np.empty(0)] * 3, zero)

    points = map(point, (reference, feedback, reference - feedback, ()))
    return bytes(_STORE.serialize_cdr(_STORE.types[STOCK](_header(time), names, *points), STOCK))


def states(topic, time, position, **fields):
    """Return a message for each row, as `write_mcap` takes them."""
    messages = []
    for row, now in enumerate(time):
        values = {name: array[row] for name, array in fields.items()}
        messages.append((now, topic, STATE, joint_state(now, position[row], **values)))
    return messages


def write_mcap(path, messages, compression="NONE", order=lambda message: message[0], **options):
    """Write (time, topic, type, content) in the order of time, as a recorder does."""
    path.parent.mkdir(exist_ok=True)
    options = {"enable_crcs": False, "chunk_size": 20_000} | options
    with path.open("wb") as file:
        writer = Writer(file, compression=CompressionType[compression], **options)
        writer.start("ros2")
        channels = {}
        for time, topic, kind, content in sorted(messages, key=order):
            if topic not in channels:
                schema = writer.register_schema(kind, "ros2msg", b"")
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            writer.add_message(channels[topic], round(time * 1e9), content, round(time * 1e9))
        writer.finish()
    return path
