"""Reads the running system for `armtrim init`. It subscribes and asks, and changes nothing."""

from dataclasses import replace

from std_msgs.msg import String

from armtrim.commissioning.control_system import Controller, ControlSystem, number_in
from armtrim.errors import ArmtrimError
from armtrim_ros.read_only_client import DISCOVERY_S, ReadOnlyClient, read_only_client
from armtrim_ros.tools.inquiry import (
    ListControllers,
    await_discovery,
    broadcast_topics,
    controllers_of,
    full_name,
    node_names,
    parameters_of,
)
from armtrim_ros.topics import LATCHED

_MANAGER = "controller_manager"


def survey(namespace: str) -> tuple[ControlSystem, str | None]:
    """Return the namespace's ros2_control system, and its robot_description if one came.

    Raises:
        ArmtrimError: If the controller manager or one of its controllers does not answer.
    """
    if ListControllers is None:
        raise ArmtrimError("--running needs controller_manager_msgs: source the robot's ROS")
    with read_only_client("init", namespace) as client:
        node = client.node
        full_namespace = node.get_namespace()
        manager = full_name(full_namespace, _MANAGER)
        descriptions: list[String] = []
        node.create_subscription(String, "robot_description", descriptions.append, LATCHED)
        client.wait(DISCOVERY_S, lambda: manager in node_names(node))
        controllers = _controllers(client, full_namespace)
        settings = parameters_of(client, manager, ("update_rate",)) or {}
        active = [controller for controller in controllers if controller.active]
        await_discovery(
            client, lambda: descriptions and broadcast_topics(node, full_namespace, active)
        )
        topics = broadcast_topics(node, full_namespace, active)
    system = ControlSystem(
        controllers=tuple(controllers),
        rate_hz=number_in(settings, "update_rate"),
        namespace=full_namespace.strip("/"),
        state_topics=tuple(topic.removeprefix(full_name(full_namespace, "")) for topic in topics),
    )
    return system, descriptions[-1].data if descriptions else None


def _controllers(client: ReadOnlyClient, full_namespace: str) -> list[Controller]:
    manager = full_name(full_namespace, _MANAGER)
    loaded = controllers_of(client, manager)
    if loaded is None:
        others = [name for name in node_names(client.node) if name.endswith(f"/{_MANAGER}")]
        others = [name for name in others if name != manager]
        fix = "start the driver, and use its ROS_DOMAIN_ID and RMW_IMPLEMENTATION"
        if others:
            fix = f"give --namespace, since there is {', '.join(others)}"
        raise ArmtrimError(f"{manager} does not answer: {fix}")
    controllers = []
    for name, entry in loaded.items():
        controller = Controller(name, entry.kind, active=entry.state == "active")
        if controller.streams or controller.forwards:
            settings = parameters_of(client, full_name(full_namespace, name))
            if settings is None:
                raise ArmtrimError(f"{name} is loaded, but gave no parameters: try again")
            controller = replace(controller, settings=settings)
        controllers.append(controller)
    return controllers
