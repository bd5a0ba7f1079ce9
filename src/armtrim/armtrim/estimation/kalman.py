"""A Kalman filter for slowly changing parameters, which takes a block of rows at a time.

The state is each joint's own terms, followed by the payload, which all the joints share.

A block that the present state explains refines it. A block that it does not explain is held back
until one cause explains what follows better than any other: a new payload, or a jump in the joints'
own terms. If a push, a stuck sensor or a wrong scale explains it as well, nothing is learned.
Explanations are compared by their cost, which is -2 log of the marginal likelihood.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from armtrim.arrays import Array

# Model error is far from white noise. It takes this long to gather one independent row.
CORRELATION_TIME_S = 0.25
NOISE_MEMORY_S = 20.0
_RMS_OVER_TYPICAL = 1.3

SURPRISE_COST = 25.0  # five standard deviations
DECISIVE_COST = 6.0  # twenty times as likely
# An explanation must leave at most this many times the noise, or this fraction of the error.
MAX_MISFIT = 3.0
MAX_MISFIT_FRACTION = 0.25
PUSH_SIZE = 30.0  # the prior deviation of a push, in multiples of the noise
UNCHANGED = 1e-4  # scales a covariance so that it holds the state almost fixed

OPENING_BLOCKS = 3  # The first prior is so wide that a single block would fit anything.
PAYLOAD_BLOCKS = 2
JOINT_BLOCKS = 5  # A joint must reverse before its friction differs from a push.
LOST_BLOCKS = 12
RECOVERY_BLOCKS = 3  # explained blocks in a row, after which a surprise is forgotten
# An identified model waits for up to this many blocks, until the deviation of the payload's mass
# has fallen to this fraction of its prior.
WEIGHING_BLOCKS = 6
WEIGHED_FRACTION = 0.2
_MASS = -4  # its index in the state

Cause = Literal["payload", "joints"]
# To be believed, each set of causes must beat these others. The empty one stands for no change.
_ALTERNATIVES: dict[tuple[Cause, ...], list[tuple[Cause, ...]]] = {
    ("payload",): [(), ("joints",)],
    ("joints",): [(), ("payload",), ("payload", "joints")],
    ("payload", "joints"): [(), ("joints",)],
}


@dataclass(frozen=True, eq=False)
class Measurement:
    """Rows of model error, linearised about the present state.

        error = jacobian @ (true state - present state) + noise

    Attributes:
        start_s: The time of the first row.
        jacobian: (rows, n, state).
        error: (rows, n).
        weight_s: (rows, n), the time that each row stands for. It is zero where a row is unusable.
        predicted: (rows, n), the model's whole output, which a wrong sensor scale would multiply.
    """

    start_s: float
    jacobian: Array
    error: Array
    weight_s: Array
    predicted: Array

    @staticmethod
    def from_joints(
        start_s: float,
        joint_jacobian: Array,
        payload_jacobian: Array,
        error: Array,
        weight_s: Array,
        predicted: Array,
    ) -> "Measurement":
        """Build a measurement from each joint's derivative by its own terms, (rows, n, terms)."""
        rows, count, _ = joint_jacobian.shape
        block_diagonal = joint_jacobian[:, :, None] * np.eye(count)[:, :, None]
        parts = [block_diagonal.reshape(rows, count, -1), payload_jacobian]
        return Measurement(start_s, np.concatenate(parts, axis=-1), error, weight_s, predicted)

    @staticmethod
    def joined(parts: list["Measurement"]) -> "Measurement":
        """Return one measurement with the rows of all the parts."""
        return Measurement(
            start_s=parts[0].start_s,
            jacobian=np.concatenate([part.jacobian for part in parts]),
            error=np.concatenate([part.error for part in parts]),
            weight_s=np.concatenate([part.weight_s for part in parts]),
            predicted=np.concatenate([part.predicted for part in parts]),
        )

    @property
    def motion_s(self) -> Array:
        """How long each joint moved, (n,)."""
        return self.weight_s.sum(axis=0)

    @property
    def rms_error(self) -> Array:
        """Each joint's RMS error, (n,). It is zero for a joint that did not move."""
        squares = (self.weight_s * np.square(self.error)).sum(axis=0)
        return np.sqrt(squares / np.maximum(self.motion_s, 1e-12))

    def after(self, change: Array) -> "Measurement":
        """Return the same measurement, relative to a state that has moved by `change`."""
        return replace(self, error=self.error - self.jacobian @ change)


@dataclass(frozen=True, eq=False)
class Update:
    """The result of one Kalman update.

    Attributes:
        change: The step from the present state to the new one.
        covariance: The covariance of the new state.
        cost: -2 log of the marginal likelihood, up to a constant. A wider prior is charged for.
        misfit: (n,), the RMS error that is left.
        nuisance: (k,), the estimated size of each nuisance effect.
        nuisance_deviation: (k,), the standard deviations of those sizes.
    """

    change: Array
    covariance: Array
    cost: float
    misfit: Array
    nuisance: Array
    nuisance_deviation: Array


def kalman_update(
    measurement: Measurement, covariance: Array, noise: Array, nuisance: Array | None = None
) -> Update:
    """Return the update of a state with the prior `covariance`.

    Args:
        measurement: The rows to explain.
        covariance: (state, state).
        noise: (n,), the RMS error that no state explains.
        nuisance: (rows, n, k), effects outside the state, each with a prior deviation of one.
    """
    size = len(covariance)
    deviation = np.sqrt(np.diag(covariance))
    # Solving in units of the prior keeps newton metres and kilograms well conditioned.
    correlation = covariance / np.outer(deviation, deviation) + 1e-10 * np.eye(size)
    root = deviation[:, None] * np.linalg.cholesky(correlation)
    jacobian = measurement.jacobian @ root
    if nuisance is not None:
        jacobian = np.concatenate([jacobian, nuisance], axis=-1)

    weight = np.sqrt(measurement.weight_s / CORRELATION_TIME_S) / noise
    rows = (jacobian * weight[..., None]).reshape(-1, jacobian.shape[-1])
    target = (measurement.error * weight).ravel()
    factor = cho_factor(rows.T @ rows + np.eye(rows.shape[1]))
    gradient = rows.T @ target
    solution = cho_solve(factor, gradient)
    posterior = cho_solve(factor, np.eye(len(solution)))
    log_determinant = 2 * np.log(np.diag(factor[0])).sum()
    remaining = replace(measurement, error=measurement.error - jacobian @ solution)
    return Update(
        change=root @ solution[:size],
        covariance=root @ posterior[:size, :size] @ root.T,
        cost=float(target @ target - gradient @ solution + log_determinant),
        misfit=remaining.rms_error,
        nuisance=solution[size:],
        nuisance_deviation=np.sqrt(np.diag(posterior))[size:],
    )


def project_to_bounds(state: Array, covariance: Array, low: Array, high: Array) -> Array:
    """Return the likeliest state in which each term that passed a bound is held at that bound."""
    held = np.zeros(len(state), bool)
    moved = state
    while True:
        outside = ~held & ((moved < low) | (moved > high))
        if not outside.any():
            return np.clip(moved, low, high)
        held |= outside
        excess = (np.clip(moved, low, high) - state)[held]
        moved = state + covariance[:, held] @ np.linalg.solve(covariance[held][:, held], excess)


@dataclass(frozen=True, eq=False)
class Prior:
    """What a filter expects of its state and its measurements.

    Attributes:
        start: The covariance of the state at first.
        drift: The covariance that one second of motion adds.
        jumps: The covariance that each cause of a sudden change adds.
        low: The lower bound of the state.
        high: The upper bound of the state.
        observed_by: (state, n), one where a joint's motion shows a term, and otherwise zero.
        noise: (n,), the RMS error that the model is expected to leave.
        noise_weight_s: How much motion that expectation is worth.
        min_noise: (n,), the least that the estimate of the noise may become.
        max_noise: (n,), the most. A model that leaves more does not fit the arm.
        identified: Whether the model was fitted to this arm. If not, the state lacks so much that
            a wrong sensor scale always explains a little.
    """

    start: Array
    drift: Array
    jumps: dict[Cause, Array]
    low: Array
    high: Array
    observed_by: Array
    noise: Array
    noise_weight_s: float
    min_noise: Array
    max_noise: Array
    identified: bool


@dataclass(frozen=True)
class Change:
    """A sudden change of the arm that the filter has accepted, and when it began."""

    causes: tuple[Cause, ...]
    since_s: float


class ParameterFilter:
    """A Kalman filter that learns only from blocks which it can explain.

    Attributes:
        state: The estimate. It is replaced by a new array whenever a block is learned from.
        covariance: The covariance of the state.
        noise: (n,), the running estimate of the RMS error that no state explains.
    """

    def __init__(self, state: Array, prior: Prior) -> None:
        self.state = state
        self.covariance = prior.start
        self.noise = np.clip(prior.noise, prior.min_noise, prior.max_noise)
        self._prior = prior
        self._noise_weight_s = np.full(len(self.noise), prior.noise_weight_s)
        self._since_surprise: list[Measurement] = []
        self._explained_in_a_row = 0
        self._opening: list[Measurement] | None = []  # the latest blocks, until the first update

    @property
    def deviation(self) -> Array:
        """The standard deviation of each term of the state."""
        return np.sqrt(np.diag(self.covariance))

    @property
    def lost(self) -> bool:
        """Whether nothing has explained the arm for a long while."""
        return len(self._since_surprise) >= LOST_BLOCKS and self._explained_in_a_row == 0

    def update(self, latest: Measurement) -> Change | None:
        """Take one block, and return the sudden change that it confirms, if there is one."""
        blocks = [latest]
        if self._opening is not None:
            blocks = [*self._opening, latest]
            self._opening = blocks[1 - OPENING_BLOCKS :]
            if len(blocks) < OPENING_BLOCKS:
                return None
        measurement = Measurement.joined(blocks)
        covariance = self._drifted_covariance(measurement)
        update = kalman_update(measurement, covariance, self.noise)

        explained = self._is_explained(measurement, covariance, update)
        self._explained_in_a_row = self._explained_in_a_row + 1 if explained else 0
        if self._since_surprise or not explained:
            self._since_surprise = [*self._since_surprise[1 - LOST_BLOCKS :], latest]
        if not explained:
            return self._look_for_cause()

        if len(blocks) < WEIGHING_BLOCKS and self._is_weighing(measurement, covariance, update):
            self._opening = blocks
            return None
        self._accept(update, measurement)
        if self._explained_in_a_row >= RECOVERY_BLOCKS:
            self._since_surprise = []
        return None

    def set_payload(self, payload: Array) -> None:
        """Go on from a payload that is known from elsewhere, and forget any surprise."""
        self.state = np.append(self.state[:_MASS], payload)
        self._since_surprise = []
        if self._opening is not None:
            self._opening = []

    @property
    def _is_opening_identified_model(self) -> bool:
        return self._opening is not None and self._prior.identified

    def _drifted_covariance(self, measurement: Measurement) -> Array:
        """A term grows uncertain only while its joint moves, and never beyond a jump."""
        prior = self._prior
        ceiling = np.diag(prior.start + sum(prior.jumps.values()))
        motion_s = (prior.observed_by * measurement.motion_s).max(axis=1)
        scale = np.sqrt(np.where(np.diag(self.covariance) < ceiling, motion_s, 0.0))
        return self.covariance + prior.drift * np.outer(scale, scale)

    def _is_explained(self, measurement: Measurement, covariance: Array, update: Update) -> bool:
        """Return whether drift alone explains a block as well as a fault or a new payload does."""
        wrong_scale = self._wrong_scale(measurement)
        alternatives = [
            kalman_update(measurement, covariance, self.noise, self._pushes([measurement])),
            kalman_update(measurement, covariance, self.noise, wrong_scale),
            self._update_after_jump(measurement, ("payload",)),
        ]
        explained = update.cost - min(other.cost for other in alternatives) < SURPRISE_COST
        if self._is_opening_identified_model:
            # The wide first prior could absorb a wrong scale, so try one on the unchanged model.
            fixed = UNCHANGED * covariance
            scaled = kalman_update(measurement, fixed, self.noise, wrong_scale)
            unscaled = kalman_update(measurement, fixed, self.noise)
            explained = explained and min(update.cost, unscaled.cost) < scaled.cost + DECISIVE_COST
        return explained and self._fits(update, 0.0)

    def _is_weighing(self, measurement: Measurement, covariance: Array, update: Update) -> bool:
        """Return whether a model that is good already should wait for the payload's mass."""
        if not self._is_opening_identified_model:
            return False
        uncertain = update.covariance[_MASS, _MASS] > WEIGHED_FRACTION**2 * covariance[_MASS, _MASS]
        return bool(uncertain and measurement.jacobian[..., _MASS].any())

    def _look_for_cause(self) -> Change | None:
        """Accept the first hypothesis that decisively explains the blocks since the surprise."""
        misfit = None
        for blocks, causes in self._hypotheses():
            measurement = Measurement.joined(blocks)
            update = self._update_after_jump(measurement, causes)
            faults = (
                self._pushes([measurement]),
                self._pushes(blocks),
                self._wrong_scale(measurement),
            )
            steady_push, changing_push, wrong_scale = (
                kalman_update(measurement, self.covariance, self.noise, fault) for fault in faults
            )
            alternatives = [steady_push, changing_push, wrong_scale]
            for other_causes in _ALTERNATIVES[causes]:
                alternatives.append(self._update_after_jump(measurement, other_causes))
            decisive = update.cost + DECISIVE_COST < min(other.cost for other in alternatives)
            if decisive and self._fits(update, measurement.rms_error):
                self._accept(update, measurement)
                # The change began in the block before those that were fitted, if there is one.
                since_s = self._since_surprise[-len(blocks) - 1 :][0].start_s
                self._since_surprise = []
                return Change(causes, since_s)
            misfit = update.misfit if update.cost < wrong_scale.cost else None
        if self.lost and misfit is not None and (misfit < self._prior.max_noise).all():
            # The error lasts, is small and is no wrong scale, so the noise was underestimated.
            self.noise = np.maximum(self.noise, misfit)
        return None

    def _hypotheses(self) -> list[tuple[list[Measurement], tuple[Cause, ...]]]:
        """Return each set of causes for which there are enough blocks, with those blocks."""
        hypotheses: list[tuple[list[Measurement], tuple[Cause, ...]]] = []
        if len(self._since_surprise) >= PAYLOAD_BLOCKS:
            hypotheses.append((self._since_surprise[-PAYLOAD_BLOCKS:], ("payload",)))
        # The first block may hold some of both the old state and the new.
        after_first = self._since_surprise[1:]
        if len(after_first) >= JOINT_BLOCKS:
            hypotheses.append((after_first, ("joints",)))
            hypotheses.append((after_first, ("payload", "joints")))
        return hypotheses

    def _update_after_jump(self, measurement: Measurement, causes: tuple[Cause, ...]) -> Update:
        covariance = self.covariance + sum(self._prior.jumps[cause] for cause in causes)
        return kalman_update(measurement, covariance, self.noise)

    def _pushes(self, parts: list[Measurement]) -> Array:
        """Return the nuisance columns of a push on each joint that is constant within each part."""
        part_of_row = np.repeat(np.arange(len(parts)), [len(part.error) for part in parts])
        in_part = np.eye(len(parts))[part_of_row]
        size = np.diag(PUSH_SIZE * self.noise)
        columns = in_part[:, None, :, None] * size[:, None]
        return columns.reshape(len(part_of_row), len(size), -1)

    def _wrong_scale(self, measurement: Measurement) -> Array:
        """Return the nuisance columns of a wrong scale on each joint's sensor."""
        return measurement.predicted[..., None] * np.eye(len(self.noise))

    def _fits(self, update: Update, error_before: Array | float) -> bool:
        allowed = np.maximum(MAX_MISFIT * self.noise, MAX_MISFIT_FRACTION * error_before)
        return bool((update.misfit <= allowed).all())

    def _accept(self, update: Update, measurement: Measurement) -> None:
        prior = self._prior
        state = project_to_bounds(
            self.state + update.change, update.covariance, prior.low, prior.high
        )
        self._since_surprise = [block.after(state - self.state) for block in self._since_surprise]
        self.state = state
        self.covariance = update.covariance
        self._opening = None
        self._update_noise(update.misfit, measurement.motion_s)

    def _update_noise(self, misfit: Array, motion_s: Array) -> None:
        """Average the noise in logarithms, which leaves a bad first guess behind quickly."""
        self._noise_weight_s = np.minimum(self._noise_weight_s + motion_s, NOISE_MEMORY_S)
        ratio = np.maximum(_RMS_OVER_TYPICAL * misfit / self.noise, 0.1)
        gain = np.minimum(motion_s / self._noise_weight_s, 1.0)
        self.noise = np.clip(self.noise * ratio**gain, self._prior.min_noise, self._prior.max_noise)
