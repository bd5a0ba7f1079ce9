"""What a ros2_control system offers, whether it was read from files or seen running."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Settings = Mapping[str, Any]  # a node's parameters, by dotted name

_FORWARD_INTERFACES = {
    "JointGroupPositionController": "position",
    "JointGroupVelocityController": "velocity",
    "JointGroupEffortController": "effort",
}


@dataclass(frozen=True)
class Controller:
    """One of the controller manager's controllers.

    Attributes:
        name: The controller's name, without a namespace.
        plugin: Its type, such as `joint_trajectory_controller/JointTrajectoryController`.
        settings: Its parameters.
        active: Whether it was seen active. A file cannot tell.
    """

    name: str
    plugin: str
    settings: Settings = field(default_factory=dict)
    active: bool = False

    @property
    def joints(self) -> tuple[str, ...]:
        """The joints that it commands, in its own order."""
        return _names(self.settings.get("joints"))

    @property
    def streams(self) -> bool:
        """Whether it is a trajectory controller that takes trajectories on a topic."""
        return self.plugin.endswith("JointTrajectoryController")

    @property
    def forwards(self) -> bool:
        """Whether it passes each message's values straight to the hardware."""
        return self.plugin.endswith(("/ForwardCommandController", *_FORWARD_INTERFACES))

    @property
    def broadcasts_states(self) -> bool:
        """Whether it publishes the hardware's joint states."""
        return self.plugin.endswith("/JointStateBroadcaster")

    @property
    def scales(self) -> bool:
        """Whether it slows its trajectories by the robot's speed scaling."""
        scaled_type = self.plugin.endswith("/ScaledJointTrajectoryController")
        return scaled_type or bool(self.settings.get("speed_scaling.state_interface"))

    @property
    def interface(self) -> str | None:
        """What it commands, or None if armtrim cannot drive an arm through it."""
        if self.streams:
            interfaces = _names(self.settings.get("command_interfaces"))
            if "position" in interfaces:
                return "position"
            return "effort" if interfaces == ("effort",) else None
        if not self.forwards:
            return None
        fixed = _FORWARD_INTERFACES.get(self.plugin.rpartition("/")[2])
        interface = fixed or self.settings.get("interface_name")
        return interface if interface in _FORWARD_INTERFACES.values() else None

    @property
    def kind(self) -> str | None:
        """The profile's `command.kind` for this controller."""
        return "trajectory" if self.streams else self.interface

    @property
    def topic(self) -> str:
        """The topic that it takes commands on, relative to its namespace."""
        return f"{self.name}/joint_trajectory" if self.streams else f"{self.name}/commands"


@dataclass(frozen=True)
class ControlSystem:
    """A controller manager and its controllers.

    Attributes:
        controllers: Every controller that it has, of any type.
        rate_hz: Its update rate, if that is known.
        namespace: Its namespace, without slashes at the ends.
        state_topics: Where its joint state broadcasters publish, relative to the namespace. This
            is None for files, since a launch file may remap those topics.
    """

    controllers: tuple[Controller, ...]
    rate_hz: float | None = None
    namespace: str = ""
    state_topics: tuple[str, ...] | None = None


def number_in(settings: Settings, name: str) -> float | None:
    """Return a parameter as a finite number, or None if it is absent or something else."""
    try:
        value = float(str(settings.get(name)))  # ROS reads 1e3 as a number, and PyYAML as text
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _names(value: object) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list | tuple) else ()
