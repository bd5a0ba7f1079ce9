"""Listens to what the driver says of the robot and its controllers, and asks it the rest."""

import contextlib
import math
import time as wall
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from lifecycle_msgs.msg import TransitionEvent
from rcl_interfaces.srv import GetParameters, ListParameters
from rclpy.client import Client
from rclpy.parameter import parameter_value_to_python
from rclpy.qos import qos_profile_sensor_data
from rclpy.task import Future
from std_msgs.msg import Bool, Float64

from armtrim.commissioning.check_controllers import settings_problems
from armtrim.commissioning.control_system import Controller
from armtrim.control.driver_status import DriverStatus
from armtrim.errors import ArmtrimError
from armtrim_ros import topics
from armtrim_ros.nodes.base import ArmNode
from armtrim_ros.nodes.controller_switch import ANSWER_WITHIN_S, Steps, await_reply, list_client

LIST_EVERY_S = 0.5


class DriverWatch:
    """Keeps a `DriverStatus` up to date.

    A controller announces each lifecycle transition as it happens, on every ROS release. That is
    the quickest sign of a deactivation, and it shows even the briefest. But it is not latched, so
    the manager is also asked for its list while the arm is not following.

    Args:
        node: The node that commands the arm.
        on_change: Called when a controller's state may have changed.
    """

    def __init__(self, node: ArmNode, on_change: Callable[[], None]) -> None:
        self.status = DriverStatus(node.drive)
        self._node = node
        self._on_change = on_change
        self._list_client: Client | None = None
        self._inquiry: Steps[None] | None = None
        self._listed_at = -math.inf
        self._inspections: list[Future] = []

        running = topics.running(node.robot)
        if running is not None:
            node.listen(running, self._on_running)
        if node.value("mode") != "live" or node.lockstep:
            return
        for name, command in topics.controller_commands(node.robot).items():
            events = topics.Topic(
                topics.beside(command, "transition_event"), TransitionEvent, internal=False
            )
            node.listen(events, partial(self._on_transition, name))
        self._list_client = list_client(node)
        command = topics.hardware_command(node.robot)
        self._names_client = node.create_client(
            ListParameters, topics.beside(command, "list_parameters")
        )
        self._values_client = node.create_client(
            GetParameters, topics.beside(command, "get_parameters")
        )

    def listen_to_speed_scaling(self) -> None:
        """Follow the robot's speed scaling too, if the profile names its topic."""
        name = self._node.drive.topics.speed_scaling
        if name:
            self._node.create_subscription(Float64, name, self._on_scaling, qos_profile_sensor_data)

    def inspect(self) -> Future:
        """Ask for the controllers' states, and for the settings of the one that we command.

        The future's result is why that controller must not be commanded, or an empty string.
        """
        inspection = Future(executor=self._node.executor)
        if self._manager is None:
            inspection.set_result("")
        else:
            self._inspections.append(inspection)
        return inspection

    def poll(self, keep_listing: bool) -> None:
        """Go on with any inquiry. With `keep_listing`, ask for the manager's list now and then."""
        if self._inquiry is None:
            if self._inspections:
                self._inquiry = self._inspect(self._inspections.pop(0))
            elif keep_listing and wall.monotonic() > self._listed_at + LIST_EVERY_S:
                self._inquiry = self._refresh()
            else:
                return
        try:
            next(self._inquiry)
        except StopIteration:
            self._inquiry = None

    @property
    def _manager(self) -> Client | None:
        client = self._list_client
        return client if client is not None and client.service_is_ready() else None

    def _refresh(self) -> Steps[None]:
        with contextlib.suppress(ArmtrimError):  # the joint states tell when a driver has gone
            yield from self._list()

    def _inspect(self, inspection: Future) -> Steps[None]:
        try:
            yield from self._require_fit_settings()
        except ArmtrimError as error:
            inspection.set_result(str(error))
        else:
            inspection.set_result("")

    def _require_fit_settings(self) -> Steps[None]:
        """Raise the first error that `armtrim check` would find in our controller's settings."""
        drive = self._node.drive
        plugins = yield from self._list()
        controller = Controller(drive.controller, plugins.get(drive.controller, ""))
        if not (controller.streams or controller.forwards):  # others have other parameters
            return
        listed = yield from _ask(self._names_client)
        names = [name for name in listed.result.names if name != "robot_description"]
        reply = yield from _ask(self._values_client, names=names)
        values = map(parameter_value_to_python, reply.values)
        settings = {
            name: value for name, value in zip(names, values, strict=False) if value is not None
        }
        controller = replace(controller, settings=settings)
        for finding in settings_problems(self._node.robot, drive, controller):
            if finding.level == "error":
                raise ArmtrimError(f"{finding.message}; {finding.fix}")

    def _list(self) -> Steps[dict[str, str]]:
        """Renew the controllers' states, and return each one's plugin type by its name."""
        self._listed_at = wall.monotonic()
        manager = self._manager
        if manager is None:
            return {}
        changes = self.status.changes
        reply = yield from _ask(manager)
        if self.status.changes == changes:
            self.status.note_listing({entry.name: entry.state for entry in reply.controller})
            self._on_change()
        return {entry.name: entry.type for entry in reply.controller}

    def _on_transition(self, controller: str, event: TransitionEvent) -> None:
        self.status.note_transition(controller, event.goal_state.label)
        self._on_change()

    def _on_running(self, message: Bool) -> None:
        self.status.robot_running = message.data

    def _on_scaling(self, message: Float64) -> None:
        self.status.speed_scaling = message.data


def _ask(client: Client, **fields: Any) -> Steps[Any]:
    """Return a service's reply, or raise an ArmtrimError if none comes in time."""
    deadline = wall.monotonic() + ANSWER_WITHIN_S
    while not client.service_is_ready():  # a controller that was just loaded is not yet discovered
        if wall.monotonic() > deadline:
            raise ArmtrimError(f"nothing serves {client.srv_name}")
        yield
    answer = client.call_async(client.srv_type.Request(**fields))
    reply = yield from await_reply(client, answer)
    if reply is None:
        raise ArmtrimError(f"{client.srv_name} did not answer within {ANSWER_WITHIN_S:g} s")
    return reply
