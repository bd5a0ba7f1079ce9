"""The controller: it answers each joint state with a command."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.control.authority import blend
from armtrim.control.faults import Fault, FaultCode
from armtrim.control.hold import Hold, Relief
from armtrim.control.monitors import (
    REST_S,
    STALL_PERIOD_S,
    DragMonitor,
    Observation,
    OscillationMonitor,
    Stall,
    StallMonitor,
    StateMonitor,
)
from armtrim.control.open_loop import OpenLoopStop
from armtrim.control.output import STALL_DEADBANDS, output_for
from armtrim.control.setpoints import Setpoint, SetpointBuffer, Tracking, stacked
from armtrim.control.stop import POINTS, Stop
from armtrim.control.streaming import (
    AHEAD_S,
    STOP_POINTS,
    STREAM_PERIOD_S,
    ShortTrajectory,
    Streamer,
    plausible_velocity,
)
from armtrim.control.supervisor import Action, Event, Mode, Release, State, Supervisor
from armtrim.control.trailing import Trail
from armtrim.errors import ArmtrimError, InputError
from armtrim.limits import clamp
from armtrim.model.dynamics import Physics, TorqueModel
from armtrim.model.payload import StatedLoad, carrying
from armtrim.model.policy import Policy
from armtrim.model.version import Version
from armtrim.reference.generator import WindowRequest
from armtrim.robot.robot import Robot, effort_scale
from armtrim.timing import WINDOW_S, WINDOWS_AHEAD, Schedule, tick

MAX_ELAPSED_CYCLES = 5  # a longer gap does not count in full toward integrals and rate limits
ENABLE_ERROR_FRACTION = 0.25  # of the allowed error: room for deflection, and little for a jump
_AT_REST = 1e-6
_NO_REFERENCE = Fault(FaultCode.REFERENCE_TIMEOUT, "the reference stopped coming")
_PAUSED = Fault(FaultCode.ROBOT_STOPPED, "the robot is paused")
# With these faults, the driver says that the arm ignores our commands.
_IGNORED = (FaultCode.ROBOT_STOPPED, FaultCode.CONTROLLER_INACTIVE)


class CycleResult(NamedTuple):
    """One cycle's command for the hardware interface, and the reference that it is for.

    While the controller is idle, the command is what it would send.
    """

    command: Array
    position: Array
    velocity: Array


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """What a second controller needs to take the arm over without a step in the command.

    Attributes:
        time: The stamp of the last good joint state.
        position: That state's position, (n,).
        authority: The scale factor on the trim, (n,).
        holding_feedforward: What would hold the arm there without feedback, (n,).
        command: The last command, (n,).
    """

    time: float
    position: Array
    authority: Array
    holding_feedforward: Array
    command: Array


class Task(Protocol):
    """A force task, which makes the setpoints in place of the reference node.

    Attributes:
        problem: Why it must end in a fault, or an empty string.
        extra: Torque to add to the feedforward, (n,).
    """

    problem: str
    extra: Array

    @property
    def setpoint(self) -> Setpoint:
        """The setpoint of this cycle."""

    @property
    def rested(self) -> bool:
        """Whether it has ended, and the arm can follow the reference again."""

    def begin(self, setpoint: Setpoint, command: Array) -> None:
        """Start from the last cycle's setpoint and command."""

    def advance(self, position: Array, velocity: Array, command: Array, elapsed_s: float) -> None:
        """Take a joint state and the last command, and update the attributes."""


class Controller:
    """Follows the reference, complies in a force task, or brakes and holds.

    For each joint state, its owner calls `compute_command`, sends the command, and calls
    `post_update`. Before or after that it calls `request_windows`, and passes any request on to the
    reference. The windows that come back go into `setpoints`.

    Args:
        robot: An arm with a profile that can drive it.
        version: The model to start with, without the friction that the robot adds itself.
        release: How the arm can be released to another controller.

    Attributes:
        supervisor: Says whether armtrim commands the arm. Change it through `handle`.
        setpoints: The windows of the reference and its feedforward.
        trail: Where a streamed reference has lately been. The owner tells it of each stream.
        states: The last good joint state, and whether the arm is at rest.
        oscillation: Names a joint that oscillates, on which the residual fades out.
        authority: The scale factor on the trim.
        physics: The physical model in force. Change it through `set_model`.
        stated: The load that a program has stated, which `physics` includes. The owner adds to it.
        setpoint: The last setpoint, as long as the arm is known to be near it.
        task: The force task that is running, if any.
        in_doubt: Whether the arm takes torque, and has been seen not to obey or to be misreported.
            It is then safest in the robot's own position hold.
        paused: Whether the robot says that its speed is scaled to zero.
        replays: Whether the states are a recording, whose arm never got these commands.
        keeps_tracking: Whether to keep each cycle that had the whole trim, for `take_tracking`.
    """

    def __init__(
        self, robot: Robot, version: Version, release: Release = Release.IMPOSSIBLE
    ) -> None:
        self._robot = robot
        self._limits = robot.limits
        self._period_s = robot.drive.period_s
        self._max_error_rad = robot.drive.safety.max_error_rad
        self._deadband_rad = robot.drive.safety.deadband_rad
        self._takes_positions = robot.drive.interface == "position"
        self._takes_torque = robot.drive.interface == "effort"
        self._zero: Array = np.zeros(len(robot.joints))
        self._unknown = np.full(len(robot.joints), np.nan)
        self._effort_to_fraction = effort_scale(robot) / robot.limits.torque
        self._release = release
        self.paused = False
        self.replays = False
        self.keeps_tracking = False
        self._tracked: list[tuple[float, Setpoint, Array]] = []
        self._unobserved_s = 0.0  # since the last check that the arm obeys

        self.physics = version.physics
        self.stated = StatedLoad()
        self._load = self.stated.at(0.0).load
        self._first_physics = version.physics
        self._policy = version.policy
        self._estimates = Schedule(version.physics)
        self._trim = True
        self._nominal_physics = Physics.nominal(robot)
        self._output = output_for(robot, version.physics)
        self._first_model = self._output.holding_model
        self._model = self._first_model
        self.authority = self._output.authority
        self.restart()

    def restart(self) -> None:
        """Forget the arm and become idle. The model in force and the authority stay."""
        hands_back = self._robot.drive.safety.on_fault == "hand_back"
        self.supervisor = Supervisor(self._release, release_after_fault=hands_back)
        self.setpoints = SetpointBuffer(self._robot, self._model, self._policy)
        self.trail = Trail(self._limits)
        self.states = StateMonitor(self._robot)
        self.setpoint: Setpoint | None = None
        self.task: Task | None = None
        self._output.restart()
        self._streamer = Streamer(self._robot, self._output)
        self._restart_monitors()
        self._result: CycleResult | None = None
        self._effort: Array = self._unknown
        self._hold: Hold | None = None
        self._relief: Relief | None = None
        self._brakes_first = False  # whether a frozen reading is met with a stop of our own
        self._unmodelled_effort: Array = self._unknown  # when the arm last rested
        self._reanchor = False  # whether the hold is to move to wherever the arm comes to rest
        self._ignored = False  # whether the arm ignores commands, so that the next may be anywhere
        self._commanded: Setpoint | None = None  # the last setpoint that was tracked
        self._open_loop: OpenLoopStop | None = None
        self._to_review: tuple[Setpoint, Array, float] | None = None
        self._requested_window: int | None = None
        self._streamed_tick: int | None = None
        self._streamed_revision = 0
        self._last_message: ShortTrajectory | None = None  # before the states are given up
        self._shadow_tick: int | None = None
        self._shadow_feedforward = self._zero

    @property
    def mode(self) -> Mode:
        """What a control cycle does at present."""
        return self.supervisor.mode

    @property
    def fault(self) -> Fault | None:
        """The first fault since the arm was last enabled."""
        return self.supervisor.fault

    @property
    def clipping(self) -> dict[str, str]:
        """A sentence for each joint whose offset was clipped since the arm was last enabled."""
        limit = self._output.offset_limit
        return {} if limit is None else limit.clipping()

    # The control cycle.

    def request_windows(self, time: float, position: Array) -> WindowRequest | None:
        """Return the request for more of the reference, on the first good state of each window."""
        if not math.isfinite(time):
            return None
        window = tick(time, WINDOW_S)
        if window == self._requested_window or self.states.is_stray(time):
            return None
        position = self.states.unwrapped(position, near_seam_only=self.mode is Mode.IDLE)
        if self.states.problem(time, position, self._zero):
            return None
        is_first = self._requested_window is None
        self._requested_window = window
        self._update_model(time)
        if self.supervisor.state is State.FOLLOWING and not is_first:
            return WindowRequest(time, rest_at=None)
        if self.supervisor.state is State.ACQUIRING and self.setpoint is not None:
            return WindowRequest(time, rest_at=self.setpoint.position)
        if self.task is not None:
            return WindowRequest(time, rest_at=self.task.setpoint.position)
        rest_at = position if self._hold is None else self._hold.stop.end_position
        return WindowRequest(time, rest_at, fault="" if self.fault is None else self.fault.text)

    def compute_command(
        self, time: float, position: Array, velocity: Array, effort: Array | None = None
    ) -> CycleResult | None:
        """Return the command for one joint state, or None if the state cannot be trusted.

        The `effort`, in any unit, only helps to tell a dead reading from a joint that sticks.
        """
        if self._result is not None and self.states.is_stray(time):
            return self._result
        self._effort = self._unknown if effort is None else effort
        position = self.states.unwrapped(position, near_seam_only=self.mode is Mode.IDLE)
        self._result = self._answer(time, position, velocity)
        return self._result

    def _answer(self, time: float, position: Array, velocity: Array) -> CycleResult | None:
        # Many servo drivers measure no velocity, and only torque feedback needs it.
        if not self._takes_torque and np.isnan(velocity).all():
            velocity = self._zero
        elapsed_s = self._take_state(time, position, velocity)
        if elapsed_s is None:
            return None

        velocity = self.states.velocity
        # Following and complying give None after a fault, and the arm is then held in this cycle.
        result = None
        if self.supervisor.mode is Mode.FOLLOWING:
            result = self._follow(position, velocity, elapsed_s)
        elif self.task is not None:
            result = self._comply(self.task, position, velocity, elapsed_s)
        if result is not None or self.states.is_frozen:
            return result
        self.states.update_rest(position)
        if self.mode is Mode.IDLE:
            return self._shadow(position, velocity)
        return self._brake_and_hold(position, velocity, elapsed_s)

    def post_update(self) -> None:
        """Do the part of a cycle that can wait until the command is out.

        The integral advances only while following: on a held arm it would hunt against friction.
        """
        if self._to_review is None:
            return
        setpoint, error, elapsed_s = self._to_review
        self._to_review = None
        if self._hold is None:
            self._output.integrate(setpoint, elapsed_s)
            self.oscillation.observe(error, setpoint.velocity, elapsed_s)
            has_whole_trim = self.authority.full and self._trim
            if self.keeps_tracking and has_whole_trim and not self.setpoints.stale:
                self._tracked.append((self.states.time, setpoint, error))
        self._unobserved_s += elapsed_s
        if self._unobserved_s >= STALL_PERIOD_S:
            self._check_obedience(setpoint, self._unobserved_s)
            self._unobserved_s = 0.0

    def step(
        self, time: float, position: Array, velocity: Array, effort: Array | None = None
    ) -> Array:
        """Run a whole cycle, and return a command whether the state is good or bad."""
        result = self.compute_command(time, position, velocity, effort)
        self.post_update()
        if result is None:
            return self.answer_bad_state(position, velocity)
        return result.command

    def take_tracking(self) -> Tracking | None:
        """Return the cycles that `keeps_tracking` has kept since the last call, if any."""
        if not self._tracked:
            return None
        times, setpoints, errors = zip(*self._tracked, strict=True)
        self._tracked = []
        setpoint = stacked(setpoints)
        trimmed = self._output.trimmed_feedforward(setpoint)
        return Tracking(
            time=np.array(times),
            position=setpoint.position,
            velocity=setpoint.velocity,
            error=np.array(errors),
            feedforward=trimmed,
            correction=self._output.repeat_correction(setpoint, trimmed),
            payload_kg=np.full(len(times), self.physics.payload[0]),
        )

    def answer_bad_state(self, position: Array, velocity: Array) -> Array:
        """Return the command for a state that `compute_command` refused: a stop by the model.

        Raises:
            InputError: If the arm takes positions, and there is none to hold.
        """
        stop = self._open_loop_stop(position)
        if not (self._takes_torque and self.states.has_dead_joint):
            return stop.command(self._period_s)
        trusted = velocity if self.states.velocities.distrusted is None else None
        return stop.command(self._period_s, stop.partial_feedback(position, trusted))

    def stream(self) -> ShortTrajectory | None:
        """After a cycle, return the next message for the trajectory controller if one is due."""
        if self._last_message is not None:
            message = self._last_message
            self._last_message = None
            return message
        if self.setpoint is None:
            return None
        now = self.states.time
        stream_tick = tick(now, STREAM_PERIOD_S)
        revision = self.setpoints.revision
        if stream_tick == self._streamed_tick and revision == self._streamed_revision:
            return None
        self._streamed_tick = stream_tick
        self._streamed_revision = revision

        look_ahead = self.setpoints.preview if self._hold is None else self._hold.at
        setpoints = [self.setpoint]
        for ahead_s in AHEAD_S[1:].tolist():
            setpoint = look_ahead(now + ahead_s)
            if setpoint is None:
                break
            setpoints.append(self._on_the_arms_turn(setpoint))
        time = now + AHEAD_S[: len(setpoints)]
        last = setpoints[-1]
        stop = self._plan_stop(time[-1], last.position, last.velocity, STOP_POINTS)
        setpoints += [Setpoint(*row) for row in stop.rows[1:]]
        return self._streamer.message(np.append(time, stop.time[1:]), setpoints)

    def _take_state(self, time: float, position: Array, velocity: Array) -> float | None:
        """Check a state. Return the time since the last good one, or None if this one is bad."""
        states = self.states
        problem = states.problem(time, position, velocity)
        if problem is not None:
            states.reject(time, position, problem)
            self.hold(problem)
            if states.rejected > MAX_ELAPSED_CYCLES and not (
                self._brakes_first and states.is_frozen
            ):
                self._doubt()
            if self.mode is Mode.IDLE:
                states.forget_position()
            return None

        before = states.position
        elapsed_s = self._period_s if before is None else max(time - states.time, 0.0)
        if elapsed_s > MAX_ELAPSED_CYCLES * self._period_s:
            self._output.note_gap()
        if not self.supervisor.has_let_go:
            self._open_loop = None
        gap = states.accept(time, position, velocity)
        if gap is not None:
            moved = self._zero if before is None else self._limits.difference(position, before)
            self.stop_at_measured_pose(gap, blocked=self._following_error(moved) is not None)
        if not self._cross_check(moved_to=position, before=before):
            return None
        return min(elapsed_s, MAX_ELAPSED_CYCLES * self._period_s)

    def _cross_check(self, moved_to: Array, before: Array | None) -> bool:
        """Act on a velocity that the positions contradict. Return whether the state is usable."""
        velocities = self.states.velocities
        frozen = velocities.frozen
        if frozen is None and self._takes_torque and self.setpoint is not None:
            frozen = velocities.halted_joints(self.setpoint.velocity)
        joint = velocities.distrusted
        if joint is not None and velocities.just_disagreed and self._takes_torque:
            if before is not None and moved_to[joint] == before[joint]:
                frozen = self._only(joint)
            else:
                text = f"the velocity of {self._robot.joints[joint]} disagrees with its positions"
                self.stop_at_measured_pose(Fault(FaultCode.STATE_VELOCITY, text))
                self._doubt()
        if frozen is not None:
            self._stop_for_dead_reading(frozen)
        return frozen is None

    def _stop_for_dead_reading(self, joints: Mask) -> None:
        """The arm is most likely where its reference is, so it is braked from there."""
        velocity = self._zero if self.setpoint is None else self.setpoint.velocity
        fault = self.states.note_frozen(joints, velocity)
        if self._takes_positions:
            self.hold(fault)
        else:  # feedback starts from wherever the reading comes back to life
            self.stop_at_measured_pose(fault)
        # A trajectory controller that still sees the other joints brakes sooner than the robot
        # would. The robot gets the arm once the states have timed out.
        self._brakes_first = self._robot.drive.streams and not self.states.velocities.standing.all()
        if not self._brakes_first:
            self._doubt()
        if self._takes_torque and self._robot.drive.streams and self.mode is not Mode.IDLE:
            assert self.states.position is not None
            stop = self._plan_stop(self.states.time, self.states.position, velocity, STOP_POINTS)
            monitor = self.states.velocities
            self._last_message = self._streamer.without_feedback(
                stop, monitor.standing, monitor.reported
            )

    def _restart_monitors(self) -> None:
        self.in_doubt = False
        self.oscillation = OscillationMonitor(len(self._zero))
        self._stalls = StallMonitor(self._robot, self._output.patience_s)
        self._drags = DragMonitor(self._robot, self._output.most_deflection_rad)
        self._unobserved_s = 0.0

    def _check_obedience(self, setpoint: Setpoint, elapsed_s: float) -> None:
        """Look for a joint that stands when it is to move, or moves when it is to stand."""
        if self.replays and not self._takes_positions:
            return
        time = self.states.time
        position = self.states.position
        assert position is not None
        if self.paused and self._takes_torque and not self.in_doubt:  # feedback would wind up
            self.stop_at_measured_pose(_PAUSED)
            return
        error = self._limits.difference(setpoint.position, position)
        effort = self._effort * self._effort_to_fraction
        model_effort = setpoint.torque / self._limits.torque
        if self._hold is None:
            self._output.review(setpoint, position, elapsed_s)
            if not setpoint.velocity.any() and np.abs(error).max() < self._deadband_rad:
                self._unmodelled_effort = effort - model_effort
        elif self._relief is not None:
            excess = effort - model_effort - self._unmodelled_effort
            lead = self._relief.lead(position, excess, elapsed_s)
            self._hold.relieve(time, lead, blocked=self._relief.direction != 0)

        push = self._output.push(setpoint)
        repeating = self.states.velocities.repeating
        now = Observation(position, effort, model_effort, push, repeating, elapsed_s)
        most = self._output.stalling_push(self.paused)
        if self.trail.is_open:  # a servo that has run ahead of a stream may well wait for it
            is_behind = np.sign(self._stalls.gained) * error > most
            most = np.where(is_behind | np.isfinite(effort), most, np.inf)
        stall = self._stalls.observe(now, most)
        if stall is not None:
            self._stop_for_stall(stall)
        elif not setpoint.velocity.any() and not self.trail.is_open:
            dragged = self._drags.observe(now, setpoint.position, error)
            if dragged is not None:
                self._give_way(dragged, setpoint, error)

    def _stop_for_stall(self, stall: Stall) -> None:
        stalls = self._stalls
        self._output.withdraw(stalls.gained)
        stalls.forget_push()
        if stall.frozen:
            self._stop_for_dead_reading(self._only(stall.joint))
            return
        cause = "it is blocked, the robot is paused, or its reading is dead"
        text = f"{self._robot.joints[stall.joint]} does not move: {cause}"
        self.stop_at_measured_pose(Fault(FaultCode.STALLED, text))
        self._doubt()
        if self._takes_positions and stalls.straining.any():
            assert self.states.position is not None
            earlier = self._zero if self._relief is None else self._relief.direction
            direction = np.where(stalls.straining, np.sign(stalls.gained), earlier)
            most_rad = STALL_DEADBANDS * self._deadband_rad
            self._relief = Relief(direction, self.states.position, most_rad)

    def _give_way(self, dragged: Mask, setpoint: Setpoint, error: Array) -> None:
        """Hold the dragged joints where they are: pulling them back would be a motion."""
        assert self.states.position is not None
        text = f"{self._robot.joints[dragged.argmax()]} was moved while it was to stand still"
        self.hold(Fault(FaultCode.FOLLOWING_ERROR, text))
        self._doubt()
        if not self._takes_torque:  # the drives may all be off, and others short of their command
            dragged = dragged | (np.abs(error) > self._deadband_rad)
        anchor = np.where(dragged, self.states.position, setpoint.position)
        self._hold = Hold(self._plan_stop(self.states.time, anchor, self._zero))
        self._streamed_tick = None
        self._stalls.forget_push()

    def _only(self, joint: int) -> Mask:
        return np.arange(len(self._zero)) == joint

    def _doubt(self) -> None:
        self.in_doubt = self._takes_torque and self.mode is not Mode.IDLE

    def _follow(self, position: Array, velocity: Array, elapsed_s: float) -> CycleResult | None:
        time = self.states.time
        with_residual = self.oscillation.joint is None
        setpoint = self.setpoints.advance(time, elapsed_s, with_residual)
        if setpoint is None:
            self.hold(_NO_REFERENCE)
            return None
        error = self._limits.difference(setpoint.position, position)
        fault = self._following_error(error)
        if fault is not None:
            fault = self._following_error(self.trail.unexplained(error, position))
        if fault is not None:
            joint = int(np.abs(error).argmax())
            if self._stalls.seems_frozen(joint):
                self._stop_for_stall(Stall(joint, frozen=True))
            else:
                self.stop_at_measured_pose(fault, blocked=True)
                self._doubt()
            return None
        setpoint = self._on_the_arms_turn(self.setpoints.react(time, setpoint, error))
        self._to_review = (setpoint, error, elapsed_s)
        return self._track(setpoint, error, velocity, elapsed_s)

    def _on_the_arms_turn(self, setpoint: Setpoint) -> Setpoint:
        """A trajectory may count a continuous joint's turns otherwise than the driver does."""
        position = self.states.unwrapped(setpoint.position, near_seam_only=False)
        return setpoint if position is setpoint.position else setpoint._replace(position=position)

    def _track(
        self,
        setpoint: Setpoint,
        error: Array,
        velocity: Array,
        elapsed_s: float,
        extra_torque: Array | None = None,
    ) -> CycleResult:
        """Apply the control law."""
        self.setpoint = setpoint
        self._commanded = setpoint
        if not self.authority.full:
            moving = self._hold is None and bool(setpoint.velocity.any())
            self.authority.advance(elapsed_s, moving)
        feedforward = self._output.feedforward(setpoint)
        if extra_torque is not None:
            feedforward = feedforward + extra_torque
        command = self._output.command(setpoint, feedforward, error, velocity, elapsed_s)
        if self._takes_positions:  # our own feedback must never trail that far
            self.trail.observe(self.states.time, setpoint.position, setpoint.velocity, command)
        return CycleResult(command, setpoint.position, setpoint.velocity)

    def _following_error(self, error: Array) -> Fault | None:
        """Return a fault if any joint is further off than `safety.max_error_rad`."""
        if error.dot(error) <= self._max_error_rad**2:  # the quick test that nearly always passes
            return None
        size = np.abs(error)
        if size.max() <= self._max_error_rad:
            return None
        joint = self._robot.joints[size.argmax()]
        return Fault(FaultCode.FOLLOWING_ERROR, f"{joint} is {size.max():.3f} off its reference")

    def _shadow(self, position: Array, velocity: Array) -> CycleResult:
        """Return the feedforward for the motion that another controller is making, bar inertia."""
        time = self.states.time
        if self._shadow_tick != tick(time, STREAM_PERIOD_S):
            self._shadow_tick = tick(time, STREAM_PERIOD_S)
            setpoint = self._plan_stop(time, position, velocity, points=3).at(time)
            holding = self._output.holding_feedforward(setpoint)
            trimmed = self._output.trimmed_feedforward(setpoint)
            self._shadow_feedforward = blend(holding, trimmed, self.authority.target)
        measured = Setpoint(position, velocity, self._zero, self._zero)
        command = self._output.preview_command(measured, self._shadow_feedforward)
        return CycleResult(command, position, velocity)

    # The model in force.

    def set_model(
        self,
        physics: Physics | None = None,
        policy: Policy | None = None,
        trim: bool | None = None,
        effective_s: float = 0.0,
    ) -> None:
        """Change the model. Every part of the controller that depends on it follows from here.

        Args:
            physics: New estimates, without the friction that the robot adds itself.
            policy: The policy whose residual the policy node is about to send.
            trim: False puts the URDF alone in force, until it is true again.
            effective_s: The stamp from which new estimates or a new policy count. Any change of the
                physical model waits for the start of a window, as it does in the dynamics node.
        """
        if physics is not None:
            self._estimates.put(effective_s, physics)
        if policy is not None:
            self._policy = policy
            self.setpoints.set_policy(policy, max(effective_s, self.states.time))
        if trim is not None:
            self._trim = trim

    def _update_model(self, time: float) -> None:
        estimates = self._estimates.at(time)
        physics = self.stated.added_to(estimates if self._trim else self._nominal_physics, time)
        load = self.stated.at(time).load
        if load is not self._load:  # the part's weight is real, so no bias must hide it
            self._load = load
            self._first_model = self._model_of(carrying(self._first_physics, load))
            holding = self._first_model if self._trim else self._model_of(physics)
            self._output.holding_model = holding
        if physics is not self.physics:
            self.physics = physics
            self._model = self._model_of(physics)
            self._output.set_physics(physics, smoothly=self.mode is not Mode.IDLE)
            # What is learned online is part of the trim, so it stays out of the holding model.
            self._set_holding_model(self._first_model if self._trim else self._model)
        self.setpoints.set_fallback_model(self._model)

    def _model_of(self, physics: Physics) -> TorqueModel:
        return TorqueModel(self._robot, physics.loaded(self._robot))

    def _set_holding_model(self, model: TorqueModel) -> None:
        """Change what holds the arm up below full authority, without a step in the command."""
        output = self._output
        if self.setpoint is None or model is output.holding_model:
            output.holding_model = model
            return
        before = output.feedforward(self.setpoint)
        output.holding_model = model
        self.authority.add_bias(before - output.feedforward(self.setpoint))

    # Enabling and stopping.

    def handle(self, event: Event, fault: Fault | None = None) -> Action | None:
        """Pass an event to the supervisor, and return the switch that the owner must make."""
        before = self.mode
        action = self.supervisor.update(event, fault)
        if self.mode is before or self.mode in (Mode.FOLLOWING, Mode.COMPLYING):
            return action
        self.task = None
        self.states.restart_rest()
        if self.mode is Mode.IDLE:
            self.setpoint = None
            self._commanded = None
            self._hold = None
            self._open_loop = None
        return action

    def enable(self, stock_command: Array | None = None, by_switch: bool = False) -> Action | None:
        """Start following, if that cannot make the arm jump. This clears a fault.

        Args:
            stock_command: What another controller is commanding on our interface, if that is known.
            by_switch: Whether ros2_control must first activate our controller.

        Raises:
            ArmtrimError: With the reason for refusing.
        """
        if self.supervisor.exiting:
            raise ArmtrimError("the controller is exiting")
        if self.supervisor.switching:
            raise ArmtrimError("the controllers are being switched")
        if self.mode in (Mode.FOLLOWING, Mode.COMPLYING):
            return None
        setpoint = self._first_setpoint()
        if self.mode is Mode.IDLE:
            self._output.restart()
            self._streamer.restart()
            self.authority.restart(self._zero, self._bumpless_bias(setpoint, stock_command))
        elif self.setpoint is not None:  # the model may have changed since the hold began
            feedforward = self._output.feedforward
            self.authority.add_bias(feedforward(self.setpoint) - feedforward(setpoint))
        self._hold = None
        self._relief = None
        self._reanchor = False
        self._restart_monitors()
        if self._output.offset_limit is not None:
            self._output.offset_limit.forget_clipping()
        return self.handle(Event.ENABLE_BY_SWITCH if by_switch else Event.ENABLE)

    def hold(self, fault: Fault | None = None) -> None:
        """Brake from the reference and hold the arm: after a fault, or without one on request."""
        self.handle(Event.DISABLE if fault is None else Event.FAULT, fault)

    def stop_at_measured_pose(self, fault: Fault, *, blocked: bool = False) -> None:
        """Brake from wherever the next state finds the arm, which may be far from the reference.

        If the arm was `blocked`, as by an e-stop, the integral has wound up and is dropped.
        Otherwise it is kept, since it may be all that carries a payload.
        """
        self.hold(fault)
        self.setpoint = None
        self._hold = None
        # Torque feedback at rest is most likely carrying a load, which must not be let go.
        self._reanchor = blocked or not self._takes_torque
        self._ignored = fault.code in _IGNORED
        self._streamed_tick = None  # the stop goes out at once
        self.states.restart_rest()
        if fault.code is FaultCode.ROBOT_STOPPED:
            self._doubt()
        if blocked:
            self._output.reset_integral()

    def open_loop_command(self, elapsed_s: float) -> Array:
        """With no states coming, brake by the model alone from where the arm was last seen.

        The command is to stay on for `elapsed_s`.

        Raises:
            InputError: If the arm takes positions, and there is none to hold.
        """
        if self._open_loop is None:
            self._output.note_gap()
        return self._open_loop_stop(self._unknown).command(elapsed_s)

    def _open_loop_stop(self, guess: Array) -> OpenLoopStop:
        """The `guess` is the position to hold if none has ever been seen."""
        if self._open_loop is None:
            position = guess if self.states.position is None else self.states.position
            if not np.isfinite(position).all():
                if self._takes_positions:
                    raise InputError("no position can be commanded before one valid state has come")
                position = self._robot.home
            stop = self._plan_stop(0.0, position, self.states.velocity)
            self._open_loop = OpenLoopStop(self._robot, self._output, stop)
        return self._open_loop

    @property
    def braking_open_loop(self) -> bool:
        """Whether an open-loop stop has begun and not yet ended."""
        return self._open_loop is not None and self._open_loop.braking

    def checkpoint(self) -> Checkpoint | None:
        """Return what the guard needs to take over, or None before the first good state."""
        position = self.states.position
        if position is None:
            return None
        feedforward = self._resting_feedforward(position) + self._output.standing_load
        command = self._zero if self._output.last_command is None else self._output.last_command
        return Checkpoint(self.states.time, position, self.authority.scale, feedforward, command)

    def take_over(self, fault: Fault, checkpoint: Checkpoint) -> None:
        """Brake an arm that another controller was commanding, at that one's authority."""
        self.restart()
        self._update_model(checkpoint.time)
        self.states.accept(checkpoint.time, checkpoint.position, self._zero)
        self.authority.set_target(checkpoint.authority)
        self.authority.restart(checkpoint.authority, bias=self._zero)
        ours = self._resting_feedforward(checkpoint.position)
        self.authority.add_bias(checkpoint.holding_feedforward - ours)
        if not self._takes_positions:  # where the arm itself shows the last command
            self._output.resume_from(checkpoint.command)
        self.handle(Event.TAKE_OVER, fault)
        self.stop_at_measured_pose(fault)

    def _first_setpoint(self) -> Setpoint:
        """Return the setpoint that following would start from, or raise why it must not."""
        states = self.states
        if states.last_error is not None:
            raise ArmtrimError(states.last_error.text)
        if not states.at_rest or states.position is None:
            raise ArmtrimError(f"the arm has not been at rest for {REST_S:g} s")
        self.setpoints.drop_reaction()
        setpoint = self.setpoints.preview(states.time)
        if setpoint is None or not self.setpoints.reaches(states.time):
            raise ArmtrimError("the reference, dynamics and policy nodes are not all answering")
        if self._hold is not None and self._hold.is_returning(states.time):
            raise ArmtrimError("the command is still returning to the arm; try again in a moment")
        gap = np.abs(self._limits.difference(setpoint.position, states.position)).max()
        if gap > ENABLE_ERROR_FRACTION * self._max_error_rad:
            self._reanchor = True
            cause = f"the arm is {gap:.3f} from where it was held"
            raise ArmtrimError(f"{cause}; try again in a moment")
        return setpoint

    def _bumpless_bias(self, setpoint: Setpoint, stock_command: Array | None) -> Array:
        """Return the bias with which our first command equals the stock controller's last."""
        drive = self._robot.drive
        if drive.streams and drive.interface == "effort" and any(drive.gains.ki):
            # The stock controller keeps its integral, so we go on from its feedforward alone.
            stock_command = self._streamer.effort_left_on(setpoint.position)
        if stock_command is None or not np.isfinite(stock_command).all():
            return self._zero
        theirs = self._output.feedforward_of(stock_command, setpoint.position)
        ours = self._output.holding_feedforward(setpoint)
        return clamp(theirs - ours, -self._output.max_bias, self._output.max_bias)

    def _brake_and_hold(self, position: Array, velocity: Array, elapsed_s: float) -> CycleResult:
        time = self.states.time
        if self._hold is None:
            self._hold = self._begin_hold(position, velocity, elapsed_s)
        elif self._reanchor and self.states.at_rest and not self._hold.is_returning(time):
            self._reanchor = False
            self.states.restart_rest()
            self._hold = self._hold_from_measurement(position, self._zero)
        setpoint = self._hold.at(time)
        error = self._limits.difference(setpoint.position, position)
        self._to_review = (self._hold.stop.at(time), error, elapsed_s)
        return self._track(setpoint, error, velocity, elapsed_s)

    def _begin_hold(self, position: Array, velocity: Array, elapsed_s: float) -> Hold:
        """Plan a stop from the reference if the arm is near it, and else from the measurement."""
        time = self.states.time
        if self.setpoint is None:
            return self._hold_from_measurement(position, velocity)
        streamed = self._streamer.reference_at(time)
        if streamed is not None:  # the trajectory controller has run on since our last cycle
            return Hold(self._plan_stop(time, *streamed))
        last = self.setpoint
        return Hold(self._plan_stop(time - elapsed_s, last.position, last.velocity))

    def _hold_from_measurement(self, position: Array, velocity: Array) -> Hold:
        """Plan a stop from where the arm is. A position command gets there without a step."""
        time = self.states.time
        self._stalls.forget_push()
        if not self._takes_positions or self._commanded is None:
            return Hold(self._plan_stop(time, position, velocity))
        if self._ignored:
            self._ignored = False
            self._output.resume_from(None)
            self._streamer.restart()
            return Hold(self._plan_stop(time, position, self._zero))

        commanded, commanded_velocity = self._streamer.reference_at(time) or self._commanded[:2]
        lead = self._limits.difference(commanded, position)
        # Motion that the reference never asked for is a transient, which a stop must not prolong.
        velocity = plausible_velocity(velocity, commanded_velocity)
        # A servo at rest is always a little off its command. Following that would let it sink.
        stays = (np.abs(lead) < self._deadband_rad / 2) & (velocity == 0)
        hold = Hold(self._plan_stop(time, position + stays * lead, velocity))
        hold.start_with_lead(~stays * lead, commanded_velocity)
        return hold

    def _plan_stop(
        self, time: float, position: Array, velocity: Array, points: int = POINTS
    ) -> Stop:
        actuators = self.physics.actuators
        return Stop(self._limits, self._model, actuators, time, position, velocity, points)

    def _resting_feedforward(self, position: Array) -> Array:
        gravity = self._model.holding(position)
        return self._output.feedforward(Setpoint(position, self._zero, self._zero, gravity))

    # Force tasks.

    def comply(self, task: Task) -> None:
        """Let a force task lead, from a reference at rest. Any motion still to come is dropped.

        Raises:
            ArmtrimError: With the reason for refusing.
        """
        if self.task is not None:
            raise ArmtrimError("a force task is already running")
        if self.supervisor.switching:
            raise ArmtrimError("the controllers are being switched")
        command = self._output.last_command
        if self.supervisor.state is not State.FOLLOWING or self.setpoint is None or command is None:
            cause = "" if self.fault is None else f": {self.fault}"
            raise ArmtrimError(f"the arm is not enabled{cause}")
        ahead = self.setpoints.preview(self.states.time + WINDOWS_AHEAD * WINDOW_S)
        for setpoint in (self.setpoint, ahead):
            if setpoint is not None and np.abs(setpoint.velocity).max() > _AT_REST:
                raise ArmtrimError("the arm is moving; a force task starts from rest")
        task.begin(self.setpoint, command)
        self.setpoints.drop_reaction()
        self.task = task
        self.handle(Event.START_TASK)

    def _comply(
        self, task: Task, position: Array, velocity: Array, elapsed_s: float
    ) -> CycleResult | None:
        assert self._output.last_command is not None
        task.advance(position, velocity, self._output.last_command, elapsed_s)
        error = self._limits.difference(task.setpoint.position, position)
        fault = self._following_error(error)
        if task.problem:
            fault = Fault(FaultCode.FORCE_TASK, task.problem)
        if fault is not None:
            self.stop_at_measured_pose(fault)
            return None
        result = self._track(task.setpoint, error, velocity, elapsed_s, task.extra)
        if task.rested:
            self._end_task(task)
        return result

    def _end_task(self, task: Task) -> None:
        """Go back to following, with the torque that the task leaves on as a bias."""
        resumed = self.setpoints.preview(self.states.time)
        if resumed is None or np.abs(resumed.position - task.setpoint.position).max() > _AT_REST:
            self.hold(_NO_REFERENCE)
            return
        feedforward = self._output.feedforward
        left_on = task.extra + feedforward(task.setpoint) - feedforward(resumed)
        self.authority.add_bias(left_on)
        self.task = None
        self._stalls.forget_push()
        self.handle(Event.END_TASK)
