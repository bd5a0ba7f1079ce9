"""Listens to a running arm: records it to a bag, or reads its pose. It publishes nothing."""

import contextlib
import shutil
import signal
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Final

import rclpy
from rclpy.exceptions import NameValidationException
from rclpy.executors import Executor
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from rosbags.interfaces import Connection
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore
from sensor_msgs.msg import JointState

from armtrim._errors import ArmtrimError, InputError
from armtrim_ros._executor import new_executor, spin_for

PATIENCE_S = 10.0  # for the first joint state; discovery alone can take 3 s
_OURS = ("armtrim/reference", "armtrim/command")
# Best effort matches a driver whichever way it publishes, and never holds it up.
_QOS = QoSProfile(depth=5000, reliability=ReliabilityPolicy.BEST_EFFORT)
_BAG_VERSION: Final = 8
_POLL_S = 0.05


def record(out: Path, seconds: float | None, topic: str, namespace: str) -> dict[str, int]:
    """Until a signal, or for `seconds` from the first joint state. Counts each topic's messages."""
    with _listener(namespace, topic) as (node, executor), _caught_signals() as signals:
        counts = dict.fromkeys(map(node.resolve_topic_name, (topic, *_OURS)), 0)
        states, types = next(iter(counts)), get_typestore(Stores.ROS2_JAZZY)
        with Writer(out, version=_BAG_VERSION, storage_plugin=StoragePlugin.MCAP) as writer:

            def write(connection: Connection, content: bytes) -> None:
                writer.write(connection, time.time_ns(), content)
                counts[connection.topic] += 1

            for name in counts:
                added = writer.add_connection(name, "sensor_msgs/msg/JointState", typestore=types)
                node.create_subscription(JointState, name, partial(write, added), _QOS, raw=True)
            end = time.monotonic() + PATIENCE_S
            while not (signals or counts[states]) and time.monotonic() < end:
                spin_for(executor, _POLL_S)
            end = time.monotonic() + (seconds or float("inf"))
            while counts[states] and not signals and time.monotonic() < end:
                spin_for(executor, _POLL_S)
        if not counts[states]:
            shutil.rmtree(out)
            raise _silence(node, states)
    return counts


def current_pose(joints: Sequence[str], namespace: str) -> list[float]:
    pose: dict[str, float] = {}
    with _listener(namespace, "joint_states") as (node, executor):

        def note(message: JointState) -> None:
            pose.update(zip(message.name, message.position, strict=False))

        node.create_subscription(JointState, "joint_states", note, _QOS)
        end = time.monotonic() + PATIENCE_S
        while (missing := [j for j in joints if j not in pose]) and time.monotonic() < end:
            spin_for(executor, _POLL_S)
        if not pose:
            raise _silence(node, node.resolve_topic_name("joint_states"))
    if missing:
        raise ArmtrimError(f"the joint states lack {', '.join(missing)}")
    return [pose[joint] for joint in joints]


def _silence(node: Node, topic: str) -> ArmtrimError:
    heard = [
        name
        for name, kinds in node.get_topic_names_and_types()
        if "sensor_msgs/msg/JointState" in kinds and node.count_publishers(name)
    ]
    hint = f"published are: {', '.join(heard)}" if heard else "check the driver and ROS_DOMAIN_ID"
    return ArmtrimError(f"no joint state arrived on {topic}; {hint}")


@contextlib.contextmanager
def _listener(namespace: str, topic: str) -> Iterator[tuple[Node, Executor]]:
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    try:
        try:
            quiet = {"enable_rosout": False, "start_parameter_services": False}
            node = Node("armtrim_listener", namespace=namespace, **quiet)
            node.resolve_topic_name(topic)
        except (NameValidationException, RuntimeError):
            name = f"{namespace}/{topic}".lstrip("/")
            raise InputError(f"'{name}' is not a valid ROS name") from None
        executor = new_executor([node])
        yield node, executor
        executor.shutdown()
    finally:
        rclpy.shutdown()


@contextlib.contextmanager
def _caught_signals() -> Iterator[list[int]]:
    """An interrupt in the middle of a write would spoil the bag."""
    signals: list[int] = []
    numbers = [signal.SIGINT, signal.SIGTERM]
    numbers += [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN)
    before = {n: signal.signal(n, lambda number, _: signals.append(number)) for n in numbers}
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
