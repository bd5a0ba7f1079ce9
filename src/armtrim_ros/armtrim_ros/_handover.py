"""Switches the arm between the forward controller that we command and the stock one."""

import os
import time as wall
from collections.abc import Callable

from rclpy.task import Future

from armtrim._arrays import Array
from armtrim._control.stream import Stream, holding_stream
from armtrim_ros import _topics as topics
from armtrim_ros._messages import write_stream
from armtrim_ros._nodes.base import ArmNode

ANSWER_WITHIN_S = 2.0  # the controller manager gives up after 1 s
REPEAT_EVERY_S = 0.001
REPEAT_AFTER_S = 0.05


class Handover:
    """A controller drops what it is sent before it is active, and commands no torque until it has
    something. So what it needs is repeated, faster than its own rate, all through a switch."""

    def __init__(self, node: ArmNode) -> None:
        from controller_manager_msgs.srv import SwitchController

        drive = node.drive
        self._node, self._request = node, SwitchController.Request
        self._ours, stock = drive.controller, drive.safety.stock_controller
        assert stock is not None
        self._stock = stock.rpartition("/")[2]
        service = f"{drive.topics.controller_manager}/switch_controller"
        self._client = node.create_client(SwitchController, service)
        self._holds = node.publisher(topics.stock_command(node.robot))
        self._timer = node.create_timer(REPEAT_EVERY_S, self._tick)
        self._timer.cancel()
        self._answer: Future | None = None
        self._outcome = Future()
        self._repeat: Callable[[], None] = lambda: None
        self._until = 0.0

    @property
    def busy(self) -> bool:
        return not self._timer.is_canceled()

    def take(self, repeat: Callable[[], None]) -> Future:
        """Its result is empty if the switch was made, and otherwise says why not."""
        return self._switch(self._ours, self._stock, repeat)

    def give(self, held: Callable[[], tuple[float, Array, Array] | None]) -> Future:
        """`held` gives the time, the pose and our command, or None if they are not known."""

        def repeat() -> None:
            if (now := held()) is not None:
                self._holds.publish(write_stream(self._node.joints, self._holding(*now)))

        return self._switch(self._stock, self._ours, repeat)

    def _holding(self, time: float, pose: Array, command: Array) -> Stream:
        drive = self._node.drive
        if drive.interface != drive.safety.stock_interface:
            return holding_stream(time, pose, None)
        if drive.interface == "position":
            return holding_stream(time, command, None)
        return holding_stream(
            time, pose, None if os.environ.get("ROS_DISTRO") == "humble" else command
        )

    def _switch(self, start: str, stop: str, repeat: Callable[[], None]) -> Future:
        self._outcome = Future(executor=self._node.executor)
        if not self._client.service_is_ready():
            self._outcome.set_result(f"nothing serves {self._client.srv_name}")
            return self._outcome
        request = self._request(activate_controllers=[start], deactivate_controllers=[stop])
        request.strictness, request.activate_asap = request.STRICT, True
        self._answer, self._repeat = self._client.call_async(request), repeat
        self._until = wall.monotonic() + ANSWER_WITHIN_S
        self._timer.reset()
        return self._outcome

    def _tick(self) -> None:
        self._repeat()
        now, answer = wall.monotonic(), self._answer
        if answer is not None and answer.done():
            self._answer, reply = None, answer.result()
            self._until = now + REPEAT_AFTER_S * reply.ok
            if not reply.ok:
                self._finish(f"the controller manager refused: {getattr(reply, 'message', '')}")
        elif now > self._until and answer is None:
            self._finish("")
        elif now > self._until:
            self._client.remove_pending_request(answer)
            self._finish(f"the controller manager did not answer within {ANSWER_WITHIN_S:g} s")

    def _finish(self, problem: str) -> None:
        self._timer.cancel()
        self._answer = None
        self._outcome.set_result(problem)
