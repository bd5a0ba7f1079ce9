"""Keeps the last seconds of the arm's topics in memory, and writes them as a bag after a fault."""

import math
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
from armtrim_ros import topics
from armtrim_ros.bag_writer import BagWriter
from armtrim_ros.nodes.base import ArmNode

BEFORE_S, AFTER_S = 5.0, 1.0
_DESCRIPTION = topics.Topic("robot_description", String)
Entry = tuple[int, topics.Topic, bytes]


class FaultRecorder:
    def __init__(self, node: ArmNode, folder: Path) -> None:
        self.status: dict[str, object] = {}
        self._node, self._folder = node, folder
        self._topics = (topics.states(node.robot), topics.REFERENCE, topics.COMMAND)
        cycles = round((BEFORE_S + AFTER_S) / node.drive.period_s)
        self._entries: deque[Entry] = deque(maxlen=len(self._topics) * cycles)
        self._cause, self._due_at = "", math.inf
        self._writer, self._writing = ThreadPoolExecutor(max_workers=1), list[Future]()
        sys.setswitchinterval(2e-4)  # so that writing does not hold up the guard's commands
        for topic in self._topics[1:]:
            node.listen(topic, partial(self.add, topic), raw=True)

    def add(self, topic: topics.Topic, content: bytes) -> None:
        """The states come from the owner, which reads them first."""
        self._entries.append((wall.time_ns(), topic, content))

    def keep(self, cause: str) -> None:
        """Write a bag, once the stop is in it too."""
        if self._due_at == math.inf:
            self._cause, self._due_at = cause, wall.monotonic() + AFTER_S

    def poll(self) -> None:
        if wall.monotonic() > self._due_at:
            self._due_at = math.inf
            self._writing.append(self._writer.submit(self._write, list(self._entries), self._cause))
        while self._writing and self._writing[0].done():
            try:
                self.status = {"fault_bag": self._writing.pop(0).result()}
                self._node.get_logger().info(f"the fault is in {self.status['fault_bag']}")
            except Exception as error:  # the guard may be holding the arm, and must go on
                self._node.get_logger().error(f"{self._folder}: cannot be written: {error}")

    def flushed(self) -> bool:
        """Stop waiting for more of the stop, and tell whether all is written."""
        self._due_at = self._due_at if self._due_at == math.inf else 0.0
        self.poll()
        return not self._writing

    def _write(self, entries: list[Entry], cause: str) -> Path:
        arm = self._node.get_namespace().strip("/").replace("/", "_") or self._node.robot.name
        path = self._folder.expanduser() / f"{arm}_{wall.strftime('%Y-%m-%d_%H-%M-%S')}"
        stage = scratch_beside(path)
        urdf = self._node.robot.received
        try:
            stage.mkdir(parents=True)
            with BagWriter(self._node, stage / path.name, self._topics) as bag:
                for time_ns, topic, content in entries:
                    bag.write(topic, time_ns, content)
                if urdf is not None and entries:  # it says what unit the efforts have
                    bag.add(_DESCRIPTION)
                    bag.write(_DESCRIPTION, entries[-1][0], serialize_message(String(data=urdf)))
            (stage / path.name / "fault.txt").write_text(cause + "\n")
            return (stage / path.name).rename(path)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
