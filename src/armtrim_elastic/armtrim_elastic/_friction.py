"""Lagged Coulomb friction: each contact keeps its point and its normal force from the step before.

It then has a potential, bound sqrt(|slip|^2 + creep^2), and a step stays a minimisation.
"""

import numpy as np
import torch
from torch import Tensor

from armtrim._arrays import Array
from armtrim_elastic._contact import Contact, spread

CREEP_M_S = 5e-4  # at this speed, friction is 71 % of its bound


class Friction:
    def __init__(
        self, contact: Contact, pressed: Array, offsets: Array, start: Array, shifts: Array,
        step_s: float,
    ) -> None:  # fmt: skip
        """The forces are those at `pressed` and `offsets`. Slip counts from `start`."""
        pairs = contact.pairs(pressed, offsets)
        coefficients = np.array([obstacle.friction for obstacle in contact.obstacles])
        forces = contact.forces(pairs, pressed)
        sizes = np.linalg.norm(forces, axis=1)
        kept = coefficients[pairs.obstacle] * sizes > 0
        pairs, normals = pairs.only(kept), forces[kept] / sizes[kept, None]
        self.nodes, self._weights = pairs.nodes, pairs.weights
        self._bound, self._creep = coefficients[pairs.obstacle] * sizes[kept], CREEP_M_S * step_s
        self._flatten = np.eye(3) - normals[:, :, None] * normals[:, None]
        self._origin = self._points(start) + shifts[pairs.obstacle]

    def energy(self, x: Array) -> float:
        return float(self._bound @ self._slips(x)[1][:, 0])

    def gradient(self, x: Tensor) -> Tensor:
        arrays = (self._weights, self._origin, self._flatten, self._bound)
        weights, origin, flatten, bound = map(torch.from_numpy, arrays)
        moved = (weights[..., None] * x[torch.from_numpy(self.nodes)]).sum(1) - origin
        slip = (flatten * moved[:, None]).sum(2)
        share = bound / ((slip * slip).sum(1) + self._creep**2).sqrt()
        return spread(self.nodes, weights, share[:, None] * slip, x)

    def directions(self, x: Array) -> Array:
        """Each force over its bound, (P, 3)."""
        return np.divide(*self._slips(x))

    def stiffness(self, x: Array, directions: Array) -> Array:
        """As `Contact.stiffness`. It is the Hessian when `directions` are those at x."""
        slip, length = self._slips(x)
        outer = directions[:, :, None] * (slip / length)[:, None]
        block = (self._flatten - (outer + outer.swapaxes(1, 2)) / 2) / length[..., None]
        return np.einsum(
            "pa,pb,pij->paibj", self._bound[:, None] * self._weights, self._weights, block
        )

    def predicted(self, x: Array, move: Array, directions: Array) -> Array:
        """The directions after a move, to first order. Iterating on these as well as on x, as a
        primal-dual method does, stops Newton's steps from overshooting the sticking point."""
        slip, length = self._slips(x)
        after = self._slips(x + move)[0]
        lengthening = ((after - slip) * slip).sum(1, keepdims=True) / length
        guess = (after - directions * lengthening) / length
        return guess / np.maximum(np.linalg.norm(guess, axis=1, keepdims=True), 1.0)

    def _points(self, x: Array) -> Array:
        return np.einsum("pa,pai->pi", self._weights, x[self.nodes])

    def _slips(self, x: Array) -> tuple[Array, Array]:
        slip = np.einsum("pij,pj->pi", self._flatten, self._points(x) - self._origin)
        return slip, np.sqrt(np.square(slip).sum(1, keepdims=True) + self._creep**2)
