"""Answers each joint state with a command."""

import math
import time as wall

from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray
from std_srvs.srv import Trigger
from trajectory_msgs.msg import JointTrajectory

from armtrim._arrays import Array
from armtrim._control.controller import Controller, Mode
from armtrim._control.timeline import Timeline
from armtrim._errors import ArmtrimError, InputError
from armtrim_ros import _topics as topics
from armtrim_ros._graph import require_fit_for_hardware
from armtrim_ros._messages import doubles, read_field, read_motion, read_times, seconds
from armtrim_ros._nodes.base import ERROR, OK, WARN, ArmNode

WATCH_PERIOD_S = 0.02
MAX_BRAKING_S = 2.0
LET_GO_S = 0.1


class ControllerNode(ArmNode):
    def __init__(self) -> None:
        super().__init__("controller")
        version = self.load_version()
        self._simulated, live = self.value("simulated"), self.value("mode") == "live"
        if self.lockstep and not self._simulated:
            raise InputError("clock 'lockstep' is for the simulated arm only")
        if live and not self._simulated:
            require_fit_for_hardware(self.robot, version, self.value("model"))
        self._core = core = Controller(self.robot, version)
        self._pending: tuple[JointState, Array, Array] | None = None
        self._heard_at, self._exit_asked_at, self._let_go_at = -math.inf, math.inf, math.inf
        self._silence = f"no joint state has come on {self.resolve_topic_name(topics.STATES.name)}"
        self._last_status: tuple[bytes, str] | None = None
        self._hardware = self.publisher(topics.hardware_command(self.robot)) if live else None
        self._cues, self._references, self._commands = map(
            self.publisher, (topics.CUE, topics.REFERENCE, topics.COMMAND)
        )
        self.listen(topics.REFERENCE_WINDOW, self._on_reference)
        self.listen(topics.MODEL_WINDOW, lambda window: self._on_torque(core.models, window))
        self.listen(topics.RESIDUAL_WINDOW, lambda window: self._on_torque(core.residuals, window))
        self.listen(topics.STATES, self._on_state, latest_only=True)
        self.create_service(Trigger, "armtrim/enable", self._on_enable)
        self.create_service(Trigger, "armtrim/disable", self._on_disable)
        self.create_timer(WATCH_PERIOD_S, self._watch)

    def wind_down(self) -> bool:
        """Brake, then leave the torque that carries the arm: the last command stays on."""
        if self.lockstep or self._core.mode is Mode.IDLE:
            return True
        now = wall.monotonic()
        if now < self._exit_asked_at:
            self._exit_asked_at = now
            self._core.hold()
        if self._core.at_rest or self._blind() or now > self._exit_asked_at + MAX_BRAKING_S:
            self._let_go_at = min(self._let_go_at, now)
        return now > self._let_go_at + LET_GO_S

    def _on_state(self, message: JointState) -> None:
        if self._simulated and message.header.frame_id != topics.SIMULATOR_FRAME:
            raise InputError("ignored a state that is not the simulated arm's")
        try:
            position = self.joints.read(message, "position")
            if not (time := seconds(message.header.stamp)):
                raise InputError("has no stamp")
        except InputError as error:
            self._silence = f"{topics.STATES.name} {error}"
            return  # a gripper's own messages are normal; the watchdog tells of a lasting problem
        self._heard_at, self._silence = wall.monotonic(), "the joint states stopped coming"
        self._pending = (message, position, self.joints.read(message, "velocity"))
        if cue := self._core.cue(time, position):
            rest = {} if cue.rest_at is None else {"position": cue.rest_at}
            self._cues.publish(self.joints.write(message.header.stamp, "", **rest))
        self._answer()

    def _on_reference(self, message: JointTrajectory) -> None:
        self._core.add_reference(read_motion(message, self.joints))
        self._answer()

    def _on_torque(self, timeline: Timeline, message: JointTrajectory) -> None:
        timeline.add(read_times(message), read_field(message, self.joints, "effort"))
        self._answer()

    def _answer(self) -> None:
        if self._pending is None or self._let_go_at < math.inf:
            return
        (state, position, velocity), core = self._pending, self._core
        stamp, time = state.header.stamp, seconds(state.header.stamp)
        if self.lockstep and not core.has_inputs(time):
            return
        self._pending = None
        output = core.step(time, position, velocity)
        self._send(output.command)
        self._commands.publish(self.joints.write(stamp, core.mode.value, effort=output.command))
        target = self.joints.write(stamp, position=output.position, velocity=output.velocity)
        self._references.publish(target)
        waiting = self._simulated and self._hardware is not None and core.mode is Mode.IDLE
        if waiting and core.at_rest and core.has_inputs(time):
            core.enable()

    def _send(self, command: Array) -> None:
        if self._hardware is not None and self._core.mode is not Mode.IDLE:
            self._hardware.publish(Float64MultiArray(data=doubles(command)))

    def _blind(self) -> bool:
        silent_s = wall.monotonic() - self._heard_at
        return silent_s > self.drive.safety.state_timeout_s and not self.lockstep

    def _watch(self) -> None:
        if blind := self._blind():
            self._core.hold(self._silence)
        if blind or self._let_go_at < math.inf:
            self._send(self._core.blind_command(WATCH_PERIOD_S))
        if (status := self._describe(blind)) != self._last_status:
            self._last_status = status
            self.report(*status, {"mode": self._core.mode.value})
            if status[0] == OK:  # rclpy ties a severity to each line of code that logs
                self.get_logger().info(status[1])
            else:
                self.get_logger().warning(status[1])

    def _describe(self, blind: bool) -> tuple[bytes, str]:
        core = self._core
        if core.fault:
            return ERROR, f"holding after a fault: {core.fault}"
        if blind or core.bad_state:
            return WARN, core.bad_state or self._silence
        if core.mode is Mode.FOLLOWING and core.stale:
            return WARN, f"following without the {' and '.join(core.stale)}"
        if self._hardware is None:
            return OK, "shadow: sends no command"
        return OK, "idle: waits for armtrim/enable" if core.mode is Mode.IDLE else core.mode.value

    def _on_enable(self, _: Trigger.Request, __: Trigger.Response) -> Trigger.Response:
        try:
            if self._hardware is None:
                raise ArmtrimError("in shadow mode nothing is sent; start again in live mode")
            if self._exit_asked_at < math.inf:
                raise ArmtrimError("the controller is exiting")
            if self._blind():
                raise ArmtrimError(self._silence)
            self._core.enable()
        except ArmtrimError as error:
            return Trigger.Response(success=False, message=str(error))
        return Trigger.Response(success=True, message="following the reference")

    def _on_disable(self, _: Trigger.Request, __: Trigger.Response) -> Trigger.Response:
        if self._core.mode is Mode.FOLLOWING:
            self._core.hold()
        return Trigger.Response(success=True, message=self._core.mode.value)
