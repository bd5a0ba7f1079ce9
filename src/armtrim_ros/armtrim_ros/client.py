"""Talks to a running graph as a user's program would: by topics, parameters and services."""

import contextlib
import time as wall
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.srv import SetParameters
from rclpy.node import Node
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger
from trajectory_msgs.msg import JointTrajectory

from armtrim.errors import ArmtrimError, InputError
from armtrim_ros import topics
from armtrim_ros.network import keep_to_loopback
from armtrim_ros.processes import ProcessGroup
from armtrim_ros.runtime import client_node, new_executor, spin_for

PATIENCE_S = 300.0  # only a hang takes this long: a node that dies is noticed at once
# Discovery has two sides: a server that has not yet met us drops its answer, so we ask again.
# But a slow server would then act twice, which only a parameter does not mind.
_SET_AGAIN_S = 3.0
_CALL_AGAIN_S = 20.0
_TRIGGERS = ("enable", "disable", "promote", "rollback", "train")


class NodeStatuses:
    """The latest diagnostics of each armtrim node in the namespace of `node`."""

    def __init__(self, node: Node) -> None:
        self._prefix = node.get_namespace().rstrip("/") + "/armtrim_"
        self._latest: dict[str, DiagnosticStatus] = {}

    def hear(self, message: DiagnosticArray) -> list[str]:
        """Take a message from /diagnostics, and return the short names of our nodes in it."""
        heard = {
            status.name.removeprefix(self._prefix): status
            for status in message.status
            if status.name.startswith(self._prefix)
        }
        self._latest.update(heard)
        return list(heard)

    def of(self, node: str) -> dict[str, str]:
        """Return a node's values and its `message`, by its short name. It is empty until heard."""
        status = self._latest.get(node)
        if status is None:
            return {}
        values = {pair.key: pair.value for pair in status.values}
        values["message"] = status.message
        return values

    def is_ok(self, node: str) -> bool:
        """Return whether a node that has been heard has neither a warning nor an error."""
        return self._latest[node].level == DiagnosticStatus.OK

    def forget(self, node: str) -> None:
        """Drop what is known of a node."""
        self._latest.pop(node, None)


class TrajectoryPublisher:
    """Publishes on an arm's trajectory topic, and knows whether the reference node would hear."""

    def __init__(self, node: Node) -> None:
        topic = topics.TRAJECTORY
        self._node = node
        self._publisher = node.create_publisher(topic.kind, topic.name, topic.sending(False))

    def has_listeners(self) -> bool:
        """Return whether any subscription is matched."""
        return self._publisher.get_subscription_count() > 0

    def reaches_reference(self) -> bool:
        """Return whether every subscription is matched, and the reference node's is among them."""
        topic = self._node.resolve_topic_name(topics.TRAJECTORY.name)
        names = [each.node_name for each in self._node.get_subscriptions_info_by_topic(topic)]
        all_matched = self._publisher.get_subscription_count() >= len(names)
        return all_matched and "armtrim_reference" in names

    def publish(self, trajectory: JointTrajectory) -> None:
        """Send a trajectory."""
        self._publisher.publish(trajectory)


class Client:
    """A client of a graph that this process started. It raises if one of the processes fails."""

    def __init__(self, node: Node, processes: ProcessGroup) -> None:
        self.node = node
        self.executor = new_executor([node], node.context)
        self._processes = processes
        self._statuses = NodeStatuses(node)
        self._trajectories = TrajectoryPublisher(node)
        # These are made now, so that their servers have met them before any call.
        names = [f"armtrim/{name}" for name in _TRIGGERS]
        self._services = {name: node.create_client(Trigger, name) for name in names}
        self.listen(topics.DIAGNOSTICS, self._statuses.hear, lockstep=False)

    def listen(
        self, topic: topics.Topic, callback: Callable[[Any], object], lockstep: bool
    ) -> None:
        """Subscribe to one of the graph's topics."""
        self.node.create_subscription(topic.kind, topic.name, callback, topic.receiving(lockstep))

    def wait(self, condition: Callable[[], object], what: str) -> None:
        """Spin until `condition()` is true. If it never is, the error names `what` was awaited."""
        deadline = wall.monotonic() + PATIENCE_S
        while not condition():
            self._processes.check()
            if wall.monotonic() > deadline:
                raise ArmtrimError(f"waited {PATIENCE_S:g} s for {what}")
            spin_for(self.executor, 0.02)

    def status(self, node: str) -> dict[str, str]:
        """Return a node's latest diagnostic values and its `message`, or nothing if it has none."""
        return self._statuses.of(node)

    def forget(self, nodes: Iterable[str]) -> None:
        """Drop what is known of nodes that are about to be started again."""
        for node in nodes:
            self._statuses.forget(node)

    def call(self, kind: Any, service: str, **request: Any) -> Any:
        """Call a service, and return its answer."""
        if service not in self._services:
            self._services[service] = self.node.create_client(kind, service)
        client = self._services[service]
        self.wait(client.service_is_ready, service)
        again_s = _SET_AGAIN_S if kind is SetParameters else _CALL_AGAIN_S
        calls = [client.call_async(kind.Request(**request))]
        asked_at = wall.monotonic()

        def answered() -> bool:
            nonlocal asked_at
            if wall.monotonic() > asked_at + again_s:
                asked_at = wall.monotonic()
                calls.append(client.call_async(kind.Request(**request)))
            return any(call.done() for call in calls)

        self.wait(answered, f"an answer from {service}")
        return next(call.result() for call in calls if call.done())

    def set(self, node: str, name: str, value: object) -> None:
        """Set a node's parameter, and raise an ArmtrimError if the node refuses."""
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        answer = self.call(SetParameters, f"armtrim_{node}/set_parameters", parameters=parameters)
        if not answer.results[0].successful:
            raise ArmtrimError(f"the {node} node refused {name}: {answer.results[0].reason}")

    def follow(self, trajectory: JointTrajectory) -> float:
        """Send a trajectory, and return the time at which it will start.

        Raises:
            InputError: If the reference node refuses it.
        """
        self.wait(self._trajectories.reaches_reference, "the reference node")
        before = self.status("reference").get("received")
        self._trajectories.publish(trajectory)
        self.wait(
            lambda: self.status("reference").get("received") != before,
            "the reference node to accept or refuse a trajectory",
        )
        status = self.status("reference")
        if "start_s" not in status:
            raise InputError(status["message"])
        return float(status["start_s"])

    def close(self) -> None:
        """Stop the executor."""
        self.executor.shutdown()


@contextlib.contextmanager
def connected(processes: ProcessGroup, domain: int, namespace: str = "") -> Iterator[Client]:
    """Yield a client on this host's `domain`. From then on, this process stays on loopback."""
    keep_to_loopback()
    with (
        client_node("armtrim_client", namespace, domain) as node,
        contextlib.closing(Client(node, processes)) as client,
    ):
        yield client
