"""Writes serialised messages to an MCAP bag."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Final

from rclpy.node import Node
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from armtrim_ros.topics import Topic

_BAG_VERSION: Final = 8  # the newest that Jazzy and every later release read


class BagWriter:
    """A new bag at `path`, whose topics have the full names that `node` resolves them to."""

    def __init__(self, node: Node, path: Path, topics: Iterable[Topic]) -> None:
        self._writer = Writer(path, version=_BAG_VERSION, storage_plugin=StoragePlugin.MCAP)
        self._writer.open()
        self._node = node
        self._types = get_typestore(Stores.ROS2_JAZZY)
        self._connections: dict[Topic, Any] = {}
        for topic in topics:
            self.add(topic)

    def __enter__(self) -> "BagWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add(self, topic: Topic) -> None:
        """Declare a topic, so that its messages can be written."""
        package = topic.kind.__module__.partition(".")[0]
        kind = f"{package}/msg/{topic.kind.__name__}"
        if kind not in self._types.types:
            self._types.register(get_types_from_msg(_definition(topic.kind), kind))
        name = self._node.resolve_topic_name(topic.name)
        self._connections[topic] = self._writer.add_connection(name, kind, typestore=self._types)

    def write(self, topic: Topic, time_ns: int, content: bytes) -> None:
        """Append one serialised message."""
        self._writer.write(self._connections[topic], time_ns, content)

    def close(self) -> None:
        """Write the bag's index and metadata."""
        self._writer.close()


def _definition(kind: Any) -> str:
    """Return a message's .msg text, as this ROS release has it.

    Its fields must be standard messages, strings or doubles.
    """
    fields = kind.get_fields_and_field_types()
    text = "\n".join(f"{field_type} {name}" for name, field_type in fields.items())
    text = re.sub(r"sequence<(.+)>", r"\1[]", text)
    return re.sub(r"(?m)^double\b", "float64", text)
