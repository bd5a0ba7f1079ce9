"""Reads a serialised JointState in place. rclpy's conversion costs as much as a control step."""

import re
import struct
from dataclasses import dataclass

import numpy as np

from armtrim._arrays import Array

HEADER = 4  # the encapsulation; alignment counts from its end
LITTLE_ENDIAN_CDR = b"\x00\x01"
_STAMP, _COUNT = struct.Struct("<iI"), struct.Struct("<I")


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
