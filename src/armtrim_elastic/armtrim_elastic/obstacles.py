"""Rigid convex obstacles, and their closest points to a body's surface. Axes: P pairs."""

import itertools
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim_elastic.mesh import Indices, Mesh

_TRIANGLE = np.array([[0.0, 0], [1, 0], [0, 1]])
_SQUARE = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])


@dataclass(frozen=True, eq=False)
class Pairs:
    """A point of the body faces a point of an obstacle. With two parameters u, their gap is

        e(u) = (weights + u weight_rates) x[nodes] - anchor - u slides

    and their distance is min |e| - radius. It is least at u = 0, and a parameter that is at its
    bound has no rates. Gaps have a fourth coordinate, which only pairs of edges use: it favours the
    middle of the body's edge, so that the closest point does not jump when edges are parallel.
    """

    nodes: Indices  # (P, 3)
    weights: Array  # (P, 3)
    weight_rates: Array  # (P, 2, 3)
    anchor: Array  # (P, 4)
    slides: Array  # (P, 2, 4)
    radius: Array  # (P,)
    touches: Array  # (P, 3): 1 for the nodes that are part of the pair
    obstacle: Indices  # (P,)

    def gaps(self, x: Array) -> Array:
        return _padded(np.einsum("pa,pai->pi", self.weights, x[self.nodes])) - self.anchor

    def rates(self, x: Array) -> Array:
        """de/du, (P, 2, 4)."""
        return _padded(self.weight_rates @ x[self.nodes]) - self.slides

    def distances(self, x: Array) -> Array:
        return np.linalg.norm(self.gaps(x), axis=1) - self.radius

    def only(self, chosen: Mask) -> "Pairs":
        return Pairs(*(getattr(self, item.name)[chosen] for item in fields(self)))

    @staticmethod
    def joined(several: list["Pairs"]) -> "Pairs":
        if len(several) == 1:
            return several[0]
        several = several or [_pairs(np.zeros((0, 3), np.intp), np.zeros((0, 3)), 0, 1)]
        return Pairs(
            *(np.concatenate([getattr(x, f.name) for x in several]) for f in fields(Pairs))
        )


@dataclass(frozen=True, eq=False)
class Shape:
    """All the points within `radius` of a box. Flattened to a line it is a capsule, and to a
    point a sphere. With infinite sides it is the ground, whose top is then at `centre`."""

    centre: Array
    half: Array
    axes: Array = field(default_factory=lambda: np.eye(3))  # its own, as rows
    radius: float = 0.0

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        return -self.half, np.where(np.isinf(self.half), [np.inf, np.inf, 0], self.half)

    @cached_property
    def corners(self) -> Array:
        if np.isinf(self.half).any():
            return np.zeros((0, 3))
        local = np.unique(self.half * list(itertools.product((-1, 1), repeat=3)) + 0.0, axis=0)
        return self.centre + local @ self.axes

    @cached_property
    def ridges(self) -> Array:
        """(count, 2, 3)."""
        ends = np.array(list(itertools.combinations(self.corners, 2))).reshape(-1, 2, 3)
        spans = np.abs(np.diff(ends, axis=1)[:, 0] @ self.axes.T)
        return ends[(spans > 1e-9 * spans.max(initial=0)).sum(axis=1) == 1]

    @cached_property
    def core(self) -> "Shape":
        """What is left deep inside. A surface that has not crossed this has not passed through."""
        depth = 0.0 if np.isinf(self.half).any() else 0.9 * self.half.min()
        return Shape(self.centre, self.half - depth, self.axes)

    def cuts(self, mesh: Mesh, x: Array) -> bool:
        """Whether the surface passes through the box, which no distance between pairs shows."""
        start, end = self.local(x)[mesh.edges.T]
        span = np.where(end == start, 1e-300, end - start)
        with np.errstate(over="ignore"):
            enters, leaves = np.sort([(bound - start) / span for bound in self.bounds], axis=0)
        if (enters.max(axis=1).clip(min=0) <= leaves.min(axis=1).clip(max=1)).any():
            return True
        local, (low, high) = self.local(x)[mesh.triangles], self.bounds
        near = ((local.min(axis=1) <= high) & (local.max(axis=1) >= low)).all(axis=1)
        corners = x[mesh.triangles[near]] - self.ridges[:, None, :1]  # (ridges, triangles, 3, 3)
        along = np.diff(self.ridges, axis=1)[:, None]
        sides = (np.cross(corners, np.roll(corners, 1, axis=2)) * along).sum(axis=3)
        straddles = np.linalg.det(corners) * np.linalg.det(corners - along) < 0
        return bool((((sides >= 0).all(axis=2) | (sides <= 0).all(axis=2)) & straddles).any())

    def local(self, points: Array) -> Array:
        return (points - self.centre) @ self.axes.T

    def distance(self, points: Array) -> Array:
        """It is zero or less inside."""
        local = self.local(points)
        return np.linalg.norm(local - local.clip(*self.bounds), axis=-1) - self.radius

    def pairs(self, mesh: Mesh, x: Array, reach: float, favour: float, number: int) -> list[Pairs]:
        """Every pair within `reach`, and some others. `favour` is the fourth coordinate's size."""
        found, distance = [], self.distance(x)
        if (self.half > 0).all():
            found.append(self._against_nodes(x, mesh.skin[distance[mesh.skin] < reach], number))
        if not len(self.corners):
            return found
        lengths = np.linalg.norm(x[mesh.edges[:, 0]] - x[mesh.edges[:, 1]], axis=1)
        near, span = distance < reach + lengths.max(), reach + self.radius + lengths.max()
        triangles, edges = (
            group[near[group].all(axis=1)] for group in (mesh.triangles, mesh.edges)
        )
        close = np.linalg.norm(x[triangles[:, :1]] - self.corners, axis=2) < span
        if close.any():
            triangle, corner = np.nonzero(close)
            pairs = _pairs(triangles[triangle], self.corners[corner], number, 3, self.radius)
            pairs.weight_rates[:] = [[-1, 1, 0], [-1, 0, 1]]
            found.append(_closest(pairs, x, _TRIANGLE))
        if len(edges) and len(self.ridges):
            found.append(self._against_edges(x, edges, span, favour, number))
        return found

    def _against_nodes(self, x: Array, nodes: Indices, number: int) -> Pairs:
        local = self.local(x[nodes])
        closest = local.clip(*self.bounds)
        anchor = self.centre + closest @ self.axes
        pairs = _pairs(np.repeat(nodes[:, None], 3, 1), anchor, number, 1, self.radius)
        free = np.argsort(closest != local, axis=1, kind="stable")[:, :2]
        slides = np.take_along_axis(closest == local, free, 1)
        pairs.slides[..., :3] = self.axes[free] * slides[..., None]
        return pairs

    def _against_edges(
        self, x: Array, edges: Indices, span: float, favour: float, number: int
    ) -> Pairs:
        start, along = self.ridges[:, 0], self.ridges[:, 1] - self.ridges[:, 0]
        aside = np.cross(x[edges[:, :1]] - start, along / np.linalg.norm(along, axis=1)[:, None])
        edge, ridge = np.nonzero(np.linalg.norm(aside, axis=2) < span)
        # Less the most that the fourth coordinate can add, the distance is never too long.
        pairs = _pairs(edges[edge][:, [0, 1, 1]], start[ridge], number, 2, self.radius + favour / 2)
        pairs.weight_rates[:, 0] = [-1, 1, 0]
        pairs.slides[:, 1, :3], pairs.slides[:, 0, 3] = along[ridge], favour
        pairs.anchor[:, 3] = -favour / 2
        return _closest(pairs, x, _SQUARE)


def _padded(vectors: Array) -> Array:
    return np.concatenate([vectors, np.zeros((*vectors.shape[:-1], 1))], axis=-1)


def _pairs(nodes: Indices, anchor: Array, number: int, touching: int, radius: float = 0.0) -> Pairs:
    count = len(nodes)
    weights, touches = (np.tile(1.0 * (np.arange(3) < n), (count, 1)) for n in (1, touching))
    rates, slides = np.zeros((count, 2, 3)), np.zeros((count, 2, 4))
    radii, numbers = np.full(count, radius), np.full(count, number)
    return Pairs(nodes, weights, rates, _padded(anchor), slides, radii, touches, numbers)


def _closest(pairs: Pairs, x: Array, polygon: Array) -> Pairs:
    """Moves each pair to its least distance, with u inside the polygon."""
    gap, rates = pairs.gaps(x), pairs.rates(x)
    sides = np.roll(polygon, -1, axis=0) - polygon
    starts, spans = gap[:, None] + polygon @ rates, sides @ rates
    along = (-(starts * spans).sum(-1) / np.square(spans).sum(-1)).clip(0, 1)
    side = np.square(starts + along[..., None] * spans).sum(-1).argmin(axis=1)
    along = np.take_along_axis(along, side[:, None], 1)
    u, free = polygon[side] + along * sides[side], np.zeros((len(gap), 2, 2))
    free[:, 0] = sides[side] * ((along > 0) & (along < 1))
    normal = rates @ rates.swapaxes(1, 2)
    normal += 1e-14 * np.trace(normal, axis1=1, axis2=2)[:, None, None] * np.eye(2)
    best = -np.linalg.solve(normal, rates @ gap[..., None])[..., 0]
    offsets = best[:, None] - polygon
    inside = (sides[:, 0] * offsets[..., 1] > sides[:, 1] * offsets[..., 0]).all(axis=1)
    u[inside], free[inside] = best[inside], np.eye(2)
    return replace(
        pairs,
        weights=pairs.weights + np.einsum("pk,pka->pa", u, pairs.weight_rates),
        anchor=pairs.anchor + np.einsum("pk,pki->pi", u, pairs.slides),
        weight_rates=free @ pairs.weight_rates,
        slides=free @ pairs.slides,
    )
