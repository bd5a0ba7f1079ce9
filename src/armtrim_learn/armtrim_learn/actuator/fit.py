"""Fits an actuator so that its open-loop replay follows the logs.

It starts plain, and takes each further effect only if that helps on logs that it did not see.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d
from scipy.optimize import lsq_linear

from armtrim.arrays import Array
from armtrim.errors import error_at
from armtrim.model.bench_actuator import FIRMWARE, BenchActuator
from armtrim.signals import differentiate, low_pass
from armtrim_learn.actuator.logs import BenchLog
from armtrim_learn.actuator.simulate import simulate

# MERGED: Where the fit starts: from the rig's size, or by least squares where effort was measured.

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


# MERGED: The play of a servo that holds its target while something pushes it to and fro.

REST_S = 0.25
MIN_PUSHES = 2  # each way


@dataclass(frozen=True)
class Play:
    loaded_rad: float  # while pushed: the gears' flex and the servo's give are in it
    released_rad: float  # what stays once the push ends


def play_at_rest(logs: list[BenchLog]) -> Play | None:
    """None unless the logs show such pushes."""
    pushed: dict[float, list[float]] = {1: [], -1: []}
    released: dict[float, list[float]] = {1: [], -1: []}
    for log in logs:
        for errors in _resting_errors(log):
            moves = np.sign(np.diff(errors))
            # The first rest is where the servo arrived by itself.
            for index in range(1, len(errors) - 1):
                side, here, after = moves[index - 1], errors[index], errors[index + 1]
                if moves[index] != side and side * here > 0:
                    pushed[side].append(here)
                    released[side].append(after if side * after > 0 else here)
    if min(map(len, pushed.values())) < MIN_PUSHES:
        return None
    return Play(*(float(np.mean(found[1]) - np.mean(found[-1])) for found in (pushed, released)))


def _resting_errors(log: BenchLog) -> list[list[float]]:
    """For each time that the target is held: position less target at each of its rests."""
    width = max(round(REST_S / log.step_s), 3)
    noise = 8 * float(np.median(np.abs(np.diff(log.position))))
    spread = maximum_filter1d(log.position, width) - minimum_filter1d(log.position, width)
    resting = (spread <= noise) & (log.powered > 0)
    holds = []
    for rows in np.split(np.arange(len(resting)), np.flatnonzero(np.diff(log.target)) + 1):
        if len(rows) < 4 * width:
            continue
        still, errors = rows[resting[rows]], list[float]()
        for rest in np.split(still, np.flatnonzero(np.diff(still) > 1) + 1) if len(still) else ():
            error = float(np.median(log.position[rest] - log.target[rest]))
            if not errors or abs(error - errors[-1]) > noise:
                errors.append(error)
        holds.append(errors)
    return holds


MIN_ROWS = 50
MAX_TOTAL_S = 3600.0
MIN_GAIN = 0.02  # of the error, for each further effect
STUDIED_LOGS = 36
RESTART_S = 0.3
EVIDENCE_S = 0.3  # how long the replay's errors stay alike
MIN_RANGE, MAX_RANGE = 0.1, 0.7  # half-widths, as shares of the value
_PRIOR = 3.0  # the deviation of each parameter, in its typical sizes
_SOFTNESS = 0.3  # of the mean error
_SETTLED = 5e-4
_NUDGE = 0.01  # wide enough to step over the kinks that sticking leaves in the error


@dataclass(frozen=True, eq=False)
class BenchFit:
    actuator: BenchActuator
    effects: list[str]
    error_rad: float  # mean absolute, over all logs
    held_out_error_rad: float | None
    unseen: list[str]  # fitted parameters that the logs hardly constrain
    play: Play | None


def mean_error(actuator: BenchActuator, logs: list[BenchLog]) -> float:
    return float(np.mean([np.abs(_miss(actuator, log)).mean() for log in logs]))


def fit_actuator(
    logs: list[BenchLog], report: Callable[[float], None] = lambda _: None
) -> BenchFit:
    _require_motion(logs)
    shuffled = [logs[k] for k in np.random.default_rng(0).permutation(len(logs))]
    judges, studied = shuffled[: len(logs) // 4], shuffled[len(logs) // 4 :][:STUDIED_LOGS]
    play, loaded = play_at_rest(logs), any(log.rig.weight_nm for log in logs)
    if all(log.effort is not None for log in logs):
        best, names = from_effort(logs), ["gain", "damping"]
        starts, trials = [best], {"delay": {"delay_s": logs[0].step_s}}
    else:
        best = guessed(logs)
        names = ["gain", "torque_constant", "rotor_inertia_kgm2", "coulomb_nm", "delay_s"]
        names += ["resistance_ohm", "viscous_nms", "zero_rad"] * loaded
        starts = [best.changed(gain=k * best.gain) for k in (1.0, 0.25, 4.0)]
        trials = _effects(best, logs, loaded)
    free = {name: getattr(best, name) or 0.1 for name in names}
    if play:
        starts = [start.changed(backlash_rad=play.released_rad) for start in starts]
        trials = {name: trial for name, trial in trials.items() if "backlash_rad" not in trial}
    # A swing that is a whole period out of step is a false optimum. Short replays have none.
    rivals = [_descend(start, free, studied, 12, RESTART_S)[0] for start in starts]
    best, effects = min(rivals, key=lambda rival: mean_error(rival, studied)), {}
    best = _descend(best, free, studied, 12)[0]
    error = mean_error(best, judges or studied)
    for index, (name, trial) in enumerate(trials.items()):
        report((index + 1) / (len(trials) + 4))
        more = free | {key: value for key, value in trial.items() if isinstance(value, float)}
        candidate = _descend(best.changed(**trial), more, studied, 12)[0]
        # The gain may be from more steps alone, with the effect never in play.
        plain = candidate.changed(**{key: getattr(best, key) for key in trial})
        if (found := mean_error(plain, judges or studied)) < error:
            best, error = plain, found
        if (found := mean_error(candidate, judges or studied)) < (1 - MIN_GAIN) * error:
            best, error, free = candidate, found, more
            effects[tuple(trial)] = name  # a later form of an effect replaces the earlier
    best, spreads = _descend(best, free, logs, 15)
    spreads.pop("zero_rad", None)  # the rig's, not the actuator's
    unseen = [k for k, s in spreads.items() if s > MAX_RANGE * max(getattr(best, k), free[k])]
    known = dict.fromkeys(("rotor_inertia_kgm2", "coulomb_nm", "viscous_nms", "backlash_rad"), 0.0)
    ranges = {}
    for name, spread in (known | spreads).items():
        if value := getattr(best, name):
            width = float(np.clip(2 * spread, MIN_RANGE * value, MAX_RANGE * value))
            ranges[name] = (value - width, value + width)
    best, held_out = best.changed(ranges=ranges), error if judges else None
    return BenchFit(best, [*effects.values()], mean_error(best, logs), held_out, unseen, play)


def _require_motion(logs: list[BenchLog]) -> None:
    for log in logs:
        if len(log.time) < MIN_ROWS:
            raise error_at(log.source, None, f"has {len(log.time)} rows; a fit needs {MIN_ROWS}")
    if not any(np.ptp(log.position) and np.ptp(log.target) for log in logs):
        raise error_at(logs[0].source, None, "the target or the actuator never moves")
    if sum(np.ptp(log.time) for log in logs) > MAX_TOTAL_S:
        raise error_at(logs[0].source, None, f"the logs last over the limit of {MAX_TOTAL_S:g} s")


def _effects(plain: BenchActuator, logs: list[BenchLog], loaded: bool) -> dict[str, dict[str, Any]]:
    """Each further effect, with the values from which its fit starts."""
    travel = max(float(np.ptp(log.target)) for log in logs)
    speeds = np.concatenate([np.abs(np.diff(log.position)) / log.step_s for log in logs])
    weight_nm, peak = max(log.rig.weight_nm for log in logs), {"stribeck_nm": plain.coulomb_nm / 3}
    effects: dict[str, dict[str, Any]] = {}
    if loaded:
        effects["load friction"] = {"load_motor": 0.1, "load_external": 0.1}
        peak |= {"stribeck_motor": 0.05, "stribeck_external": 0.05}
    effects["Stribeck friction"] = {**peak, "stribeck_rad_s": 0.5, "stribeck_exponent": 1.5}
    if loaded:
        quadratic = ("quadratic_motor", "quadratic_external")
        effects["quadratic friction"] = dict.fromkeys(quadratic, 0.02 / weight_nm)
        effects["torque limit"] = {"torque_limit_nm": 1.3 * weight_nm}
    effects["bandwidth"] = {"bandwidth_hz": 15.0}
    effects["speed limit"] = {"speed_limit_rad_s": float(np.quantile(speeds, 0.999)) + 1e-3}
    effects["dead band"] = {"dead_band_rad": 0.002 * travel}
    for side in ("output", "motor") if loaded else ("output",):
        play = {"backlash_rad": 0.004 * travel, "encoder": side}
        effects[f"backlash, encoder at the {side}"] = play
    return effects


def _miss(actuator: BenchActuator, log: BenchLog, restart_s: float = np.inf) -> Array:
    return np.fmax(np.fmin(simulate(actuator, log, restart_s) - log.position, 10.0), -10.0)


def _descend(
    start: BenchActuator,
    free: dict[str, float],
    logs: list[BenchLog],
    steps: int,
    restart_s: float = np.inf,
) -> tuple[BenchActuator, dict[str, float]]:
    """The nearest optimum, and each free parameter's deviation there.

    `free` has each parameter's typical size. Those that may vanish move in steps of it: as
    logarithms, they could never come back from zero.
    """
    values, sizes = np.array([getattr(start, k) for k in free]), np.array([*free.values()])
    linear = np.array([BenchActuator.model_fields[k].default == 0.0 for k in free])
    lowest = np.where(linear & (np.array([*free]) != "zero_rad"), -values / sizes - 1e-9, -8.0)
    scale = mean_error(start, logs) + 1e-12
    alike = max(EVIDENCE_S / np.median([log.step_s for log in logs]), 1.0)

    def at(x: Array) -> BenchActuator:
        moved = np.where(linear, values + sizes * np.maximum(x, lowest + 1e-9), values * np.exp(x))
        return start.changed(**dict(zip(free, moved.tolist(), strict=True)))

    def misses(x: Array) -> Array:
        actuator = at(x)
        return np.concatenate([_miss(actuator, log, restart_s) for log in logs]) / scale

    def cost(miss: Array) -> float:
        """Grows like the absolute error, so that a few bad stretches do not rule."""
        return float(np.hypot(miss, _SOFTNESS).mean())

    x, damping = np.zeros(len(free)), 1e-3
    miss = misses(x)
    for _ in range(steps):
        weight = (np.hypot(miss, _SOFTNESS) * alike) ** -0.5
        slopes = np.array([misses(x + step) - miss for step in _NUDGE * np.eye(len(x))])
        slopes *= weight / _NUDGE
        curvature, gradient = (
            slopes @ slopes.T + np.eye(len(x)) / _PRIOR**2,
            slopes @ (miss * weight),
        )
        tried = []
        for factor in (0.1, 1.0, 10.0, 1000.0):
            root = np.linalg.cholesky(curvature + factor * damping * np.diag(np.diag(curvature)))
            bounds = (np.maximum(lowest - x, -2.0), 2.0)
            step = lsq_linear(root.T, -np.linalg.solve(root, gradient), bounds, method="bvls").x
            for there in (x + step, np.maximum(x + 2 * step, lowest)):  # reweighting steps short
                tried.append((cost(found := misses(there)), factor, there, found))
        least, factor, there, found = min(tried, key=lambda trial: trial[0])
        gain = 1 - least / cost(miss)
        if gain > 0:
            x, miss, damping = there, found, float(np.clip(damping * factor, 1e-5, 1.0))
        if gain < _SETTLED:
            break
    reached = np.array([getattr(at(x), k) for k in free])
    spreads = np.sqrt(np.diag(np.linalg.inv(curvature))) * np.where(linear, sizes, reached)
    return at(x), dict(zip(free, spreads.tolist(), strict=True))
