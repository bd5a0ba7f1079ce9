"""How a process runs its nodes: its ROS context, its executor, its cores and its priority."""

import contextlib
import os
from collections.abc import Awaitable, Iterable, Iterator
from inspect import iscoroutine
from pathlib import Path
from typing import Any

import rclpy
from rclpy.context import Context
from rclpy.exceptions import InvalidNamespaceException
from rclpy.executors import Executor, SingleThreadedExecutor
from rclpy.node import Node
from rclpy.service import Service
from rclpy.signals import SignalHandlerOptions
from rclpy.task import Future

from armtrim.errors import InputError
from armtrim_ros.parameters import parse_cpus

try:
    from rclpy.experimental import EventsExecutor as _Executor
except ImportError:  # Humble
    _Executor = SingleThreadedExecutor


def hidden_name(purpose: str) -> str:
    """Return a node name that is this process's own, and that `ros2 node list` does not show."""
    return f"_armtrim_{purpose}_{os.getpid()}"


def quiet_node(name: str, context: Context, namespace: str = "") -> Node:
    """Return a node that has no log topic or parameter services, and ignores the command line."""
    try:
        return Node(
            name,
            context=context,
            namespace="/" + namespace.strip("/"),
            use_global_arguments=False,
            enable_rosout=False,
            start_parameter_services=False,
        )
    except InvalidNamespaceException:
        raise InputError(f"namespace '{namespace}' is not a valid ROS name") from None


@contextlib.contextmanager
def client_node(name: str, namespace: str, domain: int | None = None) -> Iterator[Node]:
    """Yield a quiet node in a ROS context of its own, which leaves signals to the caller.

    Without a `domain`, it joins the one that the environment names.
    """
    context = Context()
    rclpy.init(
        args=[], context=context, domain_id=domain, signal_handler_options=SignalHandlerOptions.NO
    )
    with contextlib.ExitStack() as stack:
        stack.callback(context.shutdown)
        node = quiet_node(name, context, namespace)
        stack.callback(node.destroy_node)
        yield node


def new_executor(nodes: Iterable[Node], context: Context | None = None) -> Executor:
    """Return the cheapest executor that this rclpy has. At 500 Hz it is most of a node's work."""
    executor = _Executor(context=context)
    for node in nodes:
        executor.add_node(node)
    return executor


def spin_for(executor: Executor, duration_s: float) -> None:
    """Run an executor's callbacks for this long."""
    executor.spin_until_future_complete(Future(executor=executor), duration_s)


def allow_waiting(node: Node, service: Service) -> None:
    """Let a service's callback be a coroutine.

    The events executor of some Jazzy releases does not await one. It takes the coroutine for the
    response, and the process dies of a TypeError.
    """
    send = service.send_response

    async def send_later(response: Awaitable, header: Any) -> None:
        send(await response, header)

    def send_response(response: Any, header: Any) -> None:
        if iscoroutine(response):
            node.executor.create_task(send_later, response, header)
        else:
            send(response, header)

    service.send_response = send_response


def set_realtime(cpus: str, priority: int) -> list[str]:
    """Pin every thread of this process, DDS's too, to `cpus` and give it a real-time priority.

    An empty `cpus` and a priority of 0 change nothing.

    Returns:
        A sentence for each of the two that the system did not allow.
    """
    if not 0 <= priority <= 99:
        raise InputError(f"priority {priority} should be 0 (normal) or 1 to 99 (real time)")
    chosen = parse_cpus(cpus)
    threads = [int(task.name) for task in Path("/proc/self/task").iterdir()]
    refusals = []
    if chosen:
        try:
            for thread in threads:
                os.sched_setaffinity(thread, chosen)
        except OSError:
            allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))))
            refusals.append(f"cannot run on cpus {cpus}: this process may use only {allowed}")
    if priority:
        try:
            for thread in threads:
                os.sched_setscheduler(thread, os.SCHED_FIFO, os.sched_param(priority))
        except PermissionError:
            refusals.append(
                f"real-time priority {priority} is not permitted, so it runs at normal priority: "
                "raise rtprio in /etc/security/limits.conf, or give the container CAP_SYS_NICE"
            )
    return refusals


def yield_to_everything() -> None:
    """From now on, run this thread only on a core that nothing else wants."""
    with contextlib.suppress(OSError):  # some sandboxes have only the one policy
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
