"""The input and the output of `armtrim check`: a snapshot of the system, and the findings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from armtrim.arrays import Array

Level = Literal["ok", "skipped", "warning", "error"]


@dataclass(frozen=True)
class Finding:
    """The result of one check.

    Attributes:
        level: How serious it is. After an error, the arm should not go live.
        subject: What was checked, in one word.
        message: What was found.
        fix: What to do about it. It is empty only when the level is "ok".
    """

    level: Level
    subject: str
    message: str
    fix: str = ""


def or_ok(problems: Iterable[Finding], subject: str, message: str) -> list[Finding]:
    """Return the problems or, if there are none, one "ok" finding with this message."""
    return list(problems) or [Finding("ok", subject, message)]


def listed(names: Iterable[str]) -> str:
    """Join names with commas for a message, or return "none"."""
    return ", ".join(names) or "none"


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
    """A publisher or a subscription. It is `latched` if its durability is transient local."""

    node: str
    kind: str  # the message type, without its package
    latched: bool = False


@dataclass(frozen=True)
class TopicSeen:
    """A topic's publishers and subscribers, and what last came on it."""

    name: str
    publishers: tuple[Endpoint, ...] = ()
    subscribers: tuple[Endpoint, ...] = ()
    last: Any = None  # the `data` of its last message


@dataclass(frozen=True)
class LoadedController:
    """The lifecycle state and the plugin type of a controller, as its manager lists them."""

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
    """What was seen of a running system. None stands for a question that got no answer.

    Attributes:
        states: The joint states that came.
        topics: The command topic under "command", and the profile's `topics` under their keys.
        state_topics: Every topic that has a JointState publisher.
        source_topics: Those of them that a joint state broadcaster publishes.
        ticks: When each message on /clock came, and its time. None if nothing offers that topic.
        stalls: The start and the end of each interval in which the listener did not run.
        middleware: How this shell's ROS communicates.
        move_groups: The parameters of each of MoveIt's move_group nodes.
        manager: The controller manager's node.
        manager_settings: Its parameters.
        can_ask_manager: Whether this computer has the types of its services.
        controllers: Its controllers, by name.
        settings: The parameters of the controller that armtrim commands.
        stock_settings: The parameters of the stock controller.
        release: This computer's ROS_DISTRO.
        controllers_version: The version of its ros2_controllers.
        reads_mcap: Whether its `ros2 bag` has the MCAP plugin.
    """

    states: tuple[State, ...]
    topics: Mapping[str, TopicSeen]
    state_topics: tuple[str, ...] = ()
    source_topics: tuple[str, ...] = ()
    ticks: tuple[tuple[float, float], ...] | None = None
    stalls: tuple[tuple[float, float], ...] = ()
    middleware: Middleware | None = None
    move_groups: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    manager: str = "/controller_manager"
    manager_settings: Mapping[str, Any] | None = None
    can_ask_manager: bool = True
    controllers: Mapping[str, LoadedController] | None = None
    settings: Mapping[str, Any] | None = None
    stock_settings: Mapping[str, Any] | None = None
    release: str = ""
    controllers_version: tuple[int, ...] | None = None
    reads_mcap: bool = True


@dataclass(frozen=True, eq=False)
class Samples:
    """The arm's joint states as arrays. Times are (T,), and signals (T, n) with NaN if absent."""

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
    """Pick the arm's joints out of the states by name, even if they come in several messages.

    Each message that has the first joint gives a sample, with the latest values of the others.
    """
    latest: dict[str, tuple[float, float, float]] = {}
    received_s = []
    stamp_s = []
    rows = []
    for state in states:
        count = len(state.names)
        position, velocity, effort = (
            values if len(values) == count else (np.nan,) * count
            for values in (state.position, state.velocity, state.effort)
        )
        for index, name in enumerate(state.names):
            latest[name] = (position[index], velocity[index], effort[index])
        if joints[0] in state.names and all(name in latest for name in joints):
            received_s.append(state.received_s)
            stamp_s.append(state.stamp_s)
            rows.append([latest[name] for name in joints])
    table = np.array(rows, float).reshape(len(rows), len(joints), 3)
    return Samples(
        received_s=np.array(received_s),
        stamp_s=np.array(stamp_s),
        position=table[..., 0],
        velocity=table[..., 1],
        effort=table[..., 2],
    )
