"""The windows that reach the controller ahead of time, and the setpoints made from them."""

import math

import numpy as np

from armtrim.arrays import Array
from armtrim.control.feedforward import ModelWindow
from armtrim.control.stop import OFFSET, POSITION, TORQUE
from armtrim.limits import clamp
from armtrim.model.dynamics import TorqueModel
from armtrim.model.policy import Policy, residual_bound, residual_limit, unit_of
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim.timing import FADE_S, Timeline

# MERGED: The part of a reactive policy that answers to the tracking error, on every sample.

RATE_FILTER_S = 0.01  # one encoder count in one cycle would otherwise look like a jolt
AGREEMENT_SHARES = (0.002, 0.02)  # of the bound, and of the residual


def error_rate(rate: Array, change: Array, elapsed_s: float) -> Array:
    """The filtered rate, after the error has moved by `change`."""
    return rate - math.expm1(-elapsed_s / RATE_FILTER_S) * (change / elapsed_s - rate)


class Reaction:
    """policy(observation, error) - policy(observation, 0). The second term came ahead of time.

    It fades out while the residual that came is not this policy's, as after a rollback.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy, self._planned = policy, Timeline()
        self._tolerance = AGREEMENT_SHARES[0] * np.array(policy.labels.bound)
        self._share = 0.0
        self._rate: Array = 0 * self._tolerance
        self._last: tuple[float, Array] | None = None

    def add(self, window: ModelWindow) -> None:
        self._planned.add(window.motion.time, window.observation())

    def at(self, time: float, error: Array, residual: Array | None) -> Array:
        if self._last is None or not 0 <= time - self._last[0] < FADE_S:
            self._last, self._rate, self._share = (time, error), 0 * error, 0.0
        if elapsed_s := time - self._last[0]:
            self._rate = error_rate(self._rate, error - self._last[1], elapsed_s)
            self._last = (time, error)
        if (planned := self._planned.at(time)) is None:
            self._share = 0.0
            return 0 * error
        rows = np.zeros((2, len(planned) + 2 * len(error)), np.float32)
        rows[:, : len(planned)], rows[1, len(planned) :] = planned, np.append(error, self._rate)
        still, answered = self._policy.residual(rows)
        came = residual is not None and residual.any()  # with `trim` off it is exactly zero
        tolerance = self._tolerance + AGREEMENT_SHARES[1] * np.abs(still)
        ours = came and (np.abs(residual - still) <= tolerance).all()
        self._share = min(max(self._share + (1 if ours else -1) * elapsed_s / FADE_S, 0.0), 1.0)
        return self._share * (answered - still)


class SetpointBuffer:
    """Late model torque fades to gravity, and a late residual to nothing.

    On an arm that takes positions the residual is an offset, in one more row of the setpoint.
    """

    def __init__(self, robot: Robot, model: TorqueModel, policy: Policy) -> None:
        self._references, self._models, self._residuals = Timeline(), Timeline(), Timeline()
        self._model_fade, self._residual_fade = Fader(), Fader()
        self._model, self._offsets = model, unit_of(robot) == "rad"
        self._bound = residual_limit(robot)
        if not self._offsets:
            self._bound = clamp(np.array(policy.labels.bound), residual_bound(robot), self._bound)
        self._reaction = Reaction(policy) if policy.purpose.kind == "reactive" else None
        self._reacted: Array | None = None
        self._residual: Array | None = None
        self._zero = np.zeros(len(robot.joints))

    @property
    def stale(self) -> list[str]:
        fades = {"model torque": self._model_fade, "residual": self._residual_fade}
        return [name for name, fade in fades.items() if fade.stale]

    def use(self, model: TorqueModel) -> None:
        """The model to fall back on. It does not change while it is in use."""
        if self._model_fade.whole:
            self._model = model

    def add_reference(self, window: Motion) -> None:
        rows = [window.position, window.velocity, window.acceleration]
        rows += [0 * window.position] * (1 + self._offsets)
        self._references.add(window.time, np.stack(rows, axis=1))

    def add_model(self, window: ModelWindow) -> None:
        self._models.add(window.motion.time, window.torque)
        if self._reaction:
            self._reaction.add(window)

    def add_residual(self, time: Array, torque: Array) -> None:
        self._residuals.add(time, clamp(torque, -self._bound, self._bound))

    def reach(self, time: float) -> bool:
        return all(line.reaches(time) for line in (self._references, self._models, self._residuals))

    def setpoint(self, time: float, elapsed_s: float, with_residual: bool) -> Array | None:
        """For this cycle; None without a reference."""
        if (setpoint := self._references.at(time)) is not None:
            self._model_fade.advance(self._models.at(time), elapsed_s)
            self._residual = self._residuals.at(time) if with_residual else None
            self._residual_fade.advance(self._residual, elapsed_s)
            self._reacted = None
            self._fill(setpoint, None, None)
        return setpoint

    def react(self, time: float, setpoint: Array, error: Array) -> None:
        """Add to this cycle's `setpoint` what a reactive policy makes of the tracking error."""
        if self._reaction:
            self._reacted = self._reaction.at(time, error, self._residual)
            self._fill(setpoint, None, None)

    def rest(self) -> None:
        """Nothing follows the reference now, so a preview has no error to answer."""
        self._reacted = None

    def preview(self, time: float) -> Array | None:
        """For a later time, with the fades as they stand."""
        if (setpoint := self._references.at(time)) is not None:
            residual = None if self._residual_fade.stale else self._residuals.at(time)
            self._fill(setpoint, self._models.at(time), residual)
        return setpoint

    def _fill(self, setpoint: Array, model: Array | None, residual: Array | None) -> None:
        gravity = self._zero if self._model_fade.whole else self._model.holding(setpoint[POSITION])
        torque = self._model_fade.mix(model, gravity)
        trim = self._residual_fade.mix(residual, self._zero)
        if self._reacted is not None:
            trim = clamp(trim + self._reacted, -self._bound, self._bound)
        if self._offsets:
            setpoint[TORQUE], setpoint[OFFSET] = torque, trim
        else:
            setpoint[TORQUE] = torque + trim


class Fader:
    """Passes a signal through. While it is missing, fades from its last value to a fallback,
    and fades back when it returns."""

    def __init__(self) -> None:
        self.stale = False
        self._share = 1.0
        self._last: Array | None = None

    @property
    def whole(self) -> bool:
        """Whether the signal needs no fallback."""
        return self._share == 1.0

    def advance(self, value: Array | None, elapsed_s: float) -> None:
        self.stale = value is None
        if value is None:
            self._share = 0.0 if self._last is None else max(self._share - elapsed_s / FADE_S, 0.0)
        else:
            self._share, self._last = min(self._share + elapsed_s / FADE_S, 1.0), value

    def mix(self, value: Array | None, fallback: Array) -> Array:
        """Without a `value`, the last one."""
        if value is None and (value := self._last) is None:
            return fallback
        return value if self._share == 1 else fallback + self._share * (value - fallback)
