"""Fits link inertias and actuator terms to logs, by least squares regularised toward the URDF."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array, Mask, resample
from armtrim.errors import error_at
from armtrim.estimation.backlash_delay import backlash_crossings, backlash_estimate, delay_gradient
from armtrim.logs.log import SMOOTHING_S, Log
from armtrim.model.dynamics import Physics, TorqueModel, added_gravity
from armtrim.model.friction import BACKLASH, MAX_DELAY_S, RIPPLE_SIN, ROTOR, VISCOUS
from armtrim.robot.robot import Robot
from armtrim.signals import low_pass
from armtrim_learn.identification.equations import MOVING, Hyperparameters, NormalEquations
from armtrim_learn.identification.plausibility import confirmed_signs, require_motion
from armtrim_learn.identification.regression import Regression
from armtrim_learn.identification.results import Intervals, confidence_intervals
from armtrim_learn.identification.segments import (
    Segment,
    ideal_actuators,
    most_active,
    segments_of,
    split_logs,
)
from armtrim_learn.identification.selection import estimate_noise, select_model

STUDIED_S = 240.0  # Of longer logs, this much chooses the model's form. All of it fits the values.
MAX_BACKLASH_ERROR_RAD = 2e-4
SIMILAR_HYSTERESIS = 3.0  # times the largest on a joint whose sign gravity confirms
_NOISE_FLOOR = 0.01  # as a fraction of the URDF's error
_DELAY_ITERATIONS = 4
_DELAY_BLOCKS = 3  # in each segment; their scatter gives the delay's standard error


@dataclass(frozen=True, eq=False)
class Identification:
    """The result of fitting an arm's torque. Arrays are (n,).

    Attributes:
        physics: The identified model.
        urdf_error: The URDF's RMS torque error while each motor moves.
        model_error: The model's, in cross-validation or on held-out motion.
        moved: The joints that moved.
        reversed: The joints that seem to give energy where friction should take it, so that the
            sign of their effort may be wrong.
        hysteresis_nm: By how much a joint does so although its sign is right, and otherwise zero.
        intervals: How well the logs determine each parameter.
        segments: The segments that chose the model's form.
    """

    physics: Physics
    urdf_error: Array
    model_error: Array
    moved: Mask
    reversed: Mask
    hysteresis_nm: Array
    intervals: Intervals
    segments: list[Segment]


def identify(robot: Robot, logs: Sequence[Log], start: Physics | None = None) -> Identification:
    """Fit inertias, friction, ripple, delay and backlash to logs that hold effort.

    With `start`, an earlier model of the same arm, what the logs do not show stays as it was there.
    """
    segments = studied_segments(robot, logs)
    regression = Regression(robot, segments, start)
    noise_floor = _NOISE_FLOOR * regression.urdf_error
    physics, equations, settings = _choose_terms(regression)
    all_portions = split_logs(logs)
    if len(most_active(all_portions, STUDIED_S)) < len(all_portions):
        all_segments = segments_of(robot, all_portions, ideal_actuators(robot))
        equations = regression.streamed_equations(physics, all_segments)
    physics = regression.solve(equations, settings, physics)

    delay_s, delay_error_s = _estimate_delay(segments)
    earlier = (start or regression.nominal).actuators
    delay_s = np.where(np.isfinite(delay_error_s), delay_s, earlier.delay_s)
    physics = replace(physics, actuators=replace(physics.actuators, delay_s=delay_s))
    backlash, backlash_error = _estimate_backlash(robot, regression, segments, physics)
    significant = backlash > 2 * backlash_error
    earlier_backlash = earlier.coefficients[:, BACKLASH]
    physics.actuators.coefficients[:, BACKLASH] = np.where(significant, backlash, earlier_backlash)

    wrong_sign, hysteresis_nm = _check_effort_signs(robot, logs, regression)
    model_error = equations.rms_errors(equations.fold_solutions(settings))[MOVING]
    return Identification(
        physics=replace(physics, residual_nm=np.maximum(model_error, noise_floor)),
        urdf_error=equations.rms_errors(np.zeros(equations.size))[MOVING],
        model_error=model_error,
        moved=np.asarray(equations.counts[:, MOVING].any(axis=0)),
        reversed=wrong_sign,
        hysteresis_nm=hysteresis_nm,
        intervals=confidence_intervals(
            regression, equations, settings, backlash_error, delay_error_s
        ),
        segments=segments,
    )


def studied_segments(robot: Robot, logs: Sequence[Log]) -> list[Segment]:
    """Return the segments that choose the model's form, or refuse logs that can teach nothing."""
    for log in logs:
        if log.effort is None:
            cause = "has no effort for every joint, so inertias and friction cannot be identified"
            raise error_at(log.source, None, cause)
    portions = most_active(split_logs(logs), STUDIED_S)
    segments = list(segments_of(robot, portions, ideal_actuators(robot)))
    require_motion(
        logs,
        usable_s=sum(float(np.ptp(segment.motion.time)) for segment in segments),
        moves=any(segment.sliding[segment.rows].any() for segment in segments),
    )
    return segments


def fit_torque(robot: Robot, segments: list[Segment], start: Physics | None) -> Physics:
    """Choose and fit the terms of `identify` on the segments' rows, without delay and backlash."""
    regression = Regression(robot, segments, start)
    physics, equations, settings = _choose_terms(regression)
    return regression.solve(equations, settings, physics)


def _choose_terms(regression: Regression) -> tuple[Physics, NormalEquations, Hyperparameters]:
    """Return a first model with the friction's shape, its equations, and the terms to fit.

    The friction's shape needs the load, and the load needs the friction, so it takes two passes.
    """
    noise_floor = _NOISE_FLOOR * regression.urdf_error
    physics = regression.nominal
    noise = 0.3 * regression.urdf_error
    for first_pass in (True, False):
        equations = regression.equations(physics)
        settings = regression.first_settings(physics, noise)
        noise = estimate_noise(equations, settings, noise_floor)
        physics = regression.solve(equations, settings, physics)
        physics = regression.with_shapes(physics, find_ripple=first_pass)
    equations = regression.equations(physics)
    settings = select_model(equations, regression.first_settings(physics, noise), noise_floor)
    return physics, equations, settings


def _check_effort_signs(
    robot: Robot, logs: Sequence[Log], regression: Regression
) -> tuple[Mask, Array]:
    """Return the joints whose effort may have the wrong sign, and the hysteresis of the others.

    Both make the effort oppose the motion. Gravity confirms the sign of the joints that it loads.
    If some of those oppose the motion too, the same cause explains an unloaded joint that does so
    by a similar amount.
    """
    direction = np.where(regression.moving, np.sign(regression.velocity), 0.0)
    moving_rows = np.maximum(regression.moving.sum(axis=0), 1)
    opposing_nm = -(regression.target * direction).sum(axis=0) / moving_rows
    both_ways = (direction > 0).any(axis=0) & (direction < 0).any(axis=0)
    opposes = (opposing_nm > 0.5 * regression.urdf_error) & both_ways
    if not opposes.any():
        return opposes, np.zeros_like(opposing_nm)
    confirmed = opposes & confirmed_signs(robot, logs)
    similar = opposing_nm <= SIMILAR_HYSTERESIS * opposing_nm[confirmed].max(initial=0.0)
    hysteresis = confirmed | (opposes & similar)
    return opposes & ~hysteresis, np.where(hysteresis, opposing_nm, 0.0)


def _estimate_delay(segments: list[Segment]) -> tuple[Array, Array]:
    """Return the delay from command to torque, and its standard error, by Gauss-Newton steps.

    Without torque commands in the logs, the delay is zero and its error is infinite.
    """
    delay_s = np.zeros(segments[0].torque.shape[1])
    for _ in range(_DELAY_ITERATIONS):
        measurements = []
        for segment in segments:
            if segment.command is None:
                continue
            # A command is held for a cycle, which delays it by half of one.
            lag_s = delay_s + segment.cycle_s / 2
            measurements += [
                delay_gradient(segment.motion.time, segment.command, segment.torque, lag_s, block)
                for block in _delay_blocks(segment)
            ]
        if len(measurements) < 2:
            return delay_s, np.full_like(delay_s, np.inf)
        gradients, information = np.swapaxes(measurements, 0, 1)
        total_information = information.sum(axis=0) + 1e-9
        delay_s = np.clip(delay_s + gradients.sum(axis=0) / total_information, 0.0, MAX_DELAY_S)
    return delay_s, np.sqrt(np.square(gradients).sum(axis=0)) / total_information


def _delay_blocks(segment: Segment) -> list[slice]:
    edges = np.linspace(segment.rows[0], segment.rows[-1] + 1, _DELAY_BLOCKS + 1)
    return [slice(start, stop) for start, stop in itertools.pairwise(np.unique(edges.astype(int)))]


def _estimate_backlash(
    robot: Robot, regression: Regression, segments: list[Segment], physics: Physics
) -> tuple[Array, Array]:
    """Return each motor's backlash and its standard error, from where its load reverses."""
    actuators = physics.actuators
    model = TorqueModel(robot, physics.inertias)
    crossings: list[list[float]] = [[] for _ in robot.joints]
    for segment in segments:
        motion = segment.motion
        applied = segment.torque
        if segment.command is not None:  # The command has none of the sensor's noise.
            sent_s = motion.time[:, None] - actuators.delay_s - segment.cycle_s / 2
            applied = resample(sent_s, motion.time, segment.command)
        applied = applied - added_gravity(robot).at(motion.position)
        modelled, basis = model.torque_and_basis(motion, actuators, segment.slip)
        error = actuators.to_motors(applied - modelled)
        # The measured torque is smoothed, so the model's ripple must be too.
        ripple = (basis * actuators.coefficients)[..., RIPPLE_SIN:].sum(axis=-1)
        error += ripple - low_pass(ripple, motion.step_s, SMOOTHING_S)
        load = regression.load(segment, physics)
        for joint, terms in enumerate(actuators.coefficients):
            crossings[joint] += backlash_crossings(
                motion.time,
                error[:, joint],
                load[:, joint],
                segment.sliding[:, joint],
                terms[ROTOR],
                terms[VISCOUS],
            )
    backlash, standard_error = np.array([backlash_estimate(found) for found in crossings]).T
    return backlash, np.where(standard_error < MAX_BACKLASH_ERROR_RAD, standard_error, np.inf)
