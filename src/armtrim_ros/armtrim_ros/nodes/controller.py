"""The controller node, which answers each joint state with a command.

Its logic is `armtrim.control.controller`. One cycle runs from `_on_state` to `_run_cycle`.
"""

import contextlib
import sys
import time as wall
from typing import Any, NamedTuple

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.task import Future
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64
from std_srvs.srv import Trigger

from armtrim.arrays import Array
from armtrim.control.controller import CycleResult
from armtrim.control.faults import COLLIDED, Fault, FaultCode
from armtrim.control.monitors import CollisionMonitor, Watchdog
from armtrim.control.streaming import HORIZON_S
from armtrim.control.supervisor import Event, Mode, stops_itself
from armtrim.errors import ArmtrimError, InputError
from armtrim.model.version import Version
from armtrim.reference.generator import WindowRequest
from armtrim.registry.store import load_version
from armtrim.signals import Motion
from armtrim.timing import PAUSE_S, TOLERANCE_S, WINDOW_S, tick
from armtrim_ros import topics
from armtrim_ros.cdr import State, doubles, model_window, seconds, stamp_at, stamp_of
from armtrim_ros.conversions import CONTACT
from armtrim_ros.graph import require_alternation
from armtrim_ros.nodes.base import ERROR, OK, WARN
from armtrim_ros.nodes.commander import WATCH_PERIOD_S, CommanderNode
from armtrim_ros.nodes.controller_switch import StockOutput, SwitchResult
from armtrim_ros.nodes.force_port import ForcePort
from armtrim_ros.nodes.heartbeat import GUARD_PATIENCE, GuardStatus, write_heartbeat
from armtrim_ros.nodes.model_topic import VersionFeed
from armtrim_ros.nodes.repeat_topics import TrackingPublisher, listen_to_corrections
from armtrim_ros.nodes.second_commander import SecondCommanderWatch
from armtrim_ros.runtime import allow_waiting

_DISABLED_MEANWHILE = "it was disabled meanwhile"
_GUARD_SILENT = Fault(FaultCode.GUARD_TIMEOUT, "the guard stopped answering")
_GUARD_TOOK_OVER = Fault(
    FaultCode.CONTROLLER_LOST, "the controller stalled, and the guard took over"
)


class _Received(NamedTuple):
    """A joint state that has not been answered yet, with the message that it came in."""

    content: bytes
    time: float
    state: State


class ControllerNode(CommanderNode):
    """Runs the control cycle, and serves armtrim/enable and armtrim/disable."""

    def __init__(self) -> None:
        super().__init__("controller")
        self._replays: bool = self.value("replay")
        if self.lockstep and not self.simulated:
            raise InputError("clock 'lockstep' is for the simulated arm only")
        if self._replays and (self.live or not self.lockstep):
            raise InputError("'replay' is for shadow mode and the lockstep clock only")
        self.controller.replays = self._replays
        self._take_changes({name: self.value(name) for name in ("authority", "alternate_s")})
        self.on_changes(self._take_changes)
        # A simulation with a stock controller waits to be enabled, as hardware does.
        waits = self.switch is not None and not stops_itself(self.drive)
        self._enables_itself = self.simulated and self.live and not waits
        self._alternating = False

        self._period_s = self.drive.period_s
        self._interface = self.drive.interface
        self._look_ahead_s = HORIZON_S if self.drive.streams else 0.0
        self._received: _Received | None = None
        self._missed_cycles = 0
        self._command_message = JointState(name=self.joints.names)
        self._reference_message = JointState(name=self.joints.names)
        self._commands = self.publisher(topics.COMMAND)
        self._references = self.publisher(topics.REFERENCE)
        self._window_requests = self.publisher(topics.WINDOW_REQUEST)
        self._authorities = self.publisher(topics.AUTHORITY)
        self.listen_to_windows(topics.REFERENCE_WINDOW, self._on_reference_window)
        self.listen_to_windows(topics.MODEL_WINDOW, self._on_model_window)
        self.listen_to_windows(topics.RESIDUAL_WINDOW, self._on_residual_window)
        listen_to_corrections(self, self._on_repeat_window)
        self.listen(topics.STREAMED_UNTIL, self._on_streamed_until)
        self._tracking = TrackingPublisher(self, self.controller)
        self.subscribe_to_states(self._on_state)

        if not self.lockstep:  # the longest that loading a version keeps this thread waiting
            sys.setswitchinterval(0.0001)
        stored = load_version(self.robot, self.value("model"))
        self._version = stored
        self._versions = VersionFeed(self, stored, self._on_version)

        guard_timeout_s = GUARD_PATIENCE * self.drive.safety.state_timeout_s
        self._guard_watchdog = Watchdog(guard_timeout_s, WATCH_PERIOD_S)
        self._guard_status: GuardStatus | None = None
        self._heartbeats = self.publisher(topics.HEARTBEAT)
        self.listen(topics.GUARD, self._on_guard)

        self._collisions: CollisionMonitor | None = None
        if self.drive.safety.on_collision == "hold":
            self._collisions = CollisionMonitor()
            self.listen(topics.EXTERNAL, self._on_external_torque)

        self._second_commander: SecondCommanderWatch | None = None
        if self.live and not self.lockstep:
            self._second_commander = SecondCommanderWatch(self)
            self.driver.listen_to_speed_scaling()
        self._stock_output = StockOutput(self)
        self._disables = 0  # how many calls of armtrim/disable have come
        self._switched: Future | None = None
        self._sleepers: list[tuple[float, Future]] = []
        # In a group of its own, the service can wait for a switch while the arm is commanded.
        enable = self.create_service(
            Trigger, "armtrim/enable", self._on_enable, callback_group=ReentrantCallbackGroup()
        )
        allow_waiting(self, enable)
        self.create_service(Trigger, "armtrim/disable", self._on_disable)
        self._force = ForcePort(self) if self.robot.profile.force else None

    # The control cycle.

    def _on_state(self, content: bytes) -> None:
        found = self.read_state(content)
        if found is None:
            return
        time, state = found
        self._received = _Received(content, time, state)
        if self._replays:
            self._follow_the_log(time)
        if not self.lockstep:  # the command goes out before anything else does
            self._run_cycle()
        request = self.controller.request_windows(time, state.position)
        if request is not None:
            self._publish_request(request)
            self._tracking.publish(time)
            self._alternate_authority(time)
        if self.lockstep:  # the command may have to wait for the windows that were just asked for
            self._run_cycle()

    def _run_cycle(self) -> None:
        """Answer the state that is waiting, if any. In lockstep it waits for all its windows."""
        if self._received is None:
            return
        content, time, state = self._received
        controller = self.controller
        if self.lockstep and not controller.setpoints.reaches(time + self._look_ahead_s):
            return
        self._received = None
        elapsed_s = time - controller.states.time
        result = self.command_arm(time, state)
        if result is None:
            return

        if controller.mode in (Mode.FOLLOWING, Mode.COMPLYING) and not self._replays:
            self._missed_cycles += max(round(elapsed_s / self._period_s) - 1, 0)
        self._publish_result(content, result)
        if controller.task is not None and self._force is not None:
            self._force.publish(time)
        if self._enables_itself and self.lockstep:
            self._enable_simulation()

    def _publish_result(self, state_content: bytes, result: CycleResult) -> None:
        """Publish the command and the reference, with exactly the joint state's stamp."""
        command = self._command_message
        reference = self._reference_message
        stamp = command.header.stamp
        stamp.sec, stamp.nanosec = stamp_of(state_content)
        command.header.frame_id = self.controller.mode.value
        reference.header = command.header
        setattr(command, self._interface, doubles(result.command))
        reference.position = doubles(result.position)
        reference.velocity = doubles(result.velocity)
        self._commands.publish(command)
        self._references.publish(reference)

    def _publish_request(self, request: WindowRequest) -> None:
        fields = {} if request.rest_at is None else {"position": request.rest_at}
        message = self.joints.write(stamp_at(request.time), request.fault, **fields)
        self._window_requests.publish(message)

    def _follow_the_log(self, time: float) -> None:
        """A replay follows from its first state, and starts afresh after each gap."""
        if time - self.controller.states.time > PAUSE_S - TOLERANCE_S:
            self.controller.restart()
            self.controller.handle(Event.ENABLE)

    def _alternate_authority(self, time: float) -> None:
        """Take the authority away and give it back every `alternate_s`, for `armtrim report`."""
        period_s = self.value("alternate_s")
        if period_s == 0 and not self._alternating:
            return
        self._alternating = period_s > 0
        authority = self.controller.authority
        is_off = self._alternating and tick(time, period_s) % 2 == 1
        authority.set_target(0.0 if is_off else np.array(self.value("authority")))
        self._authorities.publish(self.joints.write(stamp_at(time), position=authority.scale))

    # What the other nodes send.

    def _on_reference_window(self, time: Array, values: Array) -> None:
        self.controller.setpoints.add_reference(Motion(time, *values))
        self._run_cycle()

    def _on_model_window(self, time: Array, values: Array) -> None:
        self.controller.setpoints.add_model(model_window(time, values))
        self._run_cycle()

    def _on_residual_window(self, time: Array, values: Array) -> None:
        self.controller.setpoints.add_residual(time, values[-1])
        self._run_cycle()

    def _on_repeat_window(self, time: Array, rows: Array) -> None:
        self.controller.setpoints.repeats.add(time, rows)
        self._run_cycle()

    def _on_streamed_until(self, message: Float64) -> None:
        self.controller.trail.streamed_until_s = message.data

    def _on_version(self, effective_s: float, version: Version) -> None:
        if version is not self._version:
            self._version = version
            self.controller.set_model(policy=version.policy, effective_s=effective_s)

    def _on_external_torque(self, message: JointState) -> None:
        if self._collisions is None or self.controller.mode is not Mode.FOLLOWING:
            return
        in_contact = message.header.frame_id == CONTACT
        if self._collisions.report(seconds(message.header.stamp), in_contact):
            self.controller.stop_at_measured_pose(COLLIDED, blocked=True)

    def _on_guard(self, message: DiagnosticStatus) -> None:
        status = GuardStatus(message.name)
        self._guard_watchdog.feed()
        before = self._guard_status
        self._guard_status = status
        if before is None or status in (before, GuardStatus.WATCHING):
            return
        # The guard has taken the arm, or has given it to the stock controller since.
        self.controller.stop_at_measured_pose(_GUARD_TOOK_OVER)
        if status is GuardStatus.HANDED_BACK and not self.drive.streams:
            self.controller.handle(Event.STAND_DOWN)

    def _take_changes(self, changes: dict[str, Any]) -> None:
        require_alternation(changes.get("alternate_s", 0))
        if "authority" in changes:
            self.controller.authority.set_target(changes["authority"])

    # Supervision.

    def watch(self) -> None:
        """Check on the guard and the estimator, send a heartbeat, and report the status."""
        controller = self.controller
        self._guard_watchdog.poll(wall.monotonic())
        if self._guard_is_silent and not controller.supervisor.exiting:
            controller.hold(_GUARD_SILENT)
        if self._collisions is not None and not self.lockstep:
            self._watch_estimator(self._collisions)
        super().watch()
        if self._second_commander is not None:
            self._second_commander.watch()
        while self._sleepers and self.now() > self._sleepers[0][0]:
            _, sleeper = self._sleepers.pop(0)
            sleeper.set_result(None)
        self._stock_output.listen(self.live and controller.mode is Mode.IDLE)
        if self._enables_itself and not self.lockstep:
            self._enable_simulation()
        self._heartbeats.publish(write_heartbeat(self.joints, controller))

        values: dict[str, object] = {
            "mode": controller.mode.value,
            "state": controller.supervisor.state.value,
            "authority": " ".join(f"{scale:.2f}" for scale in controller.authority.scale),
            "missed_cycles": self._missed_cycles,
            "clipped": " ".join(controller.clipping),
        }
        if self._force is not None:
            values.update(self._force.watch())
        level, message = self._status()
        self.show(level, message, values)

    def wind_down(self) -> bool:
        """Stop the arm, and tell the guard in a last heartbeat how it was left."""
        done = super().wind_down()
        if done:
            self._heartbeats.publish(write_heartbeat(self.joints, self.controller))
        return done

    def on_switched(self, result: SwitchResult) -> None:
        """Tell the supervisor how a switch ended, and wake a call of armtrim/enable."""
        super().on_switched(result)
        if self._switched is not None:
            self._switched.set_result(None)
            self._switched = None

    @property
    def _guard_is_silent(self) -> bool:
        return self.live and not self.lockstep and self._guard_watchdog.expired

    def _watch_estimator(self, collisions: CollisionMonitor) -> None:
        time = self.controller.states.time
        if self.controller.mode is not Mode.FOLLOWING:
            collisions.restart(time)
            return
        problem = collisions.problem(time)
        if problem is not None:
            self.controller.hold(problem)

    def _status(self) -> tuple[bytes, str]:
        controller = self.controller
        if controller.fault is not None:
            state = "handed back" if controller.mode is Mode.IDLE else "holding"
            return ERROR, f"{state} after a fault: {controller.fault}"
        problem = self.driver_problem() or controller.states.last_error
        if problem is not None:
            return WARN, problem.text
        refusal = self.driver.status.refusal()
        if refusal is not None and self.live and controller.mode is Mode.IDLE:
            return WARN, f"idle: {refusal}"
        activity = self._others_activity()
        if activity is not None and controller.mode is not Mode.IDLE:
            return WARN, f"{controller.mode.value}, while {activity}"
        if controller.mode is Mode.FOLLOWING and controller.oscillation.joint is not None:
            joint = self.robot.joints[controller.oscillation.joint]
            return WARN, f"following without the residual: {joint} oscillated"
        if controller.mode is Mode.FOLLOWING and controller.setpoints.stale:
            return WARN, f"following without the {' and '.join(controller.setpoints.stale)}"
        if controller.mode is Mode.FOLLOWING and controller.clipping:
            return WARN, f"following, but {'; '.join(controller.clipping.values())}"
        if not self.live:
            return OK, "shadow: sends no command"
        if controller.mode is Mode.IDLE:
            return OK, "idle: waits for armtrim/enable"
        return OK, controller.mode.value

    def _others_activity(self) -> str | None:
        if self._second_commander is None:
            return None
        return self._second_commander.others.activity(self.now())

    def _enable(self) -> None:
        """Start following, and begin any switch that this needs. Raises the reason for refusing."""
        if not self.live:
            raise ArmtrimError("in shadow mode nothing is sent; start again in live mode")
        problem = self.driver_problem()
        if problem is not None:
            raise ArmtrimError(problem.text)
        if self._guard_is_silent:
            raise ArmtrimError("the guard is not answering")
        if self.controller.mode not in (Mode.FOLLOWING, Mode.COMPLYING):
            refusal = self.driver.status.refusal() or self._others_activity()
            if refusal is not None:
                raise ArmtrimError(refusal)
        by_switch = self.switch is not None
        action = self.controller.enable(self._stock_output.latest(), by_switch)
        self.switch_error = ""
        self._enables_itself = False
        if self._second_commander is not None:  # a goal that we have not heard of would hang
            self._second_commander.cancel_goals()
        self.perform(action)

    def _enable_simulation(self) -> None:
        if self.controller.states.at_rest:
            with contextlib.suppress(ArmtrimError):  # it tries again until the nodes all answer
                self._enable()

    async def _on_enable(self, _: Trigger.Request, __: Trigger.Response) -> Trigger.Response:
        controller = self.controller
        was_enabled = controller.mode in (Mode.FOLLOWING, Mode.COMPLYING)
        if not was_enabled:
            disables = self._disables
            unfit = await self.driver.inspect()
            if self._disables != disables:
                return Trigger.Response(success=False, message=_DISABLED_MEANWHILE)
            if unfit:
                return Trigger.Response(success=False, message=unfit)
        try:
            self._enable()
        except ArmtrimError as error:
            return Trigger.Response(success=False, message=str(error))
        if controller.supervisor.switching:
            self._switched = Future(executor=self.executor)
            await self._switched
        if not (was_enabled or self.lockstep or self.switch_error):
            # The reference node refuses goals until the next request for windows reaches it.
            sleeper = Future(executor=self.executor)
            self._sleepers.append((self.now() + 2 * WINDOW_S, sleeper))
            await sleeper
        if controller.mode not in (Mode.FOLLOWING, Mode.COMPLYING):
            cause = self.switch_error or str(controller.fault or _DISABLED_MEANWHILE)
            return Trigger.Response(success=False, message=cause)
        return Trigger.Response(success=True, message="following the reference")

    def _on_disable(self, _: Trigger.Request, __: Trigger.Response) -> Trigger.Response:
        self._disables += 1
        self._enables_itself = False
        self.switch_error = ""
        self.controller.hold()
        if self.controller.mode is Mode.IDLE:
            return Trigger.Response(success=True, message="not enabled")
        if self.switch is None and not self.drive.streams:
            return Trigger.Response(success=True, message="braking, then holding")
        return Trigger.Response(success=True, message="braking, then handing back")
