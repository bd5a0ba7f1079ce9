"""Where the fit starts: from the rig's size, or from least squares where effort was measured."""

import numpy as np
from scipy.optimize import lsq_linear

from armtrim.arrays import Array
from armtrim.model.bench_actuator import FIRMWARE, BenchActuator
from armtrim.signals import differentiate, low_pass
from armtrim_learn.actuator.logs import BenchLog

_NO_LOAD_RAD_S = 8.0
_STALL_OVER_WEIGHT = 3.0
_SATURATES_AT_RAD = 0.3
_SMOOTHING_ROWS = 2.0


def guess_from_rig(logs: list[BenchLog]) -> BenchActuator:
    """Return a servo that lifts the rig with ease, and turns as fast as most do.

    It uses no measurement.
    """
    rigs = [log.rig for log in logs]
    firmware = FIRMWARE.get(rigs[0].motor, {})
    kp = float(np.median([rig.kp or firmware.get("firmware_kp", 1.0) for rig in rigs]))
    supply_v = float(np.median([rig.vin or firmware.get("supply_v", 12.0) for rig in rigs]))
    weight_nm = max(rig.weight_nm for rig in rigs)
    stall_nm = _STALL_OVER_WEIGHT * weight_nm if weight_nm > 0 else 1.0
    torque_constant = supply_v / _NO_LOAD_RAD_S
    controller = {"gain": 1 / (kp * _SATURATES_AT_RAD), **firmware}
    controller.update(supply_v=supply_v, firmware_kp=kp)
    return BenchActuator(
        **controller,
        name=rigs[0].motor,
        torque_constant=torque_constant,
        resistance_ohm=torque_constant * supply_v / stall_nm,
        rotor_inertia_kgm2=0.002 * stall_nm,
        coulomb_nm=0.02 * stall_nm,
        viscous_nms=0.003 * stall_nm,
        delay_s=0.005,
    )


def from_effort(logs: list[BenchLog]) -> BenchActuator:
    """Return a current-driven actuator, from two linear fits to the measured effort.

    effort = inertia a + viscous v + coulomb sign(v) + offset + the rig's load
    effort = gain kp (target - q) - damping sqrt(kp) v
    """
    typical_kp = float(np.median([log.rig.kp or 1.0 for log in logs]))
    mechanics_rows = []
    control_rows = []
    for log in logs:
        assert log.effort is not None
        time = np.arange(log.time[0], log.time[-1], log.step_s)
        q = np.interp(time, log.time, log.position)
        target = np.interp(time, log.time, log.target)
        effort = np.interp(time, log.time, log.effort)
        v = np.gradient(q, log.step_s)
        a = np.gradient(v, log.step_s)
        direction = np.sign(differentiate(time, q, _SMOOTHING_ROWS * log.step_s, v).velocity)
        net_effort = effort - log.rig.weight_nm * np.sin(q) - log.rig.inertia * a
        kp = log.rig.kp or typical_kp
        mechanics_rows.append(_smoothed([a, v, direction, np.ones_like(v), net_effort], log.step_s))
        control_rows.append(_smoothed([kp * (target - q), -np.sqrt(kp) * v, effort], log.step_s))
    inertia, viscous, coulomb, offset = _solve(mechanics_rows, [1e-9, 0, 0, -np.inf])
    gain, damping = _solve(control_rows, [1e-9, 0])
    return BenchActuator(
        drive="current",
        firmware_kp=typical_kp,
        gain=gain,
        damping=damping,
        torque_constant=1.0,
        rotor_inertia_kgm2=inertia,
        viscous_nms=viscous,
        coulomb_nm=coulomb,
        offset_nm=offset,
    )


def _smoothed(columns: list[Array], step_s: float) -> Array:
    """Return the columns through one filter, without the ends at which it has not settled."""
    edge = round(5 * _SMOOTHING_ROWS)
    return low_pass(np.column_stack(columns), step_s, _SMOOTHING_ROWS * step_s)[edge:-edge]


def _solve(parts: list[Array], lower_bounds: list[float]) -> list[float]:
    """Fit the last column by the others."""
    rows = np.concatenate(parts)
    return lsq_linear(rows[:, :-1], rows[:, -1], (lower_bounds, np.inf), method="bvls").x.tolist()
