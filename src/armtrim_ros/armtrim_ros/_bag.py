"""Writes serialised messages to an MCAP bag."""

from collections.abc import Iterable
from pathlib import Path
from typing import Final

from rclpy.node import Node
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from armtrim_ros._topics import Topic

_BAG_VERSION: Final = 8  # the newest that Jazzy and every later release read


class BagWriter:
    def __init__(self, node: Node, path: Path, topics: Iterable[Topic]) -> None:
        self._writer = Writer(path, version=_BAG_VERSION, storage_plugin=StoragePlugin.MCAP)
        self._writer.open()
        types, self._connections = get_typestore(Stores.ROS2_JAZZY), {}
        for topic in topics:
            kind = f"{topic.kind.__module__.partition('.')[0]}/msg/{topic.kind.__name__}"
            name = node.resolve_topic_name(topic.name)
            self._connections[topic] = self._writer.add_connection(name, kind, typestore=types)

    def __enter__(self) -> "BagWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def write(self, topic: Topic, time_ns: int, content: bytes) -> None:
        self._writer.write(self._connections[topic], time_ns, content)

    def close(self) -> None:
        self._writer.close()
