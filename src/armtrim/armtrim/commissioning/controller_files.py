"""Reads ros2_control's parameter files, as drivers save them.

Such a file is not quite YAML. A key may repeat, node names may be nested or hold wildcards, and
the launch file replaces placeholders such as `$(var tf_prefix)` before ROS reads it.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from armtrim.commissioning.control_system import Controller, ControlSystem, number_in
from armtrim.commissioning.names import named_as_gripper
from armtrim.documents import read_parameter_sections
from armtrim.errors import InputError, error_at
from armtrim.files import MEGABYTE

MAX_FILE_BYTES = MEGABYTE
_MANAGER = "controller_manager"
_PLACEHOLDER = re.compile(r"(?:\$\([^()]{1,200}\)|\$\{[^{}]{1,200}\}|<\w{1,200}>)+")


@dataclass(frozen=True)
class _Block:
    """One `ros__parameters` mapping. An empty namespace or node stands for any."""

    namespace: str
    node: str
    settings: dict[str, Any]


def read_controller_files(
    paths: Sequence[Path], namespace: str, joints: Collection[str]
) -> ControlSystem:
    """Read the files in order, so that a later value replaces an earlier one.

    Args:
        paths: The parameter files.
        namespace: Which controller manager to take, if the files have several.
        joints: The description's joints, from which the placeholders get their values.

    Raises:
        InputError: If a file is no parameter file, or if the namespace is needed or wrong.
    """
    blocks = [block for path in paths for block in _read(path)]
    namespace = _choose_namespace(blocks, namespace.strip("/"))
    shared: dict[str, Any] = {}
    nodes: dict[str, dict[str, Any]] = {}
    for block in blocks:
        if block.namespace not in ("", namespace):
            continue
        if block.node:
            nodes.setdefault(block.node, dict(shared)).update(block.settings)
        else:
            for settings in (shared, *nodes.values()):
                settings.update(block.settings)
    manager = nodes.pop(_MANAGER, shared)
    plugins = {name: settings["type"] for name, settings in nodes.items() if "type" in settings}
    for key, plugin in manager.items():
        name, _, last = key.partition(".")
        if last == "type":
            plugins[name] = plugin
    controllers = []
    for name, plugin in plugins.items():
        controller = Controller(name, str(plugin), nodes.get(name, shared))
        controllers += _filled_in(controller, joints)
    return ControlSystem(tuple(controllers), number_in(manager, "update_rate"), namespace)


def _read(path: Path) -> list[_Block]:
    blocks = []
    for section in read_parameter_sections(path, MAX_FILE_BYTES):
        namespace, _, node = section.pattern.rstrip("/").rpartition("/")
        parts = _PLACEHOLDER.sub("", namespace).split("/")
        namespace = "/".join(part for part in parts if part.strip("*"))
        blocks.append(_Block(namespace, node.strip("*"), section.parameters))
    if not blocks:
        cause = "is not a ros2_control parameter file: it has no ros__parameters"
        raise error_at(path, None, cause)
    return blocks


def _choose_namespace(blocks: Sequence[_Block], wanted: str) -> str:
    named = sorted({block.namespace for block in blocks} - {""})
    managers = {block.namespace for block in blocks if block.node == _MANAGER}
    if wanted:
        if named and wanted not in named and "" not in managers:
            raise InputError(f"the files have no namespace '{wanted}', only {', '.join(named)}")
        return wanted
    if len(named) > 1:
        raise InputError(f"the files have the namespaces {', '.join(named)}: give --namespace")
    return named[0] if named else ""


def _filled_in(controller: Controller, joints: Collection[str]) -> list[Controller]:
    """Return the controller once for each value of its placeholder that gives known joints."""
    arm = [name for name in controller.joints if not named_as_gripper(name)]
    template = next((name for name in arm if _PLACEHOLDER.search(name)), None)
    if template is None:
        return [controller]
    before, after = _PLACEHOLDER.split(template, maxsplit=1)
    variants = []
    for joint in joints:
        if joint.startswith(before) and joint[len(before) :].endswith(after):
            variant = _substituted(controller, joint[len(before) : len(joint) - len(after)])
            if all(name in joints or named_as_gripper(name) for name in variant.joints):
                variants.append(variant)
    return variants or [controller]


def _substituted(controller: Controller, value: str) -> Controller:
    def fill(text: str) -> str:
        return value.join(_PLACEHOLDER.split(text))

    settings = {fill(key): setting for key, setting in controller.settings.items()}
    settings["joints"] = [fill(name) for name in controller.joints]
    return replace(controller, name=fill(controller.name), settings=settings)
