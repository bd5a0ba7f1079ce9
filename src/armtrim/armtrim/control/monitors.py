"""Judges each joint state against the ones before it."""

import math

import numpy as np

from armtrim.arrays import Array
from armtrim.limits import JointLimits
from armtrim.robot.robot import Robot, drive_of
from armtrim.timing import TOLERANCE_S, WINDOW_S, WINDOWS_AHEAD

REST_TOLERANCE_RAD = 0.003
SERVO_REST_SHARE = 0.04  # of the allowed error: a hobby servo may hunt within its play
# Long enough that every window in flight was made for the pose where the arm now rests.
REST_S = (WINDOWS_AHEAD + 3) * WINDOW_S
DOUBT_S = 2.0  # how long one impossible state keeps the arm from being enabled
JUMP_RAD = 0.1  # beyond what twice the velocity limit allows
CONFIRM_S = 0.05
MAX_VALUE = 1e6
_FALLBACK_SPEED_RAD_S = 10.0


def farthest_step_rad(limits: JointLimits, elapsed_s: float | Array) -> Array:
    """Between two states. A longer step is no motion of the arm's."""
    return JUMP_RAD + 2 * np.minimum(limits.velocity, _FALLBACK_SPEED_RAD_S) * elapsed_s


class StateMonitor:
    def __init__(self, robot: Robot) -> None:
        self.time = -math.inf  # of the last good state
        self.position: Array | None = None
        self.velocity: Array = np.zeros(len(robot.joints))
        self._robot, self._limits = robot, robot.limits
        drive = drive_of(robot)
        self._timeout_s = drive.safety.state_timeout_s
        hunting_rad = (
            SERVO_REST_SHARE * drive.safety.max_error_rad * (drive.interface == "position")
        )
        self._rest_tolerance_rad = max(REST_TOLERANCE_RAD, hunting_rad)
        self._rest_position: Array | None = None
        self._rest_since = math.inf
        self._doubt, self._doubt_since = "", -math.inf
        self._claim: tuple[float, Array] | None = None  # a far pose, and since when it has come
        self._impostor: Array | None = None
        self._repeats, self._most_repeats = 0, self._timeout_s / drive.period_s

    @property
    def at_rest(self) -> bool:
        return self.time - self._rest_since >= REST_S

    @property
    def doubt(self) -> str:
        """What was wrong with a recent state, if anything."""
        return self._doubt if not self.time - self._doubt_since > DOUBT_S else ""

    def distrust(self, problem: str) -> None:
        self._doubt, self._doubt_since = problem, self.time
        self.restart_rest()

    def problem(self, time: float, position: Array, velocity: Array) -> str:
        """Why a state cannot be used; empty if it can."""
        if self._repeats > self._most_repeats and time == self.time:
            return "the state's stamp has stopped advancing"
        if self.position is not None and math.isfinite(time):
            moved = position - self.position
            if moved.dot(moved) < JUMP_RAD**2 and velocity.dot(velocity) < MAX_VALUE**2:
                return ""  # nearly every state ends here, at the cost of three operations
        joints = self._robot.joints
        if not math.isfinite(time):
            return "the state's time is not finite"
        for name, values in (("position", position), ("velocity", velocity)):
            if not (finite := np.abs(values) < MAX_VALUE).all():
                return f"the {name} of {joints[finite.argmin()]} is missing or not a valid number"
        if self.position is None:
            return ""
        jump = np.abs(self._limits.difference(position, self.position))
        if jump.max() <= JUMP_RAD or self._believes(time, position, jump):
            return ""
        joint = joints[jump.argmax()]
        return f"{joint} jumped by {jump.max():.2f}: is there a second state publisher?"

    def reject(self, time: float, position: Array, problem: str) -> None:
        self.distrust(problem)
        far = np.isfinite(position).all() and not self._near(position, self.position)
        if far and not (self._claim and self._near(position, self._claim[1])):
            self._claim = (time, position)

    def accept(self, time: float, position: Array, velocity: Array) -> str:
        """Take a usable state. Returns what was wrong with the time since the last, if anything."""
        elapsed_s, first = time - self.time, self.position is None
        self.time, self.position, self.velocity = time, position, velocity
        self._repeats = 0 if elapsed_s else self._repeats + 1
        if self._claim:  # a claim that the next good state contradicts came from another source
            claimed, self._claim = self._claim[1], None
            self._impostor = self._impostor if self._near(claimed, position) else claimed
        if elapsed_s < -TOLERANCE_S:
            self._doubt_since = min(self._doubt_since, time)
            return f"the state's time ran back by {-elapsed_s:.3f} s"
        if elapsed_s > self._timeout_s and not first:
            return f"no state came for {elapsed_s:.3f} s"
        return ""

    def start_afresh(self) -> None:
        """Take the next state as it comes: the first one may have been the wrong one."""
        self.position = self._claim = self._impostor = None

    def _believes(self, time: float, position: Array, jump: Array) -> bool:
        """An arm may be moved far during a gap, so a far pose is believed once it persists."""
        if not position.any() or self._near(position, self._impostor):
            return False  # all zeros is what a stray joint_state_publisher sends
        elapsed_s = min(max(time - self.time, 0.0), self._timeout_s)
        if (jump <= farthest_step_rad(self._limits, elapsed_s)).all():
            return True
        since, claimed = self._claim or (math.inf, None)
        return self._near(position, claimed) and time - since > CONFIRM_S

    def _near(self, position: Array, other: Array | None) -> bool:
        return (
            other is not None and np.abs(self._limits.difference(position, other)).max() <= JUMP_RAD
        )

    def restart_rest(self) -> None:
        self._rest_position, self._rest_since = None, math.inf

    def watch_rest(self, position: Array) -> None:
        anchor = position * np.nan if self._rest_position is None else self._rest_position
        if not np.abs(self._limits.difference(anchor, position)).max() <= self._rest_tolerance_rad:
            self._rest_position, self._rest_since = position, self.time


# MERGED: Notices a joint that buzzes about its reference.

SWING_RAD = 0.004
SUSTAINED_HZ = 4.0
MEMORY_S = 1.0
LOOK_EVERY_S = 0.009
# Any faster, and jitter in the stamps looks like a swing.
SLOW_RAD_S = 0.2


class OscillationMonitor:
    """Counts reversals of each joint's error, ignoring those smaller than SWING_RAD."""

    def __init__(self, count: int) -> None:
        self.joint: int | None = None  # the first that oscillated
        self._direction: Array = np.ones(count)
        self._extreme: Array = np.zeros(count)
        self._reversals: Array = np.zeros(count)
        self._waited_s = 0.0

    def observe(self, error: Array, target_velocity: Array, elapsed_s: float) -> None:
        self._waited_s += elapsed_s
        if self._waited_s < LOOK_EVERY_S or error.dot(error) < (SWING_RAD / 4) ** 2:
            return
        retreat = self._direction * (self._extreme - error)
        turned = retreat > SWING_RAD
        self._extreme = np.where(turned | (retreat < 0), error, self._extreme)
        self._direction = np.where(turned, -self._direction, self._direction)
        counted = turned & (np.abs(target_velocity) < SLOW_RAD_S)
        self._reversals = self._reversals * math.exp(-self._waited_s / MEMORY_S) + counted
        self._waited_s = 0.0
        if self.joint is None and self._reversals.max() > 2 * SUSTAINED_HZ * MEMORY_S:
            self.joint = int(self._reversals.argmax())


# MERGED: Tells when something has gone silent.


class Watchdog:
    """Counts only time in which its own process was awake: after a stall of its own, the message
    that it misses may well be waiting in the queue."""

    def __init__(self, timeout_s: float, poll_s: float) -> None:
        self._timeout_s, self._longest_step_s = timeout_s, 2 * poll_s
        self._silent_s, self._polled_at = math.inf, -math.inf

    @property
    def expired(self) -> bool:
        """True until the first `feed`."""
        return self._silent_s > self._timeout_s

    def feed(self) -> None:
        self._silent_s = 0.0

    def poll(self, now_s: float) -> None:
        self._silent_s += min(max(now_s - self._polled_at, 0.0), self._longest_step_s)
        self._polled_at = now_s
