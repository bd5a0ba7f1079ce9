"""Simulates one scenario, and records how the arm truly moves."""

import copy
import gc
import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from armtrim.arrays import Array
from armtrim.control.driver_status import ROBOT_STOPPED
from armtrim.control.faults import Fault, FaultCode
from armtrim.control.supervisor import Action, ArmStatus, Event, Mode, Supervisor, release_for
from armtrim.loop import Loop
from armtrim.model.policy import Policy
from armtrim.reference.executor import LEAD_S
from armtrim.reference.generator import WindowRequest
from armtrim.reference.trajectory import Trajectory
from armtrim.registry.store import load_version
from armtrim.robot.robot import Robot
from armtrim.timing import tick
from armtrim_bench.campaign.scenario import Scenario, practised_move, robot_named
from armtrim_sim.arm import PAYLOAD_REACH_M, SimulatedArms
from armtrim_sim.controllers import ForwardController, SimControllerManager
from armtrim_sim.rollout import SETTLE_S

WATCH_S = 3.0  # after the last fault has begun or ended, and after armtrim's own fault
STREAM_PERIOD_S = 1 / 30
PRACTICE_S = 24.0  # long enough for two of the trainer's rounds to take effect
_PAUSE_S = 0.5  # between two moves of that
_QUIET_S = 0.6  # a faulted arm that has stood for this long is watched no further
_QUIET_RAD = 0.001
_RUNAWAY_RAD = 4.0  # nor is an arm that has gone this far
_WATCH_PERIOD_S = 0.02  # how often the node asks whether to hand the arm back
_SWITCH_S = 0.024  # the longest that the real controller manager was seen to take
_NO_STATE = Fault(FaultCode.STATE_TIMEOUT, "no usable joint state is coming")


@dataclass(frozen=True, eq=False)
class Trace:
    """What became of a scenario.

    Attributes:
        time: The end of each cycle, (T,).
        travel: How far the links have truly turned by then, (T, n). What a person moves by hand
            during an e-stop is left out.
        fault: armtrim's fault, if it latched one.
        fault_s: When it did, or infinity.
    """

    time: Array
    travel: Array
    fault: Fault | None
    fault_s: float


class _ScalableLoop(Loop):
    """A loop whose reference can be told the robot's speed scaling, as the node's is."""

    _scale = 1.0

    def scale_speed(self, scale: float) -> None:
        """Take the robot's speed scaling, which acts as soon as it would through the nodes."""
        if scale != self._scale and self.controller.mode is Mode.FOLLOWING:
            self._scale = scale
            time = self.controller.states.time
            self._reference.allow_changes_from(time + LEAD_S)
            self._reference.scale_speed(scale)
            self._issue_windows(WindowRequest(time, rest_at=None))


class Rig:
    """armtrim's loop on a simulated arm, with what the nodes add to it.

    That is the watchdog on the joint states, the speed scaling, the robot's `running` topic, and
    the switch of controllers where the profile provides for one.
    """

    def __init__(self, robot: Robot, adapt: bool = False) -> None:
        version = load_version(robot, None)
        self.loop = _ScalableLoop(robot, version, adapt=adapt)
        hands_back = robot.drive.safety.on_fault == "hand_back"
        supervisor = Supervisor(release_for(robot.drive, can_switch=True), hands_back)
        supervisor.update(Event.ENABLE)
        self.loop.controller.supervisor = supervisor
        self.manager = SimControllerManager(robot, SimulatedArms(robot))
        self._robot = robot
        self._unchanging: list[object] = [robot, version.policy]
        self._drive = robot.drive
        self._cycle = 0
        self._last_state_s = 0.0
        self._last_good_state_s = 0.0
        self._switch_at_s = math.inf

    @property
    def time(self) -> float:
        """The time of the next cycle."""
        return self._cycle * self._drive.period_s

    def copy(self) -> "Rig":
        """Return a rig in the same state, which shares only what never changes."""
        return copy.deepcopy(self, {id(value): value for value in self._unchanging})

    def freeze(self) -> None:
        """Note what copies are to share. That includes each policy, which cannot be copied."""
        self._unchanging = [self._robot, *(it for it in gc.get_objects() if type(it) is Policy)]

    def follow(self, motion: Trajectory) -> None:
        """Give the loop a motion whose time zero is one cycle from now."""
        knots = motion.shifted(self.time + self._drive.period_s).knots
        self.loop.follow(knots.time, knots.position, knots.velocity, knots.acceleration)

    def grip(self, mass_kg: float) -> None:
        """Put a part into the gripper, and state its mass."""
        arm = self.manager.arm
        arm.become(replace(arm.parameters, payload_kg=arm.parameters.payload_kg + mass_kg))
        self.loop.set_payload(mass_kg, PAYLOAD_REACH_M * self._robot.bodies[-1].axis)

    def run(self, duration_s: float) -> None:
        """Run the cycles of this much time."""
        end_s = self.time + duration_s
        while self.time < end_s:
            self.step()

    def step(self) -> None:
        """Run one control cycle of armtrim, the stock controller and the arm."""
        manager = self.manager
        controller = self.loop.controller
        topics = self._drive.topics
        if topics.speed_scaling:
            self.loop.scale_speed(manager.speed_scaling)
            controller.paused = manager.speed_scaling == 0
        if topics.running and not manager.running:
            controller.stop_at_measured_pose(ROBOT_STOPPED, blocked=True)

        reading = manager.read()
        if reading is not None:
            self._last_state_s = self.time
            stamp = manager.stamp(self.time)
            self._send(self.loop.step(stamp, reading.position, reading.velocity, reading.effort))
            if controller.states.time == stamp:
                self._last_good_state_s = self.time
        elif self.time - self._last_state_s > self._drive.safety.state_timeout_s:
            controller.stop_at_measured_pose(_NO_STATE)
            self._send(controller.open_loop_command(self._drive.period_s))
        if controller.mode is Mode.HOLDING:
            self._hand_back_if_due()
        manager.advance(self.time)
        self._cycle += 1

    def _hand_back_if_due(self) -> None:
        drive = self._drive
        controller = self.loop.controller
        active = not self.manager.program_stopped
        if self.time >= self._switch_at_s and active:
            self.manager.switch(list(drive.stock_controllers[:1]), [drive.controller])
            controller.handle(Event.RELEASED)
        if tick(self.time, _WATCH_PERIOD_S) == tick(self.time - drive.period_s, _WATCH_PERIOD_S):
            return
        arm = ArmStatus(
            at_rest=controller.states.at_rest,
            states_lost=self.time - self._last_good_state_s > drive.safety.state_timeout_s,
            robot_running=self.manager.running or not drive.topics.running,
            controller_active=active,
            in_doubt=controller.in_doubt,
        )
        event = controller.supervisor.due_event(arm, self.time)
        if event is not None and controller.handle(event) is Action.RELEASE:
            self._switch_at_s = self.time + _SWITCH_S

    def _send(self, command: Array) -> None:
        if self.loop.controller.mode is Mode.IDLE:
            return
        ours = self.manager.ours
        if isinstance(ours, ForwardController):
            ours.receive(command, self.time)
            return
        message = self.loop.controller.stream()
        if message is not None and message.time[-1] >= self.time:  # a late one would be rejected
            ours.receive(message, self.time)


@cache
def settled_rig(arm: str) -> Rig:
    """Return an arm that armtrim has held at home for a while. Copy it before use."""
    rig = Rig(robot_named(arm))
    rig.run(SETTLE_S)
    return rig


@cache
def practised_rig(arm: str) -> Rig:
    """Return an arm that has learned online while it repeated one move. Copy it before use."""
    robot = robot_named(arm)
    rig = Rig(robot, adapt=True)
    rig.run(SETTLE_S)
    there = practised_move(robot)
    back = Trajectory.through(there.knots.time, there.knots.position[::-1])
    while rig.time < PRACTICE_S:
        for move in (there, back):
            rig.follow(move)
            rig.run(move.end_s + _PAUSE_S)
    rig.freeze()
    return rig


def simulate(scenario: Scenario, rig: Rig | None = None) -> Trace:
    """Run a scenario on `rig`, which is a copy of the scenario's own unless it is given."""
    robot = robot_named(scenario.arm)
    if rig is None:
        rig = (practised_rig if scenario.practised else settled_rig)(scenario.arm).copy()
    period_s = robot.drive.period_s
    if scenario.part_kg:
        rig.grip(scenario.part_kg)
    if not scenario.streamed:
        rig.follow(scenario.motion)

    onsets = [(math.ceil(fault.start_s / period_s), fault) for fault in scenario.faults]
    endings = [
        (math.ceil(fault.end_s / period_s), fault)
        for fault in scenario.faults
        if fault.end_s < math.inf
    ]
    last_event = max((cycle for cycle, _ in onsets + endings), default=0)
    quiet_cycles = round(_QUIET_S / period_s)
    cycles = last_event + round(WATCH_S / period_s)

    arm = rig.manager.arm
    travel = np.zeros((cycles + round(WATCH_S / period_s), len(robot.joints)))
    fault_s = math.inf
    for cycle in range(len(travel) - 1):
        for due, fault in onsets:
            if due == cycle:
                rig.manager.inject(fault.injection)
        for due, fault in endings:
            if due == cycle:
                rig.manager.end(fault.injection)
        time = cycle * period_s
        is_due = tick(time, STREAM_PERIOD_S) != tick(time - period_s, STREAM_PERIOD_S)
        if scenario.streamed and is_due and time < scenario.motion.end_s + _PAUSE_S:
            rig.loop.stream(rig.time, scenario.motion.sample(np.array([time])).position[0])
        before = arm.true_position[0]
        rig.step()
        moved = arm.true_position[0] - before
        travel[cycle + 1] = travel[cycle] if rig.manager.braked else travel[cycle] + moved
        if fault_s == math.inf and rig.loop.fault is not None:
            fault_s = cycle * period_s
            cycles = max(cycles, cycle + round(WATCH_S / period_s))
        if cycle >= cycles or np.abs(travel[cycle + 1]).max() > _RUNAWAY_RAD:
            break
        since = cycle - quiet_cycles
        may_be_over = cycle % 10 == 0 and since > max(last_event, fault_s / period_s)
        if may_be_over and np.ptp(travel[since:cycle], axis=0).max() < _QUIET_RAD:
            break
    travel = travel[: cycle + 2]
    return Trace(period_s * np.arange(len(travel)), travel, rig.loop.controller.fault, fault_s)
