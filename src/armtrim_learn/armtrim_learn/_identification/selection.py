"""Chooses the model's complexity, and the pull toward the URDF, on held-out data."""

from dataclasses import replace

import numpy as np

from armtrim._arrays import Array, Mask
from armtrim._model.actuator import TERMS
from armtrim._model.refinements import GROUPS
from armtrim_learn._identification.equations import MOVING, STUCK, Choice, Equations

STUCK_WEIGHT = 0.01  # any more, and stiction bends the friction curve at low speed
EVIDENCE_TIMES_S = (1.0, 3.0, 0.3, 10.0, 0.1, 100.0, 1e4)  # in order of preference
INERTIA_PULLS = (100.0, 10.0, 1.0)
MIN_GAIN = 0.03  # of a joint's held-out error, for each refinement that it gets
TOLERANCE = 0.02  # a preferred pull wins if its held-out error is within this of the best
# A stuck joint's friction is whatever holds it, unless presliding explains it about as well as
# the model explains motion.
MAX_STUCK_OVER_MOVING = 3.0
_PRESLIDING = "presliding_nm"


def plain_weights(noise: Array) -> Array:
    return np.array([STUCK_WEIGHT / noise, 1 / noise])


def select(equations: Equations, choice: Choice, floor: Array) -> Choice:
    """`floor`, (n,), is the least error that is believed."""
    choice = _with_pull(equations, choice)
    choice = _with_presliding(equations, choice)
    error = _held_out(equations, choice)
    for name in [name for name in GROUPS if name != _PRESLIDING]:
        trial = _held_out(equations, _freed(choice, name, np.ones(len(error), bool)))
        if (better := trial < (1 - MIN_GAIN) * error).any():
            candidate = _freed(choice, name, better)
            if (trial := _held_out(equations, candidate)).mean() < error.mean():
                choice, error = candidate, trial
    noise = np.maximum(equations.errors(equations.solve(choice))[MOVING], floor)
    weights = choice.weights / choice.weights[MOVING] / noise
    return _with_pull(equations, replace(choice, weights=weights))


def _held_out(equations: Equations, choice: Choice) -> Array:
    """(n,), in units of each joint's noise."""
    squares = equations.squares(equations.leaving_out(choice)).sum(axis=0)
    counts = equations.counts.sum(axis=(0, 1))
    return np.sqrt((squares * np.square(choice.weights)).sum(axis=0) / counts)


def _freed(choice: Choice, name: str, joints: Mask) -> Choice:
    free = choice.free.copy()
    free[:, len(TERMS) :][joints, GROUPS[name]] = True
    return replace(choice, free=free)


def _with_pull(equations: Equations, choice: Choice) -> Choice:
    for key, values in (("evidence_s", EVIDENCE_TIMES_S), ("inertia_pull", INERTIA_PULLS)):
        rivals = [replace(choice, **{key: value}) for value in values]  # type: ignore[arg-type]
        errors = np.array([_held_out(equations, rival).mean() for rival in rivals])
        choice = rivals[np.argmax(errors <= (1 + TOLERANCE) * errors.min())]
    return choice


def _with_presliding(equations: Equations, choice: Choice) -> Choice:
    heard = replace(choice, weights=choice.weights[MOVING] * np.array([[0.5], [1.0]]))
    trial = _freed(heard, _PRESLIDING, np.ones(len(choice.free), bool))
    fitted = equations.errors(equations.solve(trial))
    explained = fitted[STUCK] < MAX_STUCK_OVER_MOVING * fitted[MOVING]
    helps = _held_out(equations, trial) < (1 - MIN_GAIN) * _held_out(equations, heard)
    share = np.minimum(fitted[MOVING] / (fitted[STUCK] + 1e-12), 1.0)
    weights = choice.weights.copy()
    weights[STUCK] = weights[MOVING] * np.where(explained & helps, share, STUCK_WEIGHT)
    return _freed(replace(choice, weights=weights), _PRESLIDING, explained & helps)
