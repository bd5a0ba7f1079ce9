"""The graph as a launch description."""

import sys
from dataclasses import fields
from functools import partial
from typing import Any

from launch.actions import DeclareLaunchArgument, LogInfo, OpaqueFunction, Shutdown
from launch_ros.actions import Node
from launch_ros.utilities import prefix_namespace

from armtrim._errors import InputError
from armtrim_ros._graph import Settings, parse_number, parse_priority, parse_shares, processes
from armtrim_ros._network import simulation_environment
from armtrim_ros._parameters import CHOICES, PARAMETERS
from launch import LaunchContext, LaunchDescription

_DESCRIPTIONS = {
    **{name: parameter.description for name, parameter in PARAMETERS.items()},
    "composed": "Run dynamics, policy and controller on one thread.",
    "planner": "Also start the planner, which takes goals.",
    "trainer": "false: the trainer runs on another computer.",
    "namespace": "A prefix for every node, topic and service.",
    "domain": "The nodes' own ROS_DOMAIN_ID. Never use a real arm's.",
}
PLANNING = {"planner": "false", "scene": "", "srdf": "", "tool": "", "cameras": ""}
_SWITCHES = [field.name for field in fields(Settings) if field.type is bool]
_NUMBERS = [field.name for field in fields(Settings) if field.type is float]
_CHOICES = {**CHOICES, **dict.fromkeys(_SWITCHES, ("true", "false", "True", "False"))}


def describe(arguments: dict[str, str | None], **fixed: Any) -> LaunchDescription:
    """`arguments` are the launch file's, with their defaults; `fixed` are further `Settings`."""

    def start(context: LaunchContext) -> list:
        values: dict[str, Any] = {name: context.launch_configurations[name] for name in arguments}
        values.update({key: values[key].lower() == "true" for key in _SWITCHES if key in values})
        values.update({key: parse_number(key, values[key]) for key in _NUMBERS if key in values})
        if "authority" in values:
            values["authority"] = parse_shares(values["authority"])
            values["priority"] = parse_priority(values["priority"])
        pushed = context.launch_configurations.get("ros_namespace")  # by PushRosNamespace
        values["namespace"] = prefix_namespace(pushed, values["namespace"])
        actions, environment = [], None
        if (domain := values.pop("domain", None)) is not None:
            if not (domain.isdecimal() and int(domain) <= 232):
                raise InputError(f"domain '{domain}' is not a number from 0 to 232")
            environment = simulation_environment(int(domain))
            actions.append(LogInfo(msg=f"To reach these nodes: export ROS_DOMAIN_ID={domain}"))
        return actions + [
            Node(
                executable=sys.executable,
                exec_name=process.name,
                arguments=list(process.arguments),
                ros_arguments=list(process.ros_arguments),
                env=environment,
                output="screen",
                on_exit=partial(_on_exit, process.essential),
            )
            for process in processes(Settings(**values, **fixed))
        ]

    declarations = [
        DeclareLaunchArgument(
            name, default_value=default, description=_DESCRIPTIONS[name], choices=_CHOICES.get(name)
        )
        for name, default in arguments.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=start)])


def _on_exit(essential: bool, event: Any, context: LaunchContext) -> list:
    refused = event.returncode == InputError._exit_status
    return [Shutdown()] if (essential or refused) and not context.is_shutdown else []
