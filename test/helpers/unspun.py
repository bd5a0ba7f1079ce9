"""Ways to drive nodes without spinning them, so that a test chooses the order of events."""

from collections import deque
from contextlib import contextmanager
from copy import deepcopy

import rclpy
from rclpy.serialization import deserialize_message, serialize_message
from rclpy.signals import SignalHandlerOptions

from armtrim_ros.network import spare_domain


def deliver(node, topic, message):
    """Give a message to a node that is not spinning, as its executor would."""
    name = node.resolve_topic_name(topic.name)
    (subscription,) = (it for it in node.subscriptions if it.topic_name == name)
    is_packed = isinstance(message, bytes)
    subscription.callback(
        serialize_message(message) if subscription.raw and not is_packed else message
    )


def run_timers(node):
    for timer in node.timers:
        timer.callback()


def publisher_on(node, topic):
    name = node.resolve_topic_name(topic.name)
    (publisher,) = (it for it in node.publishers if it.topic_name == name)
    return publisher


def capture(node, topic):
    """Return a list that receives what the node would have published on the topic."""
    messages = []
    publisher_on(node, topic).publish = messages.append
    return messages


class Wiring:
    """Passes messages between nodes in the order in which they were published.

    Attributes:
        nodes: Those that run. One that is removed gets no more messages or timers.
        sent: The messages so far, by their topic's full name.
    """

    def __init__(self):
        self.nodes = []
        self.sent = {}
        self._queue = deque()

    def publish(self, name, message):
        message = message if isinstance(message, bytes) else deepcopy(message)
        self.sent.setdefault(name, []).append(message)
        self._queue.append((name, message))

    def settle(self):
        """Deliver messages until there are none left."""
        while self._queue:
            name, message = self._queue.popleft()
            content = message if isinstance(message, bytes) else serialize_message(message)
            for node in self.nodes:
                for subscription in list(node.subscriptions):
                    if subscription.topic_name != name:
                        continue
                    if subscription.raw:
                        subscription.callback(content)
                    else:
                        subscription.callback(deserialize_message(content, subscription.msg_type))

    def run_timers(self):
        for node in self.nodes:
            run_timers(node)
        self.settle()


@contextmanager
def wired(monkeypatch, node_classes, **parameters):
    """Yield the Wiring of new nodes. Nothing that they publish leaves this process."""
    wiring = Wiring()
    monkeypatch.setattr(
        "rclpy.publisher.Publisher.publish",
        lambda publisher, message: wiring.publish(publisher.topic_name, message),
    )
    arguments = ["--ros-args"]
    for name, value in parameters.items():
        arguments += ["-p", f"{name}:={value}"]
    with spare_domain() as domain:
        rclpy.init(args=arguments, domain_id=domain, signal_handler_options=SignalHandlerOptions.NO)
        nodes = [node_class() for node_class in node_classes]
        wiring.nodes = list(nodes)
        try:
            yield wiring
        finally:
            for node in nodes:
                node.destroy_node()
            rclpy.shutdown()
