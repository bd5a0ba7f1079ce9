"""The three messages of repeated moves.

The controller tells the trainer how it tracked. The trainer tells the policy node what it has
learned from that, and the policy node sends the controller each window's correction.
"""

import struct
from array import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from std_msgs.msg import UInt8MultiArray

from armtrim.arrays import Array
from armtrim.control.repeats import Tracking
from armtrim.errors import error_at
from armtrim.model.repeats import Repeats
from armtrim.model.repeats_record import decode_repeats, encode_repeats
from armtrim.registry.bundle import SOURCE
from armtrim.timing import TOLERANCE_S, WINDOW_S
from armtrim_ros import topics
from armtrim_ros.cdr import PAYLOAD, NameOrder, Windows
from armtrim_ros.nodes.base import ArmNode
from armtrim_ros.nodes.model_topic import read_bytes

_TRACKED = Tracking._fields[1:-1]  # those with a value for each joint
_PLAYED = ("correction", "learned_feedforward", "anchor")
_HEADER = struct.Struct("<dI")


class TrackingPublisher:
    """Gathers the controller's cycles, and publishes them a window at a time."""

    def __init__(self, node: ArmNode) -> None:
        self._publisher = node.publisher(topics.TRACKING)
        self._windows = _windows(node, _TRACKED, PAYLOAD)
        self._width = len(_TRACKED) * len(node.robot.joints) + 1
        self._times: list[float] = []
        self._cycles: list[Tracking | None] = []

    def add(self, time: float, tracking: Tracking | None) -> None:
        """Take a cycle. One without `tracking` is sent as NaN, so that time is seen to pass."""
        if self._times and time < self._times[-1]:  # the driver's clock was reset
            self._times.clear()
            self._cycles.clear()
        self._times.append(time)
        self._cycles.append(tracking)
        if time - self._times[0] < WINDOW_S - TOLERANCE_S:
            return
        rows = np.full((len(self._cycles), self._width), np.nan)
        for row, cycle in zip(rows, self._cycles, strict=True):
            if cycle is not None:
                row[:-1] = np.concatenate(cycle[1:-1])
                row[-1] = cycle.payload_kg
        self._publisher.publish(self._windows.write(np.array(self._times), rows))
        self._times.clear()
        self._cycles.clear()


def listen_to_tracking(node: ArmNode, take: Callable[[float, Tracking | None], None]) -> None:
    """Give `take` each cycle's stamp, and its tracking if the whole trim was applied."""
    windows = _windows(node, _TRACKED, PAYLOAD)

    def on_window(content: bytes) -> None:
        times, (rows,) = windows.read(content)
        usable = np.isfinite(rows).all(axis=1)
        for time, row, is_usable in zip(times.tolist(), rows, usable, strict=True):
            position, velocity, error, feedforward, correction = row[:-1].reshape(len(_TRACKED), -1)
            tracking = Tracking(time, position, velocity, error, feedforward, correction, row[-1])
            take(time, tracking if is_usable else None)

    node.listen(topics.TRACKING, on_window, raw=True)


def correction_publisher(node: ArmNode) -> Callable[[Array, Array], None]:
    """Return a function that publishes what `RepeatStage.process` returns."""
    publisher = node.publisher(topics.REPEAT_WINDOW)
    windows = _windows(node, _PLAYED)

    def publish(time: Array, rows: Array) -> None:
        publisher.publish(windows.write(time, rows.reshape(len(time), -1)))

    return publish


def listen_to_corrections(node: ArmNode, take: Callable[[Array, Array], None]) -> None:
    """Give `take` each window as `RepeatStage.process` returned it."""
    windows = _windows(node, _PLAYED)

    def on_window(content: bytes) -> None:
        time, (rows,) = windows.read(content)
        take(time, rows.reshape(len(time), len(_PLAYED), -1))

    node.listen(topics.REPEAT_WINDOW, on_window, raw=True)


class Learned(NamedTuple):
    """One report of the trainer's.

    Attributes:
        effective_s: When it takes effect.
        rollbacks: How many rollbacks the trainer had heard of.
        repeats: All the moves that have a correction, or None if none has changed.
    """

    effective_s: float
    rollbacks: int
    repeats: Repeats | None


def write_learned(learned: Learned) -> UInt8MultiArray:
    """Return the message for a report."""
    content = _HEADER.pack(learned.effective_s, learned.rollbacks)
    if learned.repeats is not None:
        content += encode_repeats(learned.repeats)
    return UInt8MultiArray(data=array("B", content))


def read_learned(content: bytes, joint_count: int) -> Learned:
    """Read a serialised report, or raise `InputError`."""
    data = read_bytes(content)
    if len(data) < _HEADER.size:
        raise error_at(SOURCE, None, "is cut short")
    effective_s, rollbacks = _HEADER.unpack_from(data)
    if not np.isfinite(effective_s):
        raise error_at(SOURCE, None, "has a time that is not finite")
    stored = data[_HEADER.size :]
    repeats = decode_repeats(stored, joint_count, SOURCE) if stored else None
    return Learned(effective_s, rollbacks, repeats)


def _windows(node: ArmNode, quantities: tuple[str, ...], *more_names: str) -> Windows:
    """Return windows whose columns are named `<joint>.<quantity>`, and are held in `positions`."""
    names = [f"{joint}.{quantity}" for quantity in quantities for joint in node.robot.joints]
    return Windows(NameOrder([*names, *more_names]), ("positions",))
