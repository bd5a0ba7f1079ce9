"""The cheapest executor that this rclpy has. At 500 Hz its overhead is most of a node's work."""

from collections.abc import Iterable

from rclpy.context import Context
from rclpy.executors import Executor, SingleThreadedExecutor
from rclpy.node import Node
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


def spin_for(executor: Executor, duration_s: float) -> None:
    executor.spin_until_future_complete(Future(executor=executor), duration_s)
