"""A value in a YAML file, which knows its line. MoveIt's files have too many forms for a schema."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from armtrim._arrays import Array
from armtrim._errors import InputError, located, suggestion
from armtrim._files import MEGABYTE
from armtrim._yaml import read_nodes

MAX_BYTES = 8 * MEGABYTE
MAX_VALUES = 2_000_000  # an alias counts as all that it stands for


@dataclass(frozen=True)
class Value:
    """A key that is absent or null reads as an empty list or mapping, and is false."""

    path: Path
    name: str
    line: int | None
    node: yaml.Node | None

    def __bool__(self) -> bool:
        return self.node is not None and bool(self.node.value)

    def error(self, cause: str) -> InputError:
        return located(self.path, self.line, f"'{self.name}' {cause}" if self.name else cause)

    def __getitem__(self, key: str) -> "Value":
        found = [(name, node) for name, node in self._entries() if name.value == key]
        if len(found) > 1:
            raise self._child(key, found[1][0], None).error("appears twice")
        return self._child(key, *found[0]) if found else Value(self.path, key, self.line, None)

    def needs(self, key: str) -> "Value":
        if (value := self[key]).node is None:
            others = [str(name.value) for name, _ in self._entries()]
            raise self.error(f"has no '{key}'; {suggestion(key, others).replace('valid', 'found')}")
        return value

    def only(self, keys: Collection[str]) -> "Value":
        """Refuses other keys: a misspelt one could hide an obstacle."""
        for name, _ in self._entries():
            if not (isinstance(name.value, str) and name.value in keys):
                key = f"{name.value!s:.60}"
                raise self._child(key, name, None).error(f"is unknown; {suggestion(key, keys)}")
        return self

    def items(self) -> list["Value"]:
        if self.node is None:
            return []
        if not isinstance(self.node, yaml.SequenceNode):
            raise self.error("should be a list")
        return [self._child(self.name, node, node) for node in self.node.value]

    @property
    def has_keys(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    def text(self) -> str:
        if self.node is not None and not isinstance(self.node, yaml.ScalarNode):
            raise self.error("should be a single value")
        return self.node.value if self.node else ""

    def number(self, default: float | None = None) -> float:
        if self.node is None and default is not None:
            return default
        try:
            if math.isfinite(number := float(self.text())):
                return number
        except ValueError:
            pass
        raise self.error(f"should be a number (found '{self.text():.60}')")

    def numbers(self, names: str | None = None) -> Array:
        """A list. With `names`, such as "xyz": a list of that length, or those keys."""
        values = [self.needs(key) for key in names] if names and self.has_keys else self.items()
        if names and len(values) != len(names):
            raise self.error(f"has {len(values)} values; expected {', '.join(names)}")
        return np.array([value.number() for value in values])

    def _entries(self) -> list[tuple[yaml.Node, yaml.Node]]:
        if self.node is not None and not self.has_keys:
            raise self.error("should hold keys and values")
        return self.node.value if self.node else []

    def _child(self, name: str, at: yaml.Node, node: yaml.Node | None) -> "Value":
        null = node is not None and node.tag.endswith(":null")
        return Value(self.path, name, at.start_mark.line + 1, None if null else node)


def read_yaml(path: Path) -> Value:
    document = read_nodes(path, MAX_BYTES, MAX_VALUES)
    if document is None or not document.value:
        raise located(path, None, "should hold one YAML document; it has 0")
    return Value(path, "", None, document)
