"""Cuts the stream of states and commands into the smoothed blocks that both learners work on."""

from collections import deque
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from armtrim.arrays import Array, Mask, resample
from armtrim.model.dynamics import EffortUnits
from armtrim.model.friction import Actuators, Presliding
from armtrim.robot.robot import Robot
from armtrim.signals import Motion, contradicts, differentiate, low_pass
from armtrim.timing import ESTIMATES, tick

MARGIN_S = 0.1  # on both sides of a block, for the zero-phase filters and the delay
MOTION_SMOOTHING_S = 0.006
TORQUE_SMOOTHING_S = 0.012
SAMPLE_STEP_S = 0.005  # Faster samples are decimated, since smoothing has left nothing finer.
ROW_STEP_S = 0.02  # between the rows of a fit
STUCK_RAD_S = 0.003
MIN_TRAVEL_RAD = 6e-4  # more than a link can drift in its backlash
TRAVEL_S = MARGIN_S
SATURATION = 0.98  # as a fraction of the torque limit
# A block is dropped if a gap between its samples is longer than both of these.
MAX_GAP_CYCLES = 5
MAX_GAP_S = 0.02
MAX_EFFORT = 1e9  # in any unit. Beyond it, sums of squares would overflow.

# The signal that stands for the torque. A command has no noise, and shows what tracking needs.
Source = Literal["command", "effort"]


def source_for(robot: Robot, commanding: bool) -> Source:
    """Return "command" if armtrim sends this arm torques, and otherwise "effort"."""
    command = robot.profile.command
    takes_torque = command is not None and command.hardware_interface == "effort"
    return "command" if commanding and takes_torque else "effort"


class Sample(NamedTuple):
    """One joint state, with the command that answered it. Arrays are (n,).

    Attributes:
        time: The state's stamp, in seconds.
        position: The measured position.
        effort: As the driver reports it. It is NaN if there is none, or none may be learned from.
        command: None unless the controller was following a reference.
        velocity: The measured velocity, if there is one.
        target: The reference position, if the controller was following one.
    """

    time: float
    position: Array
    effort: Array
    command: Array | None
    velocity: Array | None = None
    target: Array | None = None


@dataclass(frozen=True, eq=False)
class Block:
    """Half a second of evenly sampled signals, with a margin on each side.

    Attributes:
        motion: The measured motion. All signals are smoothed alike.
        command: (T, n), NaN where none was given.
        effort: (T, n), in the units of a torque command, and NaN where none was given.
        cycle_s: The control period, for which each command stays on.
        core: The samples between the margins.
        usable: (T, n), true where the motor turns and its torque is not at the limit.
        sensor_stuck: (n,), true where the joint moves and yet its effort never changes.
        presliding: (T, n, widths), the presliding deflection.
    """

    motion: Motion
    command: Array
    effort: Array
    cycle_s: float
    core: slice
    usable: Mask
    sensor_stuck: Mask
    presliding: Array

    @property
    def rows(self) -> slice:
        """The samples that become the rows of a fit."""
        stride = max(round(ROW_STEP_S / self.motion.step_s), 1)
        return slice(self.core.start, self.core.stop, stride)

    @property
    def weight_s(self) -> Array:
        """The time of usable motion that each row stands for, (rows, n)."""
        return self.usable[self.rows] * self.motion.step_s * self.rows.step

    @property
    def start_s(self) -> float:
        """The time of the first sample after the margin."""
        return float(self.motion.time[self.core.start])

    def smooth(self, values: Array) -> Array:
        """Low-pass a signal, (T, ...), and return it at the rows of a fit, (rows, ...)."""
        return low_pass(values, self.motion.step_s, TORQUE_SMOOTHING_S)[self.rows]


class BlockCutter:
    """Collects samples, and makes one block of them in each period of the estimator.

    Args:
        robot: The arm.
        source: The signal that stands for the torque.
        cycle_s: The time between samples, if it is not the profile's.
    """

    def __init__(self, robot: Robot, source: Source, cycle_s: float | None = None) -> None:
        self._limits = robot.limits
        self._units = EffortUnits(robot)
        self._source = source
        self._presliding = Presliding()
        self._cycle_s = cycle_s or robot.drive.period_s
        self._stride = max(int(SAMPLE_STEP_S / self._cycle_s + 0.01), 1)
        self._margin = max(round(MARGIN_S / self._cycle_s / self._stride), 2)
        core = max(round(ESTIMATES.period_s / self._cycle_s / self._stride), 1)
        cycles = self._stride * (core + 2 * self._margin - 1)
        self._grid = self._cycle_s * np.arange(-cycles, 1)  # relative to the latest sample
        self._samples: deque[Sample] = deque(maxlen=2 * len(self._grid))
        self._tick: int | None = None
        self._absent = np.full(len(robot.joints), np.nan)

    def add(self, sample: Sample) -> bool:
        """Store a sample, and return whether it opens a new period, so that a block is ready."""
        if self._samples and sample.time < self._samples[-1].time:
            self._samples.clear()
        if not self._samples or sample.time > self._samples[-1].time:
            self._samples.append(sample)
        previous = self._tick
        self._tick = tick(sample.time, ESTIMATES.period_s)
        return previous != self._tick

    def cut(self, actuators: Actuators) -> Block | None:
        """Return the latest block, or None if it has a gap or nothing moves in it."""
        if len(self._samples) < 2:
            return None
        end_s = self._samples[-1].time
        times = np.array([sample.time for sample in self._samples]) - end_s
        if self._has_gap(times):
            return None
        position, velocity, effort, command = self._signals_on_grid(times)
        if not np.isfinite(position).all() or np.ptp(position, axis=0).max() < MIN_TRAVEL_RAD:
            return None
        motion = self._smoothed_motion(end_s, position, velocity)
        motors = actuators.motors(motion)
        effort_is_constant = np.ptp(effort, axis=0) == 0
        effort = self._units.to_command(self._smoothed(effort), motion.position)
        command = self._smoothed(command)
        torque = command if self._source == "command" else effort
        saturated = np.abs(torque) > SATURATION * self._limits.torque
        usable = sliding(motors) & _clear_of(saturated, motion.step_s)
        return Block(
            motion=motion,
            command=command,
            effort=effort,
            cycle_s=self._cycle_s,
            core=slice(self._margin, -self._margin),
            usable=usable,
            sensor_stuck=effort_is_constant & usable.any(axis=0) & (self._source == "effort"),
            presliding=self._presliding.along(motors),
        )

    def _has_gap(self, times: Array) -> bool:
        start_s = self._grid[0]
        if times[0] > start_s + self._cycle_s:
            return True
        longest_s = np.diff(times)[times[1:] > start_s].max()
        return longest_s > max(MAX_GAP_CYCLES * self._cycle_s, MAX_GAP_S)

    def _signals_on_grid(self, times: Array) -> tuple[Array, Array, Array, Array]:
        """Return the position, velocity, effort and command, resampled at even times."""
        position = self._stacked([sample.position for sample in self._samples])
        velocity = self._stacked([sample.velocity for sample in self._samples])
        effort = self._stacked([sample.effort for sample in self._samples])
        command = self._stacked([sample.command for sample in self._samples])
        position = np.where(self._limits.continuous, np.unwrap(position, axis=0), position)
        # Some drivers send zeros for an effort that they do not have.
        effort = np.where(effort.any() & (np.abs(effort) < MAX_EFFORT), effort, np.nan)
        return (
            resample(self._grid, times, position),
            resample(self._grid, times, velocity),
            resample(self._grid, times, effort),
            resample(self._grid, times, command),
        )

    def _stacked(self, rows: list[Array | None]) -> Array:
        return np.array([self._absent if row is None else row for row in rows])

    def _smoothed_motion(self, end_s: float, position: Array, velocity: Array) -> Motion:
        # A driver's velocity goes with its effort. Beside a command, its lag would read as delay.
        use_velocity = self._source == "effort" and np.isfinite(velocity).all() and velocity.any()
        if use_velocity and contradicts(velocity, np.gradient(position, self._grid, axis=0)):
            use_velocity = False
        measured = velocity if use_velocity else None
        full = differentiate(self._grid, position, MOTION_SMOOTHING_S, measured)
        kept = slice(None, None, self._stride)
        time = self._grid + end_s
        return Motion(time[kept], full.position[kept], full.velocity[kept], full.acceleration[kept])

    def _smoothed(self, signal: Array) -> Array:
        return low_pass(signal, self._cycle_s, MOTION_SMOOTHING_S)[:: self._stride]


def sliding(motion: Motion) -> Mask:
    """Return where each joint slides, (T, n).

    A stuck joint's friction is whatever holds it still, so nothing can be learned from it. A link
    can drift in its backlash while the motor is stuck, so the joint must also travel further than
    that, both before and after.
    """
    direction = np.sign(motion.velocity)
    before = resample(motion.time - TRAVEL_S, motion.time, motion.position)
    after = resample(motion.time + TRAVEL_S, motion.time, motion.position)
    travel = np.minimum(
        direction * (motion.position - before), direction * (after - motion.position)
    )
    stuck = np.abs(motion.velocity) < STUCK_RAD_S
    return _clear_of(stuck, motion.step_s) & (travel > MIN_TRAVEL_RAD)


def _clear_of(bad: Mask, step_s: float) -> Mask:
    """Return where the torque's smoothing mixes in next to nothing of the `bad` samples."""
    return low_pass(bad.astype(float), step_s, TORQUE_SMOOTHING_S) < 0.02
