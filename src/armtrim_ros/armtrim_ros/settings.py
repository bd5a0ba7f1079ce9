"""Makes the graph's settings from a user's arguments and parameter file."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from armtrim.documents import content_of, read_nodes
from armtrim.errors import InputError, error_at, suggestion
from armtrim.files import MEGABYTE, expand_home
from armtrim_ros.graph import Settings
from armtrim_ros.parameters import (
    NODE_PARAMETERS,
    PARAMETERS,
    Value,
    accepted_names,
    is_misspelt,
    parse_switch,
    parse_value,
)

# MERGED: Reads what a ROS parameter file sets for armtrim's nodes.
#
# ROS ignores a misspelt parameter or node in silence, and each node would find a bad value only once
# the others run. So the file is read and checked before any node starts.

MAX_FILE_BYTES = 4 * MEGABYTE
_SECTION = "ros__parameters"
_NODES = {f"armtrim_{node}": node for node in NODE_PARAMETERS}
# Which of the three graphs runs is never a file's to decide: it could put a simulated arm's states
# on a real arm's topics.
_NOT_FROM_A_FILE = ("simulated", "replay", "clock")


def read_params_file(path: Path, namespace: str) -> dict[str, dict[str, Value]]:
    """Return the parameters for each of armtrim's nodes in `namespace`, by the node's short name.

    As in ROS, `*` stands for one part of a name and `**` for any number, and a later section
    overrides an earlier one.

    Raises:
        InputError: If the file is malformed, or sets something that a node would refuse or ignore.
    """
    document = read_nodes(path, MAX_FILE_BYTES)
    content = content_of(path, document) if document else {}
    found: dict[str, dict[str, Value]] = {node: {} for node in NODE_PARAMETERS}
    missed = []
    try:
        for pattern, values in _sections(content, ""):
            name = pattern.rpartition("/")[2]
            if name.startswith("armtrim_") and name not in _NODES:
                raise InputError(f"there is no node '{name}'; {suggestion(name, _NODES)}")
            nodes = [_NODES[each] for each in _NODES if _matches(pattern, f"{namespace}/{each}")]
            if name in _NODES and pattern == f"/{name}" and not nodes:
                missed.append(name)
            for node, key, value in _assignments(nodes, values, by_name=name in _NODES):
                found[node][key] = value
    except InputError as error:
        raise error_at(path, None, str(error)) from None
    for name in missed:
        if not found[_NODES[name]]:
            cause = f"'{name}' does not reach the node in the namespace {namespace}"
            raise error_at(path, None, f"{cause}; write '/**/{name}'")
    return found


def _sections(content: Any, pattern: str) -> Iterator[tuple[str, dict]]:
    """Each node's name or pattern, with its parameters. A namespace may be a key of its own."""
    if not isinstance(content, dict):
        place = f"'{pattern.lstrip('/')}' " if pattern else ""
        raise InputError(f"{place}should hold a node's name, then '{_SECTION}:', then parameters")
    for key, inner in content.items():
        if key != _SECTION:
            yield from _sections(inner, f"{pattern}/{str(key).strip('/')}")
        elif pattern and isinstance(inner, dict):
            yield pattern, inner
        else:
            raise InputError(f"'{_SECTION}' should stand under a node's name, and hold parameters")


def _matches(pattern: str, node: str) -> bool:
    wildcards = {"*": "/[^/]+", "**": "(?:/[^/]+)*"}
    parts = re.sub(r"(/\*\*)+", "/**", pattern).split("/")[1:]
    expression = "".join(wildcards.get(part, f"/{re.escape(part)}") for part in parts)
    return re.fullmatch(expression, re.sub("/+", "/", f"/{node}")) is not None


def _assignments(nodes: list[str], values: dict, by_name: bool) -> Iterator[tuple[str, str, Value]]:
    """A section under a wildcard may also hold other programs' parameters."""
    known = {name for node in nodes for name in accepted_names(node)}
    for key, value in values.items():
        name = str(key)
        if name in known and name in _NOT_FROM_A_FILE:
            raise InputError(f"'{name}' is for the launch file to set")
        if name in known:
            parsed = parse_value(name, value)
            yield from ((node, name, parsed) for node in nodes if name in accepted_names(node))
        elif nodes and (by_name or is_misspelt(name, known)):
            raise InputError(f"unknown parameter '{name}'; {suggestion(name, sorted(known))}")


_SWITCHES = [field.name for field in fields(Settings) if field.type is bool]
# The estimator and the trainer are switched on apart. The other settings hold for the whole graph.
_GRAPH_WIDE = {field.name for field in fields(Settings)} - {"adapt"}


def settings_from(arguments: Mapping[str, Any], given: Collection[str]) -> Settings:
    """Return the settings that the arguments of a launch file or of `armtrim run` ask for.

    Args:
        arguments: Fields of `Settings`, as text or as values, and `params_file`.
        given: The names of those that override the parameter file. It overrides the others.
    """
    values = {name: _parse(name, value) for name, value in arguments.items()}
    params_file = values.pop("params_file")
    settings = Settings(**values)
    if not params_file:
        return settings
    path = expand_home(params_file)
    graph_wide: dict[str, Any] = {}
    node_parameters: dict[str, dict[str, Value]] = {}
    for node, parameters in read_params_file(path, settings.namespace).items():
        for name, value in parameters.items():
            if name in given:
                continue
            if name not in _GRAPH_WIDE:
                node_parameters.setdefault(node, {})[name] = value
            elif graph_wide.setdefault(name, value) != value:
                raise error_at(path, None, f"'{name}' differs between nodes; give it one value")
    return replace(settings, **graph_wide, node_parameters=node_parameters)


def _parse(name: str, value: Any) -> Any:
    if name in _SWITCHES:
        return parse_switch(name, value)
    return parse_value(name, value) if name in PARAMETERS else value
