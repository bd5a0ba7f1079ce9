"""Takes the snapshot that `armtrim check` judges. It subscribes and asks, and changes nothing."""

import os
import re
import time as wall
from pathlib import Path
from typing import Any

import rclpy
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.serialization import deserialize_message
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64, String

from armtrim.commissioning.check_controllers import stock_in_use
from armtrim.commissioning.check_system import MOVEIT_PARAMETERS, drive_or_none
from armtrim.commissioning.control_system import Controller
from armtrim.commissioning.findings import Endpoint, Middleware, Snapshot, State, TopicSeen
from armtrim.logs.decoding import JOINT_STATE
from armtrim.robot.robot import Robot
from armtrim_ros.cdr import seconds
from armtrim_ros.read_only_client import DISCOVERY_S, ReadOnlyClient, published, read_only_client
from armtrim_ros.tools.inquiry import (
    ListControllers,
    await_discovery,
    broadcast_topics,
    controllers_of,
    full_name,
    node_names,
    parameters_of,
)
from armtrim_ros.tools.shared_memory import shared_memory_users
from armtrim_ros.topics import LATCHED

STALL_S = 0.03  # the listener wakes every 20 ms, so a longer absence is a stall of its own
_SETTLE_S = 0.5  # the first states queue behind discovery, and would count as late
_ENOUGH_STATES = 10
_ANY_PUBLISHER = QoSProfile(depth=2000, reliability=ReliabilityPolicy.BEST_EFFORT)
_UNKNOWN_NODE = "_NODE_NAME_UNKNOWN_"  # an endpoint is discovered before the name of its node
_CLOCK = "/clock"
# The optional topics of a profile, of which only the last message matters.
_SIGNALS = {
    "description": (String, LATCHED),
    "speed_scaling": (Float64, _ANY_PUBLISHER),
    "running": (Bool, LATCHED),
}


def observe(robot: Robot, namespace: str, listen_s: float) -> Snapshot:
    """Wait for all that the profile names, listen for `listen_s`, and ask for the settings."""
    with read_only_client("check", namespace) as client:
        node = client.node
        manager = node.resolve_service_name(robot.profile.topics.controller_manager)
        manager_namespace = manager.rpartition("/")[0]
        listener = _Listener(client, robot)
        listener.await_system(manager)
        listener.listen(listen_s)
        topics = listener.topics()

        controllers = None
        settings = None
        if "command" in topics:
            controllers = controllers_of(client, manager)
            settings = parameters_of(client, topics["command"].name.rpartition("/")[0])
        manager_settings = None
        if controllers is not None:
            manager_settings = parameters_of(client, manager, ("enforce_command_limits",))
        stock_settings = None
        drive = drive_or_none(robot)
        stock = stock_in_use(drive.stock_controllers, controllers) if drive else None
        if stock:
            stock_settings = parameters_of(client, full_name(manager_namespace, stock))

        loaded = [Controller(name, entry.kind) for name, entry in (controllers or {}).items()]
        return Snapshot(
            states=listener.states(),
            topics=topics,
            state_topics=tuple(published(node, JOINT_STATE)),
            source_topics=tuple(broadcast_topics(node, manager_namespace, loaded)),
            ticks=listener.ticks() if node.count_publishers(_CLOCK) else None,
            stalls=tuple(listener.stalls),
            middleware=_middleware(node),
            move_groups=_move_groups(client),
            manager=manager,
            manager_settings=manager_settings,
            can_ask_manager=ListControllers is not None,
            controllers=controllers,
            settings=settings,
            stock_settings=stock_settings,
            release=os.environ.get("ROS_DISTRO", ""),
            controllers_version=_installed_version("joint_trajectory_controller"),
            reads_mcap=_installed_version("rosbag2_storage_mcap") is not None,
        )


class _Listener:
    """Hears the profile's topics and /clock, and notes when it was itself not running.

    States and ticks stay serialised until the end, since work on arrival would count as delay.
    """

    def __init__(self, client: ReadOnlyClient, robot: Robot) -> None:
        self.stalls: list[tuple[float, float]] = []
        self._client = client
        self._node = client.node
        self._states: list[tuple[float, bytes]] = []
        self._ticks: list[tuple[float, bytes]] = []
        self._last: dict[str, Any] = {}
        self._awake_s = wall.time()
        named = robot.profile.topics
        self._names = {"states": named.states}
        if robot.profile.command:
            self._names["command"] = robot.profile.command.topic
        self._subscriptions = [
            self._collect(JointState, named.states, self._states),
            self._collect(Clock, _CLOCK, self._ticks),
        ]
        for role in _SIGNALS:
            if getattr(named, role):
                self._names[role] = getattr(named, role)
                self._subscriptions.append(self._keep_last(role))

    def await_system(self, manager: str) -> None:
        """Wait until everything that a healthy system has is there, or is clearly absent."""
        self._client.wait(DISCOVERY_S, lambda: self._states or self._ticks)
        if self._states or self._ticks or node_names(self._node) != [self._own_name()]:
            await_discovery(self._client, lambda: self._is_complete(manager))

    def listen(self, listen_s: float) -> None:
        """Collect states for this long, and on a slow topic until there are enough to judge."""
        if self._states or self._ticks:
            expects_states = bool(self._states)
            # Stalls count from the start, since their backlog may outlast the settling.
            self._client.wait(_SETTLE_S, self._note_stall)
            self._states.clear()
            self._ticks.clear()
            end_s = wall.monotonic() + listen_s

            def heard_enough() -> bool:
                self._note_stall()
                too_few = expects_states and len(self._states) < _ENOUGH_STATES
                return wall.monotonic() > end_s and not too_few

            self._client.wait(listen_s + DISCOVERY_S, heard_enough)
        for subscription in self._subscriptions:
            self._node.destroy_subscription(subscription)

    def topics(self) -> dict[str, TopicSeen]:
        """Return both ends of each of the profile's topics, by its role."""
        return {role: self._seen(name, self._last.get(role)) for role, name in self._names.items()}

    def states(self) -> tuple[State, ...]:
        """Return the joint states that were collected."""
        states = []
        for received_s, content in self._states:
            message = deserialize_message(content, JointState)
            state = State(
                received_s,
                seconds(message.header.stamp),
                tuple(message.name),
                tuple(message.position),
                tuple(message.velocity),
                tuple(message.effort),
            )
            states.append(state)
        return tuple(states)

    def ticks(self) -> tuple[tuple[float, float], ...]:
        """Return when each message came on /clock, and its time."""
        return tuple(
            (received_s, seconds(deserialize_message(content, Clock).clock))
            for received_s, content in self._ticks
        )

    def _collect(self, kind: type, topic: str, heard: list[tuple[float, bytes]]) -> Any:
        def on_message(content: bytes) -> None:
            heard.append((wall.time(), content))

        return self._node.create_subscription(kind, topic, on_message, _ANY_PUBLISHER, raw=True)

    def _keep_last(self, role: str) -> Any:
        def on_message(message: Any) -> None:
            self._last[role] = message.data

        kind, quality = _SIGNALS[role]
        return self._node.create_subscription(kind, self._names[role], on_message, quality)

    def _note_stall(self) -> None:
        now_s = wall.time()
        if now_s - self._awake_s > STALL_S:
            self.stalls.append((self._awake_s, now_s))
        self._awake_s = now_s

    def _own_name(self) -> str:
        return full_name(self._node.get_namespace(), self._node.get_name())

    def _is_complete(self, manager: str) -> bool:
        """Return whether every topic has been heard, and every node that matters has a name."""
        topics = self.topics()
        if not self._states or any(role in topics and role not in self._last for role in _SIGNALS):
            return False
        if self._node.count_publishers(_CLOCK) and not self._ticks:
            return False
        ends = [end for topic in topics.values() for end in topic.publishers + topic.subscribers]
        if any(end.node.endswith(_UNKNOWN_NODE) for end in ends):
            return False
        if "command" not in topics:
            return True
        expected = {topics["command"].name.rpartition("/")[0]}
        if ListControllers is not None:
            expected.add(manager)
        return bool(topics["command"].subscribers) and expected <= set(node_names(self._node))

    def _seen(self, name: str, last: Any) -> TopicSeen:
        topic = self._node.resolve_topic_name(name)

        def others(found: list) -> tuple[Endpoint, ...]:
            return tuple(
                Endpoint(
                    full_name(end.node_namespace, end.node_name),
                    end.topic_type.rpartition("/")[2],
                    end.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL,
                )
                for end in found
                if end.node_name != self._node.get_name()
            )

        publishers = others(self._node.get_publishers_info_by_topic(topic))
        subscribers = others(self._node.get_subscriptions_info_by_topic(topic))
        return TopicSeen(topic, publishers, subscribers, last)


def _move_groups(client: ReadOnlyClient) -> dict[str, dict[str, Any]]:
    """Return the controller settings of each move_group in the arm's namespace or above it."""
    ours = full_name(client.node.get_namespace(), "")
    found = {}
    for name in set(node_names(client.node)):
        if name.endswith("/move_group") and ours.startswith(name.removesuffix("move_group")):
            found[name] = parameters_of(client, name, MOVEIT_PARAMETERS) or {}
    return found


def _middleware(node: Node) -> Middleware:
    name = rclpy.get_rmw_implementation_identifier()
    discovery_range = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE")
    limited = discovery_range in ("LOCALHOST", "OFF") or os.environ.get("ROS_LOCALHOST_ONLY") == "1"
    users = shared_memory_users(node.context.get_domain_id()) if "fastrtps" in name else ()
    return Middleware(name, limited, users)


def _installed_version(package: str) -> tuple[int, ...] | None:
    """Return a sourced ROS package's major and minor version, or None if it is not there."""
    for prefix in filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)):
        manifest = Path(prefix, "share", package, "package.xml")
        if manifest.is_file():
            found = re.search(rb"<version>(\d+)\.(\d+)", manifest.read_bytes())
            return tuple(map(int, found.groups())) if found else None
    return None
