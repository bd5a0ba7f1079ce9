"""The policy's basis layer: a sum of simple terms, each of which adds to one joint's residual.

    term = weight * cos(frequency . q + phase) * x[first] * x[second] * fade

Here x is the observation with a 1 appended, and q is the pose. A term without a frequency is a
product of inputs, one with a high frequency is gear ripple, and the others shape friction and load
over the workspace. The layer is linear in its weights, so they can be fitted by least squares.

It is cautious where it has seen no data. Each input is held within the range that it was fitted on,
and a term fades out as a joint on whose angle it depends leaves that range.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from armtrim.arrays import Array, Mask

FADE_RAD = 0.25  # This far outside the fitted range of an angle, a term has fallen to 1/e.
ONE = -1  # the index of the input that is always 1

Indices = NDArray[np.integer]


@dataclass(frozen=True, eq=False)
class Terms:
    """Some terms of a basis layer. Each array has one row for each term.

    Attributes:
        joint: The joint to whose residual the term adds.
        frequency: (terms, n), in radians of phase for each radian of each joint.
        phase: In radians.
        first: The column of the observation that is its first factor, or `ONE`.
        second: The same for its second factor.
        weight: In the unit of the residual.
    """

    joint: Indices
    frequency: Array
    phase: Array
    first: Indices
    second: Indices
    weight: Array

    def __len__(self) -> int:
        return len(self.joint)

    def __getitem__(self, which: Mask | Indices | slice) -> "Terms":
        return Terms(*(getattr(self, field.name)[which] for field in fields(self)))

    @staticmethod
    def joined(parts: Sequence["Terms"]) -> "Terms":
        """Return the terms of all the parts, in order."""
        names = [field.name for field in fields(Terms)]
        return Terms(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def merged(self) -> "Terms":
        """Return each distinct term once, in order, with the sum of the weights that it had."""
        keys = np.column_stack([self.joint, self.first, self.second, self.phase, self.frequency])
        _, first_rows, distinct = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        weight = np.bincount(distinct.ravel(), self.weight).astype(float)
        summed = replace(self[first_rows], weight=weight)
        return summed[np.argsort(first_rows)]

    def values(self, inputs: Array, pose: Array) -> Array:
        """Return the terms without weight or fade, (terms, T).

        The inputs are (columns + 1, T), as `with_one` gives them, and the pose is (n, T).
        """
        values = inputs[self.first] * inputs[self.second]
        waving = self.frequency.any(axis=1)
        phase = self.frequency[waving].astype(pose.dtype) @ pose
        phase += self.phase[waving, None].astype(pose.dtype)
        values[waving] *= np.cos(phase, out=phase)
        return values


@dataclass(frozen=True, eq=False)
class Basis:
    """A basis layer.

    Attributes:
        terms: The terms of all joints. One without a frequency has no phase either.
        low: The least value of each input in the data that the layer was fitted to.
        high: The greatest.
        pose_columns: The columns of an observation that hold the pose, (n,).
    """

    terms: Terms
    low: Array
    high: Array
    pose_columns: Indices

    def features(self, observation: Array) -> Array:
        """Return the terms without their weights, (terms, T), for observations, (T, columns)."""
        held = np.clip(observation, self.low, self.high).astype(observation.dtype)
        pose = observation[:, self.pose_columns].T
        outside = np.square(pose - held[:, self.pose_columns].T)
        values = self.terms.values(with_one(held), pose)
        if outside.any():
            values *= np.exp(self.fade_rates.astype(outside.dtype) @ outside)
        return values

    def residual(self, observation: Array) -> Array:
        """Return the layer's output, (T, n)."""
        features = self.features(observation)
        return (features.T @ self.output_weights.astype(features.dtype)).astype(float)

    @property
    def fade_rates(self) -> Array:
        """What takes each joint's squared distance from its range to the log of a term's fade."""
        return (self.terms.frequency != 0) / -(FADE_RAD**2)

    @property
    def output_weights(self) -> Array:
        """The weight of each term on each joint, (terms, n)."""
        return self.terms.weight[:, None] * np.eye(len(self.pose_columns))[self.terms.joint]

    def for_inputs(self, count: int) -> "Basis":
        """Return the layer for a policy of another kind, whose observation has so many columns.

        The kinds differ only in their last columns, which no term uses.
        """
        low, high = (np.append(ends, np.zeros(count))[:count] for ends in (self.low, self.high))
        return replace(self, low=low, high=high)


def with_one(observation: Array) -> Array:
    """Return observations, (T, columns), as the rows (columns + 1, T) of which the last is 1."""
    inputs = np.ones((observation.shape[1] + 1, len(observation)), observation.dtype)
    inputs[:-1] = observation.T
    return inputs
