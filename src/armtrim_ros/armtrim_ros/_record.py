"""Listens to a running arm: records it to a bag, or reads its pose. It publishes nothing."""

import contextlib
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import rclpy
from rclpy.exceptions import NameValidationException
from rclpy.executors import Executor
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import JointState

from armtrim._errors import ArmtrimError, InputError
from armtrim._logs.decoding import CONTROLLER_STATE, JOINT_STATE
from armtrim_ros._bag import BagWriter
from armtrim_ros._executor import new_executor, spin_for
from armtrim_ros._onlooker import published
from armtrim_ros._topics import AUTHORITY, COMMAND, REFERENCE, Topic

try:
    from control_msgs.msg import JointTrajectoryControllerState as StockState
except ImportError:
    StockState = None

PATIENCE_S = 10.0  # for the first joint state; discovery alone can take 3 s
_OURS = (REFERENCE.name, COMMAND.name, AUTHORITY.name)
# Best effort matches a driver whichever way it publishes, and never holds it up.
_QOS = QoSProfile(depth=5000, reliability=ReliabilityPolicy.BEST_EFFORT)
_POLL_S, _LOOK_EVERY_S = 0.05, 0.25


def record(
    out: Path, seconds: float | None, topic: str, namespace: str, on_start: Callable[[], None]
) -> dict[str, int]:
    """Until a signal, or for `seconds` from the first joint state. Counts each topic's messages."""
    with _listener(namespace, topic) as (node, executor), _caught_signals() as signals:
        counts: dict[str, int] = {}
        states, prefix = node.resolve_topic_name(topic), node.get_namespace().rstrip("/") + "/"
        with BagWriter(node, out, ()) as bag:

            def write(source: Topic, content: bytes) -> None:
                bag.write(source, time.time_ns(), content)
                counts[source.name] += 1

            def subscribe(name: str, kind: type) -> None:
                if name not in counts:
                    counts[name] = 0
                    bag.add(source := Topic(name, kind))
                    node.create_subscription(kind, name, partial(write, source), _QOS, raw=True)

            def look_for_stock_controllers() -> None:
                for name in published(node, CONTROLLER_STATE):
                    if name.startswith(prefix):
                        subscribe(name, StockState)

            for name in (topic, *_OURS):
                subscribe(node.resolve_topic_name(name), JointState)
            if StockState is not None:
                node.create_timer(_LOOK_EVERY_S, look_for_stock_controllers)
            end = time.monotonic() + PATIENCE_S
            while not (signals or counts[states]) and time.monotonic() < end:
                spin_for(executor, _POLL_S)
            if counts[states]:
                on_start()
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
    heard = published(node, JOINT_STATE)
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
