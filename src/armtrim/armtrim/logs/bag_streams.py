"""Collects a bag's messages into arrays, by topic and by the joints that they name."""

from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from armtrim.arrays import Array, Mask, resample
from armtrim.errors import error_at
from armtrim.logs.bag_files import ZSTD, messages, unpack
from armtrim.logs.decoding import (
    CONTROLLER_STATE,
    JOINT_STATE,
    STRING,
    controller_state,
    decoded,
    is_kind,
)
from armtrim.logs.repair import MAX_ROWS, gap_s, numbered_joints, typical_step_s

OUTPUT = " output"  # after a trajectory controller's topic, this names the stream of its output
DESCRIPTION = "robot_description"
# The columns of `Group.times()`: the message's number on its topic, its stamp and its receive time.
NUMBER, STAMP, RECEIVED = range(3)
_MAX_GROUPS = 256
_MAX_BAD_STAMP_FRACTION = 0.01


@dataclass(eq=False)
class Group:
    """The messages of one topic that name the same joints, in whatever order.

    Attributes:
        names: The joints, in the order of the first message.
        named: Whether the messages name them. Otherwise they are numbered.
        frame: The `frame_id` of the first message.
        clocks: The rows of `times()`, flattened.
        values: The flattened rows of each field, such as "position".
    """

    names: tuple[str, ...]
    named: bool
    frame: str
    clocks: array = field(default_factory=lambda: array("d"))
    values: dict[str, array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.clocks) // 3

    def times(self) -> Array:
        """Return the number, the stamp and the receive time of each message, (T, 3)."""
        return np.frombuffer(self.clocks).reshape(-1, 3)

    def take(self, name: str, joints: list[str]) -> Array:
        """Remove a field and return it as (T, joints), with NaN where messages left it empty."""
        if name not in self.values:
            return np.broadcast_to(np.nan, (len(self), len(joints)))
        values = np.frombuffer(self.values.pop(name)).reshape(len(self), -1)
        return values[:, [self.names.index(joint) for joint in joints]]


@dataclass(eq=False)
class Stream:
    """The messages of one topic.

    Attributes:
        groups: The usable messages, by the set of joints that they name.
        count: How many messages there were, usable or not.
        lost: Why a message could not be used, by its number.
    """

    groups: dict[frozenset[str], Group] = field(default_factory=dict)
    count: int = 0
    lost: dict[int, str] = field(default_factory=dict)

    @property
    def joints(self) -> set[str]:
        """Every joint that any of the messages names."""
        return {name for names in self.groups for name in names}

    def add(self, message: Any, received_ns: int, fields: tuple[str, ...]) -> None:
        """Append some fields of a JointState, which is message number `count` of the topic."""
        width = len(message.name) or len(message.position)
        named = any(message.name)
        names = tuple(message.name) if named else numbered_joints(width)
        key = frozenset(names)
        if not width or len(key) < width:
            self.lost[self.count] = "its joint names are missing or repeat"
            return
        group = self.groups.get(key)
        if group is None:
            if len(self.groups) >= _MAX_GROUPS:
                self.lost[self.count] = f"the topic has over {_MAX_GROUPS} sets of joint names"
                return
            group = Group(names, named, message.header.frame_id)
            self.groups[key] = group
        in_order = names == group.names
        order = slice(None) if in_order else [names.index(joint) for joint in group.names]
        for name in fields:
            values = getattr(message, name)
            if len(values) == width:
                if name not in group.values:
                    group.values[name] = array("d", [np.nan]) * (width * len(group))
                group.values[name].extend(values[order].tolist())
            elif name in group.values:
                group.values[name].extend([np.nan] * width)
        stamp = message.header.stamp
        group.clocks.extend((self.count, stamp.sec + stamp.nanosec / 1e9, received_ns / 1e9))


@dataclass(eq=False)
class Bag:
    """What was collected from a bag.

    Attributes:
        path: The bag's folder or file.
        streams: The messages of each topic that was wanted.
        kinds: The message type of every topic.
        descriptions: The last URDF on each `robot_description` topic.
        warnings: What is wrong with the bag, in sentences for the user.
    """

    path: Path
    streams: dict[str, Stream] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def streams_of(self, kind: str) -> dict[str, Stream]:
        """Return the streams of the topics that have one message type."""
        return {
            topic: stream
            for topic, stream in self.streams.items()
            if is_kind(self.kinds.get(topic, ""), kind)
        }


def collect(path: Path, fields_of: Callable[[str, str], tuple[str, ...]]) -> Bag:
    """Read a bag in one pass.

    A trajectory controller's state gives two streams: its reference under the topic's name, and
    its output under that name plus `OUTPUT`.

    Args:
        path: The bag's folder or one of its files.
        fields_of: From a topic's name and type, gives the JointState fields to keep. A topic for
            which it gives none is not decoded.
    """
    bag = Bag(path)
    fields_of = cache(fields_of)
    for (topic, kind, encoding), received_ns, content in messages(path, bag.warnings):
        bag.kinds[topic] = kind
        if topic.endswith(DESCRIPTION) and is_kind(kind, STRING):
            try:
                bag.descriptions[topic] = decoded(_unpacked(content), encoding, STRING).data
            except Exception:  # the generated decoders raise whatever bad bytes lead them to
                bag.warnings.append(f"A message on {topic} is not a valid String, and was ignored.")
        fields = fields_of(topic, kind)
        if not fields:
            continue
        if topic not in bag.streams:
            bag.streams[topic] = Stream()
        stream = bag.streams[topic]
        stream.count += 1
        if stream.count > MAX_ROWS:
            raise error_at(path, None, f"{topic} has more than the limit of {MAX_ROWS} messages")
        try:
            message, output = _decode(_unpacked(content), encoding, kind)
        except Exception:  # the generated decoders raise whatever bad bytes lead them to
            stream.lost[stream.count] = f"it is not a valid {kind.rpartition('/')[2]}"
            continue
        if output:
            outputs = bag.streams.setdefault(topic + OUTPUT, Stream())
            outputs.count += 1
            outputs.add(output, received_ns, ("position", "effort"))
        # An idle controller publishes what it would send, and that did not move the arm.
        if message.header.frame_id != "idle" or "/armtrim/" not in f"/{topic}":
            stream.add(message, received_ns, fields)
    return bag


def _unpacked(content: bytes) -> bytes:
    """Undo the compression of a single message, if it has any."""
    return unpack(b"zstd", content) if content.startswith(ZSTD) else content


def _decode(content: bytes, encoding: str, kind: str) -> tuple[Any, Any | None]:
    """Return a joint state and None, or a trajectory controller's reference and output."""
    if is_kind(kind, CONTROLLER_STATE):
        return controller_state(content, encoding)
    return decoded(content, encoding, JOINT_STATE), None


def stamp_fault(stamps: Array) -> str | None:
    """Return what makes these stamps unusable, to follow the words "The stamps", or else None."""
    steps = np.diff(stamps)
    if np.mean(stamps == 0) > _MAX_BAD_STAMP_FRACTION and np.sum(stamps == 0) > 1:
        return "are zero"
    if np.sum(steps == 0) > _MAX_BAD_STAMP_FRACTION * len(steps):
        return "repeat"
    if np.sum(steps < 0) > _MAX_BAD_STAMP_FRACTION * len(steps):
        return "run backwards"
    return None


@dataclass(frozen=True, eq=False)
class Timeline:
    """The times of a recording's rows, onto which other messages are interpolated.

    Attributes:
        times: The number, the stamp and the receive time of each row's message, (T, 3).
        clock: The column that serves as the recording's time: `STAMP` or `RECEIVED`.
    """

    times: Array
    clock: int

    def __len__(self) -> int:
        return len(self.times)

    def interpolate(
        self, groups: Iterable[Group], name: str, joints: list[str]
    ) -> tuple[Array, Mask]:
        """Take a field out of other messages, and interpolate it at the rows' times.

        Returns:
            The values, (T, joints), with NaN for a joint that no group has, and which rows have
            a message near them, (T,).
        """
        values = np.full((len(self), len(joints)), np.nan)
        covered = np.zeros(len(self), bool)
        for group in sorted(groups, key=len):  # the group with the most messages has the last word
            present = [joint for joint in joints if joint in group.names]
            if name not in group.values or not present:
                continue
            times = group.times()
            restarts = (np.diff(self.times[:, self.clock]) < 0).any()
            clock = RECEIVED if restarts or stamp_fault(times[:, STAMP]) else self.clock
            order = np.argsort(times[:, clock], kind="stable")
            row_time = self.times[:, clock]
            message_time = times[order, clock]
            taken = group.take(name, present)
            for index, joint in enumerate(present):
                column = resample(row_time, message_time, taken[order, index, None])
                values[:, joints.index(joint)] = column[:, 0]
            covered |= _has_message_near(row_time, message_time)
        return values, covered


def _has_message_near(row_time: Array, message_time: Array) -> Mask:
    """Return which rows lie within half a gap of one of the sorted message times."""
    after = np.searchsorted(message_time, row_time).clip(max=len(message_time) - 1)
    before = (after - 1).clip(0)
    to_next = np.abs(message_time[after] - row_time)
    to_previous = np.abs(message_time[before] - row_time)
    return np.minimum(to_next, to_previous) < gap_s(typical_step_s(message_time)) / 2
