"""One control period of every twin, compiled by numba.

Each motor sticks and slips, and drives its link through backlash. Friction and the contact of the
gears are impulses, which projected Gauss-Seidel finds over the joints. `k` counts arms, and `i`
and `j` count joints.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from armtrim.arrays import Array
from armtrim_learn.twin.plant import Joints

_SWEEPS = 4  # So few suffice, since they start from the impulses of the step before.


class State(NamedTuple):
    """The state of every twin, in the motors' coordinates. Arrays are (arms, n)."""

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
    inverse_mass: Array,
    bias: Array,
    added: Array,
    disturbance: Array,
    commands: Array,
    newest: int,
    period_s: float,
    substeps: int,
) -> None:
    """Advance the state `s` in place by one period.

    Args:
        s: The state.
        p: The joints' parameters, each (arms, n).
        inverse_mass: Of the links, (arms, n, n).
        bias: The links' gravity and Coriolis torque, (arms, n).
        added: The torque that the robot itself adds to a command.
        disturbance: A further load on the motors.
        commands: A ring of past commands, (slots, arms, n).
        newest: The slot of this period's command.
        period_s: The control period.
        substeps: The number of integration steps in it.
    """
    arms, n = bias.shape
    h = period_s / substeps
    lag_factor = np.empty(n)
    inverse_rotor = np.empty(n)  # with the damping taken implicitly
    max_friction_impulse = np.empty(n)
    for k in range(arms):
        for i in range(n):
            lag_factor[i] = 1 - math.exp(-h / p.lag_s[k, i])
        for step in range(substeps):
            for i in range(n):
                # The command that arrives now, through the servo if there is one.
                age = math.ceil((p.delay_s[k, i] - (step + 0.5) * h) / period_s)
                demand = commands[(newest - age) % len(commands), k, i]
                w = s.motor_speed[k, i]
                damping = p.viscous[k, i]
                if p.servo_kp[k, i] > 0:
                    sensed = s.angle[k, i] if p.senses_link[k, i] else s.motor_angle[k, i]
                    demand = p.servo_kp[k, i] * (demand - sensed)
                    growth = h * p.servo_integral_per_s[k, i] * (demand - p.servo_kd[k, i] * w)
                    s.integral[k, i] += growth
                    demand += s.integral[k, i]
                    damping += p.gain[k, i] * p.servo_kd[k, i]
                demand = min(max(demand + added[k, i], -p.limit[k, i]), p.limit[k, i])

                # The motor's torque, after the drive's lag and the ripple.
                change = lag_factor[i] * (demand - s.drive[k, i])
                torque = p.gain[k, i] * (s.drive[k, i] + change / 2) - p.offset[k, i]
                s.drive[k, i] += change
                phase = p.ripple_per_rad[k, i] * s.motor_angle[k, i]
                torque -= p.ripple_sin[k, i] * math.sin(phase) + disturbance[k, i]
                torque -= p.ripple_cos[k, i] * math.cos(phase)

                # Dry friction. Where it is smoothed it becomes a damper, which cannot overshoot.
                dry = p.coulomb[k, i] + p.load_friction[k, i] * abs(s.load[k, i])
                relative_speed = abs(w) / p.stribeck_rad_s[k, i]
                if relative_speed < 4:
                    dry += p.stribeck[k, i] * math.exp(-relative_speed * relative_speed)
                if p.smoothing_rad_s[k, i] > 0:
                    speed = abs(w) + 1e-9
                    damping += max(dry, 0.0) * math.tanh(speed / p.smoothing_rad_s[k, i]) / speed
                    dry = 0.0

                # `motor_speed` holds the motor's momentum until the last sweep below.
                s.motor_speed[k, i] = p.rotor[k, i] * w + h * torque
                inverse_rotor[i] = 1 / (p.rotor[k, i] + h * damping)
                max_friction_impulse[i] = h * max(dry, 0.0)
                for j in range(n):
                    s.speed[k, i] += h * inverse_mass[k, i, j] * (s.load[k, j] - bias[k, j])

            for sweep in range(_SWEEPS):
                for i in range(n):
                    inverse_link = inverse_mass[k, i, i]
                    coupling = p.load_coupling[k, i]
                    momentum = s.motor_speed[k, i]
                    old_impulse = h * s.load[k, i]
                    free_speed = s.speed[k, i] - inverse_link * old_impulse
                    # The relative speeds at which the link just reaches either flank of the gear.
                    gap = s.angle[k, i] - s.motor_angle[k, i]
                    half_backlash = p.backlash[k, i] / 2
                    low = (-half_backlash - gap) / h
                    high = (half_backlash - gap) / h
                    bearing = h * p.bearing[k, i]

                    # Suppose that the motor sticks, and let it slip if friction cannot hold it.
                    motor_speed = 0.0
                    impulse = _gear_impulse(free_speed, inverse_link, low, high, bearing)
                    needed = momentum - coupling * impulse
                    if abs(needed) > max_friction_impulse[i]:
                        friction = math.copysign(max_friction_impulse[i], needed)
                        motor_speed = inverse_rotor[i] * (momentum - friction)
                        inverse_both = inverse_link + coupling * inverse_rotor[i]
                        slip = free_speed - motor_speed
                        impulse = _gear_impulse(slip, inverse_both, low, high, bearing)
                        motor_speed -= inverse_rotor[i] * coupling * impulse
                    for j in range(n):
                        s.speed[k, j] += inverse_mass[k, i, j] * (impulse - old_impulse)
                    s.load[k, i] = impulse / h
                    if sweep == _SWEEPS - 1:
                        s.motor_speed[k, i] = motor_speed

            for i in range(n):
                s.angle[k, i] += h * s.speed[k, i]
                s.motor_angle[k, i] += h * s.motor_speed[k, i]


@numba.njit(inline="always", error_model="numpy")
def _gear_impulse(
    slip: float, inverse_inertia: float, low: float, high: float, max_friction: float
) -> float:
    """Return the impulse that rubs against `slip`, and keeps it between `low` and `high`."""
    max_change = max_friction * inverse_inertia
    slip_after = slip - min(max(slip, -max_change), max_change)
    return (min(max(slip_after, low), high) - slip) / inverse_inertia
