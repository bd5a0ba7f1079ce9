"""Monitors that look for trouble: bad joint states, stalls, oscillation, collisions and silence."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.control.faults import Fault, FaultCode
from armtrim.limits import JointLimits
from armtrim.reference.stopping import braking_time_s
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
SHARED_HALT_RAD_S = 0.02  # nor do three at once from this, if their encoders resolve it
HALT_COUNTS = 2.5
FROZEN_S = 0.06  # beyond two periods, how long a state may repeat while it shows motion

STALL_RAD = 0.003  # a joint that stays this close to one place has not moved
FROZEN_PUSH_FRACTION = 0.25  # of the push that is a stall: one that the effort must show
# A joint that reverses needs twice its friction, and a worn wrist has 16 % of its torque limit.
STALL_TORQUE_FRACTION = 0.35
TURNING_TORQUE_FRACTION = 0.5
TURNING_S = 0.6  # a joint that has stood for longer is setting off, and not turning round
SETTLED_S = 0.25  # after standing for this long, a joint's friction may be acting either way
QUICK_STALL_S = 0.025  # beyond two periods, how long a joint stands when its lag is no excuse
STALL_PERIOD_S = 0.009  # how often a stall or a drag is looked for
NOISY = 0.9  # an effort that changes in this fraction of the observations at rest is noisy
NOISE_MEMORY = 15  # observations

DRAG_RAD = 0.008
DRAG_TORQUE_FRACTION = 0.1  # of the limit: the feedback that a displacement must have called for
ANSWER_FRACTION = 0.03  # of the limit: a change of effort which shows that a drive is on
DRAG_S = 0.015  # beyond a period, how long the effort may take to show that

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


class _FrozenJoints(NamedTuple):
    """Joints whose readings died together, and the positions at which they stand."""

    joints: Mask
    position: Array
    fault: Fault


class StateMonitor:
    """Checks each joint state against the ones before it, and tells when the arm is at rest.

    Ask `problem` about a state, and then pass it to `accept` or to `reject`.

    Attributes:
        time: The stamp of the last good state, or minus infinity before the first.
        position: Its position, or None. Continuous joints are unwrapped.
        velocity: Its velocity, as far as the positions bear that out.
        velocities: Says whether the reported velocity is still used.
        rejected: How many states in a row have been rejected.
    """

    def __init__(self, robot: Robot) -> None:
        drive = robot.drive
        self.time = -math.inf
        self.position: Array | None = None
        self.velocity: Array = np.zeros(len(robot.joints))
        self.velocities = VelocityMonitor(robot)
        self.rejected = 0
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
        self._misled = False  # whether a false pose has come since the last good state
        self._frozen: _FrozenJoints | None = None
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
        frozen = self._frozen
        if frozen is not None and (position == frozen.position)[frozen.joints].all():
            return frozen.fault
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
        self.rejected = 0
        self._frozen = None
        self._misled = False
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
        self.rejected += 1
        if not np.isfinite(position).all() or self._is_near(position, self.position):
            return
        if self._is_near(position, self._false_pose) or not self._is_reachable(time, position):
            self._false_pose = position  # it stays false however long it persists, or drifts
            self._misled = True
            return
        jump = self._unconfirmed_jump
        if jump is None or not self._is_near(position, jump.position):
            self._unconfirmed_jump = _Pose(time, position)

    def note_frozen(self, joints: Mask, velocity: Array) -> Fault:
        """Reject every state until one of these joints' positions changes, and return the fault.

        The arm is taken to be moving at `velocity`, whatever the dead reading says.
        """
        assert self.position is not None
        self.velocity = velocity
        name = self._joints[joints.argmax()]
        text = f"the reading of {name} has frozen, or the joint has hit something"
        fault = Fault(FaultCode.STATE_FROZEN, text)
        self._frozen = _FrozenJoints(joints, self.position, fault)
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
        self._misled = False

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
        if self._misled:  # a source that has lied is believed only where the arm was braked to
            braking_s = self._timeout_s + braking_time_s(self.velocity, self._limits)
            return bool((jump <= JUMP_RAD + np.abs(self.velocity) * braking_s).all())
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
        frozen: The joints that have long repeated a state which shows motion, or None.
    """

    def __init__(self, robot: Robot) -> None:
        self.distrusted: int | None = None
        self.just_disagreed = False
        self.frozen: Mask | None = None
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
        self._finest_step: Array = self._zero + np.inf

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

    @property
    def repeating(self) -> Mask:
        """The joints that repeat one position and one speed, (n,)."""
        return self._repeated_s > 0

    def halted_joints(self, target_velocity: Array) -> Mask | None:
        """Return the joints that went from speed to a standstill at once, though they are to go on.

        That is three steps and then two of none, since a coarse encoder gives single steps. The
        velocity must read zero too, since a driver whose packet is late repeats the whole state.
        """
        *steps, before_last, last = self._moves
        if np.count_nonzero(last) == len(last):
            return None
        self._finest_step = np.minimum(self._finest_step, np.where(last, np.abs(last), np.inf))
        stands = (before_last == 0) & (last == 0) & (self.reported == 0) & (steps[-1] != 0)
        if not stands.any():
            return None
        least_step = np.min(np.sign(target_velocity) * np.array(steps), axis=0)
        speed = stands * np.minimum(least_step / self._period_s, np.abs(target_velocity))
        resolved_speed = speed * (least_step > HALT_COUNTS * self._finest_step)
        halted = speed > HALT_RAD_S
        together = resolved_speed > SHARED_HALT_RAD_S
        if np.count_nonzero(together) > 2:
            halted |= together
        return halted if halted.any() else None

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
            self.frozen = frozen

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


class Observation(NamedTuple):
    """What the stall and drag monitors see of one cycle. Each array is (n,).

    Attributes:
        position: The measured position.
        effort: The measured effort as a fraction of the torque limit, or NaN.
        model_effort: The model's torque, as the same fraction.
        push: What grows while a joint stands: the feedback torque, or the command's travel.
        repeating: The joints whose states repeat although they show motion, as in a late packet.
        elapsed_s: The time since the last observation.
    """

    position: Array
    effort: Array
    model_effort: Array
    push: Array
    repeating: Mask
    elapsed_s: float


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

    It is blocked, or the robot is paused, or its reading is dead. A joint is given `patience_s` to
    answer the push. A position or velocity servo gets less time if its effort shows that it is
    straining, or if it was on the move and no lag could explain why it has stopped. It gets less
    push if its effort does not answer at all, since then its drive is off or its reading dead.

    Attributes:
        gained: How much the push has grown since each joint last moved, (n,).
        straining: The joints that stand although their effort has grown along the push.
    """

    def __init__(self, robot: Robot, patience_s: float) -> None:
        count = len(robot.joints)
        self.gained: Array = np.zeros(count)
        self.straining: Mask = np.zeros(count, dtype=bool)
        self._is_torque = robot.drive.interface == "effort"
        self._deadband_rad = robot.drive.safety.deadband_rad
        self._turning_nm = TURNING_TORQUE_FRACTION * robot.limits.torque
        self._patience_s = patience_s
        self._quick_s = QUICK_STALL_S + 2 * robot.drive.period_s
        self._recent: deque[Observation] = deque()
        self._recent_s = 0.0
        # These are from the observation in which each joint last moved.
        self._position: Array = np.full(count, np.nan)
        self._direction: Array = np.zeros(count)
        self._push: Array = np.zeros(count)
        self._earlier_push: Array = np.zeros(count)
        self._effort: Array = np.full(count, np.nan)
        self._model_effort: Array = np.zeros(count)
        self._standing_s: Array = np.zeros(count)
        self._overdue_s: Array = np.zeros(count)
        self._last_position: Array = np.full(count, np.nan)
        self._last_effort: Array = np.full(count, np.nan)
        self._push_at_reading: Array = np.zeros(count)
        self._unanswered_s: Array = np.zeros(count)
        self._frozen_s = FROZEN_S + 2 * robot.drive.period_s
        self._noise: Array = np.zeros(count)  # how often the effort of a standing joint changes
        self._silent_s: Array = np.zeros(count)
        self._has_effort: Mask = np.zeros(count, dtype=bool)

    def seems_frozen(self, joint: int) -> bool:
        """Return whether a joint's position and effort have both failed to answer a push."""
        return bool(self._unanswered_s[joint] > 2 * STALL_PERIOD_S)

    def forget_push(self) -> None:
        """Count afresh, because the push has been taken back."""
        self._position = np.full(len(self._position), np.nan)
        self._last_position = self._position
        self._recent.clear()
        self._recent_s = 0.0

    def observe(self, now: Observation, most: Array) -> Stall | None:
        """Take in a cycle. A push that has grown by `most` is a stall."""
        before = self._recent[-1] if self._recent else now
        earlier = self._remember(now)
        change = now.position - self._position
        moved = ~(np.abs(change) <= STALL_RAD)
        self._position = np.where(moved, now.position, self._position)
        self._push = np.where(moved, now.push, self._push)
        self.gained = now.push - self._push
        if self._is_torque:  # until it changes sign, it only lets go of the other way's friction
            self.gained = np.where(now.push * self._push < 0, now.push, self.gained)
        self._standing_s = np.where(moved, 0.0, self._standing_s + now.elapsed_s)
        self._direction = np.where(moved, np.sign(change), self._direction)
        # A joint that turns round, or first sets off, may have to let go of the opposite friction.
        turning = ~(self._direction * self.gained > 0)
        if self._is_torque:  # an unknown load may turn round with it, whatever is fed forward
            just_turning = (self._direction * self.gained < 0) & (self._standing_s < TURNING_S)
            overdue = np.abs(self.gained) > np.maximum(most, just_turning * self._turning_nm)
        else:
            overdue = np.abs(self.gained) > (1 + turning) * most
        self._time_unanswered_push(now.position, now.effort, now.push, most, now.elapsed_s)

        stalled: Mask = np.zeros(len(most), dtype=bool)
        if not self._is_torque:
            self._earlier_push = np.where(moved, earlier.push, self._earlier_push)
            self._effort = np.where(moved, before.effort, self._effort)
            self._model_effort = np.where(moved, before.model_effort, self._model_effort)
            cut_short = self._direction * (earlier.push - self._earlier_push) > most
            cut_short &= self._direction * self.gained > most
            cut_short &= ~now.repeating & (self._unanswered_s == 0)
            may_be_turning = turning | (self._standing_s > SETTLED_S)
            most_effort = (1 + may_be_turning) * STALL_TORQUE_FRACTION
            self.straining, limp = self._judge_effort(now, most_effort)
            stalled = (cut_short | self.straining) & (self._standing_s > self._quick_s)
            overdue |= limp
        self._overdue_s = overdue * (self._overdue_s + now.elapsed_s)
        stalled |= self._overdue_s > self._patience_s

        if self._is_torque and self._silent_s.max() > self._frozen_s:
            return Stall(int(self._silent_s.argmax()), frozen=True)
        if self._unanswered_s.max() > self._patience_s:
            return Stall(int(self._unanswered_s.argmax()), frozen=True)
        if stalled.any():
            joint = int(stalled.argmax())
            return Stall(joint, frozen=self.seems_frozen(joint))
        return None

    def _remember(self, now: Observation) -> Observation:
        """Keep an observation, and return the one from `patience_s` ago."""
        self._recent.append(now)
        self._recent_s += now.elapsed_s
        while len(self._recent) > 1 and self._recent_s > self._patience_s + now.elapsed_s:
            self._recent_s -= self._recent.popleft().elapsed_s
        return self._recent[0]

    def _judge_effort(self, now: Observation, most: Array) -> tuple[Mask, Mask]:
        """Return the pushed joints whose effort has grown too much, and those with no growth.

        Other joints' motion changes the effort too, so it is judged with and without the model's.
        """
        along = np.sign(self.gained)
        grown = along * (now.effort - self._effort)
        unexplained = grown - along * (now.model_effort - self._model_effort)
        pushed = np.abs(self.gained) > self._deadband_rad
        straining = np.minimum(grown, unexplained) > most
        limp = np.maximum(np.abs(grown), np.abs(unexplained)) < ANSWER_FRACTION
        return pushed & straining, pushed & limp & self._has_effort

    def _time_silence(self, stands: Mask, repeats: Mask, elapsed_s: float) -> None:
        """An effort that has always been noisy cannot repeat, even on a joint at rest."""
        silent = repeats & ((self._noise > NOISY) | (self._silent_s > 0))
        self._silent_s = silent * (self._silent_s + elapsed_s)
        self._noise += stands * (~repeats - self._noise) / NOISE_MEMORY

    def _time_unanswered_push(
        self, position: Array, effort: Array, push: Array, most: Array, elapsed_s: float
    ) -> None:
        # Mock hardware, for one, reports the same effort for ever.
        self._has_effort |= np.abs(effort - self._last_effort) > 0
        stands = position == self._last_position
        repeats = stands & (effort == self._last_effort)
        self._time_silence(stands & np.isfinite(effort), repeats, elapsed_s)
        self._last_position = position
        self._last_effort = effort
        if not np.count_nonzero(repeats):
            self._push_at_reading = push
            self._unanswered_s = np.zeros(len(push))
            return
        self._push_at_reading = np.where(repeats & self._has_effort, self._push_at_reading, push)
        unanswered = np.abs(push - self._push_at_reading) > FROZEN_PUSH_FRACTION * most
        self._unanswered_s = unanswered * (self._unanswered_s + elapsed_s)


class DragMonitor:
    """Finds joints that are moved away from a resting setpoint, and must not be pulled back.

    A load displaces a joint too, and the arm would sink if its setpoint gave way to that. But a
    load shows in the effort. So a joint counts as dragged if its effort does not answer, which
    means that its drive is off, or if it is further off than `most_rad`.
    """

    def __init__(self, robot: Robot, most_rad: Array) -> None:
        drive = robot.drive
        count = len(robot.joints)
        self._most_rad = most_rad
        self._least_rad: Array = np.full(count, max(DRAG_RAD, drive.safety.deadband_rad))
        if drive.interface == "effort" and all(drive.gains.kp):  # a replay may have no gains
            spring_rad = DRAG_TORQUE_FRACTION * robot.limits.torque / drive.gains.kp
            self._least_rad = np.maximum(spring_rad, DRAG_RAD)
        self._patience_s = DRAG_S + drive.period_s
        self._target: Array = np.full(count, np.nan)
        self._closest: Array = np.zeros(count)
        self._effort: Array = np.full(count, np.nan)
        self._answered: Mask = np.zeros(count, dtype=bool)
        self._unanswered_s: Array = np.zeros(count)

    def observe(self, now: Observation, target: Array, error: Array) -> Mask | None:
        """Take in a cycle with its setpoint's position. Return the dragged joints, if any."""
        distance = np.abs(error)
        resting = target == self._target
        self._target = target
        self._closest = np.where(resting, np.minimum(self._closest, distance), distance)
        away = distance - self._closest
        displaced = away > self._least_rad / 4
        if not displaced.any():
            self._effort = now.effort
            self._answered = displaced
            return None
        self._effort = np.where(displaced, self._effort, now.effort)
        silent = np.abs(now.effort - self._effort) < ANSWER_FRACTION
        self._answered = displaced & (self._answered | ~silent)
        unanswered = (away > self._least_rad) & ~self._answered
        self._unanswered_s = unanswered * (self._unanswered_s + now.elapsed_s)
        dragged = (self._unanswered_s > self._patience_s) | (away > self._most_rad)
        return dragged if dragged.any() else None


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
