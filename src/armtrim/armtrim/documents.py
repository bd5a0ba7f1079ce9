"""Users' YAML: within limits, with each node's line, and without YAML 1.1's silent surprises."""

import json
import re
from collections.abc import Iterator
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


class _Constructor(yaml.SafeLoader):
    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        """YAML 1.1 reads 060 as 48, and 2:7 as 127."""
        if re.fullmatch(r"[-+]?\d+", node.value):
            return int(node.value)
        return node.value if ":" in node.value else self.construct_yaml_int(node)


_Constructor.add_constructor("tag:yaml.org,2002:int", _Constructor.construct_decimal)


def read_nodes(path: Path, limit: int, max_values: int = MAX_VALUES) -> yaml.Node | None:
    """The file's one document, or None if it is empty."""
    return nodes_of(path, read_text(path, limit), max_values)


def nodes_of(path: Path, text: str, max_values: int = MAX_VALUES) -> yaml.Node | None:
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
    """The document as plain values."""
    _refuse_repeated_keys(path, document)
    try:
        return _Constructor("").construct_document(document)
    except Exception as error:  # PyYAML lets through whatever converting a value raises
        raise _invalid(path, error) from None


def _require_bounded(path: Path, text: str, max_values: int) -> None:
    """An alias counts as all that it stands for: a few nested ones can stand for billions."""
    count, sizes, unclosed = 0, dict[str | None, int](), []
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, count))
            sizes[event.anchor] = max_values  # an alias inside it would never end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            sizes[anchor] = count - before
        if isinstance(event, yaml.NodeEvent):
            count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        line = event.start_mark.line + 1 if event.start_mark else None
        if len(unclosed) > MAX_DEPTH:
            raise error_at(path, line, f"is nested more than {MAX_DEPTH} deep")
        if count > max_values:
            cause = f"has more than the limit of {max_values} values, with its aliases written out"
            raise error_at(path, line, cause)


def _refuse_repeated_keys(path: Path, document: yaml.Node) -> None:
    """YAML would silently keep the last of two `gains` or two `kp`."""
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
    return error_at(path, mark and mark.line + 1, f"is not valid YAML: {cause:.200}")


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


# MERGED: JSON documents, checked against a schema and refused with the place and the cause.

Schema = TypeVar("Schema", bound=BaseModel)


class LaterFormatError(InputError):
    """A later release wrote it. That is no damage, and must not be mended."""


def parse_object(content: bytes | str, source: object) -> dict:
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
    return parse_object(read_text(path, limit), path)


def parse_versioned(schema: type[Schema], content: bytes, source: object) -> Schema:
    """One of armtrim's own documents, which always state their format."""
    document = parse_object(content, source)
    if cause := later_format(document):
        raise LaterFormatError(f"{source}: {cause}")
    if document.get("format") != 1:
        raise error_at(source, None, "should state 'format': 1")
    return validated(schema, document, source)


def validated(schema: type[Schema], document: dict, source: object) -> Schema:
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        raise error_at(source, None, first_problem(error)) from None


def first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    return f"'{place:.200}': {first['msg']}" if place else first["msg"]
