"""Cuts the stream of states and commands into the smoothed blocks that the learners work on."""

from collections import deque
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from armtrim._arrays import Array, Mask, resample
from armtrim._control.timing import ESTIMATES, tick
from armtrim._model.actuator import Actuators
from armtrim._model.physics import EffortUnits
from armtrim._model.presliding import Presliding
from armtrim._motion import Motion, differentiate, low_pass
from armtrim._robot.robot import Robot, drive_of

MARGIN_S = 0.1  # on both sides of a block, for the zero-phase filters and the delay
MOTION_SMOOTHING_S = 0.006
TORQUE_SMOOTHING_S = 0.012
SAMPLE_STEP_S = 0.005  # faster samples are thinned: their smoothing has left nothing finer
ROW_STEP_S = 0.02
STUCK_RAD_S = 0.003
PLAY_RAD, TRAVEL_S = 6e-4, MARGIN_S
MAX_GAP_CYCLES, MAX_GAP_S = 5, 0.02  # whichever is longer
MAX_EFFORT = 1e9  # in any unit; past it, sums of squares would overflow
# Which signal stands for the torque. A command has no noise, and shows what tracking needs.
Source = Literal["command", "effort"]


def source_for(robot: Robot, commanding: bool) -> Source:
    command = robot._profile.command
    takes_torque = command is not None and command.hardware_interface == "effort"
    return "command" if commanding and takes_torque else "effort"


class Sample(NamedTuple):
    time: float
    position: Array
    effort: Array  # as the driver reports it; NaN if it does not, or if it must not teach
    command: Array | None  # None unless the controller was following a reference
    velocity: Array | None = None


@dataclass(frozen=True, eq=False)
class Block:
    """Signals are (T, n), smoothed alike, and NaN where they were not given."""

    motion: Motion
    command: Array
    effort: Array  # in the units of a torque command
    cycle_s: float
    core: slice  # the samples between the margins
    usable: Mask  # (T, n): the motor turns, and its torque is not at the limit
    dead: Mask  # (n,): the joint moves, yet its effort never changes
    slip: Array  # (T, n, widths): the presliding deflection

    @property
    def rows(self) -> slice:
        """The samples that become rows of a fit."""
        thin = max(round(ROW_STEP_S / self.motion.step_s), 1)
        return slice(self.core.start, self.core.stop, thin)

    @property
    def weight_s(self) -> Array:
        """(rows, n): the time of usable motion that each row stands for."""
        return self.usable[self.rows] * self.motion.step_s * self.rows.step

    @property
    def start_s(self) -> float:
        return float(self.motion.time[self.core.start])

    def smooth(self, values: Array) -> Array:
        """(T, ...) -> (rows, ...)."""
        return low_pass(values, self.motion.step_s, TORQUE_SMOOTHING_S)[self.rows]


class BlockCutter:
    def __init__(self, robot: Robot, source: Source, cycle_s: float | None = None) -> None:
        """`cycle_s` is the time between samples, where it is not the profile's."""
        self._limits, self._units, self._source = robot._limits, EffortUnits(robot), source
        self._presliding = Presliding()
        self._cycle_s = cycle_s = cycle_s or drive_of(robot).period_s
        self._thin = max(int(SAMPLE_STEP_S / cycle_s + 0.01), 1)
        self._margin = max(round(MARGIN_S / cycle_s / self._thin), 2)
        core = max(round(ESTIMATES.period_s / cycle_s / self._thin), 1)
        self._time = cycle_s * np.arange(self._thin * (1 - core - 2 * self._margin), 1)
        self._samples: deque[Sample] = deque(maxlen=2 * len(self._time))
        self._tick: int | None = None
        self._absent = np.full(len(robot.joints), np.nan)

    def add(self, sample: Sample) -> bool:
        """Returns whether the sample opens a new period, so that a block is ready."""
        if self._samples and sample.time < self._samples[-1].time:
            self._samples.clear()
        if not self._samples or sample.time > self._samples[-1].time:
            self._samples.append(sample)
        previous, self._tick = self._tick, tick(sample.time, ESTIMATES.period_s)
        return previous != self._tick

    def cut(self, actuators: Actuators) -> Block | None:
        """The latest block, unless it has a gap or nothing moves."""
        if len(self._samples) < 2:
            return None
        stamps, *signals = zip(*self._samples, strict=True)
        time, since, cycle_s = self._time, np.array(stamps) - stamps[-1], self._cycle_s
        longest_gap = np.diff(since)[since[1:] > time[0]].max()
        if since[0] > time[0] + cycle_s or longest_gap > max(MAX_GAP_CYCLES * cycle_s, MAX_GAP_S):
            return None
        position, effort, command, velocity = (
            np.array([self._absent if row is None else row for row in rows]) for rows in signals
        )
        # Some drivers send zeros for an effort that they do not have.
        effort = np.where(effort.any() & (np.abs(effort) < MAX_EFFORT), effort, np.nan)
        position = np.where(self._limits.continuous, np.unwrap(position, axis=0), position)
        position, effort, command, velocity = (
            resample(time, since, x) for x in (position, effort, command, velocity)
        )
        if not np.isfinite(position).all() or np.ptp(position, axis=0).max() < PLAY_RAD:
            return None
        # A driver's velocity goes with its effort. Beside a command, its lag would read as delay.
        measured = self._source == "effort" and np.isfinite(velocity).all() and velocity.any()
        full = differentiate(time, position, MOTION_SMOOTHING_S, velocity if measured else None)
        state = (time + stamps[-1], full.position, full.velocity, full.acceleration)
        motion = Motion(*(values[:: self._thin] for values in state))
        motors, constant = actuators.motors(motion), np.ptp(effort, axis=0) == 0
        effort, command = (
            low_pass(x, cycle_s, MOTION_SMOOTHING_S)[:: self._thin] for x in (effort, command)
        )
        effort = self._units.to_command(effort, motion.position)
        torque = command if self._source == "command" else effort
        usable = sliding(motors) & _clear_of(np.abs(torque) > 0.98 * self._limits.torque, motion)
        dead = constant & usable.any(axis=0) & (self._source == "effort")
        core, slip = slice(self._margin, -self._margin), self._presliding.along(motors)
        return Block(motion, command, effort, cycle_s, core, usable, dead, slip)


def sliding(motion: Motion) -> Mask:
    """Where each joint moves. A stuck joint's friction is whatever holds it: it says nothing.

    A link can drift in its gears' play while the motor is stuck, so the joint must also travel
    further than that, both before and after.
    """
    time, position, direction = motion.time, motion.position, np.sign(motion.velocity)
    before, after = (resample(time + lead, time, position) for lead in (-TRAVEL_S, TRAVEL_S))
    travel = np.minimum(direction * (position - before), direction * (after - position))
    return _clear_of(np.abs(motion.velocity) < STUCK_RAD_S, motion) & (travel > PLAY_RAD)


def _clear_of(bad: Mask, motion: Motion) -> Mask:
    return low_pass(bad.astype(float), motion.step_s, TORQUE_SMOOTHING_S) < 0.02
