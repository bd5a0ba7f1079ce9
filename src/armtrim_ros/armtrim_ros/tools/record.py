"""Listens to a running arm: records it to a bag, or reads its pose. It publishes nothing."""

import contextlib
import math
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rclpy.exceptions import NameValidationException
from rclpy.executors import Executor
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import JointState
from std_msgs.msg import String

from armtrim.errors import ArmtrimError, InputError
from armtrim.logs.decoding import CONTROLLER_STATE, JOINT_STATE
from armtrim_ros.bag_writer import BagWriter
from armtrim_ros.exit_signals import caught_exit_signals
from armtrim_ros.read_only_client import published
from armtrim_ros.runtime import client_node, new_executor, spin_for
from armtrim_ros.topics import AUTHORITY, COMMAND, LATCHED, REFERENCE, STATES, Topic

try:
    from control_msgs.msg import JointTrajectoryControllerState as StockState
except ImportError:
    StockState = None

PATIENCE_S = 10.0  # for the first joint state; discovery alone can take 3 s
_OURS = (REFERENCE.name, COMMAND.name, AUTHORITY.name)
# Best effort matches a driver whichever way it publishes, and never holds it up.
_QOS = QoSProfile(depth=5000, reliability=ReliabilityPolicy.BEST_EFFORT)
_POLL_S = 0.05
_LOOK_EVERY_S = 0.25


@dataclass(frozen=True)
class Sources:
    """The topics to record beside armtrim's own. Relative names follow the namespace.

    Attributes:
        namespace: The arm's namespace.
        states: Its joint states. With None, every `*joint_states` in the namespace is recorded.
        description: Its latched URDF, which tells a reader of the bag what effort means.
        controller: Its trajectory controller, which may lie outside the namespace.
    """

    namespace: str = ""
    states: str | None = None
    description: str = "robot_description"
    controller: str | None = None


class _Recorder:
    """Subscribes to an arm's topics as they appear, and writes their messages to a bag."""

    def __init__(self, node: Node, bag: BagWriter, sources: Sources) -> None:
        self.counts: dict[str, int] = {}
        self._node = node
        self._bag = bag
        self._sources = sources
        self._states = {node.resolve_topic_name(sources.states or STATES.name)}
        for name in (*self._states, *_OURS):
            self._subscribe(name, JointState)
        self._subscribe(sources.description, String, LATCHED)
        if sources.controller and StockState is not None:
            self._subscribe(f"{sources.controller}/controller_state", StockState)
        node.create_timer(_LOOK_EVERY_S, self._look_for_topics)

    @property
    def has_states(self) -> bool:
        """Whether any joint state has arrived."""
        return any(self.counts[name] for name in self._states)

    def _look_for_topics(self) -> None:
        if StockState is not None:
            for name in self._in_namespace(CONTROLLER_STATE):
                self._subscribe(name, StockState)
        if self._sources.states is None:
            for name in self._in_namespace(JOINT_STATE):
                if name.endswith(STATES.name):
                    self._subscribe(name, JointState)
                    self._states.add(name)

    def _in_namespace(self, kind: str) -> list[str]:
        start = self._node.get_namespace().rstrip("/") + "/"
        return [name for name in published(self._node, kind) if name.startswith(start)]

    def _subscribe(self, name: str, kind: type, qos: QoSProfile = _QOS) -> None:
        topic = Topic(self._node.resolve_topic_name(name), kind)
        if topic.name not in self.counts:
            self.counts[topic.name] = 0
            self._bag.add(topic)
            write = partial(self._write, topic)
            self._node.create_subscription(kind, topic.name, write, qos, raw=True)

    def _write(self, topic: Topic, content: bytes) -> None:
        self._bag.write(topic, time.time_ns(), content)
        self.counts[topic.name] += 1


def record(
    out: Path, seconds: float | None, sources: Sources, on_start: Callable[[], None]
) -> dict[str, int]:
    """Record an arm to a new bag, and return how many messages each topic had.

    The recording ends at a signal, or `seconds` after the first joint state, at which `on_start`
    is called.

    Raises:
        ArmtrimError: If no joint state comes. No bag is left then.
    """
    topic = sources.states or STATES.name
    with (
        _listener(sources.namespace, topic) as (node, executor),
        caught_exit_signals() as signals,  # an interrupt during a write would spoil the bag
    ):
        with BagWriter(node, out, ()) as bag:
            recorder = _Recorder(node, bag, sources)
            _spin_until(executor, lambda: signals or recorder.has_states, PATIENCE_S)
            if recorder.has_states:
                on_start()
                _spin_until(executor, lambda: signals, seconds or math.inf)
        if not recorder.has_states:
            shutil.rmtree(out)
            raise _no_states_error(node, topic)
    return recorder.counts


def current_pose(joints: Sequence[str], topic: str, namespace: str) -> list[float]:
    """Return the positions of `joints`, as soon as the joint states on `topic` have given all."""
    pose: dict[str, float] = {}

    def on_state(message: JointState) -> None:
        pose.update(zip(message.name, message.position, strict=False))

    with _listener(namespace, topic) as (node, executor):
        node.create_subscription(JointState, topic, on_state, _QOS)
        _spin_until(executor, lambda: pose.keys() >= set(joints), PATIENCE_S)
        if not pose:
            raise _no_states_error(node, topic)
    missing = [joint for joint in joints if joint not in pose]
    if missing:
        raise ArmtrimError(f"the joint states lack {', '.join(missing)}")
    return [pose[joint] for joint in joints]


def _spin_until(executor: Executor, condition: Callable[[], object], most_s: float) -> None:
    deadline = time.monotonic() + most_s
    while not condition() and time.monotonic() < deadline:
        spin_for(executor, _POLL_S)


def _no_states_error(node: Node, topic: str) -> ArmtrimError:
    heard = published(node, JOINT_STATE)
    hint = f"published are: {', '.join(heard)}" if heard else "check the driver and ROS_DOMAIN_ID"
    return ArmtrimError(f"no joint state arrived on {node.resolve_topic_name(topic)}; {hint}")


@contextlib.contextmanager
def _listener(namespace: str, topic: str) -> Iterator[tuple[Node, Executor]]:
    """Yield a node in `namespace` and its executor, once `topic` is known to be a valid name."""
    with client_node("armtrim_listener", namespace) as node:
        try:
            node.resolve_topic_name(topic)
        except (NameValidationException, RuntimeError):
            raise InputError(f"'{topic}' is not a valid ROS name") from None
        executor = new_executor([node], node.context)
        try:
            yield node, executor
        finally:
            executor.shutdown()
