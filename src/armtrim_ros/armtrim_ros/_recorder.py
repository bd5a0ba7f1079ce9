"""Records a lockstep run to an MCAP bag, on the simulation's clock."""

from functools import partial
from pathlib import Path

from rclpy.node import Node

from armtrim._robot.robot import Robot
from armtrim_ros import _topics as topics
from armtrim_ros._bag import BagWriter
from armtrim_ros._wire import stamp_of


class Recorder(BagWriter):
    def __init__(self, node: Node, path: Path, robot: Robot) -> None:
        every_cycle = (topics.states(robot), topics.REFERENCE, topics.COMMAND)
        more = (
            topics.hardware_command(robot),
            topics.TRAJECTORY,
            topics.ESTIMATES,
            topics.AUTHORITY,
        )
        super().__init__(node, path, every_cycle + more)
        self._stamps_ns = dict.fromkeys(every_cycle, 0)
        for topic in every_cycle + more:
            keep = partial(self._keep, topic)
            node.create_subscription(topic.kind, topic.name, keep, topic.receiving(True), raw=True)

    @property
    def time(self) -> float:
        """Every cycle up to this one is in the bag."""
        return min(self._stamps_ns.values()) / 1e9

    def _keep(self, topic: topics.Topic, content: bytes) -> None:
        if topic in self._stamps_ns:
            whole, nano = stamp_of(content)
            stamp_ns = self._stamps_ns[topic] = whole * 1_000_000_000 + nano
        else:
            stamp_ns = max(*self._stamps_ns.values(), round(topics.START_S * 1e9))
        self.write(topic, stamp_ns, content)
