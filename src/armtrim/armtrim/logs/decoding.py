"""Decodes the message types that a log is made from, without ROS.

A driver's messages differ only in their numbers. So one message is parsed for its layout, and the
numbers of all that share that layout are then copied out together.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from armtrim.arrays import Array, Mask

STRING = "std_msgs/msg/String"
JOINT_STATE = "sensor_msgs/msg/JointState"
CONTROLLER_STATE = "control_msgs/msg/JointTrajectoryControllerState"
MEASURED = ("position", "velocity", "effort")  # the arrays of a joint state
POINT_FIELDS = ("position", "velocity", "acceleration", "effort")  # those of a trajectory's point
_CDR_HEADER_BYTES = 4
_MAX_PADDING_BYTES = 3


def is_kind(kind: str, wanted: str) -> bool:
    """Return whether two names mean one message type, in ROS 1's spelling or in ROS 2's."""
    return kind.replace("/msg/", "/") == wanted.replace("/msg/", "/")


def decoded(content: bytes, encoding: str, kind: str) -> Any:
    """Return a message of a standard type from its bytes, in the encoding "cdr" or "ros1"."""
    if encoding == "ros1":
        return _type_store(ros1=True).deserialize_ros1(content, kind)
    return _type_store(ros1=False).deserialize_cdr(content, kind)


@dataclass(frozen=True, eq=False)
class Decoded:
    """Joint states, or a trajectory controller's states, that share one layout.

    Attributes:
        rows: Which of the given messages these are, (T,).
        names: The joints that they name.
        frames: The `frame_id` of each, as bytes, (T,).
        stamps: The stamp of each, in seconds, (T,).
        points: The arrays that are not empty, (T, n) each. They go by the point, which is "" in a
            joint state and "reference", "feedback" or "output" in a controller's, and by the field.
    """

    rows: np.ndarray
    names: tuple[str, ...]
    frames: np.ndarray
    stamps: Array
    points: dict[str, dict[str, Array]]


def decode_states(contents: np.ndarray, encoding: str, kind: str) -> Iterator[Decoded]:
    """Decode messages of one length, given as bytes in (T, length). Invalid ones are left out."""
    rows = np.arange(len(contents))
    while len(rows):
        try:
            layout = _Layout(contents[0].tobytes(), encoding, kind)
        except (ValueError, struct.error):
            rows = rows[1:]
            contents = contents[1:]
            continue
        alike = layout.matches(contents)
        yield layout.decode(rows[alike], contents if alike.all() else contents[alike])
        rows = rows[~alike]
        contents = contents[~alike]


class _Layout:
    """Where one message has its stamp, its frame and its arrays.

    Raises:
        ValueError: If the bytes are no such message. Bytes that end early raise `struct.error`.
    """

    def __init__(self, content: bytes, encoding: str, kind: str) -> None:
        self._content = content
        self._is_cdr = encoding != "ros1"
        self._structure: list[int] = []  # the offsets of the bytes that decide the layout
        self._order = "<"
        self._at = 4  # after CDR's header, or ROS 1's sequence number
        if self._is_cdr:
            (little_endian,) = struct.unpack_from("xB", content)
            if little_endian > 1:
                raise ValueError("the encoding is not plain CDR")
            self._order = "<" if little_endian else ">"
            self._structure.append(1)
        self._stamp = self._take(8, alignment=4)
        self._frame = self._string()
        self._names = tuple(self._name() for _ in range(self._count()))
        self._points: dict[str, dict[str, slice]] = {}
        if is_kind(kind, CONTROLLER_STATE):
            self._read_controller_points()
        else:
            self._points[""] = {field: self._numbers() for field in MEASURED}
            if len(content) - self._at > _MAX_PADDING_BYTES:
                raise ValueError("the message is too long")

    def matches(self, contents: np.ndarray) -> Mask:
        """Return which of some messages have this layout, given that the first is its own."""
        structure = contents[:, self._structure]
        return (structure == structure[0]).all(axis=1)

    def decode(self, rows: np.ndarray, contents: np.ndarray) -> Decoded:
        """Copy the numbers out of messages that have this layout."""
        stamps = contents[:, self._stamp].view(f"{self._order}{'i4' if self._is_cdr else 'u4'}")
        frames = np.zeros(len(rows), "S1")
        if self._frame.stop > self._frame.start:
            frames = contents[:, self._frame].view(f"S{self._frame.stop - self._frame.start}")[:, 0]
        points = {
            point: {
                field: contents[:, span].view(f"{self._order}f8").astype(float)
                for field, span in spans.items()
                if span.stop > span.start
            }
            for point, spans in self._points.items()
        }
        return Decoded(rows, self._names, frames, stamps[:, 0] + stamps[:, 1] / 1e9, points)

    def _read_controller_points(self) -> None:
        # The type has changed with nearly every release, but always begins with the reference, the
        # feedback and the error. Since Humble the output follows.
        self._points["reference"] = self._point()
        self._points["feedback"] = self._point()
        self._point()
        try:
            self._points["output"] = self._point()
        except ValueError:
            return

    def _point(self) -> dict[str, slice]:
        spans = {field: self._numbers() for field in POINT_FIELDS}
        self._take(8, alignment=4)  # the time from the start
        return spans

    def _numbers(self) -> slice:
        count = self._count()
        return self._take(8 * count, alignment=8 if count else 1)

    def _name(self) -> str:
        span = self._string()
        self._structure += range(span.start, span.stop)
        return self._content[span].decode().removesuffix("\0")

    def _string(self) -> slice:
        return self._take(self._count(), alignment=1)

    def _count(self) -> int:
        span = self._take(4, alignment=4)
        self._structure += range(span.start, span.stop)
        (count,) = struct.unpack(f"{self._order}I", self._content[span])
        return count

    def _take(self, size: int, alignment: int) -> slice:
        if self._is_cdr:
            self._at += -(self._at - _CDR_HEADER_BYTES) % alignment
        span = slice(self._at, self._at + size)
        if span.stop > len(self._content):
            raise ValueError("the message is too short")
        self._at = span.stop
        return span


@cache
def _type_store(*, ros1: bool) -> Any:
    from rosbags.typesys import Stores, get_typestore  # slow to import

    return get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
