"""Replays a bench log's targets through an actuator, open loop."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from armtrim.arrays import Array
from armtrim.model.bench_actuator import BenchActuator
from armtrim_learn.actuator.logs import BenchLog

MAX_STEP_S = 0.002
_RAMPED_BELOW_S = 0.02  # in slower logs, a target holds until the next row


class _Constants(NamedTuple):
    """The actuator on its rig, as the kernel takes it."""

    stiffness: float
    damping: float
    stall_nm: float
    back_emf_nms: float
    by_voltage: float
    torque_limit_nm: float
    speed_limit_rad_s: float
    bandwidth_hz: float
    at_output: float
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


_COPIED = _Constants._fields[_Constants._fields.index("dead_band_rad") :]


def simulate(actuator: BenchActuator, log: BenchLog, restart_s: float = math.inf) -> Array:
    """The encoder's reading at each row, from rest at the log's first position.

    With `restart_s`, the replay is put back on the measured motion that often.
    """
    a, rig = actuator, log.rig
    kp, supply_v, kt = rig.kp or a.firmware_kp, rig.vin or a.supply_v, a.torque_constant
    per_volt = kt / a.resistance_ohm if a.resistance_ohm else math.inf
    by_voltage = a.drive == "voltage"
    back_emf = kt * per_volt if a.resistance_ohm else 0.0
    constants = _Constants(
        a.gain * kp * (supply_v * per_volt if by_voltage else kt),
        back_emf if by_voltage else kt * a.damping * math.sqrt(kp),
        a.max_duty * supply_v * per_volt,
        back_emf,
        float(by_voltage),
        a.torque_limit_nm or math.inf,
        a.speed_limit_rad_s or math.inf,
        a.bandwidth_hz or math.inf,
        float(a.encoder == "output"),
        rig.inertia,
        rig.weight_nm,
        *(float(getattr(a, name)) for name in _COPIED),
    )
    ramped = log.step_s < _RAMPED_BELOW_S
    return _replay(constants, log.time, log.target, log.powered, log.position, restart_s, ramped)


@njit(cache=True)
def _dry_friction(c: _Constants, motor: float, external: float, speed: float) -> float:
    most = c.coulomb_nm + abs(c.load_external * external - c.load_motor * motor)
    peak = c.stribeck_nm + abs(c.stribeck_external * external - c.stribeck_motor * motor)
    if motor * external < 0:
        driving = abs(motor) > abs(external)
        peak += c.quadratic_external * external**2 if driving else c.quadratic_motor * motor**2
    if peak > 0:
        most += peak * math.exp(-(abs(speed / c.stribeck_rad_s) ** c.stribeck_exponent))
    return most


@njit(cache=True)
def _next_speed(momentum: float, inertia: float, dry: float) -> float:
    """Friction stops the shaft if it can, and otherwise takes its whole impulse."""
    return math.copysign(max(abs(momentum) - dry, 0.0), momentum) / inertia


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
    reading = np.full(len(time), measured[0])
    rotor = link = limited = goal = measured[0]
    started = time[0]
    speed = link_speed = 0.0
    sent = 0
    for row in range(1, len(time)):
        steps = max(math.ceil((time[row] - time[row - 1]) / MAX_STEP_S - 1e-6), 1)
        dt = (time[row] - time[row - 1]) / steps
        follow = -math.expm1(-math.tau * c.bandwidth_hz * dt) if dt > 0 else 0.0
        for step in range(steps if dt > 0 else 0):
            then = time[row - 1] + step * dt - c.delay_s
            while sent < len(time) - 2 and time[sent + 1] <= then:
                sent += 1
            # Even a held target changes over one step, so that the fit can feel the delay.
            span = max(time[sent + 1] - time[sent], 1e-9) if ramped else dt
            share = min(max(1 - (time[sent + 1] - then) / span, 0.0), 1.0)
            wanted = target[sent] + share * (target[sent + 1] - target[sent])
            reach = c.speed_limit_rad_s * dt
            limited += min(max(wanted - limited, -reach), reach)
            goal += follow * (limited - goal)
            error = goal - (link if c.at_output else rotor)
            push = c.stiffness * math.copysign(max(abs(error) - c.dead_band_rad, 0.0), error)
            if c.by_voltage:
                motor = min(max(push, -c.stall_nm), c.stall_nm) - c.damping * speed
            else:
                emf = c.back_emf_nms * speed
                motor = min(max(push - c.damping * speed, -c.stall_nm - emf), c.stall_nm - emf)
            motor = powered[sent] * min(max(motor, -c.torque_limit_nm), c.torque_limit_nm)
            external = -c.weight_nm * math.sin(link + c.zero_rad)
            # Damping is half implicit, and more where it is stiff, so that it never rings.
            drag = dt * (c.viscous_nms + powered[sent] * c.damping)
            extra = max(drag / 2, drag - c.rotor_inertia_kgm2 - c.load_inertia)
            inertia = c.rotor_inertia_kgm2 + extra
            momentum = inertia * speed + dt * (motor - c.offset_nm - c.viscous_nms * speed)
            gap, half = rotor - link, c.backlash_rad / 2
            apart = False
            if half > 0:
                speed_alone = _next_speed(momentum, inertia, dt * _dry_friction(c, motor, 0, speed))
                link_alone = link_speed + dt * external / c.load_inertia if c.load_inertia else 0.0
                opened = gap + dt * (speed_alone - link_alone)
                apart, half = abs(opened) <= half, math.copysign(half, opened)
            if apart:
                speed, link_speed = speed_alone, link_alone
            else:  # the teeth meet within this step, and do not bounce
                closing = (half - gap) / dt
                momentum += c.load_inertia * (link_speed + closing) + dt * external
                dry = dt * _dry_friction(c, motor, external, speed)
                speed = _next_speed(momentum, inertia + c.load_inertia, dry)
                link_speed = speed - closing
            rotor += dt * speed
            link += dt * link_speed
        reading[row] = link if c.at_output else rotor
        if time[row] - started > restart_s and row + 1 < len(time):
            started, rotor, link = time[row], measured[row], measured[row]
            travel = measured[row + 1] - measured[row - 1]
            speed = link_speed = travel / max(time[row + 1] - time[row - 1], 1e-6)
    return reading
