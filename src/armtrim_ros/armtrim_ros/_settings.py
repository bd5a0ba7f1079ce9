"""Makes the graph's settings from a user's arguments and parameter file."""

from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from typing import Any

from armtrim._errors import located
from armtrim._files import expand_home
from armtrim_ros._graph import Settings
from armtrim_ros._parameters import PARAMETERS, Value, parse_switch, parse_value
from armtrim_ros._params_file import read_params_file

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
                raise located(path, None, f"'{name}' differs between nodes; give it one value")
    return replace(settings, **graph_wide, node_parameters=node_parameters)


def _parse(name: str, value: Any) -> Any:
    if name in _SWITCHES:
        return parse_switch(name, value)
    return parse_value(name, value) if name in PARAMETERS else value
