"""Values in a YAML file that know their line, so that every error can name it.

MoveIt's files come in too many forms for a schema, so they are read value by value.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from armtrim.arrays import Array
from armtrim.documents import read_nodes
from armtrim.errors import InputError, error_at, suggestion
from armtrim.files import MEGABYTE

MAX_BYTES = 8 * MEGABYTE
MAX_VALUES = 2_000_000  # an alias counts as all that it stands for
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Value:
    """One value of a YAML document.

    A key that is absent or null gives a value that is false, and that reads as empty text, an
    empty list or an empty mapping.
    """

    path: Path
    name: str
    line: int | None
    node: yaml.Node | None

    def __bool__(self) -> bool:
        return self.node is not None and bool(self.node.value)

    def __getitem__(self, key: str) -> "Value":
        matches = [(key_node, node) for key_node, node in self._entries() if key_node.value == key]
        if not matches:
            return Value(self.path, key, self.line, None)
        key_node, node = matches[0]
        if len(matches) > 1:
            repeated_key, _ = matches[1]
            raise self._child(key, repeated_key, None).error("appears twice")
        return self._child(key, key_node, node)

    @property
    def is_mapping(self) -> bool:
        """Whether the value holds keys and values."""
        return isinstance(self.node, yaml.MappingNode)

    def error(self, cause: str) -> InputError:
        """Return an error that names the file, the line and this value's key."""
        return error_at(self.path, self.line, f"'{self.name}' {cause}" if self.name else cause)

    def required(self, key: str) -> "Value":
        """Return the value of a key that must be present."""
        value = self[key]
        if value.node is None:
            found = ", ".join(other for other in self.keys() if other != key) or "none"
            raise self.error(f"has no '{key}'; found: {found:.300}")
        return value

    def check_keys(self, keys: Collection[str]) -> "Value":
        """Return this value if it has no other keys. A misspelt one could hide an obstacle."""
        for key_node, _ in self._entries():
            if not (isinstance(key_node.value, str) and key_node.value in keys):
                key = f"{key_node.value!s:.60}"
                raise self._child(key, key_node, None).error(f"is unknown; {suggestion(key, keys)}")
        return self

    def keys(self) -> list[str]:
        """Return the keys of a mapping."""
        return [str(key_node.value) for key_node, _ in self._entries()]

    def flag(self, default: bool) -> bool:
        """Return true or false, or `default` if the value is absent."""
        if self.node is None:
            return default
        text = self.text().lower()
        if text not in _FLAGS:
            raise self.error(f"should be true or false (found '{text:.60}')")
        return _FLAGS[text]

    def items(self) -> list["Value"]:
        """Return the items of a list."""
        if self.node is None:
            return []
        if not isinstance(self.node, yaml.SequenceNode):
            raise self.error("should be a list")
        return [self._child(self.name, node, node) for node in self.node.value]

    def text(self) -> str:
        """Return a single value as it is written."""
        if self.node is None:
            return ""
        if not isinstance(self.node, yaml.ScalarNode):
            raise self.error("should be a single value")
        return self.node.value

    def number(self, default: float | None = None) -> float:
        """Return a finite number. If there is a `default`, the value may be absent."""
        if self.node is None and default is not None:
            return default
        text = self.text()
        try:
            number = float(text)
        except ValueError:
            number = None
        if number is None or not math.isfinite(number):
            raise self.error(f"should be a number (found '{text:.60}')")
        return number

    def numbers(self, names: str | None = None) -> Array:
        """Return a list of numbers.

        With `names`, such as "xyz", it is a list of that length, or a mapping with those keys.
        """
        if names and self.is_mapping:
            values = [self.required(key) for key in names]
        else:
            values = self.items()
        if names and len(values) != len(names):
            raise self.error(f"has {len(values)} values; expected {', '.join(names)}")
        return np.array([value.number() for value in values])

    def _entries(self) -> list[tuple[yaml.Node, yaml.Node]]:
        if self.node is None:
            return []
        if not self.is_mapping:
            raise self.error("should hold keys and values")
        return self.node.value

    def _child(self, name: str, located_at: yaml.Node, node: yaml.Node | None) -> "Value":
        if node is not None and node.tag.endswith(":null"):
            node = None
        line = located_at.start_mark.line + 1 if located_at.start_mark else None
        return Value(self.path, name, line, node)


def read_yaml(path: Path) -> Value:
    """Return the root of the one document in a YAML file."""
    document = read_nodes(path, MAX_BYTES, MAX_VALUES)
    if document is None or not document.value:
        raise error_at(path, None, "should hold one YAML document; it has 0")
    return Value(path, "", None, document)


def message_value(message: Any, topic: str) -> Value:
    """Return a ROS message as a value, so that it is read just as its YAML would be."""
    return Value(Path(topic), "", None, _message_node(message))


def _message_node(field: Any) -> yaml.Node:
    if isinstance(field, bytes):
        return yaml.ScalarNode("text", field.decode("latin-1"))
    if isinstance(field, str | int | float | np.generic):
        return yaml.ScalarNode("text", str(field))
    if not hasattr(field, "get_fields_and_field_types"):
        return yaml.SequenceNode("list", [_message_node(item) for item in field])
    names = field.get_fields_and_field_types()
    entries = [(_message_node(name), _message_node(getattr(field, name))) for name in names]
    return yaml.MappingNode("message", entries)
