"""Reads YAML and JSON documents, and words what a schema finds wrong with them.

YAML is read within limits, with the line of each node, and without the silent conversions of
YAML 1.1. Every refusal names the file, the place and the cause.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from armtrim.errors import InputError, error_at, later_format
from armtrim.files import read_text

MAX_DEPTH = 40  # the C parser has no limit of its own, and would overflow its stack
MAX_VALUES = 100_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# Pydantic's own messages for these kinds of error speak of Python's types.
_CAUSES = {
    "tuple_type": "should be a list",
    "list_type": "should be a list",
    "model_type": "should hold keys and values",
    "dict_type": "should hold keys and values",
    "missing": "has too few values",
    "too_short": "has too few values",
    "too_long": "has too many values",
}

Schema = TypeVar("Schema", bound=BaseModel)


class LaterFormatError(InputError):
    """A later release wrote the document. It is not damaged, and must not be repaired."""


class _Constructor(yaml.SafeLoader):
    """Turns YAML nodes into Python values, and reads integers as a person would."""

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        """Read 060 as 60 and 2:7 as text, where YAML 1.1 would give 48 and 127."""
        if re.fullmatch(r"[-+]?\d+", node.value):
            return int(node.value)
        return node.value if ":" in node.value else self.construct_yaml_int(node)


_Constructor.add_constructor("tag:yaml.org,2002:int", _Constructor.construct_decimal)


def read_nodes(path: Path, limit: int, max_values: int = MAX_VALUES) -> yaml.Node | None:
    """Return the root node of a YAML file's one document, or None if the file is empty."""
    return nodes_of(path, read_text(path, limit), max_values)


def nodes_of(path: Path, text: str, max_values: int = MAX_VALUES) -> yaml.Node | None:
    """Parse YAML text as `read_nodes` does. `path` is used only in messages."""
    # Text pasted from a web page has no-break spaces, which YAML takes for letters.
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    try:
        _require_bounded(path, text, max_values)
        # `ros2 topic echo` ends a message with ---, which starts an empty document.
        documents = [node for node in yaml.compose_all(text, _LOADER) if node.value != ""]
    except yaml.YAMLError as error:
        raise _invalid(path, error, text) from None
    if len(documents) > 1:
        raise error_at(path, None, f"should hold one YAML document; it has {len(documents)}")
    return documents[0] if documents else None


def content_of(path: Path, document: yaml.Node) -> Any:
    """Return a YAML node as plain Python values. A repeated key is refused."""
    _refuse_repeated_keys(path, document)
    try:
        return _Constructor("").construct_document(document)
    except Exception as error:  # PyYAML lets through whatever converting a value raises
        raise _invalid(path, error) from None


def _require_bounded(path: Path, text: str, max_values: int) -> None:
    """Refuse YAML that is nested too deeply or has too many values.

    An alias counts as all the values that it stands for, since a few nested aliases can stand
    for billions.
    """
    count = 0
    size_of_anchor: dict[str | None, int] = {}
    open_collections = []  # the anchor of each, and the count at its start
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, count))
            size_of_anchor[event.anchor] = max_values  # an alias inside it would never end
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, count_at_start = open_collections.pop()
            size_of_anchor[anchor] = count - count_at_start
        elif isinstance(event, yaml.AliasEvent):
            count += size_of_anchor.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            count += 1
        line = event.start_mark.line + 1 if event.start_mark else None
        if len(open_collections) > MAX_DEPTH:
            raise error_at(path, line, f"is nested more than {MAX_DEPTH} deep")
        if count > max_values:
            cause = f"has more than the limit of {max_values} values, with its aliases written out"
            raise error_at(path, line, cause)


def _refuse_repeated_keys(path: Path, document: yaml.Node) -> None:
    """Refuse a key that appears twice in one mapping, where YAML would silently keep the last."""
    nodes = [document]
    for node in nodes:
        if isinstance(node, yaml.SequenceNode):
            nodes += node.value
        elif isinstance(node, yaml.MappingNode):
            seen = set()
            for key, value in node.value:
                line = key.start_mark.line + 1
                if not isinstance(key, yaml.ScalarNode):
                    raise error_at(path, line, "a key must be a plain name")
                if key.value in seen:
                    raise error_at(path, line, f"key '{key.value:.60}' appears twice")
                seen.add(key.value)
                nodes.append(value)


def _invalid(path: Path, error: Exception, text: str = "") -> InputError:
    mark = getattr(error, "problem_mark", None)
    cause = str(getattr(error, "problem", error)).partition("\n")[0]
    if mark and "cannot start any token" in cause:
        cause = f"{text[mark.index : mark.index + 1]!r} cannot stand here"  # such as a tab
    line = mark.line + 1 if mark else None
    return error_at(path, line, f"is not valid YAML: {cause:.200}")


@dataclass(frozen=True)
class ParameterSection:
    """One `ros__parameters` mapping of a ROS parameter file.

    Attributes:
        pattern: The node's full name, such as `/arm/controller_manager` or `/**`.
        parameters: The values by name. Nested names are joined with dots, as in ROS.
    """

    pattern: str
    parameters: dict[str, Any]


def read_parameter_sections(path: Path, limit: int, strict: bool = False) -> list[ParameterSection]:
    """Return the sections of a ROS parameter file, in the file's order.

    As in ROS, a key may repeat, and a namespace may be a key of its own.

    Args:
        path: The file.
        limit: Its largest size, in bytes.
        strict: Whether to refuse what stands outside a node's section, instead of skipping it.
    """
    document = read_nodes(path, limit)
    if document is None:
        return []
    return list(_sections(path, document, "", strict))


def _sections(
    path: Path, node: yaml.Node, pattern: str, strict: bool
) -> Iterator[ParameterSection]:
    if not isinstance(node, yaml.MappingNode):
        if strict:
            place = f"'{pattern.lstrip('/')}' " if pattern else ""
            cause = "should hold a node's name, then 'ros__parameters:', then parameters"
            raise error_at(path, None, place + cause)
        return
    for key, value in _entries(path, node):
        if key != "ros__parameters":
            yield from _sections(path, value, f"{pattern}/{key.strip('/')}", strict)
        elif strict and not (pattern and isinstance(value, yaml.MappingNode)):
            cause = "'ros__parameters' should stand under a node's name, and hold parameters"
            raise error_at(path, None, cause)
        elif isinstance(value, yaml.MappingNode):
            yield ParameterSection(pattern, dict(_flattened(path, value, "")))


def _flattened(path: Path, mapping: yaml.MappingNode, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in _entries(path, mapping):
        if isinstance(value, yaml.MappingNode):
            yield from _flattened(path, value, f"{prefix}{key}.")
        else:
            yield prefix + key, content_of(path, value)


def _entries(path: Path, mapping: yaml.MappingNode) -> Iterator[tuple[str, yaml.Node]]:
    """Yield each key with its value, starting with those that `<<` merges in."""
    try:
        _Constructor("").flatten_mapping(mapping)
    except yaml.YAMLError as error:
        raise _invalid(path, error) from None
    for key, value in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise error_at(path, key.start_mark.line + 1, "a key must be a plain name")
        yield key.value, value


def parse_object(content: bytes | str, source: object) -> dict:
    """Parse JSON that holds one object. `source` names it in messages."""
    try:
        document = json.loads(content)
    except RecursionError:
        raise error_at(source, None, "is not valid JSON: it is nested too deeply") from None
    except ValueError as error:
        cause = f"is not valid JSON: {getattr(error, 'msg', error)}"
        raise error_at(source, getattr(error, "lineno", None), cause) from None
    if not isinstance(document, dict):
        raise error_at(source, None, "should hold one JSON object")
    return document


def read_object(path: Path, limit: int) -> dict:
    """Read a JSON file of at most `limit` bytes that holds one object."""
    return parse_object(read_text(path, limit), path)


def parse_versioned(
    schema: type[Schema], content: bytes, source: object, newest: int = 1
) -> Schema:
    """Parse and validate one of armtrim's own JSON documents, which always state their format.

    `schema` reads every format from 1 to `newest`.

    Raises:
        LaterFormatError: If a later release wrote it.
        InputError: If it is damaged.
    """
    document = parse_object(content, source)
    cause = later_format(document, newest)
    if cause:
        raise LaterFormatError(f"{source}: {cause}")
    if document.get("format") not in range(1, newest + 1):
        raise error_at(source, None, f"should state 'format': {newest}")
    return validated(schema, document, source)


def validated(schema: type[Schema], document: dict, source: object) -> Schema:
    """Return the document as an instance of `schema`, or raise `InputError` with the cause."""
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        raise error_at(source, None, first_problem(error)) from None


def first_problem(error: ValidationError) -> str:
    """Describe a validation's first problem as "'place': cause", with the full dotted place."""
    problem = error.errors()[0]
    place = ".".join(str(step) for step in problem["loc"])
    cause = problem_cause(problem)
    return f"'{place:.200}': {cause}" if place else cause


def problem_cause(problem: Mapping[str, Any]) -> str:
    """Word an item of `ValidationError.errors()` for a user, to follow the name of its key.

    An example is "should be a list (found 3)".
    """
    kind = problem["type"]
    if kind == "missing" and isinstance(problem["loc"][-1], str):
        return "is missing"
    if kind == "extra_forbidden":
        return "is an unknown key"
    message = problem["msg"].removeprefix("Input ").removeprefix("Value error, ")
    cause = _CAUSES.get(kind, message)
    if isinstance(problem["input"], str | int | float):
        cause += f" (found {problem['input']!r:.60})"
    return cause
