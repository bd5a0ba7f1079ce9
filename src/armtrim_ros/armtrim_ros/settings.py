"""Makes the graph's settings from a user's arguments and ROS parameter file.

ROS ignores a misspelt parameter or node in silence, and each node would find a bad value only once
the others run. So the file is read and checked here, before any node starts.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from armtrim.documents import ParameterSection, read_parameter_sections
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

MAX_FILE_BYTES = 4 * MEGABYTE
_SHORT_NAMES = {f"armtrim_{node}": node for node in NODE_PARAMETERS}
# Which of the three graphs runs is never a file's to decide: it could put a simulated arm's states
# on a real arm's topics.
_NOT_FROM_A_FILE = ("simulated", "replay", "clock")
_SWITCHES = [field.name for field in fields(Settings) if field.type is bool]
# Two nodes have each of these switches, and may differ. Other settings hold for the whole graph.
_GRAPH_WIDE = {field.name for field in fields(Settings)} - {"adapt", "trim"}


def settings_from(arguments: Mapping[str, Any], given: Collection[str]) -> Settings:
    """Return the settings that the arguments of a launch file or of `armtrim run` ask for.

    Args:
        arguments: Fields of `Settings`, as text or as values, and `params_file`.
        given: The names of those that override the parameter file. It overrides the others.
    """
    values = {name: _parse_argument(name, value) for name, value in arguments.items()}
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


def read_params_file(path: Path, namespace: str) -> dict[str, dict[str, Value]]:
    """Return the parameters for each of armtrim's nodes in `namespace`, by the node's short name.

    As in ROS, `*` stands for one part of a name and `**` for any number, a key may repeat, and a
    later section overrides an earlier one.

    Raises:
        InputError: If the file is malformed, or sets something that a node would refuse or ignore.
    """
    sections = _merged(read_parameter_sections(path, MAX_FILE_BYTES, strict=True))
    found: dict[str, dict[str, Value]] = {node: {} for node in NODE_PARAMETERS}
    try:
        for section in sections:
            nodes = _nodes_matching(section.pattern, namespace)
            for name, value in _parameters_for(nodes, section).items():
                for node in nodes:
                    if name in accepted_names(node):
                        found[node][name] = value
        for section in sections:
            _require_reach(section.pattern, namespace, found)
    except InputError as error:
        raise error_at(path, None, str(error)) from None
    return found


def _parse_argument(name: str, value: Any) -> Any:
    if name in _SWITCHES:
        return parse_switch(name, value)
    if name in PARAMETERS:
        return parse_value(name, value)
    return value


def _merged(sections: list[ParameterSection]) -> list[ParameterSection]:
    """Join the sections that repeat a pattern. ROS applies them where the first one stands."""
    by_pattern: dict[str, dict[str, Any]] = {}
    for section in sections:
        by_pattern.setdefault(section.pattern, {}).update(section.parameters)
    return [ParameterSection(pattern, parameters) for pattern, parameters in by_pattern.items()]


def _nodes_matching(pattern: str, namespace: str) -> list[str]:
    """Return the short names of our nodes in `namespace` that a section's pattern stands for."""
    name = pattern.rpartition("/")[2]
    if name.startswith("armtrim_") and name not in _SHORT_NAMES:
        raise InputError(f"there is no node '{name}'; {suggestion(name, _SHORT_NAMES)}")
    wildcards = {"*": "/[^/]+", "**": "(?:/[^/]+)*"}
    parts = re.sub(r"(/\*\*)+", "/**", pattern).split("/")[1:]
    expression = "".join(wildcards.get(part, f"/{re.escape(part)}") for part in parts)
    prefix = re.sub("/+", "/", f"/{namespace}/")
    return [node for full, node in _SHORT_NAMES.items() if re.fullmatch(expression, prefix + full)]


def _parameters_for(nodes: list[str], section: ParameterSection) -> dict[str, Value]:
    """Return the parsed values of a section's parameters that any of `nodes` takes."""
    known = {name for node in nodes for name in accepted_names(node)}
    # A section under a wildcard may also hold other programs' parameters.
    is_only_ours = section.pattern.rpartition("/")[2] in _SHORT_NAMES
    values = {}
    for name, value in section.parameters.items():
        if name in known:
            if name in _NOT_FROM_A_FILE:
                raise InputError(f"'{name}' is for the launch file to set")
            values[name] = parse_value(name, value)
        elif nodes and (is_only_ours or _is_mistake(name, known)):
            raise InputError(f"unknown parameter '{name}'; {suggestion(name, sorted(known))}")
    return values


def _is_mistake(name: str, known: set[str]) -> bool:
    """Return whether a name is a misspelling of ours, or nests under one, as `authority.elbow`."""
    return name.partition(".")[0] in known or is_misspelt(name, known)


def _require_reach(pattern: str, namespace: str, found: dict[str, dict[str, Value]]) -> None:
    """Refuse a bare node name, which misses a node in a namespace, if nothing else reaches it."""
    name = pattern.removeprefix("/")
    if name not in _SHORT_NAMES or _nodes_matching(pattern, namespace):
        return
    if not found[_SHORT_NAMES[name]]:
        cause = f"'{name}' does not reach the node in the namespace {namespace}"
        raise InputError(f"{cause}; write '/**/{name}'")
