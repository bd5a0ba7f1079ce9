"""The feedback law for an arm that takes torque. Arrays are (n,), or (arms, n) for many at once."""

from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.limits import JointLimits, clamp
from armtrim.model.friction import COULOMB, STRIBECK, Actuators
from armtrim.robot.robot import Robot

INTEGRAL_FRACTION = 0.25  # of the torque limit
RESTING_RAD_S = 1e-3
MOVING_RAD_S = 0.02
LOAD_MEMORY_S = 0.5
FUTILE_PUSH_S = 0.08  # an impulse, as the time for which the torque limit would give it
_DIRECTIONS = np.array([[1.0], [-1.0]])


class _Cycle(NamedTuple):
    """What the integral needs to know of the last command."""

    error: Array
    target_velocity: Array
    feedback: Array
    unlimited_torque: Array
    elapsed_s: float


def breakaway_torque(actuators: Actuators) -> Array:
    """Return the friction that the feedforward supplies as each joint starts to move, (n,)."""
    return np.abs(actuators.coefficients[:, [COULOMB, STRIBECK]]).sum(axis=1)


class Pid:
    """A PID controller with feedforward, within the torque and torque-rate limits.

        torque = limit(kp e + kd e' + ki integral(e) + feedforward)

    At rest the integral winds up against static friction. Once the joint is to move, the
    feedforward supplies friction, so the integral gives that much back or it would count twice.

    Attributes:
        integral: The integral term, in N m.
        give_back_limit: The most that it gives back: the friction that is fed forward.
        last_command: The torque of the last cycle, from which the rate limit counts.
        suspended: The joints whose integral stands still.
    """

    def __init__(self, robot: Robot, actuators: Actuators) -> None:
        gains = robot.drive.gains
        self._kp = np.array(gains.kp)
        self._kd = np.array(gains.kd)
        self._ki = np.array(gains.ki)
        self._limits = robot.limits
        self._max_integral = INTEGRAL_FRACTION * robot.limits.torque
        self._min_integral = -self._max_integral
        self.integral: Array = np.zeros(len(robot.joints))
        self.give_back_limit = breakaway_torque(actuators)
        self.last_command: Array | None = None
        self.suspended: Mask = np.zeros(len(robot.joints), dtype=bool)
        self._gained_at_rest: Array = np.zeros(len(robot.joints))
        self._cycle: _Cycle | None = None

    def torque(
        self,
        error: Array,
        target_velocity: Array,
        velocity: Array,
        feedforward: Array,
        elapsed_s: float,
    ) -> Array:
        """Return the torque to command. Call `integrate` once it has been sent."""
        damping = self._kd * (target_velocity - velocity)
        feedback = self._kp * error + damping + self.integral
        unlimited = feedback + feedforward
        self._cycle = _Cycle(error, target_velocity, feedback, unlimited, elapsed_s)
        return self.limit(unlimited, elapsed_s)

    @property
    def feedback(self) -> Array:
        """The sum of the three terms in the last cycle, in N m."""
        assert self._cycle is not None
        return self._cycle.feedback

    def limit(self, torque: Array, elapsed_s: float) -> Array:
        """Return `torque` within the torque and rate limits, and note it as the last command."""
        self.last_command = self._limits.limited_torque(torque, self.last_command, elapsed_s)
        return self.last_command

    def integrate(self) -> None:
        """Add the last cycle's error to the integral. The command need not wait for this."""
        assert self._cycle is not None
        assert self.last_command is not None
        error, target_velocity, _, unlimited, elapsed_s = self._cycle
        # Anti-windup: the integral stands still while it would push further into a limit.
        saturated = (unlimited - self.last_command) * error > 0
        growth = np.where(saturated | self.suspended, 0.0, self._ki * error * elapsed_s)
        integral = self.integral + growth
        resting = np.abs(target_velocity) < RESTING_RAD_S
        if not (np.count_nonzero(resting) or np.count_nonzero(self._gained_at_rest)):
            self.integral = clamp(integral, self._min_integral, self._max_integral)
            return
        stiction = clamp(self._gained_at_rest, -self.give_back_limit, self.give_back_limit)
        integral = integral - np.where(resting, 0.0, stiction)
        integral = clamp(integral, self._min_integral, self._max_integral)
        gained = self._gained_at_rest + integral - self.integral
        self._gained_at_rest = np.where(resting, gained, 0.0)
        self.integral = integral

    def take_back(self, torque: Array) -> None:
        """Subtract a torque that the integral has gained at rest, within the integral's bound."""
        self.integral = clamp(self.integral - torque, self._min_integral, self._max_integral)
        self._gained_at_rest = np.where(torque == 0, self._gained_at_rest, 0.0)

    def restart_from(self, torque: Array) -> None:
        """Make the integral this torque, within its bound."""
        self.reset()
        self.integral = clamp(torque, self._min_integral, self._max_integral)

    def reset(self, which: Mask | None = None) -> None:
        """Clear the integral: all of it, or that of the arms in the mask `which`, (arms,)."""
        cleared = True if which is None else which[:, None]
        self.integral = np.where(cleared, 0.0, self.integral)
        self._gained_at_rest = np.where(cleared, 0.0, self._gained_at_rest)


class FutilePush:
    """Gives up on a joint that is to be at rest, and whose reading a long push has not changed.

    If the joint is stuck, it stays within about a milliradian of its reference. If its reading is
    dead, the integral would otherwise drive it for ever, at too little torque to count as a stall.
    """

    def __init__(self, limits: JointLimits) -> None:
        self._most_impulse = FUTILE_PUSH_S * limits.torque
        self._position: Array = np.full(len(limits.torque), np.nan)
        self._feedback: Array = np.zeros(len(limits.torque))
        self._impulse: Array = np.zeros(len(limits.torque))

    def observe(self, pid: Pid, position: Array, target_velocity: Array, elapsed_s: float) -> None:
        """Take in a state. Take a futile push back, and suspend that joint's integral."""
        unchanged = position == self._position
        self._position = position
        if not np.count_nonzero(unchanged):
            self._feedback = pid.feedback
            self._impulse = np.zeros(len(position))
            pid.suspended = unchanged
            return
        self._feedback = np.where(unchanged, self._feedback, pid.feedback)
        gained = pid.feedback - self._feedback
        self._impulse = unchanged * (self._impulse + np.abs(gained) * elapsed_s)
        futile = (self._impulse > self._most_impulse) & (np.abs(target_velocity) < RESTING_RAD_S)
        if futile.any():
            pid.take_back(np.where(futile & ~pid.suspended, gained, 0.0))
        pid.suspended = futile


class StandingLoad:
    """Estimates the part of the integral that holds the arm up, such as an unknown payload.

    On the move the integral also supplies unmodelled friction. Left on without feedback, that
    would keep the arm going. Friction cancels in the mean over both directions; a payload does not.
    """

    def __init__(self, count: int) -> None:
        self._by_direction = np.zeros((2, count))
        self._seen = np.zeros((2, count), dtype=bool)
        self._at_rest: Array = np.zeros(count)
        self._moving = np.zeros(count, dtype=bool)

    def observe(self, integral: Array, target_velocity: Array, elapsed_s: float) -> None:
        """Take in the integral, `elapsed_s` after the last time."""
        going = _DIRECTIONS * target_velocity > MOVING_RAD_S
        self._moving = going[0] | going[1]
        self._at_rest = np.where(self._moving, self._at_rest, integral)
        gain = np.where(self._seen, elapsed_s / LOAD_MEMORY_S, 1.0)
        self._by_direction += going * gain * (integral - self._by_direction)
        self._seen |= going

    @property
    def torque(self) -> Array:
        """The estimate, in N m, (n,)."""
        known_in_motion = self._moving & self._seen.all(axis=0)
        return np.where(known_in_motion, self._by_direction.mean(axis=0), self._at_rest)
