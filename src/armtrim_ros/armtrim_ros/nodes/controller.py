"""Answers each joint state with a command."""

import math
import time as wall
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.callback_groups import ReentrantCallbackGroup
from sensor_msgs.msg import JointState
from std_srvs.srv import Trigger

from armtrim.arrays import Array
from armtrim.control.authority import Authority
from armtrim.control.controller import Controller, Mode
from armtrim.control.monitors import Watchdog
from armtrim.control.streaming import HORIZON_S
from armtrim.errors import ArmtrimError, InputError
from armtrim.estimation.collision import COLLISION
from armtrim.signals import Motion
from armtrim.timing import PAUSE_S, TOLERANCE_S, WINDOW_S, tick
from armtrim_ros import topics
from armtrim_ros.cdr import State, doubles, model_window, seconds, stamp_at, stamp_of
from armtrim_ros.conversions import CONTACT, EstimateMessages
from armtrim_ros.graph import require_alternation
from armtrim_ros.nodes.base import ERROR, OK, WARN, ArmNode
from armtrim_ros.nodes.commander import STOPPED, WATCH_PERIOD_S, CommanderNode
from armtrim_ros.nodes.controller_switch import StockOutput
from armtrim_ros.nodes.force_port import ForcePort
from armtrim_ros.nodes.heartbeat import EXITED, GUARD_PATIENCE, GuardState, write_heartbeat
from armtrim_ros.runtime import allow_waiting

# MERGED: Turns the trim off and on by the states' clock, and says so on a topic for `armtrim report`.


class Alternation:
    def __init__(self, node: ArmNode) -> None:
        require_alternation(node.value("alternate_s"))
        self._node, self._running = node, False
        self._shares = node.publisher(topics.AUTHORITY)

    def update(self, time: float, authority: Authority) -> None:
        """Once in each window. The authority fades to what it is told, as always."""
        node = self._node
        if not ((period_s := node.value("alternate_s")) or self._running):
            return
        self._running, off = bool(period_s), period_s and tick(time, period_s) % 2
        authority.want(np.array(node.value("authority")) * (not off))
        self._shares.publish(node.joints.write(stamp_at(time), position=authority.share))


# MERGED: With `safety.on_collision: hold`: a collision is a fault, and so is the silence of its watch.

MAX_SILENCE_S = 1.0
UNWATCHED = "nothing watches for collisions: the estimator is late or gone, or there is no effort"


class CollisionStop:
    def __init__(self, core: Controller) -> None:
        self._core = core
        self._armed_at = self._heard_at = -math.inf

    def on_external(self, message: JointState) -> None:
        if self._core.mode is Mode.FOLLOWING and seconds(message.header.stamp) > self._armed_at:
            self._heard_at = seconds(message.header.stamp)
            if message.header.frame_id == CONTACT:
                self._core.abandon(COLLISION, blocked=True)

    def watch(self) -> None:
        time = self._core.states.time
        if self._core.mode is not Mode.FOLLOWING:
            self._armed_at = self._heard_at = time
        elif time - self._heard_at > MAX_SILENCE_S:
            self._core.hold(UNWATCHED)


class ControllerNode(CommanderNode):
    def __init__(self) -> None:
        super().__init__("controller")
        if self.lockstep and not self.simulated:
            raise InputError("clock 'lockstep' is for the simulated arm only")
        self.core.authority.want(self.value("authority"))
        if self.value("replay") and (self.live or not self.lockstep):
            raise InputError("'replay' is for shadow mode and the lockstep clock only")
        self._replays, self._alternation = self.value("replay"), Alternation(self)
        self._pending: tuple[bytes, float, State] | None = None
        self._enables_itself = self.simulated and self.live
        self._guard = Watchdog(GUARD_PATIENCE * self.drive.safety.state_timeout_s, WATCH_PERIOD_S)
        self._guard_state = ""
        self._missed = 0
        self._stock = StockOutput(self)
        self._command, self._target = (JointState(name=self.joints.names) for _ in range(2))
        self._cues, self._references, self._commands, self._heartbeats = map(
            self.publisher, (topics.CUE, topics.REFERENCE, topics.COMMAND, topics.HEARTBEAT)
        )
        self.listen_to_windows(topics.REFERENCE_WINDOW, self._on_reference)
        self.listen_to_windows(topics.MODEL_WINDOW, self._on_model)
        self.listen_to_windows(topics.RESIDUAL_WINDOW, self._on_residual)
        self._estimates = EstimateMessages(self.robot, self.version, as_commanded=True)
        self.listen(topics.ESTIMATES, self._on_estimates)
        stops = self.drive.safety.on_collision == "hold"
        self._collisions = CollisionStop(self.core) if stops else None
        if self._collisions:
            self.listen(topics.EXTERNAL, self._collisions.on_external)
        self.listen(topics.GUARD, self._on_guard)
        self.listen(self.states, self._on_state, latest_only=True, raw=True)
        # In its own group, the service can wait for a switch while the arm is being commanded.
        group = ReentrantCallbackGroup()
        enable = self.create_service(
            Trigger, "armtrim/enable", self._on_enable, callback_group=group
        )
        allow_waiting(self, enable)
        self.create_service(Trigger, "armtrim/disable", self._on_disable)
        self._force = ForcePort(self) if self.robot.profile.force else None
        self.on_changes(self._take_changes)

    def watch(self) -> None:
        core = self.core
        self._guard.poll(wall.monotonic())
        if self._unguarded and self.exit_asked_at == math.inf:
            core.hold("the guard stopped answering")
        if self._collisions and not self.lockstep:
            self._collisions.watch()
        super().watch()
        self._stock.listen(self.live and core.mode is Mode.IDLE)
        if self._enables_itself and not self.lockstep:
            self._enable_simulation()
        self._beat(core.mode.value)
        shares = " ".join(f"{share:.2f}" for share in core.authority.share)
        values = {"mode": core.mode.value, "authority": shares, "missed_cycles": self._missed}
        self.show(*self._describe(), {**values, **(self._force.watch() if self._force else {})})

    def wind_down(self) -> bool:
        if done := super().wind_down():
            self._beat(Mode.IDLE.value if self.core.mode is Mode.IDLE else EXITED)
        return done

    @property
    def _unguarded(self) -> bool:
        return self.live and not self.lockstep and self._guard.expired

    def _beat(self, state: str) -> None:
        self._heartbeats.publish(write_heartbeat(self.joints, state, self.core))

    def _on_state(self, content: bytes) -> None:
        if (found := self.read_state(content)) is not None:
            self._pending = (content, *found)
            if self._replays:
                self._begin_scene(found[0])
            if not self.lockstep:  # the command goes out before anything else does
                self._answer()
            if cue := self.core.cue(found[0], found[1].position):
                rest = {} if cue.rest_at is None else {"position": cue.rest_at}
                self._cues.publish(self.joints.write(stamp_at(cue.time), "", **rest))
                self._alternation.update(cue.time, self.core.authority)
            self._answer()

    def _begin_scene(self, time: float) -> None:
        """A replay follows from its first state, and starts afresh after each gap."""
        if (since_s := time - self.core.states.time) > PAUSE_S - TOLERANCE_S:
            if since_s < math.inf:
                self.core = Controller(self.robot, self.version)
            self.core.follow_from_first_state()

    def _on_reference(self, time: Array, values: Array) -> None:
        self.core.inputs.add_reference(Motion(time, *values))
        self._answer()

    def _on_model(self, time: Array, values: Array) -> None:
        self.core.inputs.add_model(model_window(time, values))
        self._answer()

    def _on_residual(self, time: Array, values: Array) -> None:
        self.core.inputs.add_residual(time, values[-1])
        self._answer()

    def _answer(self) -> None:
        if self._pending is None:
            return
        (content, time, state), core = self._pending, self.core
        if self.lockstep and not core.inputs.reach(time + HORIZON_S * self.drive.streams):
            return
        self._pending, before = None, core.states.time
        if (output := self.answer(time, state)) is None:
            return
        if (core.mode is Mode.FOLLOWING or core.task) and not self._replays:
            self._missed += max(round((time - before) / self.drive.period_s) - 1, 0)
        command, target = self._command, self._target
        stamp = target.header.stamp = command.header.stamp
        stamp.sec, stamp.nanosec = stamp_of(content)
        command.header.frame_id = target.header.frame_id = core.mode.value
        setattr(command, self.drive.interface, doubles(output.command))
        target.position, target.velocity = doubles(output.position), doubles(output.velocity)
        self._commands.publish(command)
        self._references.publish(target)
        if core.task and self._force:
            self._force.show(time)
        if self._enables_itself and self.lockstep:
            self._enable_simulation()

    def _on_estimates(self, message: JointState) -> None:
        self.core.estimated.estimates.put(*self._estimates.read(message))

    def _on_guard(self, message: DiagnosticStatus) -> None:
        self._guard.feed()
        before, self._guard_state = self._guard_state, message.name
        if before and before != message.name != GuardState.WATCHING:
            if before == GuardState.WATCHING:
                self.core.abandon("the controller stalled, and the guard took over")
            if message.name == GuardState.HANDED_BACK and not self.drive.streams:
                self.core.release()

    def _take_changes(self, changes: dict[str, Any]) -> None:
        require_alternation(changes.get("alternate_s", 0))
        if "authority" in changes:
            self.core.authority.want(changes["authority"])

    def _describe(self) -> tuple[bytes, str]:
        core = self.core
        if core.fault:
            state = "handed back" if core.mode is Mode.IDLE else "holding"
            return ERROR, f"{state} after a fault: {core.fault}"
        if self.blind or core.states.doubt:
            return WARN, self.silence if self.blind else core.states.doubt
        if core.mode is Mode.FOLLOWING and (joint := core.oscillation.joint) is not None:
            return WARN, f"following without the residual: {self.robot.joints[joint]} oscillated"
        if core.mode is Mode.FOLLOWING and core.inputs.stale:
            return WARN, f"following without the {' and '.join(core.inputs.stale)}"
        if not self.live:
            return OK, "shadow: sends no command"
        return OK, "idle: waits for armtrim/enable" if core.mode is Mode.IDLE else core.mode.value

    def _enable(self) -> None:
        for refused, cause in (
            (not self.live, "in shadow mode nothing is sent; start again in live mode"),
            (self.exit_asked_at < math.inf, "the controller is exiting"),
            (self.handover and self.handover.busy, "the controllers are being switched"),
            (self.blind, self.silence),
            (self.clock_problem, self.clock_problem),
            (not self.running, STOPPED),
            (self._unguarded, "the guard is not answering"),
        ):
            if refused:
                raise ArmtrimError(cause)
        self.core.enable(self._stock.latest())
        self.leaving, self.switch_problem, self._enables_itself = False, "", False

    def _enable_simulation(self) -> None:
        """Once. A simulation with a stock controller waits to be asked, as hardware does."""
        if self.handover is None and self.core.states.at_rest:
            try:
                self._enable()
            except ArmtrimError:
                return

    async def _on_enable(self, _: Trigger.Request, __: Trigger.Response) -> Trigger.Response:
        following = self.core.mode in (Mode.FOLLOWING, Mode.COMPLYING)
        try:
            self._enable()
        except ArmtrimError as error:
            return Trigger.Response(success=False, message=str(error))
        if self.handover and not following and (problem := await self.handover.take(self.resend)):
            # A switch that went unanswered may yet be made, so the arm is held all the same.
            self.switch_problem = problem
            self.core.hold("the arm was not taken over")
            if self.handover.stock_kept_it:
                self.core.release()
            return Trigger.Response(success=False, message=problem)
        if not (following or self.lockstep):  # until its next cue the reference refuses goals
            await self.pause(2 * WINDOW_S)
        return Trigger.Response(success=True, message="following the reference")

    def _on_disable(self, _: Trigger.Request, __: Trigger.Response) -> Trigger.Response:
        self.core.hold()
        self.leaving, self.switch_problem, self._enables_itself = True, "", False
        if self.core.mode is Mode.IDLE:
            return Trigger.Response(success=True, message="not enabled")
        after = "handing back" if self.handover or self.drive.streams else "holding"
        return Trigger.Response(success=True, message=f"braking, then {after}")
