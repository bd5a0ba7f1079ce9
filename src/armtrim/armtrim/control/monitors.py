"""Monitors that look for trouble: bad joint states, oscillation, collisions and silence."""

import math
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim.control.faults import Fault, FaultCode
from armtrim.limits import JointLimits
from armtrim.robot.robot import Robot
from armtrim.timing import TOLERANCE_S, WINDOW_S, WINDOWS_AHEAD

REST_TOLERANCE_RAD = 0.003
SERVO_REST_SHARE = 0.04  # of the allowed error: a hobby servo may hunt within its backlash
# Long enough that every window in flight was made for the pose where the arm now rests.
REST_S = (WINDOWS_AHEAD + 3) * WINDOW_S
ERROR_KEPT_S = 2.0  # how long one impossible state keeps the arm from being enabled
JUMP_RAD = 0.1  # beyond what twice the velocity limit allows
CONFIRM_S = 0.05  # how long a pose beyond a jump must persist to be accepted
MAX_VALUE = 1e6
_FALLBACK_SPEED_RAD_S = 10.0

SWING_RAD = 0.004
SUSTAINED_HZ = 4.0
_SWING_MEMORY_S = 1.0
_SWING_PERIOD_S = 0.009  # how often the error is looked at
_SLOW_RAD_S = 0.2  # any faster, and jitter in the stamps looks like a swing

MAX_ESTIMATOR_SILENCE_S = 1.0


def farthest_step_rad(limits: JointLimits, elapsed_s: float | Array) -> Array:
    """Return the most that each joint can truly move between two states."""
    return JUMP_RAD + 2 * np.minimum(limits.velocity, _FALLBACK_SPEED_RAD_S) * elapsed_s


class _Pose(NamedTuple):
    """A pose, and the time since which the states have shown it."""

    since_s: float
    position: Array


class StateMonitor:
    """Checks each joint state against the ones before it, and tells when the arm is at rest.

    Ask `problem` about a state, and then pass it to `accept` or to `reject`.

    Attributes:
        time: The stamp of the last good state, or minus infinity before the first.
        position: Its position, or None.
        velocity: Its velocity.
    """

    def __init__(self, robot: Robot) -> None:
        drive = robot.drive
        self.time = -math.inf
        self.position: Array | None = None
        self.velocity: Array = np.zeros(len(robot.joints))
        self._joints = robot.joints
        self._limits = robot.limits
        self._timeout_s = drive.safety.state_timeout_s
        self._max_repeats = self._timeout_s / drive.period_s
        self._rest_tolerance_rad = REST_TOLERANCE_RAD
        if drive.interface == "position":
            hunting_rad = SERVO_REST_SHARE * drive.safety.max_error_rad
            self._rest_tolerance_rad = max(REST_TOLERANCE_RAD, hunting_rad)
        self._repeats = 0  # of the last stamp
        self._rest: _Pose | None = None
        self._unconfirmed_jump: _Pose | None = None
        self._second_publishers_pose: Array | None = None
        self._error: Fault | None = None
        self._error_time = self.time

    @property
    def at_rest(self) -> bool:
        """Whether the arm has stood still for `REST_S`."""
        return self._rest is not None and self.time - self._rest.since_s >= REST_S

    @property
    def last_error(self) -> Fault | None:
        """What was wrong with a recent state, if anything."""
        return None if self.time > self._error_time + ERROR_KEPT_S else self._error

    def problem(self, time: float, position: Array, velocity: Array) -> Fault | None:
        """Return why a state cannot be used, or None if it can."""
        if self._repeats > self._max_repeats and time == self.time:
            return Fault(FaultCode.STATE_TIMEOUT, "the state's stamp has stopped advancing")
        if not math.isfinite(time):
            return Fault(FaultCode.STATE_INVALID, "the state's time is not finite")
        if self.position is not None:
            moved = position - self.position
            if moved.dot(moved) < JUMP_RAD**2 and velocity.dot(velocity) < MAX_VALUE**2:
                return None  # nearly every state ends here, at the cost of three operations

        for name, values in (("position", position), ("velocity", velocity)):
            valid = np.abs(values) < MAX_VALUE
            if not valid.all():
                joint = self._joints[valid.argmin()]
                text = f"the {name} of {joint} is missing or not a valid number"
                return Fault(FaultCode.STATE_INVALID, text)
        if self.position is None:
            return None
        jump = np.abs(self._limits.difference(position, self.position))
        if jump.max() <= JUMP_RAD or self._is_true_jump(time, position, jump):
            return None
        joint = self._joints[jump.argmax()]
        text = f"{joint} jumped by {jump.max():.2f}: is there a second state publisher?"
        return Fault(FaultCode.STATE_JUMP, text)

    def accept(self, time: float, position: Array, velocity: Array) -> Fault | None:
        """Take a usable state. Return what was wrong with the time since the last, if anything."""
        elapsed_s = time - self.time
        is_first = self.position is None
        self.time = time
        self.position = position
        self.velocity = velocity
        self._repeats = self._repeats + 1 if elapsed_s == 0 else 0
        if self._unconfirmed_jump is not None:
            # A pose that the next good state contradicts came from another publisher.
            if not self._is_near(self._unconfirmed_jump.position, position):
                self._second_publishers_pose = self._unconfirmed_jump.position
            self._unconfirmed_jump = None
        if elapsed_s < -TOLERANCE_S:
            self._error_time = min(self._error_time, time)
            return Fault(FaultCode.CLOCK, f"the state's time ran back by {-elapsed_s:.3f} s")
        if elapsed_s > self._timeout_s and not is_first:
            return Fault(FaultCode.STATE_TIMEOUT, f"no state came for {elapsed_s:.3f} s")
        return None

    def reject(self, time: float, position: Array, problem: Fault) -> None:
        """Drop an unusable state. If it is a jump, note since when the far pose has been coming."""
        self.note_error(problem)
        if not np.isfinite(position).all() or self._is_near(position, self.position):
            return
        jump = self._unconfirmed_jump
        if jump is None or not self._is_near(position, jump.position):
            self._unconfirmed_jump = _Pose(time, position)

    def note_error(self, problem: Fault) -> None:
        """Keep the arm from being enabled for `ERROR_KEPT_S`."""
        self._error = problem
        self._error_time = self.time
        self.restart_rest()

    def forget_position(self) -> None:
        """Take the next state as it comes, since the first one may have been the wrong one."""
        self.position = None
        self._unconfirmed_jump = None
        self._second_publishers_pose = None

    def update_rest(self, position: Array) -> None:
        """Count the last accepted state toward `at_rest`, or start counting anew."""
        if self._rest is not None:
            drift = np.abs(self._limits.difference(self._rest.position, position)).max()
            if drift <= self._rest_tolerance_rad:
                return
        self._rest = _Pose(self.time, position)

    def restart_rest(self) -> None:
        """Have the arm stand still for another `REST_S` before it counts as at rest."""
        self._rest = None

    def _is_true_jump(self, time: float, position: Array, jump: Array) -> bool:
        """An arm may be moved far during a gap, so a far pose is accepted once it persists."""
        all_zeros = not position.any()  # as a stray joint_state_publisher sends
        if all_zeros or self._is_near(position, self._second_publishers_pose):
            return False
        elapsed_s = min(max(time - self.time, 0.0), self._timeout_s)
        if (jump <= farthest_step_rad(self._limits, elapsed_s)).all():
            return True
        earlier = self._unconfirmed_jump
        if earlier is None or not self._is_near(position, earlier.position):
            return False
        return time - earlier.since_s > CONFIRM_S

    def _is_near(self, position: Array, other: Array | None) -> bool:
        if other is None:
            return False
        return np.abs(self._limits.difference(position, other)).max() <= JUMP_RAD


class OscillationMonitor:
    """Finds a joint that buzzes about its reference, by counting the reversals of its error.

    Attributes:
        joint: The index of the first joint that swung by `SWING_RAD` at `SUSTAINED_HZ`, or None.
    """

    def __init__(self, count: int) -> None:
        self.joint: int | None = None
        self._direction: Array = np.ones(count)
        self._extreme: Array = np.zeros(count)
        self._reversals: Array = np.zeros(count)
        self._waited_s = 0.0

    def observe(self, error: Array, target_velocity: Array, elapsed_s: float) -> None:
        """Take in one cycle's following error."""
        self._waited_s += elapsed_s
        if self._waited_s < _SWING_PERIOD_S or error.dot(error) < (SWING_RAD / 4) ** 2:
            return
        retreat = self._direction * (self._extreme - error)
        turned = retreat > SWING_RAD
        self._extreme = np.where(turned | (retreat < 0), error, self._extreme)
        self._direction = np.where(turned, -self._direction, self._direction)
        counted = turned & (np.abs(target_velocity) < _SLOW_RAD_S)
        self._reversals = self._reversals * math.exp(-self._waited_s / _SWING_MEMORY_S) + counted
        self._waited_s = 0.0
        if self.joint is None and self._reversals.max() > 2 * SUSTAINED_HZ * _SWING_MEMORY_S:
            self.joint = int(self._reversals.argmax())


class CollisionMonitor:
    """Turns the estimator's reports into faults, for `safety.on_collision: hold`.

    A collision is a fault, and so is the estimator's silence, since one would then go unnoticed.
    """

    def __init__(self) -> None:
        self._following_since = -math.inf
        self._reported_at = -math.inf

    def restart(self, time: float) -> None:
        """Ignore reports up to `time`. Call this for as long as the arm is not following."""
        self._following_since = time
        self._reported_at = time

    def report(self, time: float, in_contact: bool) -> bool:
        """Take the estimator's report on the state at `time`. Return whether it is a collision."""
        if time <= self._following_since:
            return False
        self._reported_at = time
        return in_contact

    def problem(self, time: float) -> Fault | None:
        """Return a fault if the estimator has been silent for too long at `time`."""
        if time - self._reported_at <= MAX_ESTIMATOR_SILENCE_S:
            return None
        cause = "the estimator is late or gone, or there is no effort"
        return Fault(FaultCode.ESTIMATOR_TIMEOUT, f"nothing watches for collisions: {cause}")


class Watchdog:
    """Tells when something has been silent for too long.

    It counts only the time in which its own process was awake. After a stall of that process, the
    message that it is missing may well be waiting in the queue.
    """

    def __init__(self, timeout_s: float, poll_period_s: float) -> None:
        self._timeout_s = timeout_s
        self._longest_step_s = 2 * poll_period_s
        self._silent_s: float | None = None
        self._polled_at: float | None = None

    @property
    def expired(self) -> bool:
        """Whether the timeout has passed. It is also true until the first `feed`."""
        return self._silent_s is None or self._silent_s > self._timeout_s

    def feed(self) -> None:
        """Note a sign of life."""
        self._silent_s = 0.0

    def poll(self, now_s: float) -> None:
        """Count the time since the last poll."""
        if self._silent_s is not None and self._polled_at is not None:
            self._silent_s += min(max(now_s - self._polled_at, 0.0), self._longest_step_s)
        self._polled_at = now_s
