"""What a fit reports beside its model: confidence intervals, and friction as it was measured."""

from dataclasses import dataclass, replace

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.model.dynamics import Physics, TorqueModel, added_gravity
from armtrim.model.friction import (
    BACKLASH,
    COULOMB,
    LOAD,
    OFFSET,
    REFINEMENT_GROUPS,
    STRIBECK,
    TERMS,
    VISCOUS,
    Actuators,
)
from armtrim.robot.robot import Robot
from armtrim_learn.identification.equations import (
    FOLDS,
    MOTOR_UNKNOWNS,
    Hyperparameters,
    NormalEquations,
)
from armtrim_learn.identification.regression import Regression
from armtrim_learn.identification.segments import Segment

CORRELATION_S = 0.3  # how long the model's errors stay alike, as far as intervals go
# A parameter whose deviation stays above this fraction of its prior's is not identifiable.
MAX_POSTERIOR_OVER_PRIOR = 0.7
MIN_ROWS_EACH_WAY = 5
_COVERAGE_FACTOR = 2.0


@dataclass(frozen=True, eq=False)
class Intervals:
    """Half-widths of the intervals at about 95 %, infinite for what is not identifiable.

    Attributes:
        terms: Of the actuator terms, (n, TERMS).
        delay_s: Of the delays, (n,).
        mass_kg: Of the links' masses, (bodies,).
        inertial_combinations: How many combinations of the inertial parameters the logs show.
        one_way: The joints that moved in one direction only, (n,).
    """

    terms: Array
    delay_s: Array
    mass_kg: Array
    inertial_combinations: int
    one_way: Mask


def confidence_intervals(
    regression: Regression,
    equations: NormalEquations,
    settings: Hyperparameters,
    backlash_error: Array,
    delay_error_s: Array,
) -> Intervals:
    """Return the wider of the posterior and the jackknife over folds, which also sees drift.

    Backlash and delay have estimators of their own, whose standard errors are given.
    """
    neutral = replace(settings, correlation_s=CORRELATION_S, inertia_regularisation=1.0)
    hessian, _, free = equations.system(neutral)
    posterior = np.ones(equations.size)
    posterior[free] = np.sqrt(np.diag(np.linalg.inv(hessian[np.ix_(free, free)])))
    jackknife = np.sqrt(FOLDS - 1) * equations.fold_solutions(settings).std(axis=0)
    identifiable = posterior < MAX_POSTERIOR_OVER_PRIOR
    deviation = np.where(identifiable, np.maximum(posterior, jackknife), np.inf)
    links, motors = np.split(_COVERAGE_FACTOR * deviation, [equations.link_unknowns])

    terms = (motors.reshape(-1, MOTOR_UNKNOWNS) * regression.motor_spread)[:, : len(TERMS)]
    terms[:, BACKLASH] = _COVERAGE_FACTOR * backlash_error
    forward = (regression.moving & (regression.velocity > 0)).sum(axis=0) >= MIN_ROWS_EACH_WAY
    backward = (regression.moving & (regression.velocity < 0)).sum(axis=0) >= MIN_ROWS_EACH_WAY
    # In one direction friction looks like an offset, and with no motion only the prior is left.
    terms[np.ix_(~(forward & backward), [COULOMB, LOAD, STRIBECK, OFFSET])] = np.inf
    terms[~(forward | backward), VISCOUS:] = np.inf
    return Intervals(
        terms=terms,
        delay_s=_COVERAGE_FACTOR * delay_error_s,
        mass_kg=(links.reshape(-1, 10) * regression.inertia_spread)[:, 0],
        inertial_combinations=round(np.sum(1 - np.square(posterior[: equations.link_unknowns]))),
        one_way=forward != backward,
    )


def friction_samples(robot: Robot, physics: Physics, segments: list[Segment]) -> Array:
    """Return the motors' speed, their measured friction and the model's, (3, rows, n)."""
    actuators = physics.actuators
    frictionless = _without_friction(actuators)
    model = TorqueModel(robot, physics.inertias)
    robot_gravity = added_gravity(robot)
    parts = []
    for segment in segments:
        without_friction = model.torque(segment.motion, frictionless, segment.slip)
        modelled = model.torque(segment.motion, actuators, segment.slip)
        measured = segment.torque - robot_gravity.at(segment.motion.position)
        columns = (
            segment.motors.velocity,
            actuators.to_motors(measured - without_friction),
            actuators.to_motors(modelled - without_friction),
        )
        parts.append([segment.smooth(column) for column in columns])
    return np.concatenate(parts, axis=1)


def _without_friction(actuators: Actuators) -> Actuators:
    terms = actuators.coefficients.copy()
    terms[:, [COULOMB, LOAD, STRIBECK, VISCOUS]] = 0.0
    refinements = None
    if actuators.refinements is not None:
        refinements = np.zeros_like(actuators.refinements)
        for group in (REFINEMENT_GROUPS["load_gain"], REFINEMENT_GROUPS["angle_curve_nm"]):
            refinements[:, group] = actuators.refinements[:, group]
    return replace(actuators, coefficients=terms, refinements=refinements)
