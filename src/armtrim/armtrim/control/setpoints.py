"""The setpoint of each cycle, from the windows that reach the controller ahead of time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim.control.feedforward import ModelWindow
from armtrim.limits import clamp
from armtrim.model.dynamics import TorqueModel
from armtrim.model.policy import Policy, residual_bound, residual_limit, unit_of
from armtrim.robot.robot import Robot
from armtrim.signals import Motion
from armtrim.timing import FADE_S, TOLERANCE_S, WINDOW_S, WINDOWS_AHEAD, Schedule, Timeline

RATE_FILTER_S = 0.01  # one encoder count in one cycle would otherwise look like a jolt
# A residual counts as a policy's own within these fractions of its bound and of its output.
_BOUND_TOLERANCE = 0.002
_OUTPUT_TOLERANCE = 0.02
# After this long, no window in flight has any of the policy before in it.
_POLICY_OVERLAP_S = FADE_S + (WINDOWS_AHEAD + 1) * WINDOW_S
# The rows of a repeated move's window. The learned feedforward comes multiplied by the anchor.
CORRECTION, LEARNED_FEEDFORWARD, ANCHOR = range(3)


class Setpoint(NamedTuple):
    """Where the arm should be, and the feedforward for that. Each field is (n,), or (T, n).

    Attributes:
        position: The reference's position, in rad.
        velocity: Its velocity, in rad/s.
        acceleration: Its acceleration, in rad/s^2.
        torque: The model's torque, in N m. On an arm that takes torque it includes the residual.
        offset: The residual on an arm that takes positions or velocities, in rad or rad/s.
        repeat_added: With `repeat_replaced`, a repeated move's correction. See `RepeatTerm`.
    """

    position: Array
    velocity: Array
    acceleration: Array
    torque: Array
    offset: Array | float = 0.0
    repeat_added: Array | float = 0.0
    repeat_replaced: Array | float = 0.0


class RepeatTerm(NamedTuple):
    """A repeated move's part of a setpoint. Its correction is `added - replaced * feedforward`."""

    added: Array | float = 0.0
    replaced: Array | float = 0.0


class Tracking(NamedTuple):
    """Some control cycles in which the whole trim was applied. Signals are (T, n).

    Attributes:
        time: The joint states' stamps, (T,).
        position: The reference's position.
        velocity: The reference's velocity.
        error: The reference's position less the measured one.
        feedforward: What the model and the policy gave, in the command's unit.
        correction: What a repeated move's correction added to that.
        payload_kg: The mass that the model had beyond the links, (T,).
    """

    time: Array
    position: Array
    velocity: Array
    error: Array
    feedforward: Array
    correction: Array
    payload_kg: Array


def stacked(setpoints: Sequence[Setpoint]) -> Setpoint:
    """Return several setpoints as one, whose fields are (T, n)."""
    rows = np.empty((len(Setpoint._fields), len(setpoints), len(setpoints[0].position)))
    for index, setpoint in enumerate(setpoints):
        for field, values in enumerate(setpoint):
            rows[field, index] = values
    return Setpoint(*rows)


class SetpointBuffer:
    """Holds the windows from the reference, dynamics and policy nodes, and joins them up.

    If the model's torque is late it fades to gravity, and if the residual is late it fades to
    zero. Without a reference there is no setpoint.

    Attributes:
        repeats: The corrections of repeated moves. The owner adds their windows to it.
        revision: It grows whenever what a trajectory controller has been sent is out of date.
    """

    def __init__(self, robot: Robot, model: TorqueModel, policy: Policy) -> None:
        self._robot = robot
        self._residual_is_offset = unit_of(robot) != "N m"
        self._zero: Array = np.zeros(len(robot.joints))
        self._references = Timeline()
        self._torques = Timeline()
        self._residuals = Timeline()
        self.repeats = RepeatBuffer()
        self.revision = 0
        self._time = -math.inf  # of this cycle
        self._repeat = RepeatTerm()  # of this cycle
        self._torque_fader = Fader()
        self._residual_fader = Fader()
        self._fallback_model = model
        self._bound = self._bound_of(policy)
        self._bounds = Schedule(self._bound)
        self._reaction = Reaction(policy) if policy.purpose.kind == "reactive" else None
        self._residual: Array | None = None  # of this cycle, as the policy node sent it
        self._correction: Array | None = None  # of this cycle, from a reactive policy

    @property
    def stale(self) -> list[str]:
        """The names of the feedforward terms that are missing in this cycle."""
        faders = {"model torque": self._torque_fader, "residual": self._residual_fader}
        return [name for name, fader in faders.items() if fader.stale]

    def set_fallback_model(self, model: TorqueModel) -> None:
        """Take the model whose gravity stands in for late torque, unless that is happening now."""
        if self._torque_fader.transparent:
            self._fallback_model = model

    def set_policy(self, policy: Policy, effective_s: float) -> None:
        """Expect this policy's residual from `effective_s` on.

        The policy node fades from one policy to the next, so the bound covers both meanwhile.
        """
        bound = self._bound_of(policy)
        self._bound = np.maximum(self._bound, bound)
        self._bounds = Schedule(self._bound)
        self._bounds.put(effective_s + _POLICY_OVERLAP_S, bound)
        if self._reaction is not None:
            self._reaction.policies.put(effective_s, policy)
        elif policy.purpose.kind == "reactive":
            self._reaction = Reaction(policy)

    def add_reference(self, window: Motion) -> None:
        """Take a window from the reference node."""
        rows = np.stack([window.position, window.velocity, window.acceleration], axis=1)
        self._note_revision(self._references, float(window.time[0]))
        self._references.add(window.time, rows)

    def add_model(self, window: ModelWindow) -> None:
        """Take a window from the dynamics node."""
        if not self._residual_is_offset:  # an offset hardly depends on the torque
            self._note_revision(self._torques, float(window.motion.time[0]))
        self._torques.add(window.motion.time, window.torque)
        if self._reaction is not None:
            self._reaction.add(window)

    def add_residual(self, time: Array, residual: Array) -> None:
        """Take a window from the policy node, and clamp it to the bound of the policy in force."""
        self._bound = self._bounds.at(float(time[0]))
        self._residuals.add(time, clamp(residual, -self._bound, self._bound))

    def reaches(self, time: float) -> bool:
        """Return whether all three nodes' windows have come as far as `time`."""
        timelines = (self._references, self._torques, self._residuals, self.repeats)
        return all(timeline.reaches(time) for timeline in timelines)

    def advance(self, time: float, elapsed_s: float, with_residual: bool) -> Setpoint | None:
        """Return this cycle's setpoint, or None if no reference has come for it."""
        self._time = time
        reference = self._references.at(time)
        if reference is None:
            return None
        self._residual = self._residuals.at(time) if with_residual else None
        self._correction = None
        self._torque_fader.advance(self._torques.at(time), elapsed_s)
        self._residual_fader.advance(self._residual, elapsed_s)
        self._repeat = self.repeats.advance(time, elapsed_s, reference[1], with_residual)
        return self._setpoint(reference[0], reference[1], reference[2], self._repeat)

    def react(self, time: float, setpoint: Setpoint, error: Array) -> Setpoint:
        """Return this cycle's setpoint with a reactive policy's answer to the following error."""
        if self._reaction is None:
            return setpoint
        self._correction = self._reaction.at(time, error, self._residual)
        return self._setpoint(
            setpoint.position, setpoint.velocity, setpoint.acceleration, self._repeat
        )

    def drop_reaction(self) -> None:
        """Leave a reactive policy's last answer out of previews, as nothing is being followed."""
        self._correction = None

    def preview(self, time: float) -> Setpoint | None:
        """Return the setpoint for a later time, with the fades as they stand now."""
        reference = self._references.at(time)
        if reference is None:
            return None
        torque = self._torques.at(time)
        residual = None if self._residual_fader.stale else self._residuals.at(time)
        repeat = self.repeats.preview(time)
        return self._setpoint(reference[0], reference[1], reference[2], repeat, torque, residual)

    def _note_revision(self, timeline: Timeline, start_s: float) -> None:
        """Count a window that is issued again. They come in order, so one of each run will do."""
        is_next = self._time < start_s - TOLERANCE_S <= self._time + WINDOW_S
        if is_next and timeline.reaches(start_s):
            self.revision += 1

    def _setpoint(
        self,
        position: Array,
        velocity: Array,
        acceleration: Array,
        repeat: RepeatTerm,
        torque: Array | None = None,
        residual: Array | None = None,
    ) -> Setpoint:
        """Without a `torque` or a `residual`, this cycle's are used."""
        gravity = self._zero
        if not self._torque_fader.transparent:
            gravity = self._fallback_model.holding(position)
        torque = self._torque_fader.mix(torque, gravity)
        residual = self._residual_fader.mix(residual, self._zero)
        if self._correction is not None:
            residual = clamp(residual + self._correction, -self._bound, self._bound)
        if self._residual_is_offset:
            return Setpoint(position, velocity, acceleration, torque, residual, *repeat)
        return Setpoint(position, velocity, acceleration, torque + residual, 0.0, *repeat)

    def _bound_of(self, policy: Policy) -> Array:
        limit = residual_limit(self._robot)
        if self._residual_is_offset:
            return limit
        return clamp(np.array(policy.labels.bound), residual_bound(self._robot), limit)


class RepeatBuffer:
    """Holds the windows of a `RepeatStage` in the controller.

    If a window is late the correction fades out. After that, or after a stop, it comes back only
    while the reference moves.
    """

    def __init__(self) -> None:
        self._windows = Timeline()
        self._expected = False
        self._weight = 0.0
        self._time: float | None = None
        self._correction: Array | float = 0.0
        self._live = False

    def add(self, time: Array, rows: Array) -> None:
        """Take a window from `RepeatStage.process`."""
        self._expected = True
        self._windows.add(time, rows)

    def reaches(self, time: float) -> bool:
        """Return whether the windows have come as far as `time`, if any are coming."""
        return not self._expected or self._windows.reaches(time)

    def advance(self, time: float, elapsed_s: float, velocity: Array, allowed: bool) -> RepeatTerm:
        """Return this cycle's term, given the reference's velocity."""
        if not self._is_running(time):
            self._weight = 0.0
        self._time = time
        rows = self._windows.at(time) if allowed else None
        self._live = rows is not None
        if rows is None:
            self._weight = max(self._weight - elapsed_s / FADE_S, 0.0)
            return self._term(None)
        self._correction = rows[CORRECTION]
        if self._weight < 1:
            if not np.count_nonzero(rows):
                self._weight = 1.0
            elif np.count_nonzero(velocity):
                self._weight = min(self._weight + elapsed_s / FADE_S, 1.0)
        return self._term(rows)

    def preview(self, time: float) -> RepeatTerm:
        """Return the term for a later time, with the fade as it stands now."""
        if not self._is_running(time):
            return RepeatTerm()
        return self._term(self._windows.at(time) if self._live else None)

    def _is_running(self, time: float) -> bool:
        """Return whether the controller was following shortly before `time`."""
        return self._time is not None and 0 <= time - self._time < FADE_S

    def _term(self, rows: Array | None) -> RepeatTerm:
        if rows is None:
            return RepeatTerm(self._weight * self._correction)
        if self._weight < 1:
            rows = self._weight * rows
        return RepeatTerm(rows[CORRECTION] + rows[LEARNED_FEEDFORWARD], rows[ANCHOR])


class Fader:
    """Passes a signal through, and bridges its gaps.

    While the signal is missing, the output fades from its last value to a fallback. It fades back
    when the signal returns.

    Attributes:
        stale: Whether the signal is missing in this cycle.
        transparent: Whether the output is the signal itself, so that no fallback is needed.
    """

    def __init__(self) -> None:
        self.stale = False
        self.transparent = True
        self._weight = 1.0
        self._last: Array | None = None

    def advance(self, value: Array | None, elapsed_s: float) -> None:
        """Take this cycle's value of the signal, or None."""
        self.stale = value is None
        if value is not None:
            self._weight = min(self._weight + elapsed_s / FADE_S, 1.0)
            self._last = value
        elif self._last is None:
            self._weight = 0.0
        else:
            self._weight = max(self._weight - elapsed_s / FADE_S, 0.0)
        self.transparent = self._weight == 1.0

    def mix(self, value: Array | None, fallback: Array) -> Array:
        """Return the output for `value`, or for the last value if that is None."""
        if value is None:
            value = self._last
        if value is None:
            return fallback
        if self.transparent:
            return value
        return fallback + self._weight * (value - fallback)


def error_rate(rate: Array, change: Array, elapsed_s: float) -> Array:
    """Return the low-pass filtered rate of the following error, after it has moved by `change`."""
    return rate - math.expm1(-elapsed_s / RATE_FILTER_S) * (change / elapsed_s - rate)


class Reaction:
    """The part of a reactive policy that answers to the following error, in every cycle.

        correction = policy(observation, error) - policy(observation, 0)

    The second term is the residual that the policy node sent ahead of time. The correction fades
    out while that residual is not this policy's, as when it is late, or during a change of policy.

    Attributes:
        policies: The policy in force, and those that are to follow it.
    """

    def __init__(self, policy: Policy) -> None:
        self.policies = Schedule(policy)
        self._observations = Timeline()
        self._weight = 0.0
        self._time: float | None = None
        self._error: Array = np.zeros(len(policy.labels.bound))
        self._rate: Array = np.zeros_like(self._error)
        self._correction: Array = np.zeros_like(self._error)

    def add(self, window: ModelWindow) -> None:
        """Take what the policy observes of the reference in a window."""
        self._observations.add(window.motion.time, window.observation())

    def at(self, time: float, error: Array, residual: Array | None) -> Array:
        """Return the correction for this cycle's error, given the `residual` that came for it."""
        elapsed_s = self._update_rate(time, error)
        observation = self._observations.at(time)
        if observation is None:
            self._weight = 0.0
            return np.zeros_like(error)

        policy = self.policies.at(time)
        agrees = False
        if policy.purpose.kind == "reactive":
            inputs = np.zeros((2, len(observation) + 2 * len(error)), np.float32)
            inputs[:, : len(observation)] = observation
            inputs[1, len(observation) :] = np.append(error, self._rate)
            without_error, with_error = policy.residual(inputs)
            self._correction = with_error - without_error
            agrees = _is_output_of(policy, without_error, residual)
        step = elapsed_s / FADE_S if agrees else -elapsed_s / FADE_S
        self._weight = min(max(self._weight + step, 0.0), 1.0)
        return self._weight * self._correction

    def _update_rate(self, time: float, error: Array) -> float:
        """Filter the error's rate, and return the time since the last cycle. A gap restarts it."""
        if self._time is None or not 0 <= time - self._time < FADE_S:
            self._time = time
            self._error = error
            self._rate = np.zeros_like(error)
            self._weight = 0.0
        elapsed_s = time - self._time
        if elapsed_s > 0:
            self._rate = error_rate(self._rate, error - self._error, elapsed_s)
            self._time = time
            self._error = error
        return elapsed_s


def _is_output_of(policy: Policy, expected: Array, residual: Array | None) -> bool:
    if residual is None or not residual.any():  # with `trim` off it is exactly zero
        return False
    bound = np.array(policy.labels.bound)
    tolerance = _BOUND_TOLERANCE * bound + _OUTPUT_TOLERANCE * np.abs(expected)
    return bool((np.abs(residual - expected) <= tolerance).all())
