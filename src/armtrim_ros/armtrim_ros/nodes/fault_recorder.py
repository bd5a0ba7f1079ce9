"""Keeps the last seconds of the arm's topics in memory, and writes them as a bag after a fault."""

import shutil
import sys
import time as wall
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rclpy.serialization import serialize_message
from std_msgs.msg import String

from armtrim.files import scratch_beside
from armtrim.logs import FAULT_FILE
from armtrim_ros import topics
from armtrim_ros.bag_writer import BagWriter
from armtrim_ros.nodes.base import ArmNode

BEFORE_S = 5.0
AFTER_S = 1.0
_DESCRIPTION = topics.Topic("robot_description", String)

# A serialised message, with its time of arrival in nanoseconds and its topic.
Entry = tuple[int, topics.Topic, bytes]


class FaultRecorder:
    """Records the states, reference and command around each fault to a bag in `folder`.

    It subscribes to the last two itself. The node that owns it reads the states first, and then
    passes them to `add`.

    Attributes:
        status: Diagnostic values, which name the latest bag.
    """

    def __init__(self, node: ArmNode, folder: Path) -> None:
        self.status: dict[str, object] = {}
        self._node = node
        self._folder = folder
        self._topics = (topics.states(node.robot), topics.REFERENCE, topics.COMMAND)
        cycles = round((BEFORE_S + AFTER_S) / node.drive.period_s)
        self._entries: deque[Entry] = deque(maxlen=len(self._topics) * cycles)
        self._cause = ""
        self._write_at: float | None = None
        self._writer = ThreadPoolExecutor(max_workers=1)
        self._writing: deque[Future[Path]] = deque()
        sys.setswitchinterval(2e-4)  # so that writing does not hold up the guard's commands
        for topic in (topics.REFERENCE, topics.COMMAND):
            node.listen(topic, partial(self.add, topic), raw=True)

    def add(self, topic: topics.Topic, content: bytes) -> None:
        """Remember a serialised message."""
        self._entries.append((wall.time_ns(), topic, content))

    def keep(self, cause: str) -> None:
        """Ask for a bag of this fault, to be written once the stop is in it too."""
        if self._write_at is None:
            self._cause = cause
            self._write_at = wall.monotonic() + AFTER_S

    def poll(self) -> None:
        """Start writing a bag that is due, and log those that are finished."""
        if self._write_at is not None and wall.monotonic() > self._write_at:
            self._start_writing()
        while self._writing and self._writing[0].done():
            try:
                path = self._writing.popleft().result()
            except Exception as error:  # the guard may be holding the arm, and must go on
                self._node.get_logger().error(f"{self._folder}: cannot be written: {error}")
            else:
                self.status = {"fault_bag": path}
                self._node.get_logger().info(f"the fault is in {path}")

    def flushed(self) -> bool:
        """Stop waiting for more of the stop, and return whether every bag is written."""
        if self._write_at is not None:
            self._start_writing()
        self.poll()
        return not self._writing

    def _start_writing(self) -> None:
        self._write_at = None
        self._writing.append(self._writer.submit(self._write, list(self._entries), self._cause))

    def _write(self, entries: list[Entry], cause: str) -> Path:
        arm = self._node.get_namespace().strip("/").replace("/", "_") or self._node.robot.name
        path = self._folder.expanduser() / f"{arm}_{wall.strftime('%Y-%m-%d_%H-%M-%S')}"
        scratch = scratch_beside(path)
        unfinished = scratch / path.name
        urdf = self._node.robot.received
        try:
            scratch.mkdir(parents=True)
            with BagWriter(self._node, unfinished, self._topics) as bag:
                for time_ns, topic, content in entries:
                    bag.write(topic, time_ns, content)
                if urdf is not None and entries:  # it says what unit the efforts have
                    bag.add(_DESCRIPTION)
                    bag.write(_DESCRIPTION, entries[-1][0], serialize_message(String(data=urdf)))
            (unfinished / FAULT_FILE).write_text(cause + "\n")
            return unfinished.rename(path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
