"""Switches the arm between the forward controller that we command and the stock one."""

import os
import time as wall
from collections.abc import Callable
from typing import Any

from rclpy.client import Client
from rclpy.serialization import serialize_message
from rclpy.task import Future
from std_srvs.srv import SetBool

from armtrim._arrays import Array
from armtrim._control.stream import Stream, holding_stream
from armtrim._robot.robot import Drive
from armtrim_ros import _topics as topics
from armtrim_ros._graph import can_switch
from armtrim_ros._messages import write_stream
from armtrim_ros._nodes.base import ArmNode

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


class Handover:
    """A controller drops what it is sent before it is active, and commands no torque until it has
    something. So what it needs is repeated, faster than its own rate, all through a switch."""

    def __init__(self, node: ArmNode) -> None:
        drive, self._node = node.drive, node
        self._ours, stock = drive.controller, drive.safety.stock_controller
        assert stock is not None
        self._stock = stock.rpartition("/")[2]
        self._client = node.create_client(*switch_service(drive))
        self._holds = node.publisher(topics.stock_command(node.robot))
        self._timer = node.create_timer(REPEAT_EVERY_S, self._tick)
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

    def take(self, repeat: Repeat) -> Future:
        """Its result is empty if the switch was made, and otherwise says why not."""
        outcome = Future(executor=self._node.executor)
        self._switch(self._ours, self._stock, repeat, outcome.set_result)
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
                self._holds.publish(hold)
            return True

        self._switch(self._stock, self._ours, repeat, done)

    def _holding(self, time: float, pose: Array, command: Array) -> Stream:
        drive = self._node.drive
        if drive.interface != drive.safety.stock_interface:
            return holding_stream(time, pose, None)
        if drive.interface == "position":
            return holding_stream(time, command, None)
        return holding_stream(
            time, pose, None if os.environ.get("ROS_DISTRO") == "humble" else command
        )

    def _switch(self, start: str, stop: str, repeat: Repeat, done: Done) -> None:
        self.stock_kept_it = False
        if not self._client.service_is_ready():
            done(f"nothing serves {self._client.srv_name}")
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
        active = {entry.name for entry in reply.controller if entry.state == "active"}
        if active & {self._ours, self._stock} == {self._start}:
            self._problem = ""
        else:
            self.stock_kept_it = active & {self._ours, self._stock} == {self._stock}
            self._finish()

    def _finish(self) -> None:
        self._timer.cancel()
        self._question = self._request = None
        self._done(self._problem)
