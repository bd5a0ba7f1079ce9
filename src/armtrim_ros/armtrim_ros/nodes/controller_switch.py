"""Switches the arm between the ros2_control controller that we command and the stock one."""

import os
import time as wall
from collections.abc import Callable, Generator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, TypeVar

import numpy as np
from rclpy.client import Client
from rclpy.serialization import deserialize_message, serialize_message
from rclpy.subscription import Subscription
from rclpy.task import Future
from std_srvs.srv import SetBool
from trajectory_msgs.msg import JointTrajectory

from armtrim.arrays import Array
from armtrim.control.streaming import ShortTrajectory, holding_trajectory
from armtrim.control.supervisor import Event
from armtrim.errors import InputError
from armtrim.robot.robot import Drive
from armtrim_ros import topics
from armtrim_ros.cdr import NameOrder
from armtrim_ros.conversions import write_stream
from armtrim_ros.graph import can_switch
from armtrim_ros.nodes.base import ArmNode

ANSWER_WITHIN_S = 2.0  # the controller manager gives up after 1 s
REPEAT_EVERY_S = 0.0005
REPEAT_AFTER_S = 0.05
BURST_S = 0.012  # a switch comes within a cycle and a few milliseconds of the request
BURST_PAUSE_S = 0.0002
STOCK_OUTPUT_FRESH_S = 0.2
GUARD_SIGNATURE = "armtrim_guard"  # how the signature of any guard begins

Result = TypeVar("Result")
# A procedure that yields whenever it must wait, so that the node goes on commanding the arm.
Steps = Generator[None, None, Result]
# Sends what the starting controller needs. It returns False while there is nothing to send yet.
Repeat = Callable[[], bool]


@dataclass(frozen=True)
class SwitchResult:
    """How a switch ended: the event for the supervisor, and what went wrong if anything did."""

    event: Event
    error: str = ""


@dataclass(frozen=True, eq=False)
class HeldArm:
    """The last joint state's time and position, and the command that holds the arm there."""

    time: float
    position: Array
    command: Array


def switch_service(drive: Drive) -> tuple[type, str]:
    """Return the type and the name of the service that switches controllers.

    Without ros2_control's message types, a simulation switches on a flag: true for the stock one.
    """
    if not can_switch():
        return SetBool, "armtrim/sim/use_stock_controller"
    from controller_manager_msgs.srv import SwitchController

    return SwitchController, f"{drive.topics.controller_manager}/switch_controller"


def signature(node: ArmNode) -> str:
    """Return the text that marks this process's commands, since ROS does not name a sender."""
    return f"{node.get_name()} (process {os.getpid()})"


def signed_stream(node: ArmNode, trajectory: ShortTrajectory) -> JointTrajectory:
    """Return the message for a trajectory controller, which ignores the signature in its frame."""
    message = write_stream(node.joints, trajectory)
    message.header.frame_id = signature(node)
    return message


def await_reply(client: Client, answer: Future, repeat: Repeat | None = None) -> Steps[Any]:
    """Return the reply to a request, or None if it does not come in time."""
    deadline = wall.monotonic() + ANSWER_WITHIN_S
    while not answer.done():
        if wall.monotonic() > deadline:
            client.remove_pending_request(answer)
            return None
        yield
        if repeat is not None:
            repeat()
    return answer.result()


def list_client(node: ArmNode) -> Client | None:
    """Return a client that lists the controllers, where ros2_control's message types are found."""
    try:
        from controller_manager_msgs.srv import ListControllers
    except ImportError:
        return None
    name = f"{node.drive.topics.controller_manager}/list_controllers"
    return node.create_client(ListControllers, name)


def _named(controller: str | None) -> list[str]:
    return [] if controller is None else [controller]


class ControllerSwitch:
    """Asks the controller manager for a switch, and keeps the arm commanded all through it.

    A controller drops what it is sent before it is active, and commands no torque until it has
    something. So what it needs is repeated, faster than its own rate, until the switch is over.

    Attributes:
        left_to_robot: Whether our controller was deactivated with no other in its place.
    """

    def __init__(self, node: ArmNode) -> None:
        self.left_to_robot = False
        self._node = node
        self._drive = node.drive
        self._ours = node.drive.controller
        # A driver's releases may name the stock controller differently, so there can be several.
        candidates = topics.stock_commands(node.robot)
        self._publishers = {name: node.publisher(topic) for name, topic in candidates.items()}
        self._stock: str | None = None  # the one that we took the arm from
        self._switch_client = node.create_client(*switch_service(node.drive))
        self._list_client = list_client(node)
        self._running: tuple[Steps[SwitchResult], Callable[[SwitchResult], None]] | None = None
        self._timer = node.every(REPEAT_EVERY_S, self._step)
        self._timer.cancel()

    def acquire(self, resend: Repeat, done: Callable[[SwitchResult], None]) -> None:
        """Activate our controller while `resend` repeats our command, and then call `done`."""
        self._running = (self._acquire(resend), done)
        self._timer.reset()

    def release(
        self, held: Callable[[], HeldArm | None], done: Callable[[SwitchResult], None]
    ) -> None:
        """Activate the stock controller, tell it to keep the arm `held`, and then call `done`."""
        self._running = (self._release(held), done)
        self._timer.reset()

    def leave_to_robot(self, done: Callable[[SwitchResult], None]) -> None:
        """Deactivate our controller, so that the robot brakes and holds, and then call `done`."""
        self._running = (self._leave_to_robot(), done)
        self._timer.reset()

    def stand_down(self) -> None:
        """Note that someone else has given the arm back to the stock controller."""
        self._stock = None

    def _step(self) -> None:
        if self._running is None:  # the events executor still delivers ticks that were queued
            return
        steps, done = self._running
        try:
            next(steps)
        except StopIteration as end:
            self._running = None
            self._timer.cancel()
            done(end.value)

    def _acquire(self, resend: Repeat) -> Steps[SwitchResult]:
        if not self._drive.streams:
            self._stock = yield from self._choose_stock()
            return (yield from self._switch(self._ours, self._stock, resend))

        # A trajectory controller may be active already. With nobody to ask, we assume that it is.
        states = yield from self._list_states()
        if states is None:
            states = {self._ours: "inactive" if self.left_to_robot else "active"}
        if states.get(self._ours) == "active":
            self.left_to_robot = False
            return SwitchResult(Event.ACQUIRED)
        if not states:
            return SwitchResult(Event.SWITCH_FAILED, "the controller manager did not answer")
        our_state = states.get(self._ours, "not loaded")
        active = [name for name in self._publishers if states.get(name) == "active"]
        if our_state != "inactive" or not (active or self.left_to_robot):
            error = f"{self._ours} is {our_state}, so the arm would not follow; activate it"
            return SwitchResult(Event.RELEASED, error)
        stock = active[0] if active else self._stock
        result = yield from self._switch(self._ours, stock if active else None, resend)
        if result.event is not Event.RELEASED:
            self._stock = stock
            self.left_to_robot = False
        return result

    def _leave_to_robot(self) -> Steps[SwitchResult]:
        result = yield from self._switch(None, self._ours, repeat=lambda: True)
        self.left_to_robot = result.event is Event.RELEASED
        return result

    def _release(self, held: Callable[[], HeldArm | None]) -> Steps[SwitchResult]:
        if self._stock is None and self._drive.streams:  # our controller was active all along
            return SwitchResult(Event.RELEASED)
        stock = self._stock or (yield from self._choose_stock())
        message: bytes | None = None

        def send_hold() -> bool:
            # Made once: later commands answer the switch's jolt, and would stay on as feedforward.
            nonlocal message
            arm = held() if message is None else None
            if arm is not None:
                message = serialize_message(signed_stream(self._node, self._hold(arm)))
            if message is not None:
                self._publishers[stock].publish(message)
            return True

        result = yield from self._switch(stock, self._ours, send_hold)
        if self._drive.streams and not result.error:
            self._stock = None
        return result

    def _hold(self, arm: HeldArm) -> ShortTrajectory:
        """Return the trajectory with which the stock controller goes on from our command."""
        interface = self._drive.interface
        if not self._drive.streams and interface != self._drive.safety.stock_interface:
            return holding_trajectory(arm.time, arm.position, None)
        if interface == "position":
            return holding_trajectory(arm.time, arm.command, None)
        takes_effort = os.environ.get("ROS_DISTRO") != "humble"
        return holding_trajectory(arm.time, arm.position, arm.command if takes_effort else None)

    def _choose_stock(self) -> Steps[str]:
        """Return the active candidate, or else the one before, or else the first that is loaded."""
        candidates = list(self._publishers)
        if len(candidates) == 1:
            return candidates[0]
        states = (yield from self._list_states()) or {}
        loaded = [name for name in candidates if name in states]
        for name in loaded:
            if states[name] == "active":
                return name
        return self._stock or (loaded or candidates)[0]

    def _switch(self, start: str | None, stop: str | None, repeat: Repeat) -> Steps[SwitchResult]:
        client = self._switch_client
        if not client.service_is_ready():
            return SwitchResult(Event.SWITCH_FAILED, f"nothing serves {client.srv_name}")
        deadline = wall.monotonic() + ANSWER_WITHIN_S
        while not repeat():
            if wall.monotonic() > deadline:
                return SwitchResult(Event.RELEASED, "no joint state came to answer")
            yield

        answer = client.call_async(self._request(start, stop))
        # Nothing else runs during the burst: one control cycle could outlast the one that matters.
        burst_end = wall.monotonic() + BURST_S
        while wall.monotonic() < burst_end:
            wall.sleep(BURST_PAUSE_S)
            repeat()
        reply = yield from await_reply(client, answer, repeat)
        if reply is None:
            error = f"the controller manager did not answer within {ANSWER_WITHIN_S:g} s"
            return SwitchResult(Event.SWITCH_FAILED, error)

        accepted = reply.success if isinstance(reply, SetBool.Response) else reply.ok
        if not accepted:
            # A strict switch is also refused when it has nothing left to do.
            states = (yield from self._list_states(repeat)) or {}
            active = [name for name in (start, stop) if name and states.get(name) == "active"]
            if not states or active != _named(start):
                stock_kept_it = bool(states) and start == self._ours and active == _named(stop)
                error = f"the controller manager refused. {getattr(reply, 'message', '')}".strip()
                return SwitchResult(Event.RELEASED if stock_kept_it else Event.SWITCH_FAILED, error)

        repeat_until = wall.monotonic() + REPEAT_AFTER_S
        while wall.monotonic() <= repeat_until:
            yield
            repeat()
        return SwitchResult(Event.ACQUIRED if start == self._ours else Event.RELEASED)

    def _request(self, start: str | None, stop: str | None) -> Any:
        request = self._switch_client.srv_type.Request()
        if isinstance(request, SetBool.Request):
            request.data = start != self._ours
            return request
        request.activate_controllers = _named(start)
        request.deactivate_controllers = _named(stop)
        request.strictness = request.STRICT
        # This switches between the loop's update and its write, which leaves a whole cycle for our
        # message. But a trajectory controller that is stopped there has its zero torque written.
        request.activate_asap = start != self._ours
        return request

    def _list_states(self, repeat: Repeat | None = None) -> Steps[dict[str, str] | None]:
        """Return each controller's state by its name, or None if there is nobody to ask."""
        client = self._list_client
        if client is None or not client.service_is_ready():
            return None
        reply = yield from await_reply(client, client.call_async(client.srv_type.Request()), repeat)
        if reply is None:
            return {}
        return {controller.name: controller.state for controller in reply.controller}


class StockOutput:
    """Listens to what the stock controller is commanding, so that our first command can equal it.

    It needs control_msgs, and a stock controller on the same interface as ours.
    """

    def __init__(self, node: ArmNode) -> None:
        drive = node.drive
        same_interface = drive.streams or drive.safety.stock_interface == drive.interface
        self._node = node
        self._field = "effort" if drive.interface == "effort" else "positions"
        self._topics: list[topics.Topic] = []
        if same_interface and not node.lockstep and find_spec("control_msgs") is not None:
            from control_msgs.msg import JointTrajectoryControllerState

            # Of these controllers, only the one that is active publishes its state.
            commands = list(topics.stock_commands(node.robot).values())
            if drive.streams:
                commands.append(topics.hardware_command(node.robot))
            for command in commands:
                name = topics.beside(command, "controller_state")
                kind = JointTrajectoryControllerState
                self._topics.append(topics.Topic(name, kind, 1, internal=False))
        self._subscriptions: list[Subscription] = []
        self._last: tuple[float, bytes] | None = None

    def listen(self, wanted: bool) -> None:
        """Subscribe or unsubscribe. The state comes at the control rate, which costs CPU."""
        if wanted and not self._subscriptions:
            for topic in self._topics:
                self._subscriptions.append(self._node.listen(topic, self._keep, raw=True))
        while self._subscriptions and not wanted:
            self._node.destroy_subscription(self._subscriptions.pop())

    def latest(self) -> Array | None:
        """Return the stock controller's present command, (n,), or None if that is not known."""
        if self._last is None or not self._subscriptions:
            return None
        heard_at, content = self._last
        if self._node.now() > heard_at + STOCK_OUTPUT_FRESH_S:
            return None
        message = deserialize_message(content, self._topics[0].kind)
        values = np.array(getattr(message.output, self._field))
        if len(values) != len(message.joint_names):
            return None
        try:
            return values[NameOrder(self._node.robot.joints).index(message.joint_names)]
        except InputError:
            return None

    def _keep(self, content: bytes) -> None:
        self._last = (self._node.now(), content)
