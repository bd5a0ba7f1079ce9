"""Takes the snapshot that `armtrim check` judges. It subscribes and asks, and changes nothing."""

import os
import re
import time as wall
from pathlib import Path
from typing import Any

from rcl_interfaces.srv import GetParameters, ListParameters
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import JointState
from std_msgs.msg import Bool, Float64, String

from armtrim._check.snapshot import Endpoint, LoadedController, Snapshot, State, TopicSeen
from armtrim._logs.decoding import JOINT_STATE
from armtrim._robot.robot import Robot
from armtrim_ros._description import LATCHED
from armtrim_ros._messages import seconds
from armtrim_ros._onlooker import DISCOVERY_S, Onlooker, looking_on, published

try:
    from controller_manager_msgs.srv import ListControllers
except ImportError:
    ListControllers = None

_SETTLE_S = 0.5  # the first states queue behind discovery, and would count as late
_ANY_PUBLISHER = QoSProfile(depth=2000, reliability=ReliabilityPolicy.BEST_EFFORT)
_PARAMETER_FIELDS = (  # by ParameterType, from 1
    *(f"{kind}_value" for kind in ("bool", "integer", "double", "string")),
    *(f"{kind}_array_value" for kind in ("byte", "bool", "integer", "double", "string")),
)


def observe(robot: Robot, namespace: str, listen_s: float) -> Snapshot:
    profile, named = robot._profile, robot._profile.topics
    with looking_on("check", namespace) as onlooker:
        node = onlooker.node
        heard = _listen(onlooker, robot, listen_s)
        names = {"states": named.states, "command": profile.command and profile.command.topic}
        names |= {key: getattr(named, key) for key in ("description", "speed_scaling", "running")}
        topics = {role: _seen(node, name, heard.get(role)) for role, name in names.items() if name}
        manager = node.resolve_service_name(named.controller_manager)
        controllers, settings, stock_settings = None, None, None
        if "command" in topics:
            controllers = _controllers(onlooker, manager)
            settings = _parameters(onlooker, topics["command"].name.rpartition("/")[0])
        if stock := profile.safety and profile.safety.stock_controller:
            stock_settings = _parameters(onlooker, f"{manager.rpartition('/')[0]}/{stock}")
        return Snapshot(
            states=tuple(heard["states"]),
            topics=topics,
            state_topics=tuple(published(node, JOINT_STATE)),
            manager=manager,
            can_ask_manager=ListControllers is not None,
            controllers=controllers,
            settings=settings,
            stock_settings=stock_settings,
            release=os.environ.get("ROS_DISTRO", ""),
            controllers_version=_installed_version("joint_trajectory_controller"),
        )


def _listen(onlooker: Onlooker, robot: Robot, listen_s: float) -> dict[str, Any]:
    node, named = onlooker.node, robot._profile.topics
    states: list[tuple[float, JointState]] = []
    heard: dict[str, Any] = {}

    def on_state(message: JointState) -> None:
        states.append((wall.time(), message))  # any more work here would count as delay

    def keep_last(role: str, kind: type, quality: QoSProfile) -> None:
        if name := getattr(named, role):
            node.create_subscription(kind, name, lambda m: heard.update({role: m.data}), quality)

    subscription = node.create_subscription(JointState, named.states, on_state, _ANY_PUBLISHER)
    keep_last("description", String, LATCHED)
    keep_last("running", Bool, LATCHED)
    keep_last("speed_scaling", Float64, _ANY_PUBLISHER)
    if onlooker.wait(DISCOVERY_S, lambda: states):
        onlooker.wait(_SETTLE_S)
        states.clear()
        onlooker.wait(listen_s)
    node.destroy_subscription(subscription)
    if states and named.description:
        onlooker.wait(DISCOVERY_S, lambda: "description" in heard)
    heard["states"] = [
        State(
            at_s, seconds(m.header.stamp), *map(tuple, (m.name, m.position, m.velocity, m.effort))
        )
        for at_s, m in states
    ]
    return heard


def _seen(node: Node, name: str, last: Any) -> TopicSeen:
    topic = node.resolve_topic_name(name)

    def others(found: list) -> tuple[Endpoint, ...]:
        return tuple(
            Endpoint(
                f"{end.node_namespace.rstrip('/')}/{end.node_name}",
                end.topic_type.rpartition("/")[2],
                end.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL,
            )
            for end in found
            if end.node_name != node.get_name()
        )

    publishers = others(node.get_publishers_info_by_topic(topic))
    subscribers = others(node.get_subscriptions_info_by_topic(topic))
    return TopicSeen(topic, publishers, subscribers, None if isinstance(last, list) else last)


def _controllers(onlooker: Onlooker, manager: str) -> dict[str, LoadedController] | None:
    answer = ListControllers and onlooker.ask(ListControllers, f"{manager}/list_controllers")
    if answer is None:
        return None
    return {c.name: LoadedController(c.state, c.type) for c in answer.controller}


def _parameters(onlooker: Onlooker, node: str) -> dict[str, Any] | None:
    # Asked for one name that it lacks, a node gives no value at all.
    if (listed := onlooker.ask(ListParameters, f"{node}/list_parameters")) is None:
        return None
    names = [name for name in listed.result.names if name != "robot_description"]
    answer = onlooker.ask(GetParameters, f"{node}/get_parameters", names=names)
    if answer is None or len(answer.values) != len(names):
        return None
    return {
        name: getattr(value, _PARAMETER_FIELDS[value.type - 1])
        for name, value in zip(names, answer.values, strict=True)
        if value.type
    }


def _installed_version(package: str) -> tuple[int, ...] | None:
    for prefix in filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)):
        manifest = Path(prefix, "share", package, "package.xml")
        if manifest.is_file():
            found = re.search(rb"<version>(\d+)\.(\d+)", manifest.read_bytes())
            return tuple(map(int, found.groups())) if found else None
    return None
