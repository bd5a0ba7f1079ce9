"""Fits a policy's basis layer to the tracking error, through the closed loop.

Each term is passed through the loop's response, and ridge regression then finds the weights that
leave the least error. A fit to the torque alone would spend them on what feedback removes anyway.

No fixed set of terms can cover a function of many angles, or knows the frequency of gear ripple.
So the fit also searches what is left of the error for waves, and adds a term for each.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import fft
from scipy.linalg import cho_factor, cho_solve
from scipy.ndimage import median_filter

from armtrim.arrays import Array, rms
from armtrim.control.feedforward import residual_scales
from armtrim.distillation.dictionary import ANGLE_HARMONICS, Dictionary, starting_frequencies
from armtrim.distillation.tracking_data import TrackingData, feedforward_of
from armtrim.model.basis import Basis, Terms
from armtrim.model.onnx_graph import Actor, from_policy
from armtrim.model.policy import Purpose, columns, learned_bound, unit_of, width
from armtrim.model.version import Version
from armtrim.robot.robot import Robot
from armtrim.signals import low_pass

PRIOR_S = 0.2  # The present weights count as much as this much motion would.
# Rows whose error is over this many times the RMS count for less. Most are a joint's lurches.
ROBUST_RATIO = 1.5
ROBUST_SPAN_S = 0.1
MAX_FOUND_TERMS = 120  # on each joint, of those that earlier fits have searched for
# Waves over the pose.
MAX_NEW_WAVES = 6
MIN_WAVE_GAIN = 0.03  # the fraction of the squared error that a wave must remove
WAVE_STEPS = 3  # of Gauss-Newton on the frequencies, after each new wave
MAX_FREQUENCY_STEP = 0.7
SEARCH_STEP_S = 0.1
# Gear ripple.
MAX_NEW_RIPPLES = 2
RIPPLE_PER_RAD = (25.0, 700.0)
RIPPLE_OVER_BACKGROUND = 7.0
SAME_RIPPLE_PER_RAD = 4.0
_BIN_RAD = 0.002
_SPECTRUM_POINTS = 2**16
_TERMS_AT_ONCE = 32  # bounds the memory that filtering takes


def learning_actor(robot: Robot, version: Version) -> Actor:
    """Return the version's actor, in the unit of the robot's command and with the whole input.

    A torque policy on an arm that takes none is converted, as the policy node would convert it.
    """
    actor = from_policy(version.policy).with_context()
    if actor.purpose.unit == unit_of(robot):
        return actor
    bound = learned_bound(robot)
    factor = residual_scales(robot, version.physics)[actor.purpose.unit] * actor.bound / bound
    purpose = Purpose.trained(robot, actor.purpose.kind)
    return replace(
        actor,
        last_weight=factor * actor.last_weight,
        last_bias=factor * actor.last_bias,
        bound=bound,
        basis=None,
        purpose=purpose,
    )


def fit_basis(
    actor: Actor, data: TrackingData, report: Callable[[float], None] = lambda fraction: None
) -> Actor:
    """Return the actor with the basis layer that tracks best on the data.

    Where the data say nothing, the layer stays as it was. `report` is told the fraction done.
    """
    robot = data.robot
    count = len(robot.joints)
    dictionaries = [Dictionary(robot, joint) for joint in range(count)]
    start = _starting_basis(actor, data, dictionaries)
    error = data.error(feedforward_of(replace(actor, basis=start), data.observation))
    search = _WaveSearch(data)
    parts = [start.terms]
    for joint, dictionary in enumerate(dictionaries):
        present = start.terms[start.terms.joint == joint]
        parts.append(_fit_joint(data, joint, dictionary, present, error[joint], search))
        report((joint + 1) / count)
    return replace(actor, basis=replace(start, terms=Terms.joined(parts).merged()))


def _starting_basis(actor: Actor, data: TrackingData, dictionaries: list[Dictionary]) -> Basis:
    """Return the actor's layer with every standard term, over a range that covers the data.

    Of the terms that earlier fits have searched for, each joint keeps the strongest.
    """
    count = len(dictionaries)
    low = np.zeros(len(actor.mean))
    high = np.zeros(len(actor.mean))
    seen = slice(width("feedforward", count))
    low[seen] = data.observation.min(axis=0)
    high[seen] = data.observation.max(axis=0)
    if actor.basis is not None:
        low = np.minimum(low, actor.basis.low)
        high = np.maximum(high, actor.basis.high)
    parts = []
    for joint, dictionary in enumerate(dictionaries):
        standard = dictionary.standard()
        terms = replace(standard, weight=np.zeros(len(standard)))
        if actor.basis is not None:
            own = actor.basis.terms[actor.basis.terms.joint == joint]
            terms = Terms.joined([terms, own]).merged()
        found = terms[len(standard) :]
        strength = np.abs(found.weight) / dictionary.inverse_sizes(found)
        parts += [terms[: len(standard)], found[np.argsort(-strength)[:MAX_FOUND_TERMS]]]
    return Basis(Terms.joined(parts), low, high, columns("feedforward", count)["q"])


class _Ridge:
    """Weighted ridge regression on fixed features, (features, rows), and a few further ones."""

    def __init__(self, features: Array, weight_s: Array, error: Array) -> None:
        self._features = features
        self._weight_s = weight_s.astype(np.float32)
        self._error = error.astype(np.float32)
        self._weighted = features * self._weight_s
        gram = (self._weighted @ features.T).astype(float)
        self._factor = cho_factor(gram + PRIOR_S * np.eye(len(features)))
        self._alone = cho_solve(self._factor, self._weighted @ self._error)

    def solve(self, further: Array) -> tuple[Array, Array, Array]:
        """Return the weights of the fixed features, those of the others, and the error left."""
        cross = (self._weighted @ further.T).astype(float)
        explained = cho_solve(self._factor, cross)
        weighted = further * self._weight_s
        gram = weighted @ further.T - cross.T @ explained + PRIOR_S * np.eye(len(further))
        extra = np.linalg.solve(gram, weighted @ self._error - cross.T @ self._alone)
        fixed = self._alone - explained @ extra
        fitted = fixed.astype(np.float32) @ self._features + extra.astype(np.float32) @ further
        return fixed, extra, self._error - fitted

    def cost(self, left: Array) -> float:
        """Return the weighted sum of an error's squares."""
        return float(self._weight_s @ np.square(left))


class _WaveSearch:
    """Finds smooth waves over the pose that explain a joint's error, one after another."""

    def __init__(self, data: TrackingData) -> None:
        self._data = data
        self._pose = data.pose[:, data.rows]
        self._centred = self._pose - self._pose.mean(axis=1, keepdims=True)
        self._starts = starting_frequencies(len(self._pose))
        self._sparse = slice(None, None, max(round(SEARCH_STEP_S / data.row_step_s), 1))
        phases = self._starts.astype(np.float32) @ self._pose[:, self._sparse]
        self._start_waves = np.stack([np.cos(phases), np.sin(phases)])

    def find(self, joint: int, ridge: _Ridge) -> Array:
        """Return the frequencies, (waves, n), of the waves that clearly lower the error."""
        frequencies = np.zeros((0, len(self._pose)))
        _, _, left = ridge.solve(self.responses(joint, frequencies))
        for _ in range(MAX_NEW_WAVES):
            trial = np.vstack([frequencies, self._best_start(joint, left)])
            for _ in range(WAVE_STEPS):
                trial = self._refined(joint, ridge, trial)
            _, _, trial_left = ridge.solve(self.responses(joint, trial))
            if not ridge.cost(trial_left) < (1 - MIN_WAVE_GAIN) * ridge.cost(left):
                break
            frequencies = trial
            left = trial_left
        return frequencies

    def responses(self, joint: int, frequencies: Array) -> Array:
        """Return how a joint would move under each wave's cosine and sine, (2 waves, rows)."""
        waves = self._waves(frequencies).reshape(-1, self._pose.shape[1])
        return self._data.slow_response(joint, waves)

    def _waves(self, frequencies: Array) -> Array:
        phases = frequencies.astype(np.float32) @ self._pose
        return np.stack([np.cos(phases), np.sin(phases)], axis=1)

    def _best_start(self, joint: int, left: Array) -> Array:
        wanted = self._data.backward(joint, left)[self._sparse]
        return self._starts[np.square(self._start_waves @ wanted).sum(axis=0).argmax()]

    def _refined(self, joint: int, ridge: _Ridge, frequencies: Array) -> Array:
        responses = self.responses(joint, frequencies)
        amplitudes = ridge.solve(responses)[1].reshape(-1, 2, 1)
        waves = self._waves(frequencies)
        slopes = amplitudes[:, 1] * waves[:, 0] - amplitudes[:, 0] * waves[:, 1]
        sizes = np.linalg.norm(amplitudes, axis=1) + 1e-12
        jacobian = (slopes / sizes).astype(np.float32)[:, None] * self._centred
        moved = self._data.slow_response(joint, jacobian.reshape(frequencies.size, -1))
        steps = ridge.solve(np.vstack([responses, moved]))[1][len(responses) :]
        steps = steps.reshape(frequencies.shape) / sizes
        return frequencies + np.clip(steps, -MAX_FREQUENCY_STEP, MAX_FREQUENCY_STEP)


def _fit_joint(
    data: TrackingData,
    joint: int,
    dictionary: Dictionary,
    present: Terms,
    error: Array,
    search: _WaveSearch,
) -> Terms:
    """Return the terms to add to a joint's `present` ones, which leave it this error, (rows,)."""
    terms = replace(present, weight=dictionary.inverse_sizes(present))
    features = _responses(data, joint, terms)
    estimated = data.estimator_responses(joint)
    weight_s = data.counts * data.row_step_s
    ridge = _Ridge(np.vstack([features, estimated]), weight_s, error)
    frequencies = search.find(joint, ridge)
    waves = search.responses(joint, frequencies)
    _, _, left = ridge.solve(waves)

    ripple = dictionary.ripple(_new_ripples(data, joint, present, left))
    terms = Terms.joined([terms, ripple, dictionary.smooth_waves(frequencies)])
    features = np.vstack([features, _responses(data, joint, ripple), waves])
    local = np.sqrt(low_pass(np.square(left), data.row_step_s, ROBUST_SPAN_S))
    weight_s = weight_s / np.maximum(local / (ROBUST_RATIO * rms(left[data.counts]) + 1e-30), 1.0)
    weights, _, _ = _Ridge(features, weight_s, error).solve(estimated)
    change = replace(terms, weight=weights * terms.weight)
    if not data.estimated:
        return change

    # What the estimator's terms can do stays theirs. Otherwise the two learners would pass it to
    # and fro, and each promotion would add it a second time until the estimator had noticed.
    shared = dictionary.estimated()
    moved = _responses(data, joint, shared)
    overlap, _, _ = _Ridge(moved, weight_s, weights @ features).solve(moved[:0])
    return Terms.joined([change, replace(shared, weight=-overlap * shared.weight)])


def _responses(data: TrackingData, joint: int, terms: Terms) -> Array:
    """Return how a joint would move under each term with its weight, (terms, rows)."""
    responses = np.empty((len(terms), len(data.counts)), np.float32)
    for first in range(0, len(terms), _TERMS_AT_ONCE):
        some = slice(first, first + _TERMS_AT_ONCE)
        responses[some] = data.response(joint, terms[some].values(data.inputs, data.pose))
    responses *= terms.weight[:, None]
    return responses


def _new_ripples(data: TrackingData, joint: int, present: Terms, left: Array) -> list[float]:
    """Return the frequencies that stand out in the error's spectrum over the joint's angle.

    What a servo lacks has the phase of the ripple's rate, so each direction of travel has a
    spectrum of its own.
    """
    angle = data.pose[joint, data.rows]
    velocity = data.inputs[columns("feedforward", len(data.pose))["v"][joint], data.rows]
    bins = np.round((angle - angle.min()) / _BIN_RAD).astype(int) % _SPECTRUM_POINTS
    # A joint lingers where it starts and stops, and its error there is not ripple.
    weighted = data.backward(joint, left) * np.tanh(np.abs(velocity) / 0.2)
    power = np.zeros(_SPECTRUM_POINTS // 2 + 1)
    for one_way in (velocity > 0, velocity < 0):
        profile = np.bincount(bins, weighted * one_way, _SPECTRUM_POINTS)
        power += np.square(np.abs(fft.rfft(profile)))
    frequency = 2 * np.pi * fft.rfftfreq(_SPECTRUM_POINTS, _BIN_RAD)
    coarse = slice(None, None, 32)
    background = np.interp(frequency, frequency[coarse], median_filter(power[coarse], 41))
    prominence = power / (background + 1e-30)
    prominence[(frequency < RIPPLE_PER_RAD[0]) | (frequency > RIPPLE_PER_RAD[1])] = 0.0

    known = present.frequency[:, joint]
    known = known[known > max(ANGLE_HARMONICS)]
    # What the model leaves of the ripple that it has found shows on both sides of its frequency.
    identified = float(data.stretches[-1].physics.actuators.ripple_per_rad[joint])
    is_new = identified > 0 and (np.abs(known - identified) > SAME_RIPPLE_PER_RAD).all()
    found = [identified] if is_new else []
    while len(found) < MAX_NEW_RIPPLES:
        for taken in {*known, *found}:
            prominence[np.abs(frequency - taken) < SAME_RIPPLE_PER_RAD] = 0.0
        if prominence.max() < RIPPLE_OVER_BACKGROUND:
            break
        found.append(float(frequency[prominence.argmax()]))
    return found
