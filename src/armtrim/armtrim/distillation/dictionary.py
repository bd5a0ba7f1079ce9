"""The terms from which a joint's basis layer is built.

Every term here has for its weight the inverse of its typical size, so that one prior suits all.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from armtrim.arrays import Array
from armtrim.model.basis import ONE, Terms
from armtrim.model.dynamics import torque_scale
from armtrim.model.policy import (
    ACCELERATION_PARTS,
    DIRECTION_PARTS,
    PRESLIDING_PARTS,
    SPEED_PARTS,
    columns,
    width,
)
from armtrim.robot.robot import Robot

ANGLE_HARMONICS = (1, 2, 3, 4, 6, 8, 10, 12, 14, 16)
HARMONIC_CORNER = 8.0  # Higher harmonics of a joint's own angle are expected to be smaller.
# A search for a wave over several joints starts from frequencies like these.
START_FREQUENCIES = (-2.5, -1.0, 1.0, 2.5)
MAX_STARTING_JOINTS = 3
MAX_STARTS = 1500
TYPICAL_ACCELERATION_RAD_S2 = 3.0
TYPICAL_LOAD = 0.25  # of the torque limit
TYPICAL_ANGLE_RAD = 2.0
_QUARTER_TURN = float(np.float32(-np.pi / 2))  # as a policy file stores it

_DIRECTION = "tanh(v / 0.002)"
_LOAD = "abs(model_torque)"
# What friction, backlash and a servo's lag depend on. Each is also taken times the load.
_OWN_PARTS = (
    _DIRECTION,
    "v",
    "a",
    "model_torque",
    "tanh(v / 0.04)",
    "tanh((v + 0.02 a) / 0.002)",
    "tanh(a / 0.06)",
    *SPEED_PARTS,
    *PRESLIDING_PARTS,
    *DIRECTION_PARTS,
)
_OTHER_JOINTS_PARTS = ("v", "a", "tanh(v / 0.04)", "model_torque")

Pair = tuple[int, int]  # the columns of a term's two factors


class Dictionary:
    """Makes the terms of one joint."""

    def __init__(self, robot: Robot, joint: int) -> None:
        self._joint = joint
        self._count = len(robot.joints)
        self._columns = columns("feedforward", self._count)
        self._sizes = np.ones(width("feedforward", self._count) + 1)
        self._sizes[self._columns["a"]] = TYPICAL_ACCELERATION_RAD_S2
        self._sizes[self._columns["q"]] = TYPICAL_ANGLE_RAD
        self._sizes[self._columns["model_torque"]] = TYPICAL_LOAD * torque_scale(robot)
        self._sizes[self._columns[_LOAD]] = TYPICAL_LOAD * torque_scale(robot)

    def estimated(self) -> Terms:
        """Return the terms that do what the estimator's do. All are among the `standard` ones.

        They stand for offset, Coulomb, load and viscous friction and rotor inertia, or for a
        servo's bias, deadband, lag and compliance.
        """
        alone = [(self._own(name), ONE) for name in (_DIRECTION, "v", "a", "model_torque")]
        return self._products([(ONE, ONE), (self._own(_DIRECTION), self._own(_LOAD)), *alone])

    def standard(self) -> Terms:
        """Return the terms that every fit has."""
        load = self._own(_LOAD)
        own = [ONE, *(self._own(name) for name in _OWN_PARTS)]
        pairs = list(itertools.product(own, (ONE, load)))
        pairs += [(self._own(name), ONE) for name in ACCELERATION_PARTS]
        pairs += [(self._own(name), self._own("settled")) for name in DIRECTION_PARTS]
        for name in _OTHER_JOINTS_PARTS:
            pairs += [(column, ONE) for column in np.delete(self._columns[name], self._joint)]

        direction = self._own(_DIRECTION)
        carriers = [(ONE, ONE), (direction, ONE), (self._own("v"), ONE), (direction, load)]
        over_angle = self._waves(self._on_own_angle(ANGLE_HARMONICS), carriers)
        return Terms.joined([self._products(pairs), over_angle])

    def ripple(self, per_rad: Sequence[float]) -> Terms:
        """Return the terms of gear ripple at these frequencies.

        A servo answers to the ripple's rate, which the factor of speed gives. The factor of the
        angle makes up for a frequency that is slightly off.
        """
        factors = (ONE, self._own("v"), self._own(_DIRECTION), self._own("q"))
        carriers = list(itertools.product(factors, (ONE, self._own(_LOAD))))
        return self._waves(self._on_own_angle(per_rad), carriers)

    def smooth_waves(self, frequencies: Array) -> Terms:
        """Return a cosine and a sine over the pose for each of the frequencies, (waves, n)."""
        return self._waves(frequencies, [(ONE, ONE)])

    def inverse_sizes(self, terms: Terms) -> Array:
        """Return the weight that this dictionary gives each of any terms."""
        inverse = 1 / (self._sizes[terms.first] * self._sizes[terms.second])
        harmonic = np.abs(terms.frequency[:, self._joint])
        is_harmonic = np.isin(harmonic, ANGLE_HARMONICS)
        return np.where(is_harmonic, inverse / 2 / (1 + harmonic / HARMONIC_CORNER), inverse)

    def _own(self, part: str) -> int:
        return int(self._columns[part][self._joint])

    def _on_own_angle(self, per_rad: Sequence[float]) -> Array:
        return np.outer(per_rad, np.eye(self._count)[self._joint])

    def _products(self, pairs: Sequence[Pair]) -> Terms:
        no_wave = np.zeros((len(pairs), self._count))
        return self._terms(no_wave, np.zeros(len(pairs)), np.array(pairs))

    def _waves(self, frequencies: Array, carriers: Sequence[Pair]) -> Terms:
        """The terms come in pairs, of a cosine and then a sine."""
        frequency = np.repeat(frequencies.astype(np.float32), 2 * len(carriers), axis=0)
        phase = np.tile([0.0, _QUARTER_TURN], len(frequency) // 2)
        pairs = np.tile(np.repeat(carriers, 2, axis=0), (len(frequencies), 1))
        return self._terms(frequency.astype(float), phase, pairs)

    def _terms(self, frequency: Array, phase: Array, pairs: np.ndarray) -> Terms:
        joint = np.full(len(pairs), self._joint)
        terms = Terms(joint, frequency, phase, pairs[:, 0], pairs[:, 1], np.ones(len(pairs)))
        return replace(terms, weight=self.inverse_sizes(terms))


def starting_frequencies(joints: int) -> Array:
    """Return frequencies, (starts, n), of which one is near any slow wave over a few joints."""
    starts = []
    for count in range(1, MAX_STARTING_JOINTS + 1):
        for involved in itertools.combinations(range(joints), count):
            for values in itertools.product(START_FREQUENCIES, repeat=count):
                if values[0] > 0:
                    start = np.zeros(joints)
                    start[list(involved)] = values
                    starts.append(start)
    return np.random.default_rng(0).permutation(starts)[:MAX_STARTS]
