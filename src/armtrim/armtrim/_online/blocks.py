"""Cuts the stream of states and commands into smoothed blocks, and finds the torque in each that
the model leaves unexplained. The estimator and the trainer both learn from that."""

from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from armtrim._arrays import Array, Mask, resample
from armtrim._control.timing import ESTIMATES, tick
from armtrim._model.actuator import Actuators
from armtrim._model.physics import EffortUnits, TorqueModel
from armtrim._model.policy import Policy, observe
from armtrim._model.presliding import Presliding
from armtrim._motion import Motion, differentiate, low_pass
from armtrim._robot.robot import Robot, drive_of

MARGIN_S = 0.1  # on both sides of a block, for the zero-phase filters and the delay
MOTION_SMOOTHING_S = 0.006
TORQUE_SMOOTHING_S = 0.012
STUCK_RAD_S = 0.003
PLAY_RAD, TRAVEL_S = 6e-4, MARGIN_S
MAX_GAP_CYCLES = 5


class Sample(NamedTuple):
    time: float
    position: Array
    effort: Array  # as the driver reports it; NaN if it does not
    command: Array | None  # None unless the controller was following a reference


@dataclass(frozen=True, eq=False)
class Block:
    motion: Motion
    command: Array
    effort: Array  # in the command's units
    core: slice  # the samples between the margins
    usable: Mask  # (core, n): the joint moves, and its command is not at the limit
    slip: Array | None = None  # the presliding deflection, for a model that has any

    def smooth(self, values: Array) -> Array:
        return low_pass(values, self.motion.step_s, TORQUE_SMOOTHING_S)[self.core]


class BlockCutter:
    def __init__(self, robot: Robot, actuators: Actuators) -> None:
        self._actuators, self._presliding = actuators, Presliding()
        self._limits, self._units = robot._limits, EffortUnits(robot)
        self._step_s = drive_of(robot).period_s
        self._margin = round(MARGIN_S / self._step_s)
        self._length = round(ESTIMATES.period_s / self._step_s) + 2 * self._margin
        self._samples: deque[Sample] = deque(maxlen=2 * self._length)
        self._tick: int | None = None

    def add(self, sample: Sample) -> bool:
        """Returns whether the sample opens a new period, so that a block is ready."""
        if sample.command is None or (self._samples and sample.time <= self._samples[-1].time):
            self._samples.clear()
        else:
            self._samples.append(sample)
        previous, self._tick = self._tick, tick(sample.time, ESTIMATES.period_s)
        return previous != self._tick

    def cut(self) -> Block | None:
        """The latest block, unless it has a gap or the controller was not following."""
        if len(self._samples) < 2:
            return None
        stamps, position, effort, command = map(np.array, zip(*self._samples, strict=True))
        stamps = stamps - stamps[-1]
        time = self._step_s * np.arange(1 - self._length, 1)
        longest_gap = np.diff(stamps)[stamps[1:] > time[0]].max()
        if stamps[0] > time[0] + self._step_s or longest_gap > MAX_GAP_CYCLES * self._step_s:
            return None
        position = np.where(self._limits.continuous, np.unwrap(position, axis=0), position)
        position, effort, command = (resample(time, stamps, x) for x in (position, effort, command))
        motion = differentiate(time, position, MOTION_SMOOTHING_S, None)
        core = slice(self._margin, -self._margin)
        motors = self._actuators.motors(motion)
        slip = None if self._actuators.refinements is None else self._presliding.along(motors)
        usable = sliding(motors) & _clear_of(np.abs(command) > 0.98 * self._limits.torque, motion)
        effort = self._units.to_command(effort, position)
        return Block(motion, command, effort, core, usable[core], slip)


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


@dataclass(frozen=True, eq=False)
class Explanation:
    shortfall: Array  # (T, n): the applied torque less the physical model's
    basis: Array  # (T, n, terms)
    observation: Array  # (T, 7 n)

    def left_by(self, policy: Policy, block: Block) -> Array:
        """The smoothed torque that neither the model nor `policy` gives, (core, n)."""
        return block.smooth(self.shortfall - policy.residual(self.observation))


def explain(block: Block, model: TorqueModel, actuators: Actuators) -> Explanation:
    """Uses the measured motion alone: with tracking error as an input, a learner would copy the
    feedback law and raise its gain at every round."""
    motion = block.motion
    age = actuators.delay_s + motion.step_s / 2
    applied = resample(motion.time[:, None] - age, motion.time, block.command)
    applied = low_pass(applied, motion.step_s, MOTION_SMOOTHING_S)
    torque, basis = model.torque_and_basis(motion, actuators, block.slip)
    return Explanation(applied - torque, basis, observe(motion, torque))
