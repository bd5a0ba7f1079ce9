"""The stage that runs on every joint state: it looks up, adds and limits."""

import math
from dataclasses import dataclass
from enum import Enum

import numpy as np

from armtrim._arrays import Array
from armtrim._control.feedback import Feedback
from armtrim._control.reference import Cue
from armtrim._control.timeline import Fader, Timeline
from armtrim._control.timing import TOLERANCE_S, WINDOW_S, WINDOWS_AHEAD, tick
from armtrim._errors import ArmtrimError
from armtrim._model.physics import TorqueModel
from armtrim._model.policy import residual_bound
from armtrim._model.version import Version
from armtrim._motion import Motion
from armtrim._robot.robot import Robot, drive_of

REST_TOLERANCE_RAD = 0.003
# Long enough that every window in flight was made for the pose where the arm now rests.
REST_S = (WINDOWS_AHEAD + 3) * WINDOW_S


class Mode(Enum):
    IDLE = "idle"  # has never commanded the arm
    FOLLOWING = "following"
    HOLDING = "holding"  # after `hold` or a fault


@dataclass(frozen=True, eq=False)
class Output:
    command: Array
    position: Array  # the reference
    velocity: Array


class Controller:
    def __init__(self, robot: Robot, version: Version) -> None:
        self.mode = Mode.IDLE
        self.fault: str | None = None
        self.bad_state = ""  # what was wrong with the latest state
        self.references, self.models, self.residuals = Timeline(), Timeline(), Timeline()
        self._robot, self._drive = robot, drive_of(robot)
        self._model = TorqueModel(robot, version.physics.inertias)
        self._bound = residual_bound(robot)
        self._feedback = Feedback(robot, version.physics.actuators)
        self._model_fade, self._residual_fade = Fader(), Fader()
        self._zero = np.zeros(len(robot.joints))
        self._time, self._rest_since = -math.inf, math.inf
        self._position: Array | None = None  # the last good one
        self._rest_position: Array | None = None
        self._hold_position: Array | None = None
        self._cued_window: int | None = None

    @property
    def stale(self) -> list[str]:
        fades = {"model torque": self._model_fade, "residual": self._residual_fade}
        return [name for name, fade in fades.items() if fade.stale]

    @property
    def at_rest(self) -> bool:
        return self._time - self._rest_since >= REST_S

    def add_reference(self, window: Motion) -> None:
        self.references.add(window.time, np.hstack([window.position, window.velocity]))

    def has_inputs(self, time: float) -> bool:
        return all(line.reaches(time) for line in (self.references, self.models, self.residuals))

    def cue(self, time: float, position: Array) -> Cue | None:
        """The request for windows that the state at `time` calls for, once in each window."""
        if not (math.isfinite(time) and np.isfinite(position).all()):
            return None
        if (window := tick(time, WINDOW_S)) == self._cued_window:
            return None
        first, self._cued_window = self._cued_window is None, window
        if self.mode is Mode.FOLLOWING and not first:
            return Cue(time, None)
        return Cue(time, position if self._hold_position is None else self._hold_position)

    def enable(self) -> None:
        """Start following, if that cannot make the arm jump. Clears a fault."""
        if self.mode is Mode.FOLLOWING:
            return
        if not self.at_rest:
            raise ArmtrimError(self.bad_state or f"the arm has not been at rest for {REST_S:g} s")
        if not self.has_inputs(self._time):
            raise ArmtrimError("the reference, dynamics and policy nodes are not all answering")
        self.mode, self.fault, self._hold_position = Mode.FOLLOWING, None, None

    def follow_from_first_state(self) -> None:
        """For a caller that answers the first cue before it takes the first step."""
        self.mode = Mode.FOLLOWING

    def hold(self, fault: str | None = None) -> None:
        """Stop where the next good state finds the arm. The first fault latches."""
        self._rest_position, self._rest_since = None, math.inf
        if self.mode is Mode.IDLE:
            return
        self.mode, self.fault, self._hold_position = Mode.HOLDING, self.fault or fault, None

    def blind_command(self, elapsed_s: float) -> Array:
        """With no state to trust: what held the arm up where it was last seen, and no feedback."""
        pose = self._robot._home if self._position is None else self._position
        return self._feedback.limit(self._model.holding(pose) + self._feedback.integral, elapsed_s)

    def step(self, time: float, position: Array, velocity: Array) -> Output:
        elapsed_s = time - self._time
        self.bad_state = self._problem(time, position, velocity)
        if self.bad_state:
            self.hold(self.bad_state)
            pose = self._robot._home if self._position is None else self._position
            return Output(self.blind_command(self._drive.period_s), pose, self._zero)
        if self._position is None:
            elapsed_s = self._drive.period_s
        elif lapse := self._lapse(elapsed_s):
            self.hold(lapse)
        self._time, self._position = time, position
        elapsed_s = min(max(elapsed_s, 0.0), 5 * self._drive.period_s)
        if self.mode is Mode.FOLLOWING and (output := self._follow(position, velocity, elapsed_s)):
            return output
        self._watch_rest(position)
        if self.mode is Mode.IDLE:
            self._feedback.last_command = None
            return Output(self._forward(position, elapsed_s), position, self._zero)
        return self._hold(position, velocity, elapsed_s)

    def _problem(self, time: float, position: Array, velocity: Array) -> str:
        if not math.isfinite(time):
            return "the state's time is not finite"
        for name, values in (("position", position), ("velocity", velocity)):
            if not (finite := np.abs(values) < 1e6).all():
                return f"the {name} of {self._robot.joints[finite.argmin()]} is not a valid number"
        return ""

    def _lapse(self, elapsed_s: float) -> str:
        if elapsed_s < -TOLERANCE_S:
            return f"the state's time ran back by {-elapsed_s:.3f} s"
        if elapsed_s > self._drive.safety.state_timeout_s:
            return f"no state came for {elapsed_s:.3f} s"
        return ""

    def _follow(self, position: Array, velocity: Array, elapsed_s: float) -> Output | None:
        reference = self.references.at(self._time)
        if reference is None:
            self.hold("the reference stopped coming")
            return None
        target, target_velocity = reference[: len(position)], reference[len(position) :]
        error = self._robot._limits.difference(target, position)
        if (size := np.abs(error)).max() > self._drive.safety.max_error_rad:
            self.hold(f"{self._robot.joints[size.argmax()]} is {size.max():.3f} off its reference")
            return None
        forward = self._forward(target, elapsed_s)
        command = self._feedback.command(error, target_velocity, velocity, forward, elapsed_s)
        return Output(command, target, target_velocity)

    def _forward(self, target: Array, elapsed_s: float) -> Array:
        model, residual = self.models.at(self._time), self.residuals.at(self._time)
        gravity = self._zero if self._model_fade.passes(model) else self._model.holding(target)
        model = self._model_fade.blend(model, gravity, elapsed_s)
        residual = self._residual_fade.blend(residual, self._zero, elapsed_s)
        return model + np.minimum(np.maximum(residual, -self._bound), self._bound)

    def _hold(self, position: Array, velocity: Array, elapsed_s: float) -> Output:
        difference = self._robot._limits.difference
        held = self._hold_position
        # Dragged this far, the arm is held where it is: pulling it back would be a motion.
        if (
            held is None
            or np.abs(difference(held, position)).max() > self._drive.safety.max_error_rad
        ):
            held = self._hold_position = position
        holding = self._model.holding(position)
        error = difference(held, position)
        command = self._feedback.command(error, self._zero, velocity, holding, elapsed_s)
        return Output(command, held, self._zero)

    def _watch_rest(self, position: Array) -> None:
        anchor = self._rest_position
        moved = anchor is None or np.abs(self._robot._limits.difference(anchor, position)).max() > (
            REST_TOLERANCE_RAD
        )
        if moved:
            self._rest_position, self._rest_since = position, self._time
