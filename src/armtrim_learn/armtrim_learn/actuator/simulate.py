"""Replays a bench log's targets through an actuator, open loop."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from armtrim.arrays import Array
from armtrim.model.bench_actuator import BenchActuator
from armtrim_learn.actuator.logs import BenchLog, Rig

MAX_STEP_S = 0.002
_RAMPED_BELOW_S = 0.02  # In slower logs, a target holds until the next row.


class _Constants(NamedTuple):
    """The actuator on its rig, as the kernel takes it. Other fields are `BenchActuator`'s."""

    stiffness: float  # the motor's torque for each radian of error
    damping: float  # its torque against each rad/s
    stall_nm: float
    back_emf_nms: float
    by_voltage: float  # 1 if the controller sets a voltage, and 0 if it sets a current
    torque_limit_nm: float
    speed_limit_rad_s: float
    bandwidth_hz: float
    at_output: float  # 1 if the encoder reads the output, and 0 if it reads the motor
    load_inertia: float
    weight_nm: float
    dead_band_rad: float
    delay_s: float
    rotor_inertia_kgm2: float
    backlash_rad: float
    coulomb_nm: float
    viscous_nms: float
    load_motor: float
    load_external: float
    stribeck_nm: float
    stribeck_motor: float
    stribeck_external: float
    quadratic_motor: float
    quadratic_external: float
    stribeck_rad_s: float
    stribeck_exponent: float
    offset_nm: float
    zero_rad: float


def simulate(actuator: BenchActuator, log: BenchLog, restart_s: float = math.inf) -> Array:
    """Return the encoder's reading at each row, starting from rest at the log's first position.

    With `restart_s`, the replay is put back on the measured motion that often.
    """
    constants = _constants(actuator, log.rig)
    ramped = log.step_s < _RAMPED_BELOW_S
    return _replay(constants, log.time, log.target, log.powered, log.position, restart_s, ramped)


def _constants(actuator: BenchActuator, rig: Rig) -> _Constants:
    kp = rig.kp or actuator.firmware_kp
    supply_v = rig.vin or actuator.supply_v
    kt = actuator.torque_constant
    if actuator.resistance_ohm:
        nm_per_volt = kt / actuator.resistance_ohm
        back_emf_nms = kt * nm_per_volt
    else:  # The supply never limits the current.
        nm_per_volt = math.inf
        back_emf_nms = 0.0
    if actuator.drive == "voltage":
        stiffness = actuator.gain * kp * (supply_v * nm_per_volt)
        damping = back_emf_nms
    else:
        stiffness = actuator.gain * kp * kt
        damping = kt * actuator.damping * math.sqrt(kp)
    derived = {
        "stiffness": stiffness,
        "damping": damping,
        "stall_nm": actuator.max_duty * supply_v * nm_per_volt,
        "back_emf_nms": back_emf_nms,
        "by_voltage": actuator.drive == "voltage",
        "torque_limit_nm": actuator.torque_limit_nm or math.inf,
        "speed_limit_rad_s": actuator.speed_limit_rad_s or math.inf,
        "bandwidth_hz": actuator.bandwidth_hz or math.inf,
        "at_output": actuator.encoder == "output",
        "load_inertia": rig.inertia,
        "weight_nm": rig.weight_nm,
    }
    values = dict(actuator) | derived
    # All are floats, so that numba compiles the kernel only once.
    return _Constants(**{name: float(values[name]) for name in _Constants._fields})


@njit(cache=True)
def _dry_friction(c: _Constants, motor: float, external: float, speed: float) -> float:
    """Return the most torque that dry friction can give, under the motor's and the load's."""
    friction = c.coulomb_nm + abs(c.load_external * external - c.load_motor * motor)
    peak = c.stribeck_nm + abs(c.stribeck_external * external - c.stribeck_motor * motor)
    if motor * external < 0:
        motor_drives = abs(motor) > abs(external)
        peak += c.quadratic_external * external**2 if motor_drives else c.quadratic_motor * motor**2
    if peak > 0:
        friction += peak * math.exp(-(abs(speed / c.stribeck_rad_s) ** c.stribeck_exponent))
    return friction


@njit(cache=True)
def _next_speed(momentum: float, inertia: float, friction_impulse: float) -> float:
    """Return the speed after friction has stopped the shaft, or else taken its whole impulse."""
    return math.copysign(max(abs(momentum) - friction_impulse, 0.0), momentum) / inertia


@njit(cache=True, inline="always")
def _motor_torque(c: _Constants, error: float, speed: float) -> float:
    """Return the torque of the servo's controller, within what the supply and the limit allow."""
    demand = c.stiffness * math.copysign(max(abs(error) - c.dead_band_rad, 0.0), error)
    if c.by_voltage:
        torque = min(max(demand, -c.stall_nm), c.stall_nm) - c.damping * speed
    else:
        emf = c.back_emf_nms * speed
        torque = min(max(demand - c.damping * speed, -c.stall_nm - emf), c.stall_nm - emf)
    return min(max(torque, -c.torque_limit_nm), c.torque_limit_nm)


@njit(cache=True, inline="always")
def _next_speeds(
    c: _Constants,
    motor: float,
    powered: float,
    rotor: float,
    link: float,
    speed: float,
    link_speed: float,
    dt: float,
) -> tuple[float, float]:
    """Return the rotor's and the link's speed after a step, with backlash between the two."""
    external = -c.weight_nm * math.sin(link + c.zero_rad)
    # Damping is half implicit, and more where it is stiff, so that it never rings.
    drag = dt * (c.viscous_nms + powered * c.damping)
    inertia = c.rotor_inertia_kgm2 + max(drag / 2, drag - c.rotor_inertia_kgm2 - c.load_inertia)
    momentum = inertia * speed + dt * (motor - c.offset_nm - c.viscous_nms * speed)
    gap = rotor - link
    flank = c.backlash_rad / 2
    if flank > 0:
        free_speed = _next_speed(momentum, inertia, dt * _dry_friction(c, motor, 0, speed))
        free_link_speed = link_speed + dt * external / c.load_inertia if c.load_inertia else 0.0
        next_gap = gap + dt * (free_speed - free_link_speed)
        if abs(next_gap) <= flank:
            return free_speed, free_link_speed
        flank = math.copysign(flank, next_gap)
    # The teeth meet within this step, and do not bounce.
    closing_speed = (flank - gap) / dt
    momentum += c.load_inertia * (link_speed + closing_speed) + dt * external
    friction_impulse = dt * _dry_friction(c, motor, external, speed)
    joined_speed = _next_speed(momentum, inertia + c.load_inertia, friction_impulse)
    return joined_speed, joined_speed - closing_speed


@njit(cache=True)
def _replay(
    c: _Constants,
    time: Array,
    target: Array,
    powered: Array,
    measured: Array,
    restart_s: float,
    ramped: bool,
) -> Array:
    """Integrate through the log. With `ramped`, the target is interpolated between its rows."""
    reading = np.full(len(time), measured[0])
    rotor = link = measured[0]
    speed = link_speed = 0.0
    rate_limited = filtered = measured[0]  # the target, as the firmware shapes it
    restarted_s = time[0]
    sent = 0  # the last row whose target has reached the servo
    for row in range(1, len(time)):
        interval_s = time[row] - time[row - 1]
        if interval_s > 0:
            steps = max(math.ceil(interval_s / MAX_STEP_S - 1e-6), 1)
            dt = interval_s / steps
            filter_gain = -math.expm1(-math.tau * c.bandwidth_hz * dt)
            max_change = c.speed_limit_rad_s * dt
            for step in range(steps):
                sent_s = time[row - 1] + step * dt - c.delay_s
                while sent < len(time) - 2 and time[sent + 1] <= sent_s:
                    sent += 1
                # Even a held target changes over one step, so that the fit can feel the delay.
                ramp_s = max(time[sent + 1] - time[sent], 1e-9) if ramped else dt
                fraction = min(max(1 - (time[sent + 1] - sent_s) / ramp_s, 0.0), 1.0)
                received = target[sent] + fraction * (target[sent + 1] - target[sent])
                rate_limited += min(max(received - rate_limited, -max_change), max_change)
                filtered += filter_gain * (rate_limited - filtered)

                error = filtered - (link if c.at_output else rotor)
                motor = powered[sent] * _motor_torque(c, error, speed)
                speed, link_speed = _next_speeds(
                    c, motor, powered[sent], rotor, link, speed, link_speed, dt
                )
                rotor += dt * speed
                link += dt * link_speed
        reading[row] = link if c.at_output else rotor
        if time[row] - restarted_s > restart_s and row + 1 < len(time):
            restarted_s = time[row]
            rotor = link = measured[row]
            travel = measured[row + 1] - measured[row - 1]
            speed = link_speed = travel / max(time[row + 1] - time[row - 1], 1e-6)
    return reading
