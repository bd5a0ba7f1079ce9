"""Collects a bag's JointState messages into arrays, by topic and by the joints that they name."""

from array import array
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import located
from armtrim._logs.bags import messages
from armtrim._logs.containers import ZSTD, unpack
from armtrim._logs.decoding import (
    CONTROLLER_STATE,
    STRING,
    controller_state,
    decoded,
    is_kind,
    joint_state,
)
from armtrim._logs.recording import MAX_ROWS

OUTPUT = " output"
DESCRIPTION = "robot_description"
_MAX_GROUPS = 256


@dataclass(eq=False)
class Group:
    """The messages of one topic that name the same joints, in whatever order."""

    names: tuple[str, ...]
    named: bool
    frame: str
    clocks: array = field(default_factory=lambda: array("d"))  # number, stamp, receive time
    values: dict[str, array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.clocks) // 3

    def times(self) -> Array:
        return np.frombuffer(self.clocks).reshape(-1, 3)

    def take(self, name: str, joints: list[str]) -> Array:
        """Moves a field out, as (T, joints); NaN where the messages left it empty."""
        if name not in self.values:
            return np.broadcast_to(np.nan, (len(self), len(joints)))
        values = np.frombuffer(self.values.pop(name)).reshape(len(self), -1)
        return values[:, [self.names.index(joint) for joint in joints]]


@dataclass(eq=False)
class Stream:
    groups: dict[frozenset[str], Group] = field(default_factory=dict)
    count: int = 0
    lost: dict[int, str] = field(default_factory=dict)

    def add(self, message: Any, received_ns: int, fields: tuple[str, ...]) -> None:
        width = len(message.name) or len(message.position)
        named = any(message.name)
        names = tuple(message.name) if named else tuple(f"joint_{k + 1}" for k in range(width))
        key = frozenset(names)
        if not width or len(key) < width:
            self.lost[self.count] = "its joint names are missing or repeat"
            return
        if (group := self.groups.get(key)) is None:
            if len(self.groups) >= _MAX_GROUPS:
                self.lost[self.count] = f"the topic has over {_MAX_GROUPS} sets of joint names"
                return
            group = self.groups[key] = Group(names, named, message.header.frame_id)
        order = slice(None) if names == group.names else [names.index(k) for k in group.names]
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


def collect(
    path: Path, fields_of: Callable[[str, str], tuple[str, ...]], warnings: list[str]
) -> tuple[dict[str, Stream], dict[str, str], dict[str, str]]:
    """Read a bag's streams, each topic's type, and the last URDF on each `robot_description`.

    The streams are of the topics for whose name and type `fields_of` names any field.
    A trajectory controller's state gives its reference, and its output as the topic plus `OUTPUT`.
    """
    streams: dict[str, Stream] = {}
    kinds: dict[str, str] = {}
    descriptions: dict[str, str] = {}
    fields_of = cache(fields_of)
    for (topic, kind, encoding), received_ns, content in messages(path, warnings):
        kinds[topic] = kind
        if topic.endswith(DESCRIPTION) and is_kind(kind, STRING):
            try:
                descriptions[topic] = decoded(_unpacked(content), encoding, STRING).data
            except Exception:  # the generated decoders raise whatever bad bytes lead them to
                warnings.append(f"A message on {topic} is not a valid String, and was ignored.")
        if not (fields := fields_of(topic, kind)):
            continue
        if (stream := streams.get(topic)) is None:
            stream = streams[topic] = Stream()
        stream.count += 1
        if stream.count > MAX_ROWS:
            raise located(path, None, f"{topic} has more than the limit of {MAX_ROWS} messages")
        try:
            plain = _unpacked(content)
            if is_kind(kind, CONTROLLER_STATE):
                message, output = controller_state(plain, encoding)
            else:
                message, output = joint_state(plain, encoding), None
        except Exception:  # the generated decoders raise whatever bad bytes lead them to
            stream.lost[stream.count] = f"it is not a valid {kind.rpartition('/')[2]}"
            continue
        if output:
            outputs = streams.setdefault(topic + OUTPUT, Stream())
            outputs.count += 1
            outputs.add(output, received_ns, ("position", "effort"))
        # An idle controller publishes what it would send, and that did not move the arm.
        if message.header.frame_id != "idle" or "/armtrim/" not in f"/{topic}":
            stream.add(message, received_ns, fields)
    return streams, kinds, descriptions


def _unpacked(content: bytes) -> bytes:
    return unpack(b"zstd", content) if content.startswith(ZSTD) else content


def describe(kinds: dict[str, str]) -> str:
    counts = Counter(kinds.values())
    listed = (f"{topic} ({kind})" for topic, kind in kinds.items())
    return ", ".join(listed if len(kinds) <= 8 else counts)
