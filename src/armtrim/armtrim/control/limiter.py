"""The limiter that every position and velocity command passes last.

A command within the limits comes out unchanged. Any other is approached as quickly as the limits
allow. Velocity, acceleration and jerk are the differences between successive commands, since those
are what the hardware gets. A torque passes `JointLimits.limited_torque` instead.
"""

from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim.limits import RATE_SLACK, JointLimits, closing_rate, within

# A gap is closed with this part of the acceleration, which leaves the rest for a moving target.
_CLOSING_FRACTION = 0.5


class _Step(NamedTuple):
    """The times over which the first, second and third differences of the commands are taken."""

    velocity_s: float
    acceleration_s: float
    jerk_s: float


class _Joint:
    """One joint's last command. Floats are quicker here than NumPy's arrays, and easier to read."""

    def __init__(self, limits: JointLimits, index: int) -> None:
        self._lower = float(limits.lower[index])
        self._upper = float(limits.upper[index])
        self._max_velocity = RATE_SLACK * float(limits.velocity[index])
        self._max_acceleration = RATE_SLACK * float(limits.acceleration[index])
        self._max_jerk = RATE_SLACK * float(limits.jerk[index])
        self._swing_s = 1.5 * self._max_acceleration / self._max_jerk  # from speeding up to braking
        self.start(0.0, 0.0, 0.0)

    def start(self, position: float, velocity: float, acceleration: float) -> None:
        self.position = position
        self.velocity = within(velocity, -self._max_velocity, self._max_velocity)
        self.acceleration = within(acceleration, -self._max_acceleration, self._max_acceleration)
        self.target = position

    def follow_position(self, target: float, step: _Step) -> float:
        gap = self.target - self.position
        target_velocity = (target - self.target) / step.velocity_s
        self.target = target
        velocity = (target - self.position) / step.velocity_s
        # The command rejoins its target only where it need not then brake to stay on it.
        can_rejoin = abs(gap) < self._max_jerk * step.velocity_s**3 / 4
        can_rejoin = can_rejoin and abs(gap) < self._max_acceleration * step.velocity_s**2 / 4
        if can_rejoin and self._take(velocity, target, step):
            self.position = target
            return target

        lag_s = self._swing_s + step.velocity_s
        catching_up = closing_rate(gap, _CLOSING_FRACTION * self._max_acceleration, lag_s)
        lower = min(self._lower, target)
        upper = max(self._upper, target)
        self._approach(target_velocity + catching_up, self.position, lower, upper, step)
        self.position += self.velocity * step.velocity_s
        return self.position

    def follow_velocity(self, velocity: float, position: float, step: _Step) -> float:
        if not self._take(velocity, position, step):
            self._approach(velocity, position, self._lower, self._upper, step)
        return self.velocity

    def brake(self, step: _Step) -> float:
        self.follow_velocity(0.0, self.position, step)
        self.position += self.velocity * step.velocity_s
        self.target = self.position
        return self.position

    def _take(self, velocity: float, position: float, step: _Step) -> bool:
        """Take this velocity, if it is within the limits and can be kept within them."""
        acceleration = (velocity - self.velocity) / step.acceleration_s
        if abs(acceleration) > self._max_acceleration:
            return False
        if abs(acceleration - self.acceleration) > self._max_jerk * step.jerk_s:
            return False
        speed = abs(velocity)
        if acceleration * velocity > 0:
            speed += acceleration * acceleration / (2 * self._max_jerk)
        room = self._upper - position if velocity > 0 else position - self._lower
        braking = speed * (speed / self._max_acceleration / 2 + self._swing_s)
        if speed > self._max_velocity or (speed > 0 and braking > room):
            return False
        self.velocity = velocity
        self.acceleration = acceleration
        return True

    def _approach(
        self, velocity: float, position: float, lower: float, upper: float, step: _Step
    ) -> None:
        """Go toward this velocity, but no faster than allows a stop within `lower` to `upper`."""
        lag_s = self._swing_s + step.velocity_s
        upward = closing_rate(max(upper - position, 0.0), self._max_acceleration, lag_s)
        downward = closing_rate(max(position - lower, 0.0), self._max_acceleration, lag_s)
        velocity = within(
            velocity, -min(downward, self._max_velocity), min(upward, self._max_velocity)
        )
        wanted = closing_rate(velocity - self.velocity, self._max_jerk, step.acceleration_s)
        change = self._max_jerk * step.jerk_s
        wanted = within(wanted, self.acceleration - change, self.acceleration + change)
        self.acceleration = within(wanted, -self._max_acceleration, self._max_acceleration)
        self.velocity += self.acceleration * step.acceleration_s


class MotionLimiter:
    """Keeps a run of commands within the limits on position, velocity, acceleration and jerk.

    Arrays are (n,). Each `elapsed_s` is the time since the command before.

    Args:
        limits: The joints' limits.
        period_s: The usual time between two commands.

    Attributes:
        started: Whether there is a command to go on from. Clear it to let the next be anything.
    """

    def __init__(self, limits: JointLimits, period_s: float) -> None:
        self.started = False
        self._limits = limits
        self._period_s = period_s
        self._joints = [_Joint(limits, index) for index in range(len(limits.lower))]
        self._steps_s = (period_s, period_s)
        self._unspent_s = 0.0

    def start(self, position: Array, velocity: Array, acceleration: Array) -> None:
        """Go on from a command with these differences."""
        for joint, *state in zip(self._joints, position, velocity, acceleration, strict=True):
            joint.start(*map(float, state))
        self._steps_s = (self._period_s, self._period_s)
        self._unspent_s = 0.0
        self.started = True

    def aim_at(self, target: Array) -> None:
        """Note what was wanted in place of the command that `start` was given."""
        for joint, value in zip(self._joints, self._unwrapped(target).tolist(), strict=True):
            joint.target = value

    def halt(self) -> None:
        """Note that no command was sent for a while, so that the last position has stood still."""
        for joint in self._joints:
            joint.start(joint.position, 0.0, 0.0)

    def position(self, target: Array, elapsed_s: float) -> Array:
        """Return the next position command. A continuous joint takes the short way round."""
        step = self._step(elapsed_s)
        if step is None:
            return self._coasting()
        pairs = zip(self._joints, self._unwrapped(target).tolist(), strict=True)
        return np.array([joint.follow_position(value, step) for joint, value in pairs])

    def braking_position(self, elapsed_s: float) -> Array:
        """Return the next position command of the quickest stop."""
        step = self._step(elapsed_s)
        if step is None:
            return self._coasting()
        return np.array([joint.brake(step) for joint in self._joints])

    def velocity(self, target: Array, position: Array, elapsed_s: float) -> Array:
        """Return the next velocity command, for an arm that is at `position`."""
        step = self._step(elapsed_s)
        if step is None:
            return np.array([joint.velocity for joint in self._joints])
        rows = zip(self._joints, target.tolist(), position.tolist(), strict=True)
        return np.array([joint.follow_velocity(value, at, step) for joint, value, at in rows])

    def _step(self, elapsed_s: float) -> _Step | None:
        """Return None while too little time has passed to take differences over, as in jitter."""
        self._unspent_s += elapsed_s
        if self._unspent_s < self._period_s / 4:
            return None
        step_s = self._unspent_s
        last_s, before_last_s = self._steps_s
        self._steps_s = (step_s, last_s)
        self._unspent_s = 0.0
        return _Step(step_s, (step_s + last_s) / 2, (step_s + last_s + before_last_s) / 3)

    def _unwrapped(self, target: Array) -> Array:
        if not self._limits.any_continuous:
            return target
        turns = np.round((self._coasting() - target) / (2 * np.pi))
        return target + 2 * np.pi * turns * self._limits.continuous

    def _coasting(self) -> Array:
        waited_s = self._unspent_s
        return np.array([joint.position + joint.velocity * waited_s for joint in self._joints])
