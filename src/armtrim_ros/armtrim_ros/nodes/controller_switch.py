"""Switches the arm between the controller that we command and the stock one."""

import os
import time as wall
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from rclpy.client import Client
from rclpy.serialization import deserialize_message, serialize_message
from rclpy.subscription import Subscription
from rclpy.task import Future
from std_srvs.srv import SetBool

from armtrim.arrays import Array
from armtrim.control.streaming import ShortTrajectory, holding_trajectory
from armtrim.errors import InputError
from armtrim.robot.robot import Drive
from armtrim_ros import topics
from armtrim_ros.cdr import NameOrder
from armtrim_ros.conversions import write_stream
from armtrim_ros.graph import can_switch
from armtrim_ros.nodes.base import ArmNode

try:
    from controller_manager_msgs.srv import ListControllers
except ImportError:
    ListControllers = None

ANSWER_WITHIN_S = 2.0  # the controller manager gives up after 1 s
REPEAT_EVERY_S = 0.0005
REPEAT_AFTER_S = 0.05
BURST_S, BURST_PAUSE_S = 0.012, 0.0002  # a switch comes within a cycle and a few milliseconds
Repeat = Callable[[], bool]  # false while what it should send is yet to come
Done = Callable[[str], None]  # told why a switch was not made; empty if it was


def switch_service(drive: Drive) -> tuple[type, str]:
    """Without ros2_control's types, a simulation switches on a flag: true for the stock one."""
    if not can_switch():
        return SetBool, "armtrim/sim/use_stock_controller"
    from controller_manager_msgs.srv import SwitchController

    return SwitchController, f"{drive.topics.controller_manager}/switch_controller"


def _states(listing: Any) -> dict[str, str]:
    return {controller.name: controller.state for controller in listing.controller}


class ControllerSwitch:
    """A controller drops what it is sent before it is active, and commands no torque until it has
    something. So what it needs is repeated, faster than its own rate, all through a switch."""

    def __init__(self, node: ArmNode) -> None:
        drive, self._node = node.drive, node
        self._ours = drive.controller
        # A driver's releases may name the stock controller differently, so there can be several.
        candidates = topics.stock_commands(node.robot)
        self._holds = {name: node.publisher(topic) for name, topic in candidates.items()}
        self._stock = ""  # the one that we took the arm from, or will give it to
        if len(candidates) == 1 and not drive.streams:
            (self._stock,) = candidates
        self._client = node.create_client(*switch_service(drive))
        self._timer = node.every(REPEAT_EVERY_S, self._tick)
        self._timer.cancel()
        listing = f"{drive.topics.controller_manager}/list_controllers"
        self._lister = ListControllers and node.create_client(ListControllers, listing)
        self.stock_kept_it = False  # known, after a refusal
        self._question: tuple[Client, Future, Callable[[Any], None]] | None = None
        self._done: Done = lambda _: None
        self._repeat: Repeat = lambda: True
        self._request: Any = None  # until it is sent
        self._start, self._problem, self._until = "", "", 0.0

    @property
    def busy(self) -> bool:
        return not self._timer.is_canceled()

    @property
    def must_switch_back(self) -> bool:
        """False if we stream to a controller that was active all along."""
        return bool(self._stock) or not self._node.drive.streams

    def take(self, repeat: Repeat) -> Future:
        """Its result is empty if our controller is now active, and otherwise says why not."""
        outcome = Future(executor=self._node.executor)
        self.stock_kept_it = False
        if self._node.drive.streams:
            self._list(partial(self._take_for_streaming, repeat), outcome.set_result)
        else:
            self._with_stock(repeat, outcome.set_result, taking=True)
        return outcome

    def give(self, held: Callable[[], tuple[float, Array, Array] | None], done: Done) -> None:
        """`held` gives the time, the pose and our command, or None if they are not known."""
        hold = b""

        def repeat() -> bool:
            # Made once: later commands answer the switch's jolt, and would stay on as feedforward.
            nonlocal hold
            if not hold and (now := held()) is not None:
                hold = serialize_message(write_stream(self._node.joints, self._holding(*now)))
            if hold:
                self._holds[self._stock].publish(hold)
            return True

        def forget_the_stock_controller(problem: str) -> None:
            if self._node.drive.streams and not problem:
                self._stock = ""
            done(problem)

        self._with_stock(repeat, forget_the_stock_controller, taking=False)

    def _take_for_streaming(self, repeat: Repeat, states: dict[str, str] | None) -> None:
        """Without a controller manager to ask, the stream goes to whoever listens."""
        if states is None or states.get(self._ours) == "active":
            self._finish()
            return
        active = [name for name in self._holds if states.get(name) == "active"]
        if active and states.get(self._ours) == "inactive":
            self._stock = active[0]
            self._switch(self._ours, self._stock, repeat, self._done)
            return
        state = states.get(self._ours, "not loaded")
        self._problem = f"{self._ours} is {state}, so the arm would not follow; activate it"
        self.stock_kept_it = True
        self._finish()

    def _with_stock(self, repeat: Repeat, done: Done, *, taking: bool) -> None:
        """Switch, once it is known which of the candidates is the stock controller."""

        def switch(states: dict[str, str] | None) -> None:
            loaded = [name for name in self._holds if name in (states or {})]
            active = [name for name in loaded if states and states[name] == "active"]
            self._stock = next(iter([*active, *filter(None, [self._stock]), *loaded, *self._holds]))
            start, stop = (self._ours, self._stock) if taking else (self._stock, self._ours)
            self._switch(start, stop, repeat, done)

        if len(self._holds) > 1 and (taking or not self._stock):
            self._list(switch, done)
        else:
            switch(None)

    def _list(self, then: Callable[[dict[str, str] | None], None], done: Done) -> None:
        """Call `then` with each controller's state, or with None if there is nobody to ask."""
        self._repeat, self._done, self._problem = lambda: True, done, ""
        if self._lister is None or not self._lister.service_is_ready():
            then(None)
            return
        request = self._lister.srv_type.Request()
        self._ask(self._lister, request, lambda reply: then(_states(reply)))
        self._timer.reset()

    def _holding(self, time: float, pose: Array, command: Array) -> ShortTrajectory:
        drive = self._node.drive
        if not drive.streams and drive.interface != drive.safety.stock_interface:
            return holding_trajectory(time, pose, None)
        if drive.interface == "position":
            return holding_trajectory(time, command, None)
        return holding_trajectory(
            time, pose, None if os.environ.get("ROS_DISTRO") == "humble" else command
        )

    def _switch(self, start: str, stop: str, repeat: Repeat, done: Done) -> None:
        self.stock_kept_it = False
        if not self._client.service_is_ready():
            self._done, self._problem = done, f"nothing serves {self._client.srv_name}"
            self._finish()
            return
        request = self._client.srv_type.Request()
        if isinstance(request, SetBool.Request):
            request.data = start == self._stock
        else:
            request.activate_controllers, request.deactivate_controllers = [start], [stop]
            request.strictness = request.STRICT
            # This switches between the loop's update and its write, which leaves a whole cycle for
            # our message. But a trajectory controller that is stopped there has its zero written.
            request.activate_asap = start == self._stock
        self._start, self._repeat, self._done, self._problem = start, repeat, done, ""
        self._request, self._until = request, wall.monotonic() + ANSWER_WITHIN_S
        self._timer.reset()

    def _burst(self) -> None:
        """Nothing else runs meanwhile: one control step could outlast the cycle that matters."""
        end = wall.monotonic() + BURST_S
        while wall.monotonic() < end:
            wall.sleep(BURST_PAUSE_S)
            self._repeat()

    def _ask(self, client: Client, request: Any, on_reply: Callable[[Any], None]) -> None:
        self._question = (client, client.call_async(request), on_reply)
        self._until = wall.monotonic() + ANSWER_WITHIN_S

    def _tick(self) -> None:
        if not self.busy:  # the events executor still delivers ticks that were queued
            return
        ready, overdue = self._repeat(), wall.monotonic() > self._until
        if self._request is not None:
            if ready:
                request, self._request = self._request, None
                self._ask(self._client, request, self._on_switched)
                self._burst()
            elif overdue:
                self._problem, self.stock_kept_it = "no joint state came to answer", True
                self._finish()
            return
        if self._question is None:
            if overdue:
                self._finish()
            return
        client, answer, on_reply = self._question
        if answer.done():
            self._question, self._until = None, wall.monotonic() + REPEAT_AFTER_S
            on_reply(answer.result())
        elif overdue:
            client.remove_pending_request(answer)
            silence = f"the controller manager did not answer within {ANSWER_WITHIN_S:g} s"
            self._problem = self._problem or silence
            self._finish()

    def _on_switched(self, reply: Any) -> None:
        if reply.success if isinstance(reply, SetBool.Response) else reply.ok:
            return
        self._problem = f"the controller manager refused. {getattr(reply, 'message', '')}".strip()
        if self._lister is not None and self._lister.service_is_ready():
            self._ask(self._lister, self._lister.srv_type.Request(), self._on_listed)
        else:
            self._finish()

    def _on_listed(self, reply: Any) -> None:
        """A strict switch is also refused when it has nothing left to do."""
        active = {name for name, state in _states(reply).items() if state == "active"}
        if active & {self._ours, self._stock} == {self._start}:
            self._problem = ""
        else:
            self.stock_kept_it = active & {self._ours, self._stock} == {self._stock}
            self._finish()

    def _finish(self) -> None:
        self._timer.cancel()
        self._question = self._request = None
        self._done(self._problem)


# MERGED: What the stock trajectory controller is sending, so that our first command can equal it.

FRESH_S = 0.2


class StockOutput:
    """Needs control_msgs, and a stock controller on the same interface as ours."""

    def __init__(self, node: ArmNode) -> None:
        drive, self._node = node.drive, node
        same = drive.streams or drive.safety.stock_interface == drive.interface
        self._available = same and not node.lockstep and find_spec("control_msgs") is not None
        self._field = "effort" if drive.interface == "effort" else "positions"
        # Of these, only the one that is active publishes its state.
        self._commands = list(topics.stock_commands(node.robot).values())
        if drive.streams:
            self._commands.append(topics.hardware_command(node.robot))
        self._subscriptions: list[Subscription] = []
        self._content, self._heard_at = b"", -np.inf

    def listen(self, wanted: bool) -> None:
        """It comes at the control rate, so it is dropped while we have the arm."""
        if wanted and self._available and not self._subscriptions:
            from control_msgs.msg import JointTrajectoryControllerState as Kind

            for command in self._commands:
                name = f"{command.name.rpartition('/')[0]}/controller_state"
                topic = topics.Topic(name, Kind, 1, internal=False)
                self._subscriptions.append(self._node.listen(topic, self._keep, raw=True))
        while self._subscriptions and not wanted:
            self._node.destroy_subscription(self._subscriptions.pop())

    def latest(self) -> Array | None:
        if not self._subscriptions or self._node.now() > self._heard_at + FRESH_S:
            return None
        message = deserialize_message(self._content, self._subscriptions[0].msg_type)
        values = np.array(getattr(message.output, self._field))
        try:
            index = NameOrder(self._node.robot.joints).index(message.joint_names)
        except InputError:
            return None
        return values[index] if len(values) == len(message.joint_names) else None

    def _keep(self, content: bytes) -> None:
        self._content, self._heard_at = content, self._node.now()
