"""Monitors that look for trouble: bad joint states, stalls, oscillation, collisions and silence."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.control.faults import Fault, FaultCode
from armtrim.limits import JointLimits
from armtrim.robot.robot import Robot
from armtrim.timing import TOLERANCE_S, WINDOW_S, WINDOWS_AHEAD

REST_TOLERANCE_RAD = 0.003
SERVO_REST_FRACTION = 0.04  # of the allowed error: a hobby servo may hunt within its backlash
# Long enough that every window in flight was made for the pose where the arm now rests.
REST_S = (WINDOWS_AHEAD + 3) * WINDOW_S
ERROR_KEPT_S = 2.0  # how long one impossible state keeps the arm from being enabled
JUMP_RAD = 0.1  # beyond what twice the velocity limit allows
CONFIRM_S = 0.05  # how long a pose beyond a jump must persist to be accepted
MAX_VALUE = 1e6
STRAY_PERIODS = 2  # a stamp that is this little behind the last one is jitter
SEAM_RAD = 0.5  # how far past half a turn an idle joint is still unwrapped
_FALLBACK_SPEED_RAD_S = 10.0
_ZERO_RAD = 1e-30  # uninitialised memory often reads as a denormal

# Over VELOCITY_MEMORY_S, the velocity's integral may differ from the position's change by
# MISMATCH_RAD plus this fraction of the travel, which covers a driver's filter and late stamps.
VELOCITY_MEMORY_S = 0.05
MISMATCH_RAD = 0.004
MISMATCH_FRACTION = 0.35
RATE_FILTER_S = 0.004  # of a velocity that is taken from the positions
HALT_RAD_S = 0.2  # no joint goes from this speed to a standstill between two states
FROZEN_S = 0.06  # beyond two periods, how long a state may repeat while it shows motion

STALL_RAD = 0.003  # a joint that stays this close to one place has not moved
FROZEN_PUSH_FRACTION = 0.25  # of the push that is a stall: one that the effort must show
_STALL_PERIOD_S = 0.009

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


class _FrozenJoint(NamedTuple):
    """A joint whose reading is dead, and the position at which it stands."""

    joint: int
    position: float
    fault: Fault


class StateMonitor:
    """Checks each joint state against the ones before it, and tells when the arm is at rest.

    Ask `problem` about a state, and then pass it to `accept` or to `reject`.

    Attributes:
        time: The stamp of the last good state, or minus infinity before the first.
        position: Its position, or None. Continuous joints are unwrapped.
        velocity: Its velocity, as far as the positions bear that out.
        velocities: Says whether the reported velocity is still used.
    """

    def __init__(self, robot: Robot) -> None:
        drive = robot.drive
        self.time = -math.inf
        self.position: Array | None = None
        self.velocity: Array = np.zeros(len(robot.joints))
        self.velocities = VelocityMonitor(robot)
        self._joints = robot.joints
        self._limits = robot.limits
        self._stray_s = STRAY_PERIODS * drive.period_s
        self._timeout_s = drive.safety.state_timeout_s
        self._max_repeats = self._timeout_s / drive.period_s
        self._rest_tolerance_rad = REST_TOLERANCE_RAD
        if drive.interface == "position":
            hunting_rad = SERVO_REST_FRACTION * drive.safety.max_error_rad
            self._rest_tolerance_rad = max(REST_TOLERANCE_RAD, hunting_rad)
        self._repeats = 0  # of the last stamp
        self._rest: _Pose | None = None
        self._unconfirmed_jump: _Pose | None = None
        self._false_pose: Array | None = None
        self._frozen: _FrozenJoint | None = None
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

    @property
    def is_frozen(self) -> bool:
        """Whether a joint's reading has been found dead, and has not changed since."""
        return self._frozen is not None

    @property
    def has_dead_joint(self) -> bool:
        """Whether the last refused state had a frozen or invalid value, and not a false pose."""
        error = self._error
        invalid = error is not None and error.code is FaultCode.STATE_INVALID
        return invalid or self.is_frozen

    def is_stray(self, time: float) -> bool:
        """Return whether a stamp is just behind the last one, so that its state is best dropped."""
        return TOLERANCE_S < self.time - time <= self._stray_s

    def unwrapped(self, position: Array, near_seam_only: bool) -> Array:
        """Return the position with each continuous joint on the same turn as in the last state.

        Some drivers report such a joint within one turn. If `near_seam_only`, a joint that has
        gone well past the seam goes back to the driver's count.
        """
        if not self._limits.any_continuous or self.position is None:
            return position
        turns = np.round((self.position - position) / (2 * np.pi))
        unwrapped = position + 2 * np.pi * np.where(self._limits.continuous, turns, 0.0)
        if near_seam_only:
            return np.where(np.abs(unwrapped) < np.pi + SEAM_RAD, unwrapped, position)
        return unwrapped

    def problem(self, time: float, position: Array, velocity: Array) -> Fault | None:
        """Return why a state cannot be used, or None if it can."""
        if self._frozen is not None and position[self._frozen.joint] == self._frozen.position:
            return self._frozen.fault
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
        moved = None if self.position is None else self._limits.difference(position, self.position)
        self.time = time
        self.position = position
        self.velocity = self.velocities.observe(moved, velocity, elapsed_s)
        self._frozen = None
        self._repeats = self._repeats + 1 if elapsed_s == 0 else 0
        if self._unconfirmed_jump is not None:
            # A pose that the next good state contradicts came from another publisher.
            if not self._is_near(self._unconfirmed_jump.position, position):
                self._false_pose = self._unconfirmed_jump.position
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
        if self._is_near(position, self._false_pose) or not self._is_reachable(time, position):
            self._false_pose = position  # it stays false however long it persists, or drifts
            return
        jump = self._unconfirmed_jump
        if jump is None or not self._is_near(position, jump.position):
            self._unconfirmed_jump = _Pose(time, position)

    def note_frozen(self, joint: int, velocity: Array) -> Fault:
        """Reject every state until this joint's position changes, and return the fault.

        The arm is taken to be moving at `velocity`, whatever the dead reading says.
        """
        assert self.position is not None
        self.velocity = velocity
        text = f"the reading of {self._joints[joint]} has frozen, or the joint has hit something"
        fault = Fault(FaultCode.STATE_FROZEN, text)
        self._frozen = _FrozenJoint(joint, self.position[joint], fault)
        return fault

    def note_error(self, problem: Fault) -> None:
        """Keep the arm from being enabled for `ERROR_KEPT_S`."""
        self._error = problem
        self._error_time = self.time
        self.restart_rest()

    def forget_position(self) -> None:
        """Take the next state as it comes, since the first one may have been the wrong one."""
        self.position = None
        self._unconfirmed_jump = None
        self._false_pose = None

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
        all_zeros = np.abs(position).max() < _ZERO_RAD  # as a stray joint_state_publisher sends
        if all_zeros or self._is_near(position, self._false_pose):
            return False
        elapsed_s = min(max(time - self.time, 0.0), self._timeout_s)
        if (jump <= farthest_step_rad(self._limits, elapsed_s)).all():
            return True
        earlier = self._unconfirmed_jump
        if earlier is None or not self._is_near(position, earlier.position):
            return False
        return time - earlier.since_s > CONFIRM_S

    def _is_reachable(self, time: float, position: Array) -> bool:
        """Whether the arm can have got there since the last good state."""
        if self.position is None or not math.isfinite(time):
            return True
        farthest_rad = farthest_step_rad(self._limits, max(time - self.time, 0.0))
        return bool(
            (np.abs(self._limits.difference(position, self.position)) <= farthest_rad).all()
        )

    def _is_near(self, position: Array, other: Array | None) -> bool:
        if other is None:
            return False
        return np.abs(self._limits.difference(position, other)).max() <= JUMP_RAD


class VelocityMonitor:
    """Checks the reported velocity against the positions, and stands in for it once it disagrees.

    Attributes:
        distrusted: The index of the joint that first disagreed, or None. From then on no joint's
            reported velocity is used, since a wrong sign or unit shows only on those that move.
        reported: The velocity in the last state, as it came.
        just_disagreed: Whether that was in the last state.
        frozen: The index of a joint that repeats one state although that shows motion, or None.
    """

    def __init__(self, robot: Robot) -> None:
        self.distrusted: int | None = None
        self.just_disagreed = False
        self.frozen: int | None = None
        self._period_s = robot.drive.period_s
        self._top_speed = robot.limits.velocity
        self._zero: Array = np.zeros(len(robot.joints))
        self.reported: Array = self._zero
        self._moves: deque[Array] = deque([self._zero] * 5, maxlen=5)
        self._step_s = self._period_s
        self._mismatch: Array = self._zero
        self._travel: Array = self._zero
        self._repeated_s: Array = self._zero
        self._rate: Array = self._zero

    def observe(self, moved: Array | None, velocity: Array, elapsed_s: float) -> Array:
        """Take a state's velocity and its move since the last. Return the velocity to use."""
        self.just_disagreed = False
        self.frozen = None
        if moved is None or not 0 <= elapsed_s <= VELOCITY_MEMORY_S + 2 * self._period_s:
            self._restart(velocity)
        else:
            self._look_for_repeats(moved, velocity, elapsed_s)
            step_s = max(elapsed_s, self._period_s)
            if self.distrusted is None:
                self._compare(moved, velocity, elapsed_s)
            else:
                self._rate = self._rate + (moved - self._rate * step_s) / (step_s + RATE_FILTER_S)
            self._moves.append(moved)
            self._step_s = step_s
        self.reported = velocity
        return velocity if self.distrusted is None else self._rate

    @property
    def standing(self) -> Mask:
        """The joints whose position did not change in the last state, (n,)."""
        return np.equal(self._moves[-1], 0.0)

    def halted_joint(self, target_velocity: Array) -> int | None:
        """Return a joint that went from speed to a standstill at once, though it is to go on.

        That is three steps and then two of none, since a coarse encoder gives single steps. Its
        velocity must read zero too, since a driver whose packet is late repeats the whole state.
        """
        *steps, before_last, last = self._moves
        if np.count_nonzero(last) == len(last):
            return None
        stands = (before_last == 0) & (last == 0) & (self.reported == 0)
        stands &= np.abs(target_velocity) > HALT_RAD_S
        if not stands.any():
            return None
        least_step = np.min(np.sign(target_velocity) * np.array(steps), axis=0)
        halted = stands & (least_step > HALT_RAD_S * self._period_s)
        return int(halted.argmax()) if halted.any() else None

    def _restart(self, velocity: Array) -> None:
        """After a gap there is nothing to compare with, bar the speed that a joint can have."""
        self._mismatch = self._zero
        self._travel = np.minimum(np.abs(velocity), self._top_speed) * VELOCITY_MEMORY_S
        self._repeated_s = self._zero
        self._moves.append(self._zero)
        self._rate = self._zero
        if self.distrusted is None:
            self._distrust(np.abs(velocity) > 2 * self._top_speed)

    def _look_for_repeats(self, moved: Array, velocity: Array, elapsed_s: float) -> None:
        if np.count_nonzero(moved) == len(moved) or not np.count_nonzero(velocity[moved == 0]):
            self._repeated_s = self._zero
            return
        speed = np.abs(velocity)
        # A Feetech servo at rest may report an impossible speed, but not the one that it moved at.
        credible = (speed <= self._top_speed) | (self._repeated_s > 0) | (self._moves[-1] != 0)
        repeats = (moved == 0) & (velocity == self.reported) & credible
        self._repeated_s = repeats * (self._repeated_s + elapsed_s)
        overdue = self._repeated_s > FROZEN_S + 2 * self._period_s
        frozen = overdue & (speed * self._repeated_s > MISMATCH_RAD)
        if frozen.any():
            self.frozen = int(frozen.argmax())

    def _compare(self, moved: Array, velocity: Array, elapsed_s: float) -> None:
        kept = math.exp(-elapsed_s / VELOCITY_MEMORY_S)
        claimed = (velocity + self.reported) * (elapsed_s / 2)
        self._mismatch = kept * self._mismatch + claimed - moved
        self._travel = kept * self._travel + np.abs(moved)
        if self._mismatch.dot(self._mismatch) > MISMATCH_RAD**2:
            self._distrust(np.abs(self._mismatch) > MISMATCH_RAD + MISMATCH_FRACTION * self._travel)

    def _distrust(self, disagrees: Mask) -> None:
        if disagrees.any():
            # This state's move may itself be what is wrong, so the rate starts from the one before.
            self._rate = self._moves[-1] / self._step_s
            self.distrusted = int(disagrees.argmax())
            self.just_disagreed = True


class Stall(NamedTuple):
    """A joint that does not move when it must.

    Attributes:
        joint: Its index.
        frozen: Whether its effort does not answer either, so that the reading must be dead.
    """

    joint: int
    frozen: bool


class StallMonitor:
    """Finds a joint that stays in one place under a push that no friction could hold.

    It is blocked, or the robot is paused, or its reading is dead. The push is whatever grows while
    the joint stands still: the feedback torque, or how far the command has gone on.

    Args:
        count: The number of joints.
        patience_s: How long a joint may take to answer a push.
        is_torque: Whether the push is a torque. One that changes sign counts from zero, since
            until then it only lets go of the friction of the other direction.

    Attributes:
        gained: How much the push has grown since each joint last moved, (n,).
        waited_s: The time since the last state that it observed.
    """

    def __init__(self, count: int, patience_s: float, is_torque: bool) -> None:
        self._is_torque = is_torque
        self.gained: Array = np.zeros(count)
        self._patience_s = patience_s
        self._position: Array = np.full(count, np.inf)
        self._push: Array = np.zeros(count)
        self._overdue_s: Array = np.zeros(count)
        self._last_position: Array = np.full(count, np.nan)
        self._last_effort: Array = np.full(count, np.nan)
        self._push_at_reading: Array = np.zeros(count)
        self._unanswered_s: Array = np.zeros(count)
        self._has_effort: Mask = np.zeros(count, dtype=bool)
        self.waited_s = 0.0

    def is_due(self, elapsed_s: float) -> bool:
        """Count one cycle, and return whether to `observe` it."""
        self.waited_s += elapsed_s
        return self.waited_s >= _STALL_PERIOD_S

    @property
    def sees_effort(self) -> bool:
        """Whether every joint's effort has been seen to change, so that a frozen one would show."""
        return bool(self._has_effort.all())

    def seems_frozen(self, joint: int) -> bool:
        """Return whether a joint's position and effort have both failed to answer a push."""
        return bool(self._unanswered_s[joint] > 2 * _STALL_PERIOD_S)

    def observe(self, position: Array, effort: Array, push: Array, most: Array) -> Stall | None:
        """Take in a state and the push on each joint, of which `most` is a stall."""
        elapsed_s = self.waited_s
        self.waited_s = 0.0
        moved = np.abs(position - self._position) > STALL_RAD
        self._position = np.where(moved, position, self._position)
        self._push = np.where(moved, push, self._push)
        self.gained = push - self._push
        if self._is_torque:
            self.gained = np.where(push * self._push < 0, push, self.gained)
        self._overdue_s = (np.abs(self.gained) > most) * (self._overdue_s + elapsed_s)
        self._time_unanswered_push(position, effort, push, most, elapsed_s)
        for waited_s, frozen in ((self._unanswered_s, True), (self._overdue_s, False)):
            joint = int(waited_s.argmax())
            if waited_s[joint] > self._patience_s:
                return Stall(joint, frozen)
        return None

    def _time_unanswered_push(
        self, position: Array, effort: Array, push: Array, most: Array, elapsed_s: float
    ) -> None:
        # Mock hardware, for one, reports the same effort for ever.
        self._has_effort |= np.abs(effort - self._last_effort) > 0
        repeats = (position == self._last_position) & (effort == self._last_effort)
        self._last_position = position
        self._last_effort = effort
        if not np.count_nonzero(repeats):
            self._push_at_reading = push
            self._unanswered_s = np.zeros(len(push))
            return
        self._push_at_reading = np.where(repeats & self._has_effort, self._push_at_reading, push)
        unanswered = np.abs(push - self._push_at_reading) > FROZEN_PUSH_FRACTION * most
        self._unanswered_s = unanswered * (self._unanswered_s + elapsed_s)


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
