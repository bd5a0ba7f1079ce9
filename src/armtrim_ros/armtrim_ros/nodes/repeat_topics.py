"""The three messages of repeated moves.

The controller tells the trainer how it tracked. The trainer tells the policy node what it has
learned from that, and the policy node sends the controller each window's correction.
"""

import struct
from array import array
from collections.abc import Callable

import numpy as np
from std_msgs.msg import UInt8MultiArray

from armtrim.arrays import Array
from armtrim.control.controller import Controller
from armtrim.control.repeats import RepeatReport
from armtrim.control.setpoints import Tracking
from armtrim.errors import error_at
from armtrim.model.repeats_record import decode_repeats, encode_repeats
from armtrim.registry.bundle import SOURCE
from armtrim_ros import topics
from armtrim_ros.cdr import PAYLOAD, NameOrder, Windows
from armtrim_ros.nodes.base import ArmNode
from armtrim_ros.nodes.model_topic import read_bytes

_TRACKED = Tracking._fields[1:-1]  # those with a value for each joint
_PLAYED = ("correction", "learned_feedforward", "anchor")
_BLANK_ROWS = 2  # the fewest that a window may have
_OLDEST_CYCLE_S = 1.0  # beyond it, the driver's clock has jumped
_HEADER = struct.Struct("<dI")


class TrackingPublisher:
    """Publishes the controller's cycles a window at a time, as long as anybody listens."""

    def __init__(self, node: ArmNode, controller: Controller) -> None:
        self._controller = controller
        self._lockstep = node.lockstep
        self._publisher = node.publisher(topics.TRACKING)
        self._windows = _windows(node, _TRACKED, PAYLOAD)
        width = len(_TRACKED) * len(node.robot.joints) + 1
        self._blank_rows = np.full((_BLANK_ROWS, width), np.nan)

    def publish(self, now: float) -> None:
        """Send the cycles since the last call, and then blank rows that say what time it is."""
        controller = self._controller
        tracking = controller.take_tracking()
        is_heard = self._lockstep or self._publisher.get_subscription_count() > 0
        controller.keeps_tracking = is_heard and not controller.replays
        if not is_heard:
            return
        time = np.full(_BLANK_ROWS, now)
        rows = self._blank_rows
        if tracking is not None and 0 <= now - tracking.time[0] < _OLDEST_CYCLE_S:
            time = np.concatenate([tracking.time, time])
            rows = np.vstack([np.column_stack(tracking[1:]), rows])
        self._publisher.publish(self._windows.write(time, rows))


def listen_to_tracking(node: ArmNode, take: Callable[[float, Tracking | None], None]) -> None:
    """Give `take` the time of each window, and its cycles if it has any."""
    windows = _windows(node, _TRACKED, PAYLOAD)

    def on_window(content: bytes) -> None:
        time, (rows,) = windows.read(content)
        filled = np.isfinite(rows).all(axis=1)
        tracking = None
        if filled.any():
            signals = np.split(rows[filled, :-1], len(_TRACKED), axis=1)
            tracking = Tracking._make([time[filled], *signals, rows[filled, -1]])
        take(float(time[-1]), tracking)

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


def write_report(report: RepeatReport) -> UInt8MultiArray:
    """Return the message for a report."""
    content = _HEADER.pack(report.effective_s, report.rollbacks)
    if report.repeats is not None:
        content += encode_repeats(report.repeats)
    return UInt8MultiArray(data=array("B", content))


def read_report(content: bytes, joint_count: int) -> RepeatReport:
    """Read a serialised report, or raise `InputError`."""
    data = read_bytes(content)
    if len(data) < _HEADER.size:
        raise error_at(SOURCE, None, "is cut short")
    effective_s, rollbacks = _HEADER.unpack_from(data)
    if not np.isfinite(effective_s):
        raise error_at(SOURCE, None, "has a time that is not finite")
    stored = data[_HEADER.size :]
    repeats = decode_repeats(stored, joint_count, SOURCE) if stored else None
    return RepeatReport(effective_s, rollbacks, repeats)


def _windows(node: ArmNode, quantities: tuple[str, ...], *more_names: str) -> Windows:
    """Return windows whose columns are named `<joint>.<quantity>`, and are held in `positions`."""
    names = [f"{joint}.{quantity}" for quantity in quantities for joint in node.robot.joints]
    return Windows(NameOrder([*names, *more_names]), ("positions",))
