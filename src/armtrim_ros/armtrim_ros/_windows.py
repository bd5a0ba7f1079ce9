"""Windows as serialised JointTrajectory messages, read and written in place.

rclpy builds a Python object for each point, which stalls the controller for whole cycles.
"""

import struct
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from rclpy.serialization import deserialize_message
from trajectory_msgs.msg import JointTrajectory

from armtrim._arrays import Array
from armtrim._control.feedforward import ModelWindow
from armtrim._errors import InputError
from armtrim._motion import Motion
from armtrim_ros._messages import NameOrder, read_field, read_times, stamp_at
from armtrim_ros._wire import HEADER, LITTLE_ENDIAN_CDR, stamp_of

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
