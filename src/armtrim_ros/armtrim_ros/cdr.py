"""Reads a serialised JointState in place. rclpy's conversion costs as much as a control step."""

import re
import struct
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from builtin_interfaces.msg import Duration, Time
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import JointState
from trajectory_msgs.msg import JointTrajectory

from armtrim.arrays import Array
from armtrim.control.feedforward import ModelWindow
from armtrim.errors import InputError, suggestion
from armtrim.signals import Motion

HEADER = 4  # the encapsulation; alignment counts from its end
LITTLE_ENDIAN_CDR = b"\x00\x01"
_STAMP, _COUNT = struct.Struct("<iI"), struct.Struct("<I")


def seconds(stamp: Time | Duration) -> float:
    return stamp.sec + stamp.nanosec / _NANO


def stamp_at(time: float, kind: type = Time) -> Time:
    whole = int(time)
    carry, nanosec = divmod(round((time - whole) * _NANO), _NANO)
    return kind(sec=whole + carry, nanosec=nanosec)


def doubles(values: Array) -> array:
    """The one type that a message takes without looking at each element."""
    return array("d", values.tolist())


class NameOrder:
    """Finds `names` in a message's own order, among whatever else it holds."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._last: list[str] = self.names
        self._index = np.arange(len(names))

    def index(self, found: list[str]) -> np.ndarray:
        if found != self._last:
            for name in self.names:
                if found.count(name) > 1:
                    raise InputError(f"names '{name}' twice")
                if name not in found:
                    others = [other for other in found if other not in self.names]
                    hint = suggestion(name, others).replace("valid:", "other names:")
                    raise InputError(f"lacks '{name}'; {hint:.300}")
            self._last, self._index = found, np.array([found.index(name) for name in self.names])
        return self._index

    def all_in(self, found: list[str]) -> bool:
        return found == self._last or all(name in found for name in self.names)

    def read(self, message: JointState, field: str) -> Array:
        """NaN where the message leaves the field out."""
        index, values = self.index(message.name), getattr(message, field)
        if len(values) != len(message.name):
            return np.full(len(index), np.nan)
        return np.frombuffer(values)[index]

    def write(self, stamp: Time, frame: str = "", /, **fields: Array) -> JointState:
        message = JointState(name=self.names)
        message.header.stamp, message.header.frame_id = stamp, frame
        for field, values in fields.items():
            setattr(message, field, doubles(values))
        return message


def read_times(message: JointTrajectory) -> Array:
    return seconds(message.header.stamp) + read_offsets(message)


def read_field(message: JointTrajectory, joints: NameOrder, field: str) -> Array:
    """(T, n)."""
    index, width = joints.index(message.joint_names), len(message.joint_names)
    rows = [getattr(point, field) for point in message.points]
    for number, row in enumerate(rows):
        if len(row) != width:
            raise InputError(f"point {number}: has {len(row)} {field} for {width} joints")
    return np.frombuffer(b"".join(rows)).reshape(len(rows), width)[:, index]


def read_offsets(message: JointTrajectory) -> Array:
    if not message.points:
        raise InputError("has no points")
    return np.array([seconds(point.time_from_start) for point in message.points])


@dataclass(frozen=True, eq=False)
class Layout:
    """Where the values are, in every message with the same frame, names and lengths."""

    pattern: re.Pattern[bytes]
    start: int
    count: int
    index: np.ndarray  # (2, n): position and velocity

    def read(self, content: bytes) -> tuple[float, Array] | None:
        """The stamp and the values, or None for a message that is laid out otherwise."""
        if not self.pattern.match(content):
            return None
        whole, nano = _STAMP.unpack_from(content, HEADER)
        return whole + nano / 1_000_000_000, np.frombuffer(content, "<f8", self.count, self.start)[
            self.index
        ]


def layout_of(content: bytes, order: np.ndarray) -> Layout | None:
    """Of a valid message, for the names at `order`. None without positions and velocities."""
    if not content.startswith(LITTLE_ENDIAN_CDR):
        return None
    parts, place = [re.escape(LITTLE_ENDIAN_CDR), b".{10}"], HEADER + _STAMP.size

    def take(size: int, fixed: bool) -> int:
        nonlocal place
        parts.append(re.escape(content[place : place + size]) if fixed else b".{%d}" % size)
        place += size
        return place - size

    def length() -> int:
        take(-place % 4, fixed=False)  # padding holds anything
        return _COUNT.unpack_from(content, take(4, fixed=True))[0]

    take(length(), fixed=True)
    for _ in range(names := length()):
        take(length(), fixed=True)
    starts = []
    for _ in ("position", "velocity"):
        if length() != names:
            return None
        take(-(place - HEADER) % 8, fixed=False)
        starts.append(take(8 * names, fixed=False))
    index = np.array([order, order + (starts[1] - starts[0]) // 8])
    return Layout(
        re.compile(b"".join(parts), re.DOTALL), starts[0], (place - starts[0]) // 8, index
    )


def stamp_of(content: bytes) -> tuple[int, int]:
    """Seconds and nanoseconds, of any message that begins with a header."""
    return struct.unpack_from("<iI" if content[1] & 1 else ">iI", content, HEADER)


def frame_id_of(content: bytes) -> str:
    """Return the frame_id of any serialised message that begins with a header."""
    (length,) = struct.unpack_from("<I" if content[1] & 1 else ">I", content, HEADER + 8)
    start = HEADER + 12
    return content[start : start + length - 1].decode(errors="replace")  # without the final zero


# MERGED: Windows as serialised JointTrajectory messages, read and written in place.
#
# rclpy builds a Python object for each point, which stalls the controller for whole cycles.

MOTION = ("positions", "velocities", "accelerations")
EFFORT = ("effort",)
PAYLOAD = "payload.mass_kg"  # a name after the joints', whose `effort` is that mass
_NANO = 1_000_000_000


@dataclass(frozen=True, eq=False)
class _Template:
    """A message of zeros. Places count from the end of the encapsulation."""

    content: bytes
    fixed: np.ndarray  # the bytes that say what the message holds: lengths and names
    values: np.ndarray  # (fields, T, n), in doubles
    offsets: np.ndarray  # (2, T), in 32-bit words: seconds and nanoseconds


class Windows:
    """Of one topic, whose every point has `fields`, in the order that the message gives them."""

    def __init__(self, joints: NameOrder, fields: tuple[str, ...]) -> None:
        self._joints, self._names, self._fields = joints, tuple(joints.names), fields
        self._count_at = len(_template(self._names, fields, 0).content) - 4

    def write(self, time: Array, *values: Array) -> bytes:
        """Stamped with the first time. Each of `values` is (T, n)."""
        template = _template(self._names, self._fields, len(time))
        content, stamp = bytearray(template.content), stamp_at(float(time[0]))
        words = _view(content, "<i4")
        words[:2] = stamp.sec, stamp.nanosec
        words[template.offsets] = divmod(np.rint((time - time[0]) * _NANO).astype(int), _NANO)
        _view(content, "<f8")[template.values] = values
        return bytes(content)

    def read(self, content: bytes) -> tuple[Array, Array]:
        """The times, (T,), and the values, (fields, T, n)."""
        if (template := self._template_of(content)) is None:
            message = deserialize_message(content, JointTrajectory)
            time = read_times(message)
            if len(time) < 2:
                raise InputError("a window needs two points")
            return time, np.array([read_field(message, self._joints, f) for f in self._fields])
        whole, nano = stamp_of(content)
        offsets = _view(content, "<i4")[template.offsets]
        time = (whole + nano / _NANO) + (offsets[0] + offsets[1] / _NANO)
        return time, _view(content, "<f8")[template.values]

    def _template_of(self, content: bytes) -> _Template | None:
        """None for a message that `write` would lay out otherwise."""
        points = int.from_bytes(content[self._count_at : self._count_at + 4], "little")
        if not (content.startswith(LITTLE_ENDIAN_CDR) and 2 <= points < len(content) // 32):
            return None
        template = _template(self._names, self._fields, points)
        if len(content) < len(template.content):
            return None
        found, needed = (_view(c, "u1")[template.fixed] for c in (content, template.content))
        return template if found.tobytes() == needed.tobytes() else None


def model_values(window: ModelWindow) -> Array:
    """(fields, T, n + 1), with the payload last."""
    ahead, (count, joints) = window.motion, window.torque.shape
    values = np.zeros((4, count, joints + 1))
    values[..., :-1] = ahead.position, ahead.velocity, ahead.acceleration, window.torque
    values[-1, :, -1:] = window.payload_kg
    return values


def model_window(time: Array, values: Array) -> ModelWindow:
    return ModelWindow(Motion(time, *values[:-1, :, :-1]), values[-1, :, :-1], values[-1, :, -1:])


def _view(content: bytes | bytearray, kind: str) -> np.ndarray:
    count = (len(content) - HEADER) // np.dtype(kind).itemsize
    return np.frombuffer(content, kind, count, HEADER)


@lru_cache(maxsize=32)
def _template(names: tuple[str, ...], fields: tuple[str, ...], points: int) -> _Template:
    fixed: list[int] = []
    body, starts, offsets = bytearray(8), [], []

    def put(count: int, text: bytes = b"") -> None:
        body.extend(bytes(-len(body) % 4))
        fixed.extend(range(len(body), len(body) + 4 + len(text)))
        body.extend(struct.pack("<I", count) + text)

    put(1, b"\0")  # an empty frame
    put(len(names))
    for name in map(str.encode, names):
        put(len(name) + 1, name + b"\0")
    put(points)
    for _ in range(points):
        for field in MOTION + EFFORT:
            put(len(names) * (field in fields))
            if field in fields:
                body.extend(bytes(-len(body) % 8))
                starts.append(len(body) // 8)
                body.extend(bytes(8 * len(names)))
        offsets.append(len(body) // 4)
        body.extend(bytes(8))
    values = np.array(starts, int).reshape(points, len(fields)).T[..., None] + np.arange(len(names))
    content = LITTLE_ENDIAN_CDR + bytes(2) + body
    return _Template(content, np.array(fixed), values, np.add.outer([0, 1], offsets))


# MERGED: One arm's state, out of whatever comes on the joint states topic.

_MAX_PARTS = 64


class State(NamedTuple):
    position: Array
    velocity: Array
    effort: Array


class StateReader:
    """Joints may come in any order, among others, or spread over several messages."""

    def __init__(self, joints: tuple[str, ...], with_effort: bool = False) -> None:
        self._joints, self._with_effort = NameOrder(joints), with_effort
        self._parts: dict[str, list[float]] = {}
        self._unmeasured = np.full(len(joints), np.nan)
        self._messages = 0
        self._layout: Layout | None = None

    def read(self, message: JointState) -> State | None:
        """None until every joint has been heard from again.

        Raises:
            InputError: If some joint keeps failing to come.
        """
        joints = self._joints
        if not joints.all_in(message.name):
            return self._gather(message)
        self._messages = 0
        effort = joints.read(message, "effort") if self._with_effort else self._unmeasured
        return State(joints.read(message, "position"), joints.read(message, "velocity"), effort)

    def read_serialised(self, content: bytes, frame: str | None) -> tuple[float, State] | None:
        """The same, with the stamp and without effort. Refuses a frame other than `frame`."""
        if self._layout and (found := self._layout.read(content)):
            self._messages = 0
            return found[0], State(found[1][0], found[1][1], self._unmeasured)
        message = deserialize_message(content, JointState)
        if frame not in (None, message.header.frame_id):
            raise InputError("has a state that is not the simulated arm's, which is ignored")
        if self._joints.all_in(message.name):
            self._layout = layout_of(content, self._joints.index(message.name))
        state = self.read(message)
        return None if state is None else (seconds(message.header.stamp), state)

    def _gather(self, message: JointState) -> State | None:
        names, fields = message.name, (message.position, message.velocity, message.effort)
        for index, name in enumerate(names):
            self._parts[name] = [f[index] if len(f) == len(names) else np.nan for f in fields]
        self._messages += 1
        if all(name in self._parts for name in self._joints.names):
            parts, self._parts, self._messages = self._parts, {}, 0
            return State(*np.array([parts[name] for name in self._joints.names]).T)
        if self._messages > _MAX_PARTS:
            heard, self._parts, self._messages = list(self._parts), {}, 0
            self._joints.index(heard)
            raise InputError("lacks a joint")
        return None
