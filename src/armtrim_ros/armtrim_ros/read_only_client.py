"""A node that only listens and asks, on the network that the user's environment names."""

import contextlib
import time as wall
from collections.abc import Callable, Iterator
from typing import Any

from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from armtrim_ros.runtime import client_node, hidden_name

DISCOVERY_S = 8.0
_ASK_AGAIN_S = 1.0


class ReadOnlyClient:
    """A node and its executor, for a command that inspects a running system."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.executor = SingleThreadedExecutor(context=node.context)
        self.executor.add_node(node)

    def wait(self, most_s: float, until: Callable[[], object] = lambda: False) -> bool:
        """Spin until `until()` is true or `most_s` has passed, and return whether it came true."""
        deadline = wall.monotonic() + most_s
        while not until():
            if wall.monotonic() > deadline:
                return False
            self.executor.spin_once(0.02)
        return True

    def ask(self, kind: Any, service: str, **request: Any) -> Any:
        """Return a service's answer, or None if none comes.

        It may ask more than once, so it is only for services that change nothing.
        """
        client = self.node.create_client(kind, service)
        if not self.wait(_ASK_AGAIN_S, client.service_is_ready):
            return None
        calls = []
        # Discovery has two sides: a server that has not yet met us drops its answer.
        for _ in range(round(DISCOVERY_S / _ASK_AGAIN_S)):
            calls.append(client.call_async(kind.Request(**request)))
            if self.wait(_ASK_AGAIN_S, lambda: any(call.done() for call in calls)):
                return next(call.result() for call in calls if call.done())
        return None

    def close(self) -> None:
        """Stop the executor."""
        self.executor.shutdown()


@contextlib.contextmanager
def read_only_client(purpose: str, namespace: str) -> Iterator[ReadOnlyClient]:
    """Yield a client in `namespace`, whose hidden node is named after its `purpose`."""
    with (
        client_node(hidden_name(purpose), namespace) as node,
        contextlib.closing(ReadOnlyClient(node)) as client,
    ):
        yield client


def published(node: Node, kind: str) -> list[str]:
    """Return the topics of a type, such as sensor_msgs/msg/JointState, that have a publisher."""
    topics = node.get_topic_names_and_types()
    return [name for name, kinds in topics if kind in kinds and node.count_publishers(name)]
