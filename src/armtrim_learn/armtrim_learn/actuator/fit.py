"""Fits an actuator so that its open-loop replay follows the logs.

The model starts plain, and takes each further effect only if that helps on held-out logs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from armtrim.errors import error_at
from armtrim.model.bench_actuator import BenchActuator
from armtrim_learn.actuator.backlash import Backlash, backlash_at_rest
from armtrim_learn.actuator.initial_guess import from_effort, guess_from_rig
from armtrim_learn.actuator.logs import BenchLog
from armtrim_learn.actuator.optimise import mean_error, optimise

MIN_ROWS = 50
MAX_TOTAL_S = 3600.0
MIN_IMPROVEMENT = 0.02  # of the error, for each further effect
MAX_TRAINING_LOGS = 36  # that choose the model's form. All logs fit its values.
RESTART_S = 0.3
# The half-widths of a parameter's range, as fractions of its value.
MIN_RANGE = 0.1
MAX_RANGE = 0.7
_ALWAYS_RANGED = ("rotor_inertia_kgm2", "coulomb_nm", "viscous_nms", "backlash_rad")
_ITERATIONS = 12
_FINAL_ITERATIONS = 15


@dataclass(frozen=True, eq=False)
class BenchFit:
    """The result of fitting an actuator.

    Attributes:
        actuator: The model.
        effects: The names of the further effects that helped.
        error_rad: The replay's mean absolute error over all logs.
        held_out_error_rad: The same on held-out logs, or None with too few logs to hold any out.
        unconstrained: The fitted parameters that the logs hardly constrain.
        backlash: The backlash, if the logs show pushes against a held target.
    """

    actuator: BenchActuator
    effects: list[str]
    error_rad: float
    held_out_error_rad: float | None
    unconstrained: list[str]
    backlash: Backlash | None


class _SearchPlan(NamedTuple):
    """What the fit tries."""

    starts: list[BenchActuator]
    free: dict[str, float]  # the parameters of the plain model, each with its typical size
    effects: dict[str, dict[str, Any]]  # each further effect, with the values that it starts from


def fit_actuator(
    logs: list[BenchLog], report: Callable[[float], None] = lambda _: None
) -> BenchFit:
    """Fit one actuator to all the logs, and `report` the fraction that is done."""
    _require_motion(logs)
    shuffled = [logs[index] for index in np.random.default_rng(0).permutation(len(logs))]
    held_out = shuffled[: len(logs) // 4]
    training = shuffled[len(held_out) :][:MAX_TRAINING_LOGS]
    validation = held_out or training
    backlash = backlash_at_rest(logs)
    starts, free, effects = _search_plan(logs, backlash)

    # A swing that is a whole period out of step is a false optimum. Short replays have none.
    fits = [optimise(start, free, training, _ITERATIONS, RESTART_S).actuator for start in starts]
    best = min(fits, key=lambda actuator: mean_error(actuator, training))
    best = optimise(best, free, training, _ITERATIONS).actuator
    error = mean_error(best, validation)

    # By their parameters, so that a later form of an effect replaces the earlier.
    accepted: dict[tuple[str, ...], str] = {}
    for index, (name, values) in enumerate(effects.items()):
        report((index + 1) / (len(effects) + 4))
        more_free = free | {key: value for key, value in values.items() if isinstance(value, float)}
        with_effect = optimise(best.changed(**values), more_free, training, _ITERATIONS).actuator
        # An improvement may come from the further iterations alone, and not from the effect.
        without_effect = with_effect.changed(**{key: getattr(best, key) for key in values})
        error_without = mean_error(without_effect, validation)
        if error_without < error:
            best = without_effect
            error = error_without
        error_with = mean_error(with_effect, validation)
        if error_with < (1 - MIN_IMPROVEMENT) * error:
            best = with_effect
            error = error_with
            free = more_free
            accepted[tuple(values)] = name

    best, deviations = optimise(best, free, logs, _FINAL_ITERATIONS)
    deviations.pop("zero_rad", None)  # It belongs to the rig, and not to the actuator.
    unconstrained = [
        name
        for name, deviation in deviations.items()
        if deviation > MAX_RANGE * max(getattr(best, name), free[name])
    ]
    best = best.changed(ranges=_ranges(best, deviations))
    return BenchFit(
        actuator=best,
        effects=list(accepted.values()),
        error_rad=mean_error(best, logs),
        held_out_error_rad=error if held_out else None,
        unconstrained=unconstrained,
        backlash=backlash,
    )


def _require_motion(logs: list[BenchLog]) -> None:
    for log in logs:
        if len(log.time) < MIN_ROWS:
            raise error_at(log.source, None, f"has {len(log.time)} rows; a fit needs {MIN_ROWS}")
    if not any(np.ptp(log.position) > 0 and np.ptp(log.target) > 0 for log in logs):
        raise error_at(logs[0].source, None, "the target or the actuator never moves")
    if sum(np.ptp(log.time) for log in logs) > MAX_TOTAL_S:
        raise error_at(logs[0].source, None, f"the logs last over the limit of {MAX_TOTAL_S:g} s")


def _search_plan(logs: list[BenchLog], backlash: Backlash | None) -> _SearchPlan:
    effects: dict[str, dict[str, Any]]
    if all(log.effort is not None for log in logs):
        guess = from_effort(logs)
        starts = [guess]
        names = ["gain", "damping"]
        effects = {"delay": {"delay_s": logs[0].step_s}}
    else:
        guess = guess_from_rig(logs)
        starts = [guess.changed(gain=factor * guess.gain) for factor in (1.0, 0.25, 4.0)]
        names = ["gain", "torque_constant", "rotor_inertia_kgm2", "coulomb_nm", "delay_s"]
        if any(log.rig.weight_nm > 0 for log in logs):
            names += ["resistance_ohm", "viscous_nms", "zero_rad"]
        effects = _further_effects(guess, logs)
    if backlash is not None:  # What was measured directly is not fitted.
        starts = [start.changed(backlash_rad=backlash.released_rad) for start in starts]
        effects = {name: values for name, values in effects.items() if "backlash_rad" not in values}
    return _SearchPlan(starts, {name: getattr(guess, name) or 0.1 for name in names}, effects)


def _further_effects(plain: BenchActuator, logs: list[BenchLog]) -> dict[str, dict[str, Any]]:
    """Return each effect that these logs could show, in the order in which they are tried."""
    travel = max(float(np.ptp(log.target)) for log in logs)
    speeds = np.concatenate([np.abs(np.diff(log.position)) / log.step_s for log in logs])
    weight_nm = max(log.rig.weight_nm for log in logs)
    loaded = weight_nm > 0

    effects: dict[str, dict[str, Any]] = {}
    peak = {"stribeck_nm": plain.coulomb_nm / 3}
    if loaded:
        effects["load friction"] = {"load_motor": 0.1, "load_external": 0.1}
        peak |= {"stribeck_motor": 0.05, "stribeck_external": 0.05}
    effects["Stribeck friction"] = {**peak, "stribeck_rad_s": 0.5, "stribeck_exponent": 1.5}
    if loaded:
        size = 0.02 / weight_nm
        effects["quadratic friction"] = {"quadratic_motor": size, "quadratic_external": size}
        effects["torque limit"] = {"torque_limit_nm": 1.3 * weight_nm}
    effects["bandwidth"] = {"bandwidth_hz": 15.0}
    effects["speed limit"] = {"speed_limit_rad_s": float(np.quantile(speeds, 0.999)) + 1e-3}
    effects["dead band"] = {"dead_band_rad": 0.002 * travel}
    backlash = {"backlash_rad": 0.004 * travel}
    effects["backlash, encoder at the output"] = {**backlash, "encoder": "output"}
    if loaded:
        effects["backlash, encoder at the motor"] = {**backlash, "encoder": "motor"}
    return effects


def _ranges(
    actuator: BenchActuator, deviations: dict[str, float]
) -> dict[str, tuple[float, float]]:
    """Return a range of two deviations, within bounds, about each parameter that is not zero."""
    ranges = {}
    for name, deviation in (dict.fromkeys(_ALWAYS_RANGED, 0.0) | deviations).items():
        value = getattr(actuator, name)
        if value:
            half_width = float(np.clip(2 * deviation, MIN_RANGE * value, MAX_RANGE * value))
            ranges[name] = (value - half_width, value + half_width)
    return ranges
