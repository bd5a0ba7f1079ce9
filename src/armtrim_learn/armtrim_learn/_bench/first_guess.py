"""Where the fit starts: from the rig's size, or by least squares where effort was measured."""

import numpy as np
from scipy.optimize import lsq_linear

from armtrim._model.bench_actuator import FIRMWARE, BenchActuator
from armtrim._motion import differentiate, low_pass
from armtrim_learn._bench.logs import BenchLog

_NO_LOAD_RAD_S = 8.0
_STALL_OVER_WEIGHT = 3.0
_SATURATES_AT_RAD = 0.3
_SMOOTHING_ROWS = 2.0


def guessed(logs: list[BenchLog]) -> BenchActuator:
    """A servo that lifts the rig with ease and turns as fast as most do. It uses no measurement."""
    rigs = [log.rig for log in logs]
    firmware = FIRMWARE.get(rigs[0].motor, {})
    kp = float(np.median([rig.kp or firmware.get("firmware_kp", 1.0) for rig in rigs]))
    supply_v = float(np.median([rig.vin or firmware.get("supply_v", 12.0) for rig in rigs]))
    stall_nm = _STALL_OVER_WEIGHT * max(rig.weight_nm for rig in rigs) or 1.0
    kt = supply_v / _NO_LOAD_RAD_S
    values = {"gain": 1 / (kp * _SATURATES_AT_RAD), **firmware}
    return BenchActuator(
        **{**values, "supply_v": supply_v, "firmware_kp": kp},
        name=rigs[0].motor,
        torque_constant=kt,
        resistance_ohm=kt * supply_v / stall_nm,
        rotor_inertia_kgm2=0.002 * stall_nm,
        coulomb_nm=0.02 * stall_nm,
        viscous_nms=0.003 * stall_nm,
        delay_s=0.005,
    )


def from_effort(logs: list[BenchLog]) -> BenchActuator:
    """effort = inertia a + viscous v + coulomb sign(v) + offset + load = gain kp e - damping v"""
    mechanics, control = list[np.ndarray](), list[np.ndarray]()
    kp = float(np.median([log.rig.kp or 1.0 for log in logs]))
    for log in logs:
        assert log.effort is not None
        time = np.arange(log.time[0], log.time[-1], log.step_s)
        q, target, effort = (
            np.interp(time, log.time, x) for x in (log.position, log.target, log.effort)
        )
        sigma_s, edge = _SMOOTHING_ROWS * log.step_s, round(5 * _SMOOTHING_ROWS)
        v = np.gradient(q, log.step_s)
        direction = np.sign(differentiate(time, q, sigma_s, v).velocity)
        a, own_kp = np.gradient(v, log.step_s), log.rig.kp or kp
        net = effort - log.rig.weight_nm * np.sin(q) - log.rig.inertia * a
        for rows, columns in (
            (mechanics, (a, v, direction, np.ones_like(v), net)),
            (control, (own_kp * (target - q), -np.sqrt(own_kp) * v, effort)),
        ):
            rows.append(low_pass(np.column_stack(columns), log.step_s, sigma_s)[edge:-edge])
    inertia, viscous, coulomb, offset = _solve(mechanics, [1e-9, 0, 0, -np.inf])
    gain, damping = _solve(control, [1e-9, 0])
    return BenchActuator(
        drive="current",
        firmware_kp=kp,
        gain=gain,
        damping=damping,
        torque_constant=1.0,
        rotor_inertia_kgm2=inertia,
        viscous_nms=viscous,
        coulomb_nm=coulomb,
        offset_nm=offset,
    )


def _solve(parts: list[np.ndarray], lowest: list[float]) -> list[float]:
    rows = np.concatenate(parts)
    return lsq_linear(rows[:, :-1], rows[:, -1], (lowest, np.inf), method="bvls").x.tolist()
