"""Asks a running system about its nodes and controllers, and waits out its discovery."""

import time as wall
from collections.abc import Callable, Iterable
from typing import Any

from rcl_interfaces.msg import ParameterType
from rcl_interfaces.srv import GetParameters, ListParameters
from rclpy.node import Node
from rclpy.parameter import parameter_value_to_python

from armtrim.commissioning.control_system import Controller
from armtrim.commissioning.findings import LoadedController
from armtrim.logs.decoding import JOINT_STATE
from armtrim_ros.read_only_client import DISCOVERY_S, ReadOnlyClient, published

try:
    from controller_manager_msgs.srv import ListControllers
except ImportError:
    ListControllers = None

QUIET_S = 4.0  # what has not appeared once the graph has been still for this long is absent
MAX_DISCOVERY_S = 60.0
_LOOK_EVERY_S = 0.1


def full_name(namespace: str, name: str) -> str:
    """Join a namespace and a name in it."""
    return f"{namespace.rstrip('/')}/{name}"


def node_names(node: Node) -> list[str]:
    """Return the full name of every node that has been discovered."""
    return [full_name(space, name) for name, space in node.get_node_names_and_namespaces()]


def await_discovery(client: ReadOnlyClient, found: Callable[[], object]) -> None:
    """Wait until `found()` is true, or until the graph has stopped growing without it.

    The quiet time is counted in looks at the graph, so a stall of this process uses none of it.
    """
    node = client.node
    deadline = wall.monotonic() + MAX_DISCOVERY_S
    known: set[str] = set()
    quiet_s = 0.0
    while not found() and quiet_s < QUIET_S and wall.monotonic() < deadline:
        client.wait(_LOOK_EVERY_S)
        names = {name for name, _ in node.get_topic_names_and_types()}
        names.update(node_names(node))
        quiet_s = quiet_s + _LOOK_EVERY_S if names <= known else 0.0
        known |= names


def controllers_of(client: ReadOnlyClient, manager: str) -> dict[str, LoadedController] | None:
    """Return the manager's controllers by name, or None if it cannot be asked or is silent."""
    if ListControllers is None:
        return None
    answer = _ask(client, ListControllers, manager, "list_controllers")
    if answer is None:
        return None
    return {entry.name: LoadedController(entry.state, entry.type) for entry in answer.controller}


def parameters_of(
    client: ReadOnlyClient, node: str, starting: tuple[str, ...] = ("",)
) -> dict[str, Any] | None:
    """Return a node's parameters whose names start as given, or None if it does not answer."""
    # Asked for one name that it lacks, a node gives no value at all.
    listed = _ask(client, ListParameters, node, "list_parameters")
    if listed is None:
        return None
    names = [name for name in listed.result.names if name.startswith(starting)]
    names = [name for name in names if name != "robot_description"]
    answer = _ask(client, GetParameters, node, "get_parameters", names=names)
    if answer is None or len(answer.values) != len(names):
        return None
    return {
        name: parameter_value_to_python(value)
        for name, value in zip(names, answer.values, strict=True)
        if value.type != ParameterType.PARAMETER_NOT_SET
    }


def broadcast_topics(node: Node, namespace: str, controllers: Iterable[Controller]) -> list[str]:
    """Return the topics on which these controllers publish the hardware's own joint states."""
    sources = {full_name(namespace, each.name) for each in controllers if each.broadcasts_states}
    topics = []
    for topic in published(node, JOINT_STATE):
        ends = node.get_publishers_info_by_topic(topic)
        if any(full_name(end.node_namespace, end.node_name) in sources for end in ends):
            topics.append(topic)
    return topics


def _ask(client: ReadOnlyClient, kind: Any, node: str, service: str, **request: Any) -> Any:
    """Keep asking a node that is known to exist, since its services may be slow to match."""
    deadline = wall.monotonic() + DISCOVERY_S
    while True:
        answer = client.ask(kind, f"{node}/{service}", **request)
        if answer is not None or node not in node_names(client.node):
            return answer
        if wall.monotonic() > deadline:
            return None
