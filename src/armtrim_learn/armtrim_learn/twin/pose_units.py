"""Trains hidden units over the whole pose, for effects that depend on several joints at once.

Random directions cover six or seven angles too thinly, so these units are grown one at a time.
Each starts as the best of many candidates, and all are then tuned together by Gauss-Newton steps.
Growth stops when a part of the logs that the units never saw stops improving.
"""

import numpy as np

from armtrim.arrays import Array

_ROWS = 2000
_MIN_ROWS = 400
_BLOCKS = 12  # Every fourth of these is held out.
_CANDIDATES = 400
_CANDIDATE_PER_RAD = 2.0
_MAX_PER_RAD = 8.0
_TUNING_STEPS = 4
_MIN_GAIN = 0.02  # of the held-out squared error
_PATIENCE = 2
_KNOWN_FRACTION = 1e-3
_RIDGE = 3e-4


def train_pose_units(
    pose: Array, direction: Array, error: Array, known: Array, count: int
) -> Array:
    """Return the frequencies, (n, count), of sinusoids of the pose that explain an error.

    Args:
        pose: (T, n).
        direction: (T,), the sign of the joint's speed. A unit may act alone, or times this.
        error: (T,).
        known: Features that are fitted alongside, (T, features).
        count: The most units. The columns of those that did not help are zero.
    """
    if len(error) < _MIN_ROWS:
        return np.zeros((pose.shape[1], count))
    rows = slice(None, None, max(len(error) // _ROWS, 1))
    pose = pose[rows] - pose.mean(axis=0)
    direction = direction[rows]
    error = error[rows] / (error.std() + 1e-12)
    known = known[rows] / (known[rows].std(axis=0) + 1e-12)
    # A few directions hold nearly all that the known features can do.
    values, vectors = np.linalg.eigh(known.T @ known)
    known = known @ vectors[:, values > _KNOWN_FRACTION * values[-1]]
    held_out = np.arange(len(error)) * _BLOCKS // len(error) % 4 == 3
    fitted = _Rows(pose[~held_out], direction[~held_out], error[~held_out], known[~held_out])
    checked = _Rows(pose[held_out], direction[held_out], error[held_out], known[held_out])

    # Most effects involve a few joints, so each candidate leaves about half of them out.
    random = np.random.default_rng(0)
    shape = (pose.shape[1], _CANDIDATES)
    candidates = random.normal(0, _CANDIDATE_PER_RAD, shape) * (random.random(shape) < 0.5)
    waves = np.exp(1j * (fitted.pose @ candidates).astype(np.float32))
    waves -= waves.mean(axis=0)

    frequencies = np.zeros((pose.shape[1], 0))
    kept = frequencies
    weights, left = fitted.solve(frequencies)
    lowest = checked.squares(frequencies, weights)
    while frequencies.shape[1] < min(count, kept.shape[1] + _PATIENCE):
        probes = np.array([left, left * fitted.direction], np.float32)
        match = np.square(np.abs(probes @ waves)).sum(axis=0)
        frequencies = fitted.tune(np.column_stack([frequencies, candidates[:, match.argmax()]]))
        weights, left = fitted.solve(frequencies)
        squares = checked.squares(frequencies, weights)
        if squares < (1 - _MIN_GAIN) * lowest:
            kept = frequencies
            lowest = squares
    return np.pad(kept, ((0, 0), (0, count - kept.shape[1])))


class _Rows:
    """Some rows of the error, and the linear fit of the units' amplitudes to them."""

    def __init__(self, pose: Array, direction: Array, error: Array, known: Array) -> None:
        self.pose = pose
        self.direction = direction
        self.error = error
        self.known = known

    def features(self, frequencies: Array) -> Array:
        """Return sines, cosines and a constant, those times the direction, and the known ones."""
        phase = (self.pose @ frequencies).astype(np.float32)
        plain = np.column_stack([np.sin(phase), np.cos(phase), np.ones(len(phase))])
        return np.hstack([plain, plain * self.direction[:, None], self.known])

    def solve(self, frequencies: Array) -> tuple[Array, Array]:
        """Return the best amplitudes, and the error that they leave."""
        features = self.features(frequencies)
        weights = _ridge(features, self.error)
        return weights, self.error - features @ weights

    def squares(self, frequencies: Array, weights: Array) -> float:
        """Return the squared error that these units leave."""
        return float(np.square(self.error - self.features(frequencies) @ weights).sum())

    def tune(self, frequencies: Array) -> Array:
        """Return frequencies near these that leave less error."""
        count = frequencies.shape[1]
        weights, left = self.solve(frequencies)
        for _ in range(_TUNING_STEPS):
            features = self.features(frequencies)
            plain, directed = weights[: 4 * count + 2].reshape(2, -1)
            amplitudes = plain + self.direction[:, None] * directed
            sines = features[:, :count]
            cosines = features[:, count : 2 * count]
            slope = amplitudes[:, :count] * cosines - amplitudes[:, count:-1] * sines
            slopes = (self.pose[:, :, None] * slope[:, None, :]).reshape(len(slope), -1)
            step = _ridge(np.hstack([slopes, features]), left)[: frequencies.size]
            tried = frequencies + step.reshape(frequencies.shape)
            tried = np.clip(tried, -_MAX_PER_RAD, _MAX_PER_RAD)
            tried_weights, tried_left = self.solve(tried)
            if tried_left @ tried_left >= left @ left:
                break
            frequencies = tried
            weights = tried_weights
            left = tried_left
        return frequencies


def _ridge(features: Array, target: Array) -> Array:
    penalty = _RIDGE * len(target) * np.eye(features.shape[1])
    return np.linalg.solve(features.T @ features + penalty, features.T @ target)
