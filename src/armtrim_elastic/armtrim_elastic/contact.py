"""Log-barrier contact between a body's surface and rigid obstacles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from armtrim.arrays import Array, resample
from armtrim_elastic import barrier as barrier_module
from armtrim_elastic.mesh import Indices, Mesh
from armtrim_elastic.obstacles import Pairs, Shape

FAVOUR = 0.4  # of the barrier's reach
APPROACH = 0.9  # the share of a gap that one move may close
_PAD = torch.eye(3, 4, dtype=torch.float64)
_A, _B = np.triu_indices(3)


@dataclass(frozen=True, eq=False)
class Obstacle:
    name: str
    shape: Shape
    friction: float
    path: Array  # rows of a time and an offset; it moves straight between them


class Contact:
    """The obstacles' places are given as `offsets`, (obstacles, 3)."""

    def __init__(
        self, mesh: Mesh, obstacles: Sequence[Obstacle], reach_m: float, stiffness: float
    ) -> None:
        self.obstacles, self.reach_m = obstacles, reach_m
        self._mesh, self._stiffness = mesh, stiffness

    def offsets(self, time: float) -> Array:
        rows = [resample(np.array([time]), x.path[:, 0], x.path[:, 1:]) for x in self.obstacles]
        return np.reshape(rows, (-1, 3))

    def pairs(self, x: Array, offsets: Array) -> Pairs:
        """Those that the barrier acts on."""
        shapes = [obstacle.shape for obstacle in self.obstacles]
        return self._near(shapes, x, offsets, self.reach_m, FAVOUR * self.reach_m)

    def cuts_a_box(self, x: Array, offsets: Array) -> bool:
        placed = zip((obstacle.shape for obstacle in self.obstacles), offsets, strict=True)
        return any(
            len(shape.corners) == 8 and shape.cuts(self._mesh, x - at) for shape, at in placed
        )

    def _near(
        self, shapes: list[Shape], x: Array, offsets: Array, reach: float, favour: float
    ) -> Pairs:
        found = []
        for number, (shape, offset) in enumerate(zip(shapes, offsets, strict=True)):
            for pairs in shape.pairs(self._mesh, x - offset, reach + favour, favour, number):
                pairs.anchor[:, :3] += offset
                found.append(pairs)
        pairs = Pairs.joined(found)
        return pairs.only(pairs.distances(x) < reach)

    def energy(self, pairs: Pairs, x: Array) -> float:
        distances = torch.from_numpy(pairs.distances(x))
        return self._stiffness * float(barrier_module.value(distances, self.reach_m).sum())

    def forces(self, pairs: Pairs, x: Array) -> Array:
        """On the body, (P, 3)."""
        gaps = pairs.gaps(x)
        lengths = np.linalg.norm(gaps, axis=1)
        slopes = barrier_module.slope(
            torch.from_numpy(lengths - pairs.radius), self.reach_m
        ).numpy()
        return -self._stiffness * (slopes / lengths)[:, None] * gaps[:, :3]

    def gradient(self, pairs: Pairs, x: Tensor) -> Tensor:
        """The closest points slide as x changes, which higher derivatives must see."""
        corners, weights = x[torch.from_numpy(pairs.nodes)], torch.from_numpy(pairs.weights)
        gaps = (weights[..., None] * corners).sum(1) @ _PAD - torch.from_numpy(pairs.anchor)
        if x.requires_grad:
            gaps, weights = _slid(pairs, corners, gaps, weights)
        radius = torch.from_numpy(pairs.radius)
        lengths = (gaps * gaps).sum(1).sqrt()
        push = self._stiffness * barrier_module.slope(lengths - radius, self.reach_m) / lengths
        return spread(pairs.nodes, weights, push[:, None] * gaps[:, :3], x)

    def stiffness(self, pairs: Pairs, x: Array) -> Array:
        """(P, 3 nodes, 3, 3 nodes, 3). Eliminating u from |e|^2 / 2 leaves a Schur complement."""
        gaps, rates, w = pairs.gaps(x), pairs.rates(x), pairs.weights
        lengths = np.linalg.norm(gaps, axis=1)
        distances = torch.from_numpy(lengths - pairs.radius)
        push = barrier_module.slope(distances, self.reach_m).numpy() / lengths
        firm = (barrier_module.curvature(distances, self.reach_m).numpy() - push) / lengths**2
        mixed = w[:, None, :, None] * rates[:, :, None, :3]
        mixed = (mixed + pairs.weight_rates[..., None] * gaps[:, None, None, :3]).reshape(-1, 2, 9)
        inner = rates @ rates.swapaxes(1, 2)
        inner += np.eye(2) * (inner == 0)
        direct = np.einsum("pa,pb,ij->paibj", w, w, np.eye(3)).reshape(-1, 9, 9)
        square = direct - mixed.swapaxes(1, 2) @ np.linalg.solve(inner, mixed)
        slope = (w[..., None] * gaps[:, None, :3]).reshape(-1, 9, 1)
        total = push[:, None, None] * square + firm[:, None, None] * slope * slope.swapaxes(1, 2)
        return self._stiffness * total.reshape(-1, 3, 3, 3, 3)

    def free_share(self, x: Array, offsets: Array, move: Array, shifts: Array) -> float:
        """How much of a move, and of the obstacles' `shifts`, is certain to cross no obstacle's
        core: each pair's nodes stay beyond the plane that separates it now."""
        farthest = sum(np.linalg.norm(v, axis=1).max(initial=0.0) for v in (move, shifts))
        cores = [obstacle.shape.core for obstacle in self.obstacles]
        pairs = self._near(cores, x, offsets, farthest / APPROACH, 0.0)
        gaps = pairs.gaps(x)[:, :3]
        normals = (gaps / np.linalg.norm(gaps, axis=1, keepdims=True))[:, None]
        heights = ((x[pairs.nodes] - pairs.anchor[:, None, :3]) * normals).sum(2)
        closing = ((shifts[pairs.obstacle, None] - move[pairs.nodes]) * normals).sum(2)
        room = APPROACH * np.maximum(heights, 1e-300)
        return 1 / float((pairs.touches * closing / room).max(initial=1.0))

    def intruder(self, x: Array) -> Obstacle | None:
        """One that the body is in or against, at time zero."""
        for obstacle, offset in zip(self.obstacles, self.offsets(0.0), strict=True):
            shape, mesh = obstacle.shape, replace(self._mesh, nodes=x - offset)
            inside = any(mesh.locate(corner)[1].min() >= 0 for corner in shape.corners)
            if inside or shape.cuts(mesh, mesh.nodes):
                return obstacle
        pairs = self.pairs(x, self.offsets(0.0))
        touching = pairs.obstacle[pairs.distances(x) <= 1e-6 * self.reach_m]
        return self.obstacles[touching[0]] if len(touching) else None


def _slid(pairs: Pairs, corners: Tensor, gaps: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The gaps and the weights at the u that is best for these corners."""
    slides, weight_rates = torch.from_numpy(pairs.slides), torch.from_numpy(pairs.weight_rates)
    if not pairs.weight_rates.any():  # only the obstacle's point slides, as on the ground
        along = np.linalg.pinv(pairs.slides) @ pairs.slides
        return (torch.from_numpy(np.eye(4) - along) * gaps[:, None]).sum(2), weights
    rates = weight_rates @ corners @ _PAD - slides
    a, b, _, d = (rates @ rates.mT).flatten(1).unbind(1)
    a, d = a + (a == 0), d + (d == 0)
    first, second = (rates * gaps[:, None]).sum(2).unbind(1)
    u = (torch.stack([b * second - d * first, b * first - a * second]) / (a * d - b * b)).T[
        ..., None
    ]
    return gaps + (u * rates).sum(1), weights + (u * weight_rates).sum(1)


def spread(nodes: Indices, weights: Tensor, forces: Tensor, like: Tensor) -> Tensor:
    """From points within triangles to the nodes, (N, 3)."""
    shares = (weights[..., None] * forces[:, None]).reshape(-1, 3)
    return torch.zeros_like(like).index_add(0, torch.from_numpy(nodes.ravel()), shares)


def as_blocks(matrices: Array) -> Array:
    """From (P, 3 nodes, 3, 3 nodes, 3) to what `Band` assembles."""
    return matrices.transpose(1, 3, 2, 4, 0)[_A, _B]


# MERGED: Lagged Coulomb friction: each contact keeps its point and its normal force from the step before.
#
# It then has a potential, bound sqrt(|slip|^2 + creep^2), and a step stays a minimisation.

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
