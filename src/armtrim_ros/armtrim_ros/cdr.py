"""The messages of the control cycle, joint states and windows, read and written as CDR bytes.

rclpy's conversion of a JointState costs as much as a control step. For a JointTrajectory it builds
a Python object for each point, which stalls the controller for whole cycles. So this module finds
where the numbers are in a serialised message, and reads or writes them in place. A message with an
unexpected layout goes through rclpy. Joints are always matched by name.
"""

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
from armtrim.model.context import ROWS as CONTEXT_ROWS
from armtrim.model.context import context_of
from armtrim.signals import Motion

# The fields of a trajectory's points.
MOTION = ("positions", "velocities", "accelerations")
EFFORT = ("effort",)
PAYLOAD = "payload.mass_kg"  # a name after the joints', whose `effort` is that mass

_NS_PER_S = 1_000_000_000
_ENCAPSULATION = 4  # the bytes before the first field; alignment counts from their end
_LITTLE_ENDIAN_CDR = b"\x00\x01"
_STAMP = struct.Struct("<iI")
_LENGTH = struct.Struct("<I")
_MIN_POINT_BYTES = 32  # four lengths, one value and a duration
_MAX_PARTIAL_STATES = 64  # messages in a row that may pass before every joint has come


def seconds(stamp: Time | Duration) -> float:
    """Return a stamp or a duration in seconds."""
    return stamp.sec + stamp.nanosec / _NS_PER_S


def stamp_at(time: float, kind: type = Time) -> Time:
    """Return a Time, or a Duration if that is the `kind`, to the nearest nanosecond."""
    whole = int(time)
    carry, nanosec = divmod(round((time - whole) * _NS_PER_S), _NS_PER_S)
    return kind(sec=whole + carry, nanosec=nanosec)


def doubles(values: Array) -> array:
    """Return values as the one type that a message takes without checking each element."""
    return array("d", values.tolist())


def stamp_of(content: bytes) -> tuple[int, int]:
    """Return the seconds and nanoseconds of any serialised message that begins with a header."""
    return struct.unpack_from(_byte_order(content) + "iI", content, _ENCAPSULATION)


def frame_id_of(content: bytes) -> str:
    """Return the frame_id of any serialised message that begins with a header."""
    length_at = _ENCAPSULATION + _STAMP.size
    (length,) = struct.unpack_from(_byte_order(content) + "I", content, length_at)
    start = length_at + _LENGTH.size
    return content[start : start + length - 1].decode(errors="replace")  # without the final zero


def _byte_order(content: bytes) -> str:
    return "<" if content[1] & 1 else ">"


class NameOrder:
    """Our order of `names`, which it finds in a message's own order among whatever else it has."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._last_found: list[str] = self.names
        self._index = np.arange(len(names))

    def index(self, found: list[str]) -> np.ndarray:
        """Return where each of our names is in `found`.

        Raises:
            InputError: If one of them is missing, or is there twice.
        """
        if found != self._last_found:
            for name in self.names:
                if found.count(name) > 1:
                    raise InputError(f"names '{name}' twice")
                if name not in found:
                    others = [other for other in found if other not in self.names]
                    hint = suggestion(name, others).replace("valid:", "other names:")
                    raise InputError(f"lacks '{name}'; {hint:.300}")
            self._last_found = found
            self._index = np.array([found.index(name) for name in self.names])
        return self._index

    def all_in(self, found: list[str]) -> bool:
        """Return whether `found` has every one of our names."""
        return found == self._last_found or all(name in found for name in self.names)

    def read(self, message: JointState, field: str) -> Array:
        """Return a field in our order. It is NaN if the message leaves the field out."""
        index = self.index(message.name)
        values = getattr(message, field)
        if len(values) != len(message.name):
            return np.full(len(index), np.nan)
        return np.frombuffer(values)[index]

    def write(self, stamp: Time, frame: str = "", /, **fields: Array) -> JointState:
        """Return a message with our names and the given position, velocity or effort."""
        message = JointState(name=self.names)
        message.header.stamp = stamp
        message.header.frame_id = frame
        for field, values in fields.items():
            setattr(message, field, doubles(values))
        return message


class State(NamedTuple):
    """One arm's measured state. Each array is (n,), and NaN where nothing was measured."""

    position: Array
    velocity: Array
    effort: Array


class StateReader:
    """Makes one arm's states out of whatever comes on the joint states topic.

    The joints may come in any order, among other joints, or spread over several messages.
    """

    def __init__(self, joints: tuple[str, ...]) -> None:
        self._joints = NameOrder(joints)
        self._unmeasured = np.full(len(joints), np.nan)
        self._layout: _StateLayout | None = None
        self._gathered: dict[str, list[float]] = {}
        self._partial_messages = 0

    def read(self, message: JointState) -> State | None:
        """Return a state, or None until every joint has been heard from again.

        Raises:
            InputError: If some joint keeps failing to come.
        """
        joints = self._joints
        if not joints.all_in(message.name):
            return self._gather(message)
        self._partial_messages = 0
        return State(*(joints.read(message, field) for field in State._fields))

    def read_serialised(self, content: bytes, frame: str | None) -> tuple[float, State] | None:
        """Return the stamp and the state as `read` would, but usually in place.

        Raises:
            InputError: If `frame` is given and the message has another frame_id.
        """
        if self._layout and self._layout.pattern.match(content):
            self._partial_messages = 0
            time, values = self._layout.read(content)
            effort = values[2] if len(values) > 2 else self._unmeasured
            return time, State(values[0], values[1], effort)
        message = deserialize_message(content, JointState)
        if frame is not None and message.header.frame_id != frame:
            raise InputError("has a state that is not the simulated arm's, which is ignored")
        if self._joints.all_in(message.name):
            self._layout = _state_layout(content, self._joints.index(message.name))
        state = self.read(message)
        if state is None:
            return None
        return seconds(message.header.stamp), state

    def _gather(self, message: JointState) -> State | None:
        """Keep a message that lacks some joints, and return a state once all have come."""
        count = len(message.name)
        fields = (message.position, message.velocity, message.effort)
        for index, name in enumerate(message.name):
            values = [field[index] if len(field) == count else np.nan for field in fields]
            self._gathered[name] = values
        self._partial_messages += 1
        complete = all(name in self._gathered for name in self._joints.names)
        if not complete and self._partial_messages <= _MAX_PARTIAL_STATES:
            return None
        gathered = self._gathered
        self._gathered = {}
        self._partial_messages = 0
        self._joints.index(list(gathered))  # refuses an incomplete state, and names what it lacks
        position, velocity, effort = np.array([gathered[name] for name in self._joints.names]).T
        return State(position, velocity, effort)


@dataclass(frozen=True, eq=False)
class _StateLayout:
    """Where the values are in every JointState with the same frame_id, names and lengths."""

    pattern: re.Pattern[bytes]  # matches those messages
    start: int  # the byte at which the first position begins
    count: int  # of doubles from there to the last value
    index: np.ndarray  # our joints' places among those doubles: (3, n), or (2, n) without effort

    def read(self, content: bytes) -> tuple[float, Array]:
        """Return the stamp of a message that matches, and its values, shaped as `index` is."""
        sec, nanosec = _STAMP.unpack_from(content, _ENCAPSULATION)
        values = np.frombuffer(content, "<f8", self.count, self.start)
        return sec + nanosec / _NS_PER_S, values[self.index]


class _PatternBuilder:
    """Walks through a message, and builds a regular expression for all that are laid out alike."""

    def __init__(self, content: bytes) -> None:
        self.pattern = b""
        self.offset = 0
        self._content = content

    def same(self, size: int) -> None:
        """Pass bytes that must be the same in every message."""
        self.pattern += re.escape(self._content[self.offset : self.offset + size])
        self.offset += size

    def varying(self, size: int) -> None:
        """Pass bytes that may hold anything."""
        self.pattern += b".{%d}" % size
        self.offset += size

    def align(self, size: int) -> None:
        """Pass the padding before a value of `size` bytes."""
        self.varying(-(self.offset - _ENCAPSULATION) % size)

    def length(self) -> int:
        """Pass the length of a string or a sequence, and return it."""
        self.align(_LENGTH.size)
        (length,) = _LENGTH.unpack_from(self._content, self.offset)
        self.same(_LENGTH.size)
        return length


def _state_layout(content: bytes, order: np.ndarray) -> _StateLayout | None:
    """Return a valid message's layout for the joints at `order`, if it can be read in place."""
    if not content.startswith(_LITTLE_ENDIAN_CDR):
        return None
    builder = _PatternBuilder(content)
    builder.same(len(_LITTLE_ENDIAN_CDR))
    builder.varying(2 + _STAMP.size)  # the encapsulation's options, and the stamp
    builder.same(builder.length())  # the frame_id
    joints = builder.length()
    for _ in range(joints):
        builder.same(builder.length())  # a name
    starts = []
    for field in State._fields:
        count = builder.length()
        if count != joints and field == "effort":
            break
        if count != joints:
            return None
        builder.align(8)
        starts.append(builder.offset)
        builder.varying(8 * joints)
    return _StateLayout(
        pattern=re.compile(builder.pattern, re.DOTALL),
        start=starts[0],
        count=(starts[-1] - starts[0]) // 8 + joints,
        index=np.array([order + (start - starts[0]) // 8 for start in starts]),
    )


def read_offsets(message: JointTrajectory) -> Array:
    """Return each point's time from the start, in seconds."""
    if not message.points:
        raise InputError("has no points")
    return np.array([seconds(point.time_from_start) for point in message.points])


def read_field(message: JointTrajectory, joints: NameOrder, field: str) -> Array:
    """Return one field of every point in the order of `joints`, (T, n)."""
    index = joints.index(message.joint_names)
    width = len(message.joint_names)
    rows = [getattr(point, field) for point in message.points]
    for number, row in enumerate(rows):
        if len(row) != width:
            raise InputError(f"point {number}: has {len(row)} {field} for {width} joints")
    return np.frombuffer(b"".join(rows)).reshape(len(rows), width)[:, index]


class Windows:
    """Reads and writes one topic's windows: JointTrajectory messages whose points have `fields`.

    The fields must be listed in the order in which the message defines them.
    """

    def __init__(self, joints: NameOrder, fields: tuple[str, ...]) -> None:
        self._joints = joints
        self._names = tuple(joints.names)
        self._fields = fields
        # A message without points ends with their count.
        self._count_at = len(_template(self._names, fields, 0).content) - _LENGTH.size

    def write(self, time: Array, *values: Array) -> bytes:
        """Return a serialised window, stamped with its first time. Each field is (T, n)."""
        template = _template(self._names, self._fields, len(time))
        content = bytearray(template.content)
        stamp = stamp_at(float(time[0]))
        _STAMP.pack_into(content, _ENCAPSULATION, stamp.sec, stamp.nanosec)
        offsets_ns = np.rint((time - time[0]) * _NS_PER_S).astype(int)
        _view(content, "<i4")[template.offsets] = divmod(offsets_ns, _NS_PER_S)
        _view(content, "<f8")[template.values] = values
        return bytes(content)

    def read(self, content: bytes) -> tuple[Array, Array]:
        """Return a serialised window's times, (T,), and its values, (fields, T, n)."""
        template = self._matching_template(content)
        if template is None:
            return self._read_with_rclpy(content)
        sec, nanosec = stamp_of(content)
        offsets = _view(content, "<i4")[template.offsets]
        time = (sec + nanosec / _NS_PER_S) + (offsets[0] + offsets[1] / _NS_PER_S)
        return time, _view(content, "<f8")[template.values]

    def _read_with_rclpy(self, content: bytes) -> tuple[Array, Array]:
        message = deserialize_message(content, JointTrajectory)
        time = seconds(message.header.stamp) + read_offsets(message)
        if len(time) < 2:
            raise InputError("a window needs two points")
        return time, np.array([read_field(message, self._joints, field) for field in self._fields])

    def _matching_template(self, content: bytes) -> "_Template | None":
        """Return a message's template, or None if `write` would lay the message out otherwise."""
        if not content.startswith(_LITTLE_ENDIAN_CDR):
            return None
        points = int.from_bytes(content[self._count_at : self._count_at + _LENGTH.size], "little")
        if not 2 <= points < len(content) // _MIN_POINT_BYTES:
            return None
        template = _template(self._names, self._fields, points)
        if len(content) < len(template.content):
            return None
        found = _view(content, "u1")[template.fixed]
        expected = _view(template.content, "u1")[template.fixed]
        return template if found.tobytes() == expected.tobytes() else None


@dataclass(frozen=True, eq=False)
class _Template:
    """A serialised window of zeros, and where its parts are, counted after the encapsulation."""

    content: bytes
    fixed: np.ndarray  # the bytes that say what the message holds: lengths and names
    values: np.ndarray  # (fields, T, n), in doubles
    offsets: np.ndarray  # (2, T), in 32-bit words: seconds and nanoseconds from the start


@lru_cache(maxsize=32)
def _template(names: tuple[str, ...], fields: tuple[str, ...], points: int) -> _Template:
    body = bytearray(_STAMP.size)
    fixed: list[int] = []

    def align(size: int) -> None:
        body.extend(bytes(-len(body) % size))

    def add_fixed(length: int, text: bytes = b"") -> None:
        align(_LENGTH.size)
        start = len(body)
        body.extend(_LENGTH.pack(length) + text)
        fixed.extend(range(start, len(body)))

    def add_string(text: str) -> None:
        terminated = text.encode() + b"\0"
        add_fixed(len(terminated), terminated)

    add_string("")  # the frame_id
    add_fixed(len(names))
    for name in names:
        add_string(name)
    add_fixed(points)
    value_starts = []
    offset_starts = []
    for _ in range(points):
        for field in MOTION + EFFORT:
            if field in fields:
                add_fixed(len(names))
                align(8)
                value_starts.append(len(body) // 8)
                body.extend(bytes(8 * len(names)))
            else:
                add_fixed(0)
        offset_starts.append(len(body) // 4)
        body.extend(bytes(_STAMP.size))
    starts_by_field = np.array(value_starts, int).reshape(points, len(fields)).T
    return _Template(
        content=_LITTLE_ENDIAN_CDR + bytes(2) + body,
        fixed=np.array(fixed),
        values=starts_by_field[..., None] + np.arange(len(names)),
        offsets=np.add.outer([0, 1], offset_starts),
    )


def _view(content: bytes | bytearray, dtype: str) -> np.ndarray:
    """Return all that follows the encapsulation as an array, without copying it."""
    count = (len(content) - _ENCAPSULATION) // np.dtype(dtype).itemsize
    return np.frombuffer(content, dtype, count, _ENCAPSULATION)


def model_values(window: ModelWindow) -> Array:
    """Return a model window's values for `Windows.write`, (4, T, columns).

    The joints' columns come first, and then the payload's. The context fills the others, with four
    of its rows in each group of n columns.
    """
    motion = window.motion
    points, joints = window.torque.shape
    context = context_of(motion) if window.context is None else window.context
    values = np.zeros((4, points, joints + 1))
    values[..., :-1] = (motion.position, motion.velocity, motion.acceleration, window.torque)
    values[-1, :, -1:] = window.payload_kg
    return np.concatenate([values, *context.reshape(-1, 4, points, joints)], axis=-1)


def model_window(time: Array, values: Array) -> ModelWindow:
    """Return the model window whose values `model_values` gave."""
    groups = CONTEXT_ROWS // 4
    joints = (values.shape[-1] - 1) // (1 + groups)
    position, velocity, acceleration, torque = values[..., :joints]
    payload_kg = values[-1, :, joints, None]
    context = np.concatenate(np.split(values[..., joints + 1 :], groups, axis=-1))
    return ModelWindow(Motion(time, position, velocity, acceleration), torque, payload_kg, context)
