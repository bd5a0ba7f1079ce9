"""Fits the actuator network: what a joint's mechanism leaves of the simulation error.

The output layer is fitted by Gauss-Newton steps on that error. Each of its features is passed
through the joint's linearised response, and each group of features gets the prior variance that
the evidence supports. Cross-validation then decides how far to trust the whole. The members of the
ensemble differ by a bootstrap over the logs, and by a draw from the prior where the logs are
silent.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from armtrim.arrays import Array, rms
from armtrim.model.twin import ANGLE, OUTPUTS, ActuatorNetwork
from armtrim_learn.twin import kernel
from armtrim_learn.twin.hidden_layer import Group
from armtrim_learn.twin.recording import Recording
from armtrim_learn.twin.search import CORRELATION_S

MEMBERS = 5
_FOLDS = 5
_EVIDENCE_ITERATIONS = 8
_PRIOR_FACTORS = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0)  # on the precisions that the evidence gives
_MOST_OF_ERROR = 3.0  # the largest prior deviation of a group, over the error itself
_DOUBT = 0.5  # standard errors, by which a cross-validated gain is marked down
_MIN_GAIN = 0.03  # of the cross-validated squared error, or the joint gets no network
_BOOTSTRAP_BLOCK_S = 1.0
_LEAST_RESPONSE = 0.07  # of the static one, as an RMS
_MAX_RESPONSE = 50.0


class OutputLayer:
    """The weights of one joint's hidden units. A feature is a unit with one of its outputs.

    Attributes:
        weights: One for each feature.
        group_of: The number of each feature's group.
    """

    def __init__(self, groups: Sequence[Group], joint: int, load_scale: Array) -> None:
        self.joint = joint
        frequencies = np.repeat(np.hstack([group.frequencies for group in groups]), 2, axis=1)
        self.frequencies = frequencies.astype(np.float32)
        self.phases = np.tile(np.array([0.0, np.pi / 2], np.float32), frequencies.shape[1] // 2)
        self._load_scale = load_scale
        unit_groups = np.repeat(range(len(groups)), [2 * g.frequencies.shape[1] for g in groups])
        feeds = [
            [output in groups[g].outputs for g in unit_groups] for output in range(len(OUTPUTS))
        ]
        # A unit whose frequency is zero only holds a place, so that all joints have equal layers.
        self.outputs, self.units = np.nonzero(np.array(feeds) & frequencies.any(axis=0))
        self.group_of = unit_groups[self.units]
        self.weights: Array = np.zeros(len(self.units))

    def table(self, weights: Array) -> Array:
        """Arrange weights, (..., features), as a network has them, (..., units, OUTPUTS)."""
        table = np.zeros((*weights.shape[:-1], len(self.phases), len(OUTPUTS)))
        table[..., self.units, self.outputs] = weights
        return table

    def inherit(self, other: "OutputLayer", groups: int) -> None:
        """Take the weights of the first few groups from a layer that starts with the same ones."""
        self.weights[self.group_of < groups] = other.weights[other.group_of < groups]

    @property
    def network(self) -> ActuatorNetwork:
        """A network of one member, which has this layer on every joint."""
        count = len(self._load_scale)
        return ActuatorNetwork(
            frequencies=np.tile(self.frequencies, (count, 1, 1)),
            phases=np.tile(self.phases, (count, 1)),
            weights=np.tile(self.table(self.weights), (1, count, 1, 1)),
            load_scale=self._load_scale,
            ripple_per_rad=np.zeros((count, 0)),
        )


@dataclass(frozen=True, eq=False)
class LinearProblem:
    """The simulation error as a linear function of a layer's weights, with their prior.

    Attributes:
        jacobian: The derivative of the simulated angle by each weight, (rows, features).
        precisions: Of each weight's prior, over that of the noise.
        solver: The inverse of the curvature that those two give.
        helps: Whether the layer predicts parts of the logs that it was not fitted to.
    """

    jacobian: Array
    precisions: Array
    solver: Array
    helps: bool

    def step(self, weights: Array, errors: Array) -> Array:
        """Return the best change of the weights for each column of errors, (rows, columns)."""
        gradient = self.jacobian.T @ errors.astype(np.float32)
        return self.solver @ (gradient - (self.precisions * weights)[:, None])

    def left_over(self, weights: Array, errors: Array) -> Array:
        """Return what would be left of each column after its step, and then the prior's rows."""
        steps = self.step(weights, errors)
        penalties = np.sqrt(self.precisions)[:, None] * (weights[:, None] + steps)
        return np.vstack([errors - self.jacobian @ steps.astype(np.float32), penalties])

    def spread(self, error: Array, seconds: Array, random: np.random.Generator) -> Array:
        """Return how each member differs from the best weights, (MEMBERS, features)."""
        blocks = (seconds / _BOOTSTRAP_BLOCK_S).astype(int)
        signs = random.choice([-1.0, 1.0], (MEMBERS, blocks[-1] + 1))
        from_data = (signs[:, blocks] * error).astype(np.float32) @ self.jacobian
        noise = rms(error) * np.sqrt(max(len(error) * CORRELATION_S / seconds[-1], 1.0))
        from_prior = noise * np.sqrt(self.precisions) * random.normal(size=from_data.shape)
        spread = (from_data + from_prior) @ self.solver
        return spread - spread.mean(axis=0)


def linearise(
    recording: Recording, layer: OutputLayer, record: np.void, inputs: Array, error: Array
) -> LinearProblem:
    """Find the features' responses, and choose their priors.

    Args:
        recording: The logs.
        layer: The joint's layer.
        record: Its mechanism.
        inputs: A trace of all the joints under the layer's present weights, (3, steps, n).
        error: The measured less the simulated angle at the recording's samples.
    """
    jacobian = _responses(recording, layer, record, inputs)
    target = error + jacobian @ layer.weights.astype(np.float32)
    folds = []
    for rows in np.array_split(np.arange(len(error)), _FOLDS):
        part = jacobian[rows[0] : rows[-1] + 1].astype(float)
        folds.append((part.T @ part, part.T @ target[rows]))
    gram = np.sum([fold[0] for fold in folds], axis=0)
    moment = np.sum([fold[1] for fold in folds], axis=0)
    independent_rows = min(recording.duration_s / CORRELATION_S, len(error))
    squares = float(target @ target) + 1e-20
    _, prior_of = np.unique(layer.group_of * len(OUTPUTS) + layer.outputs, return_inverse=True)
    # A joint that never moved responds to no torque, which must not make its prior unbounded.
    stiffness = recording.feedback[layer.joint, 0] + record["servo_kp"]
    static_response = np.where(layer.outputs == ANGLE, 1.0, 1 / stiffness)
    powers = np.maximum(np.diag(gram), len(error) * np.square(_LEAST_RESPONSE * static_response))
    supported = _evidence(gram, moment, squares, powers, independent_rows, prior_of)
    losses = np.array([_fold_losses(gram, moment, folds, f * supported) for f in _PRIOR_FACTORS])
    # A gain that comes from one part of the logs alone is likely to be luck.
    doubted = losses.sum(axis=1) + _DOUBT * np.sqrt(_FOLDS) * losses.std(axis=1)
    precisions = _PRIOR_FACTORS[doubted.argmin()] * supported
    solver = np.linalg.inv(gram + np.diag(precisions))
    return LinearProblem(jacobian, precisions, solver, helps=doubted.min() < -_MIN_GAIN * squares)


def _responses(recording: Recording, layer: OutputLayer, record: np.void, inputs: Array) -> Array:
    """Return the derivative of the simulated angle by each weight, (rows, features)."""
    joint = layer.joint
    network = layer.network
    stiffness, damping = recording.feedback[joint]
    # The features are ordered by output, and those of the angle come last.
    sizes = np.bincount(layer.outputs, minlength=len(OUTPUTS))
    torque_units, angle_units = np.split(layer.units, [sizes[:ANGLE].sum()])
    blocks = []
    for window, start, end in zip(recording.windows, recording.starts, recording.ends, strict=True):
        speed = inputs[kernel.MOTOR_SPEED, start:end, joint]
        load = inputs[kernel.LOAD, start:end, joint]
        hidden = network.hidden(joint, inputs[kernel.ANGLE, start:end], speed, load)
        relative_load = load / network.load_scale[joint]
        factors = [np.ones_like(load), relative_load, np.abs(relative_load), np.sign(speed)]
        torques = hidden.take(torque_units, axis=1)
        torques *= np.repeat(np.array(factors, np.float32).T, sizes[:ANGLE], axis=1)
        moved = kernel.respond(
            record,
            torques,
            np.ascontiguousarray(window.logged.inverse_inertia[joint]),
            speed == 0,
            window.samples,
            recording.step_s,
            (stiffness, damping),
        )
        # A servo that hunts around its friction is unstable once it is linearised.
        if not np.abs(moved).max() * (stiffness + record["servo_kp"]) < _MAX_RESPONSE:
            moved = np.zeros_like(moved)
        offsets = hidden[window.samples.astype(int)][:, angle_units]
        blocks.append(np.hstack([moved, offsets], dtype=np.float32))
    return np.concatenate(blocks)


def _evidence(
    gram: Array,
    moment: Array,
    squares: float,
    powers: Array,
    independent_rows: float,
    prior_of: NDArray[np.intp],
) -> Array:
    """Return each weight's prior precision over the noise's, by MacKay's updates for each group."""
    sizes = np.bincount(prior_of)
    power = np.bincount(prior_of, powers) / sizes
    # No group may explain more than there is. Large weights that cancel would blow up off the data.
    lowest = power * sizes / (_MOST_OF_ERROR**2 * independent_rows)
    precision = lowest * len(sizes)
    for _ in range(_EVIDENCE_ITERATIONS):
        covariance = np.linalg.inv(gram + np.diag(precision[prior_of]))
        weights = covariance @ moment
        determined = np.bincount(prior_of, 1 - precision[prior_of] * np.diag(covariance))
        left = max(squares - 2 * weights @ moment + weights @ gram @ weights, 1e-6 * squares)
        noise = left / max(independent_rows - determined.sum(), 1.0)
        precision = noise * determined / (np.bincount(prior_of, np.square(weights)) + 1e-30)
        precision = np.clip(precision, lowest, 1e4 * power)
    return precision[prior_of]


def _fold_losses(
    gram: Array, moment: Array, folds: list[tuple[Array, Array]], precisions: Array
) -> list[float]:
    """Return the change of each fold's squared error, when it is predicted from the others."""
    losses = []
    for fold_gram, fold_moment in folds:
        factor = cho_factor(gram - fold_gram + np.diag(precisions), check_finite=False)
        weights = cho_solve(factor, moment - fold_moment, check_finite=False)
        losses.append(weights @ fold_gram @ weights - 2 * weights @ fold_moment)
    return losses
