"""Talks to a running graph as a user's program would: by topics, parameters and services."""

import contextlib
import math
import time as wall
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.srv import SetParameters
from rclpy.context import Context
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import Trigger
from trajectory_msgs.msg import JointTrajectory

from armtrim.errors import ArmtrimError, InputError
from armtrim_ros import topics
from armtrim_ros.network import keep_to_loopback
from armtrim_ros.processes import ProcessGroup
from armtrim_ros.runtime import new_executor, spin_for

PATIENCE_S = 300.0  # only a hang takes this long: a node that dies is noticed at once
# Discovery has two sides: a server that has not yet met us drops its answer, so we ask again.
# But a slow server would then act twice, which only a parameter does not mind.
_SET_AGAIN_S, _CALL_AGAIN_S = 3.0, 20.0
_TRIGGERS = ("enable", "disable", "promote", "rollback", "train")


class Client:
    def __init__(self, node: Node, supervisor: ProcessGroup) -> None:
        self.node, self._supervisor = node, supervisor
        self._executor = new_executor([node], node.context)
        self._statuses: dict[str, DiagnosticStatus] = {}
        names = (f"armtrim/{name}" for name in _TRIGGERS)  # made now, to be met before any call
        self._services = {name: node.create_client(Trigger, name) for name in names}
        self._trajectories = node.create_publisher(JointTrajectory, topics.TRAJECTORY.name, 1)
        self.listen(topics.DIAGNOSTICS, self._on_diagnostics, lockstep=False)

    def listen(self, topic: topics.Topic, callback: Callable[[Any], None], lockstep: bool) -> None:
        self.node.create_subscription(topic.kind, topic.name, callback, topic.receiving(lockstep))

    def wait(self, condition: Callable[[], object], what: str) -> None:
        deadline = wall.monotonic() + PATIENCE_S
        while not condition():
            self._supervisor.check()
            if wall.monotonic() > deadline:
                raise ArmtrimError(f"waited {PATIENCE_S:g} s for {what}")
            spin_for(self._executor, 0.02)

    def status(self, node: str) -> dict[str, str]:
        """A node's latest diagnostic values, and its `message`. Empty until it has sent any."""
        if (status := self._statuses.get(f"armtrim_{node}")) is None:
            return {}
        return {**{pair.key: pair.value for pair in status.values}, "message": status.message}

    def forget(self, nodes: Iterable[str]) -> None:
        """Drop what is known of nodes that are about to be started again."""
        for node in nodes:
            self._statuses.pop(f"armtrim_{node}", None)

    def call(self, kind: Any, service: str, **request: Any) -> Any:
        if service not in self._services:
            self._services[service] = self.node.create_client(kind, service)
        client, answers = self._services[service], []
        self.wait(client.service_is_ready, service)
        asked_at, again_s = -math.inf, _SET_AGAIN_S if kind is SetParameters else _CALL_AGAIN_S

        def answered() -> bool:
            nonlocal asked_at
            if wall.monotonic() > asked_at + again_s:
                asked_at = wall.monotonic()
                answers.append(client.call_async(kind.Request(**request)))
            return any(answer.done() for answer in answers)

        self.wait(answered, f"an answer from {service}")
        return next(answer for answer in answers if answer.done()).result()

    def set(self, node: str, name: str, value: object) -> None:
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        answer = self.call(SetParameters, f"armtrim_{node}/set_parameters", parameters=parameters)
        if not answer.results[0].successful:
            raise ArmtrimError(f"the {node} node refused {name}: {answer.results[0].reason}")

    def follow(self, trajectory: JointTrajectory) -> float:
        """Send a trajectory, and return the time at which it will start."""
        topic = self.node.resolve_topic_name(topics.TRAJECTORY.name)

        def heard() -> bool:
            listeners = self.node.get_subscriptions_info_by_topic(topic)
            known = any(listener.node_name == "armtrim_reference" for listener in listeners)
            return known and self._trajectories.get_subscription_count() == len(listeners)

        self.wait(heard, "the reference node")
        before = self.status("reference").get("received")
        self._trajectories.publish(trajectory)
        self.wait(lambda: self.status("reference").get("received") != before, "a verdict")
        if "start_s" not in (status := self.status("reference")):
            raise InputError(status["message"])
        return float(status["start_s"])

    def close(self) -> None:
        self._executor.shutdown()
        self.node.destroy_node()

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        for status in message.status:
            namespace, _, name = status.name.rpartition("/")
            if namespace == self.node.get_namespace().rstrip("/"):
                self._statuses[name] = status


@contextlib.contextmanager
def connected(supervisor: ProcessGroup, domain: int, namespace: str = "") -> Iterator[Client]:
    """A client on this host's `domain`. From then on, this process stays on loopback."""
    keep_to_loopback()
    context = Context()
    options = SignalHandlerOptions.NO
    rclpy.init(args=[], context=context, domain_id=domain, signal_handler_options=options)
    try:
        node = Node("armtrim_client", context=context, namespace=namespace, enable_rosout=False)
        with contextlib.closing(Client(node, supervisor)) as client:
            yield client
    finally:
        context.shutdown()
