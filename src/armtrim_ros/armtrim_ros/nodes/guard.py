"""The guard node, which stops the arm if the controller node dies or freezes.

It has its own controller, which is idle until it takes over. It also saves each fault as a bag.
"""

import time as wall
from pathlib import Path

from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import JointState

from armtrim.control.faults import Fault, FaultCode
from armtrim.control.monitors import Watchdog
from armtrim.control.supervisor import Event, State
from armtrim_ros import topics
from armtrim_ros.nodes.base import ERROR, OK, WARN
from armtrim_ros.nodes.commander import WATCH_PERIOD_S, CommanderNode
from armtrim_ros.nodes.fault_recorder import FaultRecorder
from armtrim_ros.nodes.heartbeat import GuardStatus, Heartbeat, read_heartbeat

OUTLAST_S = 4.5  # the controller's own braking and release; ros2 launch waits 5 s
_CONTROLLER_SILENT = Fault(FaultCode.CONTROLLER_LOST, "the controller stopped answering")
_CONTROLLER_EXITED = Fault(FaultCode.CONTROLLER_LOST, "the controller has exited")


class GuardNode(CommanderNode):
    """Answers the controller's heartbeats, and brakes the arm when they stop."""

    def __init__(self) -> None:
        super().__init__("guard")
        self._heartbeat = Heartbeat()
        self._heartbeat_watchdog = Watchdog(self.drive.safety.state_timeout_s, WATCH_PERIOD_S)
        self._has_heard = False
        self._exit_by: float | None = None
        self._answers = self.publisher(topics.GUARD)
        self._recorder = FaultRecorder(self, Path(self.value("faults_dir")))
        self.subscribe_to_states(self._on_state)
        self.listen(topics.HEARTBEAT, self._on_heartbeat)

    @property
    def status(self) -> GuardStatus:
        """Whether the guard is watching, is holding the arm, or has handed it back."""
        return GuardStatus.of(self.controller.supervisor)

    def watch(self) -> None:
        """Take over if the heartbeats have stopped, see a stop to its end, and report."""
        self._heartbeat_watchdog.poll(wall.monotonic())
        controller_is_silent = self._heartbeat_watchdog.expired
        if (
            self.status is GuardStatus.WATCHING
            and self._heartbeat.commanding
            and controller_is_silent
        ):
            self._take_over(_CONTROLLER_SILENT)
        if self.status is GuardStatus.HOLDING:
            super().watch()
        self._recorder.poll()

        values = {"state": self.status.value, **self._recorder.status}
        if self.status is not GuardStatus.WATCHING:
            self.show(ERROR, f"{self.status.value}: {self.controller.fault}", values)
        elif controller_is_silent:
            text = (
                "the controller is not answering" if self._has_heard else "waits for the controller"
            )
            self.show(WARN, text, values)
        else:
            self.show(OK, "watching", values)

    def wind_down(self) -> bool:
        """Outlast the controller, and finish stopping the arm for it if that is needed."""
        if self._exit_by is None:
            self._exit_by = wall.monotonic() + OUTLAST_S
        if self.status is GuardStatus.WATCHING:
            done = not self._heartbeat.commanding or wall.monotonic() > self._exit_by
        else:
            done = super().wind_down()
        return done and self._recorder.flushed()

    def _on_heartbeat(self, message: JointState) -> None:
        heartbeat = read_heartbeat(self.joints, message)
        status = self.status
        self._answers.publish(DiagnosticStatus(name=status.value))
        self._heartbeat_watchdog.feed()
        self._has_heard = True
        had_fault = self._heartbeat.fault is not None
        self._heartbeat = heartbeat
        if status is GuardStatus.WATCHING:
            if heartbeat.fault is not None and not had_fault:
                self._recorder.keep(heartbeat.fault.text)
            if heartbeat.state is State.EXITED and self._exit_by is None:
                self._take_over(_CONTROLLER_EXITED)
            return

        # The controller is back, and our answer has told it what happened. A switch that has begun
        # must end, and be announced, before the guard stands down.
        if heartbeat.commanding:
            self.controller.handle(Event.STAND_DOWN)
        if self.status is GuardStatus.HANDED_BACK:
            self.controller.restart()

    def _take_over(self, fault: Fault) -> None:
        self.switch_error = ""
        self._recorder.keep(fault.text)
        checkpoint = self._heartbeat.checkpoint
        if checkpoint is None or self.drive.streams:
            # A trajectory controller brakes by itself, along the stop that ends each message.
            self.controller.handle(Event.TAKE_OVER, fault)
            self.controller.handle(Event.STAND_DOWN)
        else:
            self.driver.status.forget_controllers()
            self.controller.take_over(fault, checkpoint)
            self.state_watchdog.feed()

    def _on_state(self, content: bytes) -> None:
        if self.status is GuardStatus.HOLDING:
            found = self.read_state(content)
            if found is not None:
                self.command_arm(*found)
        self._recorder.add(self.states_topic, content)
