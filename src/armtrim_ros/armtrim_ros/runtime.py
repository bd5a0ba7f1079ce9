"""The cheapest executor that this rclpy has. At 500 Hz its overhead is most of a node's work."""

import contextlib
import os
import re
from collections.abc import Awaitable, Iterable
from inspect import iscoroutine
from typing import Any

from rclpy.context import Context
from rclpy.executors import Executor, SingleThreadedExecutor
from rclpy.node import Node
from rclpy.service import Service
from rclpy.task import Future

from armtrim.errors import InputError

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


# MERGED: Where and how urgently a process runs.


def parse_cpus(text: str) -> set[int]:
    """As taskset takes them: 2,3 or 2-3."""
    if not re.fullmatch(r"(\d{1,4}(-\d{1,4})?(,|$))*", text, re.ASCII):
        raise InputError(f"cpus '{text}' should be a list such as 2,3 or 2-3")
    spans = [[int(end) for end in part.split("-")] for part in text.split(",") if part]
    return {cpu for span in spans for cpu in range(span[0], span[-1] + 1)}


def set_realtime(cpus: str, priority: int) -> list[str]:
    """Pin this process and raise its priority, DDS's threads too. Returns what was not allowed."""
    if not 0 <= priority <= 99:
        raise InputError(f"priority {priority} should be 0 (normal) or 1 to 99 (real time)")
    threads, refusals = [int(name) for name in os.listdir("/proc/self/task")], []  # noqa: PTH208
    try:
        for thread in threads if (chosen := parse_cpus(cpus)) else []:
            os.sched_setaffinity(thread, chosen)
    except OSError:
        allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        refusals.append(f"cannot run on cpus {cpus}: this process may use only {allowed}")
    try:
        for thread in threads if priority else []:
            os.sched_setscheduler(thread, os.SCHED_FIFO, os.sched_param(priority))
    except PermissionError:
        refusals.append(
            f"real-time priority {priority} is not permitted, so it runs at normal priority: raise "
            "rtprio in /etc/security/limits.conf, or give the container CAP_SYS_NICE"
        )
    return refusals


def yield_to_everything() -> None:
    """From now on, this thread runs only on a core that nothing else wants."""
    with contextlib.suppress(OSError):  # some sandboxes have only the one policy
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
