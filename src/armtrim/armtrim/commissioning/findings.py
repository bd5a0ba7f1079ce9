"""One thing that the check looked at."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from armtrim.arrays import Array

Level = Literal["ok", "skipped", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    level: Level  # an error: do not go live
    subject: str
    message: str
    fix: str = ""  # empty only when the level is ok


def or_ok(problems: Iterable[Finding], subject: str, message: str) -> list[Finding]:
    return list(problems) or [Finding("ok", subject, message)]


def listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"


# MERGED: What was seen of a running system, as plain values.


@dataclass(frozen=True)
class State:
    """One JointState message."""

    received_s: float  # by this computer's clock
    stamp_s: float
    names: tuple[str, ...]
    position: tuple[float, ...]
    velocity: tuple[float, ...]
    effort: tuple[float, ...]


@dataclass(frozen=True)
class Endpoint:
    node: str
    kind: str  # the message type, without its package
    latched: bool = False


@dataclass(frozen=True)
class TopicSeen:
    name: str
    publishers: tuple[Endpoint, ...] = ()
    subscribers: tuple[Endpoint, ...] = ()
    last: Any = None  # the `data` of its last message


@dataclass(frozen=True)
class LoadedController:
    state: str
    kind: str


@dataclass(frozen=True)
class Middleware:
    """How this shell's ROS communicates.

    Attributes:
        name: The RMW implementation, such as `rmw_fastrtps_cpp`.
        limits_discovery: Whether the environment asks that discovery stay on this host.
        shared_memory_users: The other processes on this host and domain that listen on Fast DDS's
            shared memory.
    """

    name: str
    limits_discovery: bool = False
    shared_memory_users: tuple[str, ...] = ()


@dataclass(frozen=True)
class Snapshot:
    """None stands for a question that got no answer."""

    states: tuple[State, ...]
    topics: Mapping[str, TopicSeen]  # "command", and those of the profile's `topics`, by key
    state_topics: tuple[str, ...] = ()  # every topic that has a JointState publisher
    source_topics: tuple[str, ...] = ()  # those of them that a joint state broadcaster publishes
    # Each message on /clock: when it came, and its time. None if nothing offers that topic.
    ticks: tuple[tuple[float, float], ...] | None = None
    stalls: tuple[tuple[float, float], ...] = ()  # from when to when the listener did not run
    middleware: Middleware | None = None
    move_groups: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # their parameters
    manager: str = "/controller_manager"
    manager_settings: Mapping[str, Any] | None = None
    can_ask_manager: bool = True
    controllers: Mapping[str, LoadedController] | None = None
    settings: Mapping[str, Any] | None = None  # the parameters of the controller that we command
    stock_settings: Mapping[str, Any] | None = None
    release: str = ""  # this computer's ROS_DISTRO
    controllers_version: tuple[int, ...] | None = None  # of its ros2_controllers
    reads_mcap: bool = True  # whether its `ros2 bag` has the MCAP plugin


@dataclass(frozen=True, eq=False)
class Samples:
    """The arm's part of the states. Times are (T,); the rest (T, n), and NaN where not given."""

    received_s: Array
    stamp_s: Array
    position: Array
    velocity: Array
    effort: Array


def stalled_s(seen: Snapshot, start_s: Array, end_s: Array) -> Array:
    """Return how much of each interval the listener itself spent stalled."""
    total_s = np.zeros_like(start_s)
    for stall_start_s, stall_end_s in seen.stalls:
        overlap_s = np.minimum(end_s, stall_end_s) - np.maximum(start_s, stall_start_s)
        total_s += overlap_s.clip(min=0)
    return total_s


def samples_of(states: Sequence[State], joints: Sequence[str]) -> Samples:
    """By name, and across messages: a sample is due whenever the first joint is reported."""
    latest: dict[str, list[float]] = {}
    times, rows = [], []
    for state in states:
        count = len(state.names)
        fields = (state.position, state.velocity, state.effort)
        columns = [values if len(values) == count else (np.nan,) * count for values in fields]
        latest.update({name: values for name, *values in zip(state.names, *columns, strict=True)})
        if joints[0] in state.names and all(name in latest for name in joints):
            times.append((state.received_s, state.stamp_s))
            rows.append([latest[name] for name in joints])
    table = np.array(rows, float).reshape(len(rows), len(joints), 3)
    return Samples(*np.array(times).reshape(-1, 2).T, *np.moveaxis(table, 2, 0))
