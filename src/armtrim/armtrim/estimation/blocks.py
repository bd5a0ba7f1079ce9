"""Cuts the stream of states and commands into the smoothed blocks that the learners work on."""

from collections import deque
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from armtrim.arrays import Array, Mask, resample
from armtrim.model.dynamics import EffortUnits, Physics, added_gravity, motor_torque, torque_scale
from armtrim.model.friction import BACKLASH, RIPPLE_SIN, TERMS, Actuators, Presliding
from armtrim.model.policy import Policy, observe
from armtrim.model.rigid_body import PAYLOAD_TERMS, RigidBody, payload_body
from armtrim.model.version import commanded, commanded_share
from armtrim.robot.robot import Robot, drive_of
from armtrim.signals import Motion, differentiate, low_pass
from armtrim.timing import ESTIMATES, tick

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
    command = robot.profile.command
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
        self._limits, self._units, self._source = robot.limits, EffortUnits(robot), source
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


# MERGED: The torque in a block that a model leaves unexplained. Both learners start from it.
#
# It uses the measured motion alone: with tracking error as an input, a learner would copy the
# feedback law and raise its gain at every round.

_NUDGE = 1e-3  # of the torque limit, to find how friction grows with load


@dataclass(frozen=True, eq=False)
class Explanation:
    """Arrays are (T, n, ...), and at the motors unless they say otherwise."""

    block: Block
    actuators: Actuators  # as the source of the torque sees them
    load: Array  # the rigid body's torque
    modelled: Array  # the whole physical model's
    basis: Array  # its change with each stored actuator term
    observation: Array  # (T, inputs)
    shortfall: Array  # at the joints: the applied torque less the physical model's

    def left_by(self, policy: Policy) -> Array:
        """At the joints: what neither the physical model nor the policy gives."""
        return self.shortfall - policy.torque(self.observation)


class ResidualModel:
    def __init__(self, robot: Robot, source: Source) -> None:
        self._robot, self._source = robot, source
        self._added, self._scale = added_gravity(robot), torque_scale(robot)
        whole = np.ones((len(robot.joints), len(TERMS)))
        self.share = commanded_share(robot) if source == "command" else whole
        self._urdf, first = RigidBody(robot), 10 * payload_body(robot)
        self._payload = slice(first, first + len(PAYLOAD_TERMS))

    def seen(self, physics: Physics) -> Physics:
        """Stored physics, as the source of the torque shows it."""
        return commanded(physics, self._robot) if self._source == "command" else physics

    def explain(self, block: Block, physics: Physics) -> Explanation | None:
        """None if the block lacks the torque."""
        motion, actuators = block.motion, self.seen(physics).actuators
        applied = block.effort
        if self._source == "command":
            age = actuators.delay_s + block.cycle_s / 2
            applied = resample(motion.time[:, None] - age, motion.time, block.command)
        if not np.isfinite(applied).all():
            return None
        rigid = RigidBody(self._robot, physics.loaded(self._robot)).torque(*_state(motion))
        load = actuators.to_motors(rigid)
        extra, basis = motor_torque(
            actuators, actuators.motors(motion), load, self._scale, block.slip
        )
        torque = rigid + actuators.to_joints(extra) - self._added.at(motion.position)
        # Speeds and torques come smoothed, but angles do not, and ripple is fast enough to show it.
        ripple = (basis * actuators.coefficients)[..., RIPPLE_SIN:].sum(axis=-1)
        hidden = actuators.to_joints(ripple - low_pass(ripple, motion.step_s, MOTION_SMOOTHING_S))
        observation = observe(motion, torque, physics.payload[0])
        parts = (load, load + extra, basis * self.share, observation, applied - torque + hidden)
        return Explanation(block, actuators, *parts)

    def payload_slopes(self, motion: Motion) -> Array:
        """(T, n, 4): the change of the rigid body's torque with the payload, at the joints."""
        return self._urdf.regressor(*_state(motion))[..., self._payload]

    def payload_basis(self, explanation: Explanation) -> Array:
        """(T, n, 4): the change of the motors' torque with the payload, load friction included."""
        block, actuators, nudge = explanation.block, explanation.actuators, _NUDGE * self._scale
        slopes = actuators.to_motors(self.payload_slopes(block.motion).swapaxes(1, 2))
        motors = actuators.motors(block.motion)

        def friction(load: Array) -> Array:
            extra, basis = motor_torque(actuators, motors, load, self._scale, block.slip)
            return extra - basis[..., BACKLASH] * actuators.coefficients[:, BACKLASH]

        growth = (friction(explanation.load + nudge) - friction(explanation.load)) / nudge
        return slopes.swapaxes(1, 2) * (1 + growth[..., None])


def _state(motion: Motion) -> tuple[Array, Array, Array]:
    return motion.position, motion.velocity, motion.acceleration
