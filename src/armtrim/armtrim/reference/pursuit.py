"""Makes a reference that pursues a moving target, within the limits of each joint.

Near the target, each step takes the jerk of the quintic that would meet the target 0.25 s later.
That passes a smooth target without lag, and spreads each new prediction over that time. Far from
the target, it closes the gap at the speed limit and brakes in time. The jerk is constant in each
step, so the quintics through the steps' ends are exactly the motion that was integrated.
"""

import math
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim.limits import JointLimits, closing_rate, within
from armtrim.signals import Motion

STEP_S = 1 / 128  # a power of two, which a float adds to a Unix time without rounding
PREVIEW_STEPS = 32
_PREVIEW_S = PREVIEW_STEPS * STEP_S
# The quintic's jerk is that of three nested loops with these time constants.
_POSITION_LAG_S = _PREVIEW_S * 36 / 60
_VELOCITY_LAG_S = _PREVIEW_S * 9 / 36
_ACCELERATION_LAG_S = _PREVIEW_S / 9
_LIMIT_LAG_S = 0.016  # with which a limit on the velocity is met
_BRAKING_FRACTION = 0.7  # of a limit, which leaves the rest for corrections
_ARRIVED_RAD = 2e-7  # a joint that is this near to a resting target steps onto it


class _State(NamedTuple):
    """One joint's motion at one moment. Floats are quicker here than NumPy's arrays."""

    position: float
    velocity: float
    acceleration: float

    def rests_at(self, position: float) -> bool:
        """Return whether one step can end at rest there, with no jerk to speak of."""
        travel = STEP_S * (abs(self.velocity) + STEP_S * abs(self.acceleration))
        return abs(position - self.position) + travel < _ARRIVED_RAD


def jerk_to_meet(now: Motion, later: Motion) -> Array:
    """Return the first jerk of the quintics from each row of `now` to that of `later`, (T, n)."""
    span_s = _PREVIEW_S
    coasting = span_s * (now.velocity + span_s * now.acceleration / 2)
    position = later.position - now.position - coasting
    velocity = later.velocity - now.velocity - span_s * now.acceleration
    acceleration = later.acceleration - now.acceleration
    return 60 * position / span_s**3 - 24 * velocity / span_s**2 + 3 * acceleration / span_s


class _Joint:
    """The steps of one joint."""

    def __init__(self, limits: JointLimits, index: int, takes_torque: bool) -> None:
        self._lower = float(limits.lower[index])
        self._upper = float(limits.upper[index])
        self._acceleration = float(limits.acceleration[index])
        self._deceleration = float(limits.deceleration[index])
        self._jerk = float(limits.jerk[index])
        self._hardest = 2 * self._deceleration if takes_torque else self._acceleration
        # A low jerk limit makes it take longer to go from speeding up to braking.
        self._lag_s = max(_POSITION_LAG_S, 2 * self._deceleration / self._jerk)
        self._limit_lag_s = max(4 * _LIMIT_LAG_S, 2 * self._acceleration / self._jerk)

    def pursue(self, now: _State, target: _State, jerk: float, speed: float) -> _State:
        """Return the state one step on, toward a target that goes on with this `jerk`."""
        if jerk == 0 and target.velocity == 0 and now.rests_at(target.position):
            return _State(target.position, 0.0, 0.0)
        gap = target.position - now.position
        # A jump is approached as gently as a stop, but a moving target must not get away.
        most = self._deceleration + abs(target.velocity) / _VELOCITY_LAG_S
        closing = closing_rate(gap, _BRAKING_FRACTION * most, self._lag_s)
        speed_gap = target.velocity + closing - now.velocity
        correction = closing_rate(speed_gap, _BRAKING_FRACTION * self._jerk, _VELOCITY_LAG_S)
        correction = within(correction, -most, most)
        shortfall = target.acceleration + correction - now.acceleration
        wanted = now.acceleration + STEP_S * (jerk + shortfall / _ACCELERATION_LAG_S)
        wanted = within(wanted, -self._hardest, self._hardest)
        slowest = min(self._toward(-speed, now), self._deceleration)
        fastest = max(self._toward(speed, now), -self._deceleration)
        return self._step(now, within(wanted, slowest, fastest))

    def brake(self, now: _State) -> _State:
        """Return the state one step on, in a stop."""
        if now.rests_at(now.position):
            return _State(now.position, 0.0, 0.0)
        braking = self._toward(0.0, now)
        return self._step(now, within(braking, -self._deceleration, self._deceleration))

    def _toward(self, velocity: float, now: _State) -> float:
        """Return the acceleration that reaches `velocity` without passing it."""
        if math.isinf(velocity):
            return velocity
        gap = velocity - now.velocity - now.acceleration * STEP_S / 2
        return closing_rate(gap, _BRAKING_FRACTION * self._jerk, _LIMIT_LAG_S)

    def _speed_for(self, room: float) -> float:
        """Return the highest speed toward a position limit that is this far away."""
        if math.isinf(room):
            return room
        return closing_rate(max(room, 0.0), self._acceleration / 2, self._limit_lag_s)

    def _step(self, now: _State, wanted: float) -> _State:
        """Go toward the `wanted` acceleration, as far as the limits allow."""
        lowest = self._toward(-self._speed_for(now.position - self._lower), now)
        highest = self._toward(self._speed_for(self._upper - now.position), now)
        wanted = within(within(wanted, lowest, highest), -self._acceleration, self._acceleration)
        most = self._jerk * STEP_S
        change = within(wanted - now.acceleration, -most, most)
        mean_velocity = now.velocity + STEP_S * (now.acceleration / 2 + change / 6)
        return _State(
            now.position + STEP_S * mean_velocity,
            now.velocity + STEP_S * (now.acceleration + change / 2),
            now.acceleration + change,
        )


class Pursuit:
    """Integrates the reference in steps of STEP_S. Each motion starts at the last row of `start`.

    A resting target is approached, and a stop is made, at the deceleration limit. A moving target
    may take the whole acceleration limit. On an arm that takes torque it gets twice the
    deceleration at most, because nobody has checked that the motors can give more.
    """

    def __init__(self, limits: JointLimits, takes_torque: bool) -> None:
        self._joints = [_Joint(limits, index, takes_torque) for index in range(len(limits.lower))]

    def toward(self, start: Motion, target: Motion, jerk: Array, speed: Array) -> Motion:
        """Return the start, and one step for each of the target's rows.

        Args:
            start: The reference so far.
            target: What to pursue, at steps of STEP_S from the start's time.
            jerk: The target's `jerk_to_meet` itself PREVIEW_STEPS later, (T, n).
            speed: The highest speed of each joint, (n,).
        """
        columns = []
        for index, joint in enumerate(self._joints):
            targets = _states(target, index)
            states = _states(start.part(slice(-1, None)), index)
            top_speed = float(speed[index])
            for present, its_jerk in zip(targets, jerk[:, index].tolist(), strict=True):
                states.append(joint.pursue(states[-1], present, its_jerk, top_speed))
            columns.append(states)
        return _motion(float(start.time[-1]), columns)

    def to_rest(self, start: Motion) -> Motion:
        """Return a stop of at least one step."""
        columns = []
        for index, joint in enumerate(self._joints):
            states = _states(start.part(slice(-1, None)), index)
            states.append(joint.brake(states[-1]))
            while states[-1].velocity != 0 or states[-1].acceleration != 0:
                states.append(joint.brake(states[-1]))
            columns.append(states)
        count = max(len(states) for states in columns)
        padded = [states + [states[-1]] * (count - len(states)) for states in columns]
        return _motion(float(start.time[-1]), padded)


def _states(motion: Motion, joint: int) -> list[_State]:
    signals = (motion.position, motion.velocity, motion.acceleration)
    return list(map(_State, *(signal[:, joint].tolist() for signal in signals)))


def _motion(start_s: float, columns: list[list[_State]]) -> Motion:
    position, velocity, acceleration = np.array(columns).transpose(2, 1, 0)
    return Motion(start_s + STEP_S * np.arange(len(position)), position, velocity, acceleration)
