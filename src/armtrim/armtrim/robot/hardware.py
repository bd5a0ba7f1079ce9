"""What a description's <ros2_control> tags say about the driver of an arm."""

from collections.abc import Collection, Mapping

from armtrim.robot.profile import Effort
from armtrim.robot.urdf import Element

Hardware = Mapping[str, Mapping[str, str]]  # each hardware plugin's name, and its <param>s
TORQUE_WITHOUT_GRAVITY = Effort(scale=1.0, includes_gravity=False)


def read_hardware(root: Element, joints: Collection[str]) -> Hardware:
    """Return the plugins of the components that hold any of `joints`, with their parameters."""
    hardware: dict[str, dict[str, str]] = {}
    for component in root.findall("ros2_control"):
        plugin = component.findtext("hardware/plugin", "").strip()
        if plugin and any(joint.get("name") in joints for joint in component.findall("joint")):
            parameters = hardware.setdefault(plugin, {})
            for parameter in component.findall("hardware/param[@name]"):
                parameters[parameter.get("name")] = (parameter.text or "").strip()
    return hardware


def reported_effort(hardware: Hardware) -> Effort | None:
    """Return what `JointState.effort` means if the hardware's parameters settle it, else None.

    A UR driver that has `use_currents_as_efforts` reports torque unless the value is one of the
    two spellings that it takes for true. Older drivers lack the parameter and report amperes.
    """
    for parameters in hardware.values():
        if parameters.get("use_currents_as_efforts", "true") not in ("true", "True"):
            return TORQUE_WITHOUT_GRAVITY
    return None
