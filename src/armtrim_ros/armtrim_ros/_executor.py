"""The cheapest executor that this rclpy has. At 500 Hz its overhead is most of a node's work."""

from collections.abc import Awaitable, Iterable
from inspect import iscoroutine
from typing import Any

from rclpy.context import Context
from rclpy.executors import Executor, SingleThreadedExecutor
from rclpy.node import Node
from rclpy.service import Service
from rclpy.task import Future

try:
    from rclpy.experimental import EventsExecutor as _Executor
except ImportError:  # Humble
    _Executor = SingleThreadedExecutor


def new_executor(nodes: Iterable[Node], context: Context | None = None) -> Executor:
    executor = _Executor(context=context)
    for node in nodes:
        executor.add_node(node)
    return executor


def allow_waiting(node: Node, service: Service) -> None:
    """Let a service's callback be a coroutine. The events executor of some Jazzy releases does
    not await one: it takes it for the response, and the process dies of a TypeError."""
    send = service.send_response

    async def send_later(response: Awaitable, header: Any) -> None:
        send(await response, header)

    def send_response(response: Any, header: Any) -> None:
        if iscoroutine(response):
            node.executor.create_task(send_later, response, header)
        else:
            send(response, header)

    service.send_response = send_response


def spin_for(executor: Executor, duration_s: float) -> None:
    executor.spin_until_future_complete(Future(executor=executor), duration_s)
