"""The stage that runs on every joint state: it decides whether to follow, comply or hold."""

import math
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim.control.monitors import REST_S, OscillationMonitor, StateMonitor
from armtrim.control.output import BlindStop, Outlet
from armtrim.control.setpoints import SetpointBuffer
from armtrim.control.stop import POSITION, VELOCITY, Stop
from armtrim.control.streaming import ShortTrajectory
from armtrim.errors import ArmtrimError
from armtrim.model.version import Version
from armtrim.reference.generator import WindowRequest
from armtrim.robot.robot import Robot, drive_of
from armtrim.timing import WINDOW_S, WINDOWS_AHEAD, tick

if TYPE_CHECKING:
    from armtrim.force.task import ForceTask

MAX_ELAPSED_CYCLES = 5
ENABLE_ERROR_SHARE = 0.25  # of the allowed error: room for sag, and little for a jump


class Mode(Enum):
    IDLE = "idle"  # does not command the arm
    FOLLOWING = "following"
    COMPLYING = "complying"  # a force task makes the reference
    HOLDING = "holding"  # brakes, then holds


class CycleResult(NamedTuple):
    command: Array  # for the hardware interface; when idle, what it would be
    position: Array  # the reference
    velocity: Array


class Controller:
    def __init__(self, robot: Robot, version: Version) -> None:
        self.mode = Mode.IDLE
        self.fault: str | None = None
        self.task: ForceTask | None = None
        self.setpoint: Array | None = None  # the last one, while the arm is known to be near it
        self._robot, self._drive, self._limits = robot, drive_of(robot), robot.limits
        self._outlet = outlet = Outlet(robot, version.physics)
        self.estimated, self.authority, self._path = outlet.estimated, outlet.authority, outlet.path
        self.inputs = SetpointBuffer(robot, self.estimated.model, version.policy)
        self.states, self.oscillation = StateMonitor(robot), OscillationMonitor(len(robot.joints))
        self._zero = np.zeros(len(robot.joints))
        self._takes_torque = self._drive.interface == "effort"
        self._stop: Stop | None = None
        self._blind: BlindStop | None = None
        self._adrift = False  # the hold is to move to wherever the arm comes to rest
        self._undigested: tuple[Array, Array, float] | None = None
        self._cued_window: int | None = None

    def cue(self, time: float, position: Array) -> WindowRequest | None:
        """The request for windows that the state at `time` calls for, once in each window."""
        if not math.isfinite(time) or (window := tick(time, WINDOW_S)) == self._cued_window:
            return None
        if self.states.problem(time, position, self._zero):
            return None
        self.estimated.renew(time, self._path, position)
        self.inputs.use(self.estimated.model)
        first, self._cued_window = self._cued_window is None, window
        if self.mode is Mode.FOLLOWING and not first:
            return WindowRequest(time, None)
        if self.task:
            return WindowRequest(time, self.task.setpoint[POSITION])
        return WindowRequest(time, position if self._stop is None else self._stop.pose)

    def enable(self, in_force: Array | None = None) -> None:
        """Start following, if that cannot make the arm jump. Clears a fault.

        `in_force` is another controller's present command on our interface, where it is known.
        """
        if self.mode in (Mode.FOLLOWING, Mode.COMPLYING):
            return
        if doubt := self.states.doubt:
            raise ArmtrimError(doubt)
        if not self.states.at_rest:
            raise ArmtrimError(f"the arm has not been at rest for {REST_S:g} s")
        self.inputs.rest()
        setpoint = self.inputs.preview(self.states.time)
        if setpoint is None or not self.inputs.reach(self.states.time):
            raise ArmtrimError("the reference, dynamics and policy nodes are not all answering")
        assert self.states.position is not None
        gap = np.abs(self._limits.difference(setpoint[POSITION], self.states.position)).max()
        if gap > ENABLE_ERROR_SHARE * self._drive.safety.max_error_rad:
            self._adrift = True
            raise ArmtrimError(
                f"the arm is {gap:.3f} from where it was held; try again in a moment"
            )
        if self.mode is Mode.IDLE:
            self._outlet.begin(setpoint, in_force)
        self.mode, self.fault, self._stop, self._adrift = Mode.FOLLOWING, None, None, False
        self.oscillation = OscillationMonitor(len(self._zero))

    def follow_from_first_state(self) -> None:
        """For a caller that answers the first cue before it takes the first step."""
        self.mode = Mode.FOLLOWING

    def comply(self, task: "ForceTask") -> None:
        """Let a force task lead, from a reference at rest. Any motion still to come is dropped."""
        setpoint, command = self.setpoint, self._path.last_command
        if self.task:
            raise ArmtrimError("a force task is already running")
        if self.mode is not Mode.FOLLOWING or setpoint is None or command is None:
            raise ArmtrimError(f"the arm is not enabled{f': {self.fault}' if self.fault else ''}")
        ahead = self.inputs.preview(self.states.time + WINDOWS_AHEAD * WINDOW_S)
        if any(row is not None and np.abs(row[VELOCITY]).max() > 1e-6 for row in (setpoint, ahead)):
            raise ArmtrimError("the arm is moving; a force task starts from rest")
        task.begin(setpoint, command)
        self.inputs.rest()
        self.mode, self.task = Mode.COMPLYING, task

    def take_over(self, fault: str, time: float, position: Array, carried: Array) -> None:
        """Brake an arm that another `Controller` last saw at `position`, with what it `carried`."""
        self.states.accept(time, position, self._zero)
        self.authority.begin(carried, ramp=False)
        self.mode = Mode.HOLDING
        self.abandon(fault)

    @property
    def carried(self) -> Array:
        return self._outlet.carried

    def hold(self, fault: str | None = None) -> None:
        """Brake from the reference, and hold. The first fault latches."""
        if self.mode in (Mode.FOLLOWING, Mode.COMPLYING):
            self.states.restart_rest()
        self.task = None
        if self.mode is not Mode.IDLE:
            self.mode, self.fault = Mode.HOLDING, self.fault or fault

    def abandon(self, fault: str, *, blocked: bool = False) -> None:
        """The arm may be anywhere: brake from where the next state finds it.

        If it was `blocked`, as by an e-stop, the integral has wound up and is dropped. Otherwise
        the integral may be all that carries a payload.
        """
        self.hold(fault)
        self._stop, self.setpoint, self._adrift = None, None, True
        self.states.restart_rest()
        if blocked:
            self._path.forget()

    def release(self) -> None:
        """Another controller has the arm. A fault stays latched."""
        self.mode, self._stop, self.setpoint, self._blind = Mode.IDLE, None, None, None
        self.task = None
        self.states.restart_rest()

    def blind_command(self, elapsed_s: float, guess: Array | None = None) -> Array:
        """With no state to trust. `guess` is the pose to hold if none has ever been seen."""
        if self._blind is None:
            pose = guess if self.states.position is None else self.states.position
            self._blind = BlindStop(self._robot, self._outlet, pose, self.states.velocity)
        return self._blind.command(elapsed_s)

    @property
    def braking_blind(self) -> bool:
        return self._blind is not None and self._blind.braking

    def step(self, time: float, position: Array, velocity: Array) -> Array:
        """The command for one state, good or bad."""
        output = self.respond(time, position, velocity)
        self.digest()
        return output.command if output else self.blind_command(self._drive.period_s, position)

    def digest(self) -> None:
        """The half of a step that can wait until the command is out.

        A held arm has none: against static friction an integral hunts.
        """
        if self._undigested is not None:
            self._path.integrate()
            self.oscillation.observe(*self._undigested)
            self._undigested = None

    def respond(self, time: float, position: Array, velocity: Array) -> CycleResult | None:
        """None for a state that cannot be trusted."""
        states, period_s = self.states, self._drive.period_s
        # Many servo drivers measure no velocity, and only torque feedback needs it.
        if not self._takes_torque and np.isnan(velocity).all():
            velocity = self._zero
        if problem := states.problem(time, position, velocity):
            states.reject(time, position, problem)
            self.hold(problem)
            if self.mode is Mode.IDLE:
                states.start_afresh()
            return None
        elapsed_s = period_s if states.position is None else max(time - states.time, 0.0)
        elapsed_s = min(elapsed_s, MAX_ELAPSED_CYCLES * period_s)
        before, self._blind = states.position, None
        if lapse := states.accept(time, position, velocity):
            moved = self._zero if before is None else self._limits.difference(position, before)
            self.abandon(lapse, blocked=bool(self._stray(moved)))
        if self.mode is Mode.FOLLOWING and (output := self._follow(position, velocity, elapsed_s)):
            return output
        if self.task and (output := self._comply(self.task, position, velocity, elapsed_s)):
            return output
        states.watch_rest(position)
        if self.mode is Mode.IDLE:
            return CycleResult(self._outlet.shadow(time, position, velocity), position, velocity)
        return self._hold(position, velocity, elapsed_s)

    def stream(self) -> ShortTrajectory | None:
        """After a step: the trajectory for the stock controller, when a new one is due."""
        if self.setpoint is None:
            return None
        look_up = self._stop.at if self._stop else self.inputs.preview
        return self._outlet.streamer.next(self.states.time, self.setpoint, look_up)

    def _follow(self, position: Array, velocity: Array, elapsed_s: float) -> CycleResult | None:
        calm = self.oscillation.joint is None
        if (setpoint := self.inputs.setpoint(self.states.time, elapsed_s, calm)) is None:
            self.hold("the reference stopped coming")
            return None
        error = self._limits.difference(setpoint[POSITION], position)
        if stray := self._stray(error):
            self.abandon(stray, blocked=True)
            return None
        self.inputs.react(self.states.time, setpoint, error)
        self._undigested = (error, setpoint[VELOCITY], elapsed_s)
        return self._drive_to(setpoint, error, velocity, elapsed_s)

    def _comply(
        self, task: "ForceTask", position: Array, velocity: Array, elapsed_s: float
    ) -> CycleResult | None:
        assert self._path.last_command is not None
        task.advance(position, velocity, self._path.last_command, elapsed_s)
        error = self._limits.difference(task.setpoint[POSITION], position)
        if problem := task.problem or self._stray(error):
            self.abandon(problem)
            return None
        output = self._drive_to(task.setpoint, error, velocity, elapsed_s, task.extra)
        if task.rested:
            resumed = self.inputs.preview(self.states.time)
            if resumed is None or np.abs(resumed[POSITION] - output.position).max() > 1e-6:
                self.hold("the reference stopped coming")
                return output
            left = task.extra + self._outlet.feed(task.setpoint) - self._outlet.feed(resumed)
            self.authority.begin(self.authority.bias + left, ramp=False)
            self.mode, self.task = Mode.FOLLOWING, None
        return output

    def _hold(self, position: Array, velocity: Array, elapsed_s: float) -> CycleResult:
        time, braking = self.states.time, self._outlet.braking
        if self._stop is None:
            if (last := self.setpoint) is None:
                self._stop = braking(time, position, velocity)
            elif (running := self._outlet.streamer.at(time)) is not None:  # it ran on meanwhile
                self._stop = braking(time, running[POSITION], running[VELOCITY])
            else:
                self._stop = braking(time - elapsed_s, last[POSITION], last[VELOCITY])
        setpoint = self._stop.at(time)
        error = self._limits.difference(setpoint[POSITION], position)
        strayed = bool(self._stray(error))
        if strayed or (self._adrift and self.states.at_rest):
            # An arm that was dragged is held where it is left: pulling it back would be a motion.
            self._adrift = strayed
            self.states.restart_rest()
            if strayed:
                self._path.forget()
            self._stop = braking(time, position, velocity)
            setpoint, error = self._stop.at(time), self._zero
        return self._drive_to(setpoint, error, velocity, elapsed_s)

    def _drive_to(
        self,
        setpoint: Array,
        error: Array,
        velocity: Array,
        elapsed_s: float,
        extra: Array | None = None,
    ) -> CycleResult:
        self.setpoint = setpoint
        if not self.authority.full:
            self.authority.advance(
                elapsed_s, moving=self._stop is None and bool(setpoint[VELOCITY].any())
            )
        feed = self._outlet.feed(setpoint)
        if extra is not None:
            feed = feed + extra
        command = self._path.command(setpoint, feed, error, velocity, elapsed_s)
        return CycleResult(command, setpoint[POSITION], setpoint[VELOCITY])

    def _stray(self, error: Array) -> str:
        allowed = self._drive.safety.max_error_rad
        if error.dot(error) <= allowed**2 or (size := np.abs(error)).max() <= allowed:
            return ""
        return f"{self._robot.joints[size.argmax()]} is {size.max():.3f} off its reference"
