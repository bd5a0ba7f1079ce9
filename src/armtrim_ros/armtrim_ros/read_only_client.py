"""A node that only listens and asks, on the network that the user's environment names."""

import contextlib
import os
import time as wall
from collections.abc import Callable, Iterator
from typing import Any

import rclpy
from rclpy.context import Context
from rclpy.exceptions import InvalidNamespaceException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from armtrim.errors import InputError

DISCOVERY_S = 8.0
_ASK_AGAIN_S = 1.0


def quiet_node(purpose: str, context: Context, namespace: str = "") -> Node:
    return Node(
        f"_armtrim_{purpose}_{os.getpid()}",  # the underscore hides it from `ros2 node list`
        context=context,
        namespace=namespace,
        use_global_arguments=False,
        enable_rosout=False,
        start_parameter_services=False,
    )


def published(node: Node, kind: str) -> list[str]:
    """The topics of a type, such as sensor_msgs/msg/JointState, that someone offers."""
    topics = node.get_topic_names_and_types()
    return [name for name, kinds in topics if kind in kinds and node.count_publishers(name)]


class ReadOnlyClient:
    def __init__(self, node: Node, executor: SingleThreadedExecutor) -> None:
        self.node, self._executor = node, executor

    def wait(self, most_s: float, until: Callable[[], object] = lambda: False) -> bool:
        deadline = wall.monotonic() + most_s
        while not until():
            if wall.monotonic() > deadline:
                return False
            self._executor.spin_once(0.02)
        return True

    def ask(self, kind: Any, service: str, **request: Any) -> Any:
        """The answer, or None. Only for services that change nothing: it may ask again."""
        client, answers = self.node.create_client(kind, service), []
        if self.wait(_ASK_AGAIN_S, client.service_is_ready):
            # Discovery has two sides: a server that has not yet met us drops its answer.
            for _ in range(round(DISCOVERY_S / _ASK_AGAIN_S)):
                answers.append(client.call_async(kind.Request(**request)))
                if self.wait(_ASK_AGAIN_S, lambda: any(answer.done() for answer in answers)):
                    break
        return next((answer.result() for answer in answers if answer.done()), None)


@contextlib.contextmanager
def read_only_client(purpose: str, namespace: str) -> Iterator[ReadOnlyClient]:
    context = Context()
    rclpy.init(args=[], context=context, signal_handler_options=SignalHandlerOptions.NO)
    with contextlib.ExitStack() as stack:
        stack.callback(context.shutdown)
        try:
            node = quiet_node(purpose, context, "/" + namespace.strip("/"))
        except InvalidNamespaceException:
            raise InputError(f"namespace '{namespace}' is not a valid ROS name") from None
        stack.callback(node.destroy_node)
        executor = SingleThreadedExecutor(context=context)
        stack.callback(executor.shutdown)
        executor.add_node(node)
        yield ReadOnlyClient(node, executor)
