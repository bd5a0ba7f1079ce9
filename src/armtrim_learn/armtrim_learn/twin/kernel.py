"""One control period of every twin. Each motor sticks and slips, and drives its link through play.

Friction and the gears' contact are impulses, found by projected Gauss-Seidel over the joints.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from armtrim.arrays import Array
from armtrim_learn.twin.plant import Joints

_SWEEPS = 4  # each starts from the impulses of the step before


class State(NamedTuple):
    """Each (arms, n)."""

    angle: Array  # of the link
    speed: Array
    motor_angle: Array
    motor_speed: Array
    drive: Array  # the motor's torque, after its lag
    integral: Array  # the servo's
    load: Array  # the torque through the gears


@numba.njit(cache=True, error_model="numpy", fastmath={"contract", "arcp", "reassoc"})
def advance(
    s: State,
    p: Joints,
    mobility: Array,
    bias: Array,
    added: Array,
    outside: Array,
    commands: Array,
    newest: int,
    period_s: float,
    steps: int,
) -> None:
    """`mobility` is the links' inverse mass matrix, and `bias` their other torque. The robot puts
    `added` on a command, and `outside` loads the motor. `commands` is a ring, (slots, arms, n)."""
    arms, n = bias.shape
    h = period_s / steps
    free, grip, response = np.empty(n), np.empty(n), np.empty(n)
    for k in range(arms):
        for i in range(n):
            response[i] = 1 - math.exp(-h / p.lag_s[k, i])
        for step in range(steps):
            for i in range(n):
                age = math.ceil((p.delay_s[k, i] - (step + 0.5) * h) / period_s)
                wanted = commands[(newest - age) % len(commands), k, i]
                w, damping = s.motor_speed[k, i], p.viscous[k, i]
                if p.servo_kp[k, i] > 0:
                    sensed = s.angle[k, i] if p.senses_link[k, i] else s.motor_angle[k, i]
                    wanted = p.servo_kp[k, i] * (wanted - sensed)
                    growth = h * p.servo_integral_per_s[k, i] * (wanted - p.servo_kd[k, i] * w)
                    s.integral[k, i] += growth
                    wanted += s.integral[k, i]
                    damping += p.gain[k, i] * p.servo_kd[k, i]
                wanted = min(max(wanted + added[k, i], -p.limit[k, i]), p.limit[k, i])
                change = response[i] * (wanted - s.drive[k, i])
                torque = p.gain[k, i] * (s.drive[k, i] + change / 2) - p.offset[k, i]
                s.drive[k, i] += change
                phase = p.ripple_per_rad[k, i] * s.motor_angle[k, i]
                torque -= p.ripple_sin[k, i] * math.sin(phase) + outside[k, i]
                torque -= p.ripple_cos[k, i] * math.cos(phase)
                dry = p.coulomb[k, i] + p.load_friction[k, i] * abs(s.load[k, i])
                slow = abs(w) / p.stribeck_rad_s[k, i]
                if slow < 4:
                    dry += p.stribeck[k, i] * math.exp(-slow * slow)
                if p.smoothing_rad_s[k, i] > 0:  # then it is a damper, which cannot overshoot
                    pace = abs(w) + 1e-9
                    damping += max(dry, 0.0) * math.tanh(pace / p.smoothing_rad_s[k, i]) / pace
                    dry = 0.0
                s.motor_speed[k, i] = p.rotor[k, i] * w + h * torque  # as momentum, until solved
                free[i], grip[i] = 1 / (p.rotor[k, i] + h * damping), h * max(dry, 0.0)
                for j in range(n):
                    s.speed[k, i] += h * mobility[k, i, j] * (s.load[k, j] - bias[k, j])
            for sweep in range(_SWEEPS):
                for i in range(n):
                    own, before, felt = mobility[k, i, i], h * s.load[k, i], p.feels_load[k, i]
                    alone, momentum = s.speed[k, i] - own * before, s.motor_speed[k, i]
                    gap, half = s.angle[k, i] - s.motor_angle[k, i], p.backlash[k, i] / 2
                    low, high, rub = (-half - gap) / h, (half - gap) / h, h * p.bearing[k, i]
                    impulse, turn = _contact(alone, own, low, high, rub), 0.0
                    left = momentum - felt * impulse
                    if abs(left) > grip[i]:  # the motor slips
                        turn = free[i] * (momentum - math.copysign(grip[i], left))
                        impulse = _contact(alone - turn, own + felt * free[i], low, high, rub)
                        turn -= free[i] * felt * impulse
                    for j in range(n):
                        s.speed[k, j] += mobility[k, i, j] * (impulse - before)
                    s.load[k, i] = impulse / h
                    if sweep == _SWEEPS - 1:
                        s.motor_speed[k, i] = turn
            for i in range(n):
                s.angle[k, i] += h * s.speed[k, i]
                s.motor_angle[k, i] += h * s.motor_speed[k, i]


@numba.njit(inline="always", error_model="numpy")
def _contact(slip: float, mobility: float, low: float, high: float, rub: float) -> float:
    """The impulse that rubs against `slip`, and keeps it between `low` and `high`."""
    slip_after = slip - min(max(slip, -rub * mobility), rub * mobility)
    return (min(max(slip_after, low), high) - slip) / mobility
