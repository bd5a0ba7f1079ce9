"""A Kalman filter for slowly changing parameters, a block of rows at a time.

The state is each joint's own terms, then the payload, which all joints share.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from armtrim.arrays import Array

# A model's error is far from white: one row's worth of independent evidence takes this long.
EVIDENCE_S = 0.25


@dataclass(frozen=True, eq=False)
class Measurement:
    """left = slopes @ (true state - present state) + error. Arrays are (rows, n, ...)."""

    start_s: float
    slopes: Array
    left: Array
    weight_s: Array  # the time that each row stands for; zero where it says nothing
    modelled: Array  # the whole of what the model gives

    @staticmethod
    def of(start_s: float, own: Array, shared: Array, *rest: Array) -> "Measurement":
        """`own` is each joint's change with its own terms, (rows, n, terms)."""
        rows, count, _ = own.shape
        spread = (own[:, :, None] * np.eye(count)[:, :, None]).reshape(rows, count, -1)
        return Measurement(start_s, np.concatenate([spread, shared], axis=-1), *rest)

    @staticmethod
    def joined(parts: list["Measurement"]) -> "Measurement":
        arrays = zip(*((p.slopes, p.left, p.weight_s, p.modelled) for p in parts), strict=True)
        return Measurement(parts[0].start_s, *map(np.concatenate, arrays))

    @property
    def motion_s(self) -> Array:
        return self.weight_s.sum(axis=0)

    @property
    def size(self) -> Array:
        """Each joint's RMS of `left`, (n,); zero where it did not move."""
        squares = (self.weight_s * np.square(self.left)).sum(axis=0)
        return np.sqrt(squares / np.maximum(self.motion_s, 1e-12))

    def after(self, change: Array) -> "Measurement":
        return replace(self, left=self.left - self.slopes @ change)


@dataclass(frozen=True, eq=False)
class Fit:
    change: Array
    covariance: Array
    cost: float  # -2 log of the marginal likelihood, but for a constant: it charges for freedom
    misfit: Array  # (n,): the RMS that is left
    others: Array  # (2, k): the size of each other cause, and its deviation


def fit(evidence: Measurement, covariance: Array, noise: Array, others: Array | None = None) -> Fit:
    """The update for one prior. `others`, (rows, n, k), are causes outside the state, each of
    unit prior deviation."""
    size = len(covariance)
    deviation = np.sqrt(np.diag(covariance))
    # In units of the prior, which keeps newton metres and kilograms well conditioned.
    correlation = covariance / np.outer(deviation, deviation) + 1e-10 * np.eye(size)
    root = deviation[:, None] * np.linalg.cholesky(correlation)
    slopes = evidence.slopes @ root
    if others is not None:
        slopes = np.concatenate([slopes, others], axis=-1)
    weight = np.sqrt(evidence.weight_s / EVIDENCE_S) / noise
    rows = (slopes * weight[..., None]).reshape(-1, slopes.shape[-1])
    target = (evidence.left * weight).ravel()
    factor = cho_factor(rows.T @ rows + np.eye(rows.shape[1]))
    solution = cho_solve(factor, gradient := rows.T @ target)
    cost = target @ target - gradient @ solution + 2 * np.log(np.diag(factor[0])).sum()
    shrunk = cho_solve(factor, np.eye(len(solution)))
    sizes = np.array([solution, np.sqrt(np.diag(shrunk))])[:, size:]
    misfit = replace(evidence, left=evidence.left - slopes @ solution).size
    return Fit(
        root @ solution[:size], root @ shrunk[:size, :size] @ root.T, float(cost), misfit, sizes
    )


def confined(state: Array, covariance: Array, low: Array, high: Array) -> Array:
    """The likeliest state with the terms that passed a bound held at it."""
    held, moved = np.zeros(len(state), bool), state
    while (passed := ~held & ((moved < low) | (moved > high))).any():
        held |= passed
        excess = (np.clip(moved, low, high) - state)[held]
        moved = state + covariance[:, held] @ np.linalg.solve(covariance[held][:, held], excess)
    return np.clip(moved, low, high)


# MERGED: Decides what each block may teach the filter.
#
# A block that the present state explains refines it. One that it does not is held back until one
# cause explains what follows better than any other: a new payload, or a jump in the joints' own
# terms. If a push, a stuck sensor or a wrong scale explains it as well, nothing is learned.

Cause = Literal["payload", "joints"]
SURPRISE = 25.0  # in cost: five deviations
MARGIN = 6.0  # in cost: twenty times as likely
MAX_MISFIT, MISFIT_SHARE = 3.0, 0.25  # of the residual, and of what there was to explain
PAYLOAD_BLOCKS, JOINT_BLOCKS = 2, 5  # a joint must reverse before friction differs from a push
OPENING_BLOCKS, PATIENCE_BLOCKS, CALM_BLOCKS = 3, 12, 3
# A model that is good already waits a little for the payload's mass, to this share of its prior.
WEIGHED_SHARE, WEIGHING_BLOCKS, _MASS = 0.2, 6, -4
UNCHANGED = 1e-4
PUSH = 30.0  # residuals
NOISE_MEMORY_S = 20.0


@dataclass(frozen=True, eq=False)
class Prior:
    """Matrices are covariances of the state."""

    start: Array
    drift: Array  # per second of motion
    jumps: dict[Cause, Array]
    low: Array
    high: Array
    owner: Array  # (state, n): 1 where a joint's motion shows the term
    noise: Array  # (n,): the RMS that the model is expected to leave
    noise_weight_s: float  # how much motion that expectation is worth
    noise_range: tuple[Array, Array]  # a model that leaves more than the top does not fit the arm
    identified: bool  # if not, the state lacks so much that a wrong scale always explains a little


@dataclass(frozen=True)
class Change:
    causes: tuple[Cause, ...]
    since_s: float


class ParameterFilter:
    def __init__(self, state: Array, prior: Prior) -> None:
        self.state, self.covariance, self._prior = state, prior.start, prior
        self.noise = np.clip(prior.noise, *prior.noise_range)
        self._noise_weight_s = np.full(len(self.noise), prior.noise_weight_s)
        self._doubted: list[Measurement] = []  # every block since one surprised
        self._calm = 0
        self._opening: list[Measurement] | None = []  # the latest blocks, until any is learned from

    @property
    def deviation(self) -> Array:
        return np.sqrt(np.diag(self.covariance))

    @property
    def trusting(self) -> bool:
        """Whether the last block was explained."""
        return not self._doubted or self._calm > 0

    @property
    def lost(self) -> bool:
        """Whether nothing has explained the arm for a long while."""
        return len(self._doubted) >= PATIENCE_BLOCKS and not self.trusting

    def take(self, latest: Measurement) -> Change | None:
        blocks = [latest]
        if self._opening is not None:  # the first prior is so wide that one block fits anything
            blocks = [*self._opening, latest]
            self._opening = blocks[1 - OPENING_BLOCKS :]
            if len(blocks) < OPENING_BLOCKS:
                return None
        evidence = Measurement.joined(blocks)
        prior, (push, _, scale) = self._drifted(evidence), self._faults(blocks)
        plain = fit(evidence, prior, self.noise)
        rivals = [fit(evidence, prior, self.noise, fault) for fault in (push, scale)]
        rivals.append(self._opened(evidence, ("payload",)))
        calm = plain.cost - min(rival.cost for rival in rivals) < SURPRISE
        if self._opening is not None and self._prior.identified:
            unchanged = UNCHANGED * prior
            miscaled, same = (fit(evidence, unchanged, self.noise, x) for x in (scale, None))
            calm = calm and min(plain.cost, same.cost) < miscaled.cost + MARGIN
        calm = calm and self._fits(plain, 0.0)
        self._calm = self._calm + 1 if calm else 0
        if self._doubted or not calm:
            self._doubted = [*self._doubted[1 - PATIENCE_BLOCKS :], latest]
        if not calm:
            return self._look_for_cause()
        if self._opening is not None and self._prior.identified and len(blocks) < WEIGHING_BLOCKS:
            vague = plain.covariance[_MASS, _MASS] > WEIGHED_SHARE**2 * prior[_MASS, _MASS]
            if vague and evidence.slopes[..., _MASS].any():
                self._opening = blocks
                return None
        self._accept(plain, evidence)
        if self._calm >= CALM_BLOCKS:
            self._doubted = []
        return None

    def _look_for_cause(self) -> Change | None:
        # The first block may hold some of both the old state and the new.
        latest = self._doubted[-PAYLOAD_BLOCKS:]
        windows: list[tuple[list[Measurement], tuple[Cause, ...]]] = []
        if len(latest) == PAYLOAD_BLOCKS:
            windows.append((latest, ("payload",)))
        if len(self._doubted) > JOINT_BLOCKS:
            windows += [
                (self._doubted[1:], ("joints",)),
                (self._doubted[1:], ("payload", "joints")),
            ]
        rough = None
        for blocks, causes in windows:
            evidence = Measurement.joined(blocks)
            closest = self._opened(evidence, causes)
            rivals = [fit(evidence, self.covariance, self.noise, x) for x in self._faults(blocks)]
            rough = closest.misfit if closest.cost < rivals[-1].cost else None
            rivals += [self._opened(evidence, other) for other in _RIVAL_CAUSES[causes]]
            best = closest.cost + MARGIN < min(rival.cost for rival in rivals)
            if best and self._fits(closest, evidence.size):
                self._accept(closest, evidence)
                since_s, self._doubted = self._doubted[-len(blocks) - 1 :][0].start_s, []
                return Change(causes, since_s)
        if self.lost and rough is not None and (rough < self._prior.noise_range[1]).all():
            # It lasts, is small and is no wrong scale: the model is rougher than was thought.
            self.noise = np.maximum(self.noise, rough)
        return None

    def _opened(self, evidence: Measurement, causes: tuple[Cause, ...]) -> Fit:
        covariance = self.covariance + sum(self._prior.jumps[cause] for cause in causes)
        return fit(evidence, covariance, self.noise)

    def _faults(self, blocks: list[Measurement]) -> list[Array]:
        """A steady push, a changing one, and a wrong scale on each joint's sensor."""
        modelled = np.concatenate([block.modelled for block in blocks])
        scales = modelled[..., None] * np.eye(len(self.noise))
        return [self._pushes(blocks, apart=False), self._pushes(blocks, apart=True), scales]

    def _pushes(self, blocks: list[Measurement], apart: bool) -> Array:
        owner = np.repeat(np.arange(len(blocks)) * apart, [len(block.left) for block in blocks])
        when, size = np.eye(owner.max() + 1)[owner], np.diag(PUSH * self.noise)
        return (when[:, None, :, None] * size[:, None]).reshape(len(owner), len(size), -1)

    def _fits(self, found: Fit, before: Array | float) -> bool:
        allowed = np.maximum(MAX_MISFIT * self.noise, MISFIT_SHARE * before)
        return bool((found.misfit <= allowed).all())

    def _drifted(self, evidence: Measurement) -> Array:
        """A term grows uncertain only while its joint moves, and never beyond a jump."""
        prior = self._prior
        room = np.diag(self.covariance) < np.diag(prior.start + sum(prior.jumps.values()))
        scale = np.sqrt(room * (prior.owner * evidence.motion_s).max(axis=1))
        return self.covariance + prior.drift * np.outer(scale, scale)

    def _accept(self, found: Fit, evidence: Measurement) -> None:
        prior, before = self._prior, self.state
        self.covariance, self._opening = found.covariance, None
        self.state = confined(before + found.change, found.covariance, prior.low, prior.high)
        self._doubted = [block.after(self.state - before) for block in self._doubted]
        # A mean of logarithms leaves a bad first guess behind quickly.
        motion_s = evidence.motion_s
        self._noise_weight_s = np.minimum(self._noise_weight_s + motion_s, NOISE_MEMORY_S)
        ratio = np.maximum(_RMS_OVER_TYPICAL * found.misfit / self.noise, 0.1)
        share = np.minimum(motion_s / self._noise_weight_s, 1.0)
        self.noise = np.clip(self.noise * ratio**share, *prior.noise_range)


_RMS_OVER_TYPICAL = 1.3
_RIVAL_CAUSES: dict[tuple[Cause, ...], list[tuple[Cause, ...]]] = {
    ("payload",): [(), ("joints",)],
    ("joints",): [(), ("payload",), ("payload", "joints")],
    ("payload", "joints"): [(), ("joints",)],
}
