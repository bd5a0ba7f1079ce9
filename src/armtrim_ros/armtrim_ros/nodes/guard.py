"""Stops the arm when the controller dies or freezes, and keeps the seconds before any fault."""

import math
import time as wall
from pathlib import Path

from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import JointState

from armtrim.control.controller import Controller, Mode
from armtrim.control.monitors import Watchdog
from armtrim_ros import topics
from armtrim_ros.nodes.base import ERROR, OK, WARN
from armtrim_ros.nodes.commander import WATCH_PERIOD_S, CommanderNode
from armtrim_ros.nodes.fault_recorder import FaultRecorder
from armtrim_ros.nodes.heartbeat import EXITED, GuardState, Heartbeat, read_heartbeat

OUTLAST_S = 4.5  # the controller's own braking and hand-over; ros2 launch waits 5 s


class GuardNode(CommanderNode):
    def __init__(self) -> None:
        super().__init__("guard")
        self._state = GuardState.WATCHING
        self._pulse = Watchdog(self.drive.safety.state_timeout_s, WATCH_PERIOD_S)
        self._heard = Heartbeat()
        self._cause, self._outlast_until = "", math.inf
        self._heartbeats = self.publisher(topics.GUARD)
        self._black_box = FaultRecorder(self, Path(self.value("faults_dir")))
        self.listen(self.states, self._on_state, latest_only=True, raw=True)
        self.listen(topics.HEARTBEAT, self._on_heartbeat)

    def watch(self) -> None:
        self._pulse.poll(wall.monotonic())
        if self._state is GuardState.WATCHING and self._heard.commanding and self._pulse.expired:
            self._take_over("the controller stopped answering")
        if self._state is GuardState.HOLDING:
            super().watch()
            if self.core.mode is Mode.IDLE:
                self._state = GuardState.HANDED_BACK
        self._black_box.poll()
        if self._state is not GuardState.WATCHING:
            self.show(ERROR, f"{self._state.value}: {self._cause}", self._black_box.status)
        elif self._pulse.expired:
            self.show(WARN, "the controller is not answering", self._black_box.status)
        else:
            self.show(OK, "watching", self._black_box.status)

    def wind_down(self) -> bool:
        """The guard outlasts the controller, and finishes for it if it must."""
        self._outlast_until = min(self._outlast_until, wall.monotonic() + OUTLAST_S)
        if self._state is GuardState.WATCHING:
            done = not self._heard.commanding or wall.monotonic() > self._outlast_until
        else:
            done = super().wind_down()
        return done and self._black_box.flushed()

    def _on_heartbeat(self, message: JointState) -> None:
        self._heartbeats.publish(DiagnosticStatus(name=self._state.value))
        self._pulse.feed()
        before, heard = self._heard, read_heartbeat(self.joints, message)
        self._heard = heard
        if heard.fault and not before.fault and self._state is GuardState.WATCHING:
            self._black_box.keep(heard.fault)
        # A hand-over that has begun must end, and be announced, before the guard stands down.
        handing = self.core.mode is Mode.IDLE or (self.handover and self.handover.busy)
        if heard.state == EXITED and self._outlast_until == math.inf:
            self._take_over("the controller has exited")
        elif self._state is GuardState.HANDED_BACK or (heard.commanding and not handing):
            self._state = GuardState.WATCHING

    def _take_over(self, cause: str) -> None:
        self._cause, self._state = cause, GuardState.HOLDING
        self.core = Controller(self.robot, self.version)
        self.leaving, self.switch_problem = True, ""
        self._black_box.keep(cause)
        # On the trajectory path the stock controller brakes along the last tail by itself.
        if not self.drive.streams and self._heard.last_seen is not None:
            self.core.take_over(cause, *self._heard.last_seen)
            self.sight.feed()

    def _on_state(self, content: bytes) -> None:
        if self._state is GuardState.HOLDING and (found := self.read_state(content)):
            self.answer(*found)
        self._black_box.add(self.states, content)
