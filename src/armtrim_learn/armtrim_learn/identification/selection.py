"""Chooses the model's complexity, and how hard it is held to the URDF, by cross-validation."""

from dataclasses import replace

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.model.friction import REFINEMENT_GROUPS, TERMS
from armtrim_learn.identification.equations import MOVING, STUCK, Hyperparameters, NormalEquations

STUCK_WEIGHT = 0.01  # With any more, stiction bends the friction curve at low speed.
# The values that are tried, in order of preference.
CORRELATION_TIMES_S: tuple[float, ...] = (1.0, 3.0, 0.3, 10.0, 0.1, 100.0, 1e4)
INERTIA_REGULARISATIONS = (100.0, 10.0, 1.0)
TOLERANCE = 0.02  # A preferred value wins if its held-out error is within this of the best.
# An earlier model stands for other logs too, so the strongest pull toward it is preferred.
UPDATE_TOLERANCE = 0.1
MIN_IMPROVEMENT = 0.03  # of a joint's held-out error, for each refinement that it gets
# A stuck joint's friction is whatever holds it, unless presliding explains it about as well as
# the model explains motion.
MAX_STUCK_OVER_MOVING = 3.0
_PRESLIDING = "presliding_nm"


def default_weights(noise: Array) -> Array:
    """Return the weights of stuck and moving rows, (2, n), for motors with this noise."""
    return np.array([STUCK_WEIGHT / noise, 1 / noise])


def estimate_noise(equations: NormalEquations, settings: Hyperparameters, floor: Array) -> Array:
    """Return each motor's RMS error while it moves, (n,), but no less than `floor`."""
    return np.maximum(equations.rms_errors(equations.solve(settings))[MOVING], floor)


def select_model(
    equations: NormalEquations, settings: Hyperparameters, noise_floor: Array
) -> Hyperparameters:
    """Return `settings` with the refinements and the regularisation that predict best."""
    settings = _with_best_regularisation(equations, settings)
    settings = _with_presliding(equations, settings)
    settings = _with_other_refinements(equations, settings)
    noise = estimate_noise(equations, settings, noise_floor)
    weights = settings.weights / settings.weights[MOVING] / noise
    return _with_best_regularisation(equations, replace(settings, weights=weights))


def _held_out_error(equations: NormalEquations, settings: Hyperparameters) -> Array:
    """Return each motor's cross-validated RMS error, (n,), in units of its noise."""
    squares = equations.squared_errors(equations.fold_solutions(settings)).sum(axis=0)
    counts = equations.counts.sum(axis=(0, 1))
    return np.sqrt((squares * np.square(settings.weights)).sum(axis=0) / counts)


def _with_refinement(settings: Hyperparameters, name: str, joints: Mask) -> Hyperparameters:
    free = settings.free.copy()
    refinements = free[:, len(TERMS) :]
    refinements[joints, REFINEMENT_GROUPS[name]] = True
    return replace(settings, free=free)


def _with_best_regularisation(
    equations: NormalEquations, settings: Hyperparameters
) -> Hyperparameters:
    correlation_times_s = CORRELATION_TIMES_S
    tolerance = TOLERANCE
    if settings.centre is not None:
        correlation_times_s = tuple(sorted(CORRELATION_TIMES_S, reverse=True))
        tolerance = UPDATE_TOLERANCE
    candidates = [replace(settings, correlation_s=value) for value in correlation_times_s]
    settings = _first_good(equations, candidates, tolerance)
    candidates = [replace(settings, inertia_regularisation=x) for x in INERTIA_REGULARISATIONS]
    return _first_good(equations, candidates, tolerance)


def _first_good(
    equations: NormalEquations, candidates: list[Hyperparameters], tolerance: float
) -> Hyperparameters:
    """Return the first candidate whose error is within `tolerance` of the best."""
    errors = np.array([_held_out_error(equations, each).mean() for each in candidates])
    return candidates[np.argmax(errors <= (1 + tolerance) * errors.min())]


def _with_presliding(equations: NormalEquations, settings: Hyperparameters) -> Hyperparameters:
    """Add presliding to the joints whose stuck rows it explains, and give those rows weight."""
    every_joint = np.ones(len(settings.free), bool)
    # For this comparison, a stuck row weighs half as much as a moving one.
    without = replace(settings, weights=settings.weights[MOVING] * np.array([[0.5], [1.0]]))
    trial = _with_refinement(without, _PRESLIDING, every_joint)
    fitted = equations.rms_errors(equations.solve(trial))
    explained = fitted[STUCK] < MAX_STUCK_OVER_MOVING * fitted[MOVING]
    error_to_beat = (1 - MIN_IMPROVEMENT) * _held_out_error(equations, without)
    chosen = explained & (_held_out_error(equations, trial) < error_to_beat)

    stuck_weight = np.minimum(fitted[MOVING] / (fitted[STUCK] + 1e-12), 1.0)
    weights = settings.weights.copy()
    weights[STUCK] = weights[MOVING] * np.where(chosen, stuck_weight, STUCK_WEIGHT)
    return _with_refinement(replace(settings, weights=weights), _PRESLIDING, chosen)


def _with_other_refinements(
    equations: NormalEquations, settings: Hyperparameters
) -> Hyperparameters:
    """Try each refinement in turn, and keep it on the joints that it helps."""
    every_joint = np.ones(len(settings.free), bool)
    error = _held_out_error(equations, settings)
    for name in REFINEMENT_GROUPS:
        if name == _PRESLIDING:
            continue
        trial_error = _held_out_error(equations, _with_refinement(settings, name, every_joint))
        improved = trial_error < (1 - MIN_IMPROVEMENT) * error
        if not improved.any():
            continue
        candidate = _with_refinement(settings, name, improved)
        candidate_error = _held_out_error(equations, candidate)
        if candidate_error.mean() < error.mean():
            settings = candidate
            error = candidate_error
    return settings
