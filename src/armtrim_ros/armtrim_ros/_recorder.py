"""Records a lockstep run to an MCAP bag, on the simulation's clock."""

import struct
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Final

from rclpy.node import Node
from rosbags.interfaces import Connection
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from armtrim_ros import _topics as topics

_BAG_VERSION: Final = 8  # the newest that Jazzy and every later release read
_EVERY_CYCLE = (topics.STATES, topics.REFERENCE, topics.COMMAND)


class Recorder:
    def __init__(self, node: Node, path: Path, more: Sequence[topics.Topic]) -> None:
        self._writer = Writer(path, version=_BAG_VERSION, storage_plugin=StoragePlugin.MCAP)
        self._writer.open()
        self._stamps_ns = dict.fromkeys(_EVERY_CYCLE, 0)
        types = get_typestore(Stores.ROS2_JAZZY)
        for topic in (*_EVERY_CYCLE, *more):
            kind = f"{topic.kind.__module__.partition('.')[0]}/msg/{topic.kind.__name__}"
            name = node.resolve_topic_name(topic.name)
            write = partial(
                self._write, topic, self._writer.add_connection(name, kind, typestore=types)
            )
            node.create_subscription(topic.kind, name, write, topic.receiving(True), raw=True)

    @property
    def time(self) -> float:
        """Every cycle up to this one is in the bag."""
        return min(self._stamps_ns.values()) / 1e9

    def close(self) -> None:
        self._writer.close()

    def _write(self, topic: topics.Topic, connection: Connection, content: bytes) -> None:
        if topic in self._stamps_ns:
            whole, nano = struct.unpack_from("<iI" if content[1] else ">iI", content, 4)
            stamp_ns = self._stamps_ns[topic] = whole * 1_000_000_000 + nano
        else:
            stamp_ns = max(*self._stamps_ns.values(), round(topics.START_S * 1e9))
        self._writer.write(connection, stamp_ns, content)
