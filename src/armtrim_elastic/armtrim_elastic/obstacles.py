"""Rigid convex obstacles, and their closest points to a body's surface. P counts such pairs."""

import itertools
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim_elastic.mesh import Indices, Mesh

# The range of a pair's parameters u, for a triangle against a corner and for two edges.
_TRIANGLE = np.array([[0.0, 0], [1, 0], [0, 1]])
_SQUARE = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])


@dataclass(frozen=True, eq=False)
class Pairs:
    """Contact pairs, in each of which a point of the body faces a point of an obstacle.

    With two parameters u that slide the points, their gap is

        e(u) = (weights + u weight_rates) x[nodes] - anchor - u anchor_rates

    and their distance is min |e| - radius. It is least at u = 0, and a parameter that is at its
    bound has no rates. Gaps have a fourth coordinate, which only pairs of edges use: it biases them
    to the middle of the body's edge, so that the closest point does not jump when edges are
    parallel.

    Attributes:
        nodes: The nodes of the body's node, edge or triangle, padded by repetition, (P, 3).
        weights: The barycentric weights of the body's point, (P, 3).
        weight_rates: Their derivatives by u, (P, 2, 3).
        anchor: The obstacle's point, (P, 4).
        anchor_rates: Its derivatives by u, (P, 2, 4).
        radius: How far the obstacle's surface is from that point, (P,).
        node_mask: 1 for the nodes that are part of the pair and 0 for the padding, (P, 3).
        obstacle: The obstacle's index, (P,).
    """

    nodes: Indices
    weights: Array
    weight_rates: Array
    anchor: Array
    anchor_rates: Array
    radius: Array
    node_mask: Array
    obstacle: Indices

    def gaps(self, x: Array) -> Array:
        """Return e(0) for the positions x, (P, 4)."""
        return _padded(np.einsum("pa,pai->pi", self.weights, x[self.nodes])) - self.anchor

    def gap_rates(self, x: Array) -> Array:
        """Return de/du, (P, 2, 4)."""
        return _padded(self.weight_rates @ x[self.nodes]) - self.anchor_rates

    def distances(self, x: Array) -> Array:
        """Return the distances between the surfaces, (P,)."""
        return np.linalg.norm(self.gaps(x), axis=1) - self.radius

    def select(self, chosen: Mask) -> "Pairs":
        """Return only the chosen pairs."""
        return Pairs(**{item.name: getattr(self, item.name)[chosen] for item in fields(self)})

    @staticmethod
    def concatenate(groups: list["Pairs"]) -> "Pairs":
        """Join any number of groups of pairs into one."""
        if not groups:
            return _new_pairs(np.zeros((0, 3), np.intp), np.zeros((0, 3)), obstacle=0, node_count=1)
        if len(groups) == 1:
            return groups[0]
        arrays = {}
        for item in fields(Pairs):
            arrays[item.name] = np.concatenate([getattr(group, item.name) for group in groups])
        return Pairs(**arrays)


@dataclass(frozen=True, eq=False)
class Shape:
    """All the points within `radius` of a box.

    With the box flattened to a line it is a capsule, and to a point a sphere. With infinite sides
    it is the ground, whose top is then at `centre`.

    Attributes:
        half: Half the box's sides, (3,).
        axes: The box's own axes, as rows.
    """

    centre: Array
    half: Array
    axes: Array = field(default_factory=lambda: np.eye(3))
    radius: float = 0.0

    @cached_property
    def is_ground(self) -> bool:
        """Whether it is a half-space."""
        return bool(np.isinf(self.half).any())

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """The box's lowest and highest coordinates, in its own frame."""
        upper = np.array([np.inf, np.inf, 0.0]) if self.is_ground else self.half
        return -self.half, upper

    @cached_property
    def corners(self) -> Array:
        """The box's distinct corners in the world, (count, 3)."""
        if self.is_ground:
            return np.zeros((0, 3))
        signs = np.array(list(itertools.product((-1, 1), repeat=3)))
        local = np.unique(self.half * signs + 0.0, axis=0)  # Adding zero turns -0.0 into 0.0.
        return self.centre + local @ self.axes

    @cached_property
    def edges(self) -> Array:
        """The ends of the box's distinct edges in the world, (count, 2, 3)."""
        ends = np.array(list(itertools.combinations(self.corners, 2))).reshape(-1, 2, 3)
        spans = np.abs(np.diff(ends, axis=1)[:, 0] @ self.axes.T)
        axes_spanned = (spans > 1e-9 * spans.max(initial=0)).sum(axis=1)
        return ends[axes_spanned == 1]

    @cached_property
    def core(self) -> "Shape":
        """A box deep inside the shape. A surface that has not crossed it has not passed through."""
        depth = 0.0 if self.is_ground else 0.9 * self.half.min()
        return Shape(self.centre, self.half - depth, self.axes)

    def local(self, points: Array) -> Array:
        """Express points of the world in the box's own frame."""
        return (points - self.centre) @ self.axes.T

    def distance(self, points: Array) -> Array:
        """Return the points' distances from the shape, which are zero or less inside it."""
        local = self.local(points)
        lower, upper = self.bounds
        return np.linalg.norm(local - local.clip(lower, upper), axis=-1) - self.radius

    def intersects(self, mesh: Mesh, x: Array) -> bool:
        """Return whether the surface passes through the box, which no pair's distance shows."""
        local = self.local(x)
        if self._is_pierced(local[mesh.edges[:, 0]], local[mesh.edges[:, 1]]):
            return True
        lower, upper = self.bounds
        corners = local[mesh.triangles]
        near = ((corners.min(axis=1) <= upper) & (corners.max(axis=1) >= lower)).all(axis=1)
        return self._pierces(x[mesh.triangles[near]])

    def _is_pierced(self, starts: Array, ends: Array) -> bool:
        """Test whether any of these segments, in the box's frame, meets it: the slab method."""
        spans = np.where(ends == starts, 1e-300, ends - starts)
        with np.errstate(over="ignore"):
            enters, leaves = np.sort([(bound - starts) / spans for bound in self.bounds], axis=0)
        return bool((enters.max(axis=1).clip(min=0) <= leaves.min(axis=1).clip(max=1)).any())

    def _pierces(self, triangles: Array) -> bool:
        """Test whether an edge of the box passes through one of these triangles, in the world."""
        corners = triangles - self.edges[:, None, :1]  # (edges, triangles, 3, 3)
        along = np.diff(self.edges, axis=1)[:, None]
        sides = (np.cross(corners, np.roll(corners, 1, axis=2)) * along).sum(axis=3)
        line_hits = (sides >= 0).all(axis=2) | (sides <= 0).all(axis=2)
        ends_straddle = np.linalg.det(corners) * np.linalg.det(corners - along) < 0
        return bool((line_hits & ends_straddle).any())

    def pairs(self, mesh: Mesh, x: Array, reach: float, bias: float, obstacle: int) -> list[Pairs]:
        """Return every pair within `reach`, and some others.

        `bias` is the size of the fourth coordinate, and `obstacle` is the index that they record.
        """
        found = []
        distance = self.distance(x)
        if (self.half > 0).all():
            found.append(
                self._node_pairs(
                    x, mesh.surface_nodes[distance[mesh.surface_nodes] < reach], obstacle
                )
            )
        if self.is_ground:
            return found

        longest_edge = np.linalg.norm(x[mesh.edges[:, 0]] - x[mesh.edges[:, 1]], axis=1).max()
        near = distance < reach + longest_edge
        search_radius = reach + self.radius + longest_edge
        triangles = mesh.triangles[near[mesh.triangles].all(axis=1)]
        close = np.linalg.norm(x[triangles[:, :1]] - self.corners, axis=2) < search_radius
        if close.any():
            triangle, corner = np.nonzero(close)
            found.append(self._triangle_pairs(x, triangles[triangle], corner, obstacle))
        edges = mesh.edges[near[mesh.edges].all(axis=1)]
        if len(edges) and len(self.edges):
            found.append(self._edge_pairs(x, edges, search_radius, bias, obstacle))
        return found

    def _node_pairs(self, x: Array, nodes: Indices, obstacle: int) -> Pairs:
        """Pair each node with its closest point on the box."""
        local = self.local(x[nodes])
        lower, upper = self.bounds
        closest = local.clip(lower, upper)
        anchor = self.centre + closest @ self.axes
        repeated = np.repeat(nodes[:, None], 3, 1)
        pairs = _new_pairs(repeated, anchor, obstacle, node_count=1, radius=self.radius)
        # The closest point slides along the axes on which it was not clipped.
        axes = np.argsort(closest != local, axis=1, kind="stable")[:, :2]
        slides = np.take_along_axis(closest == local, axes, 1)
        pairs.anchor_rates[..., :3] = self.axes[axes] * slides[..., None]
        return pairs

    def _triangle_pairs(
        self, x: Array, triangles: Indices, corners: Indices, obstacle: int
    ) -> Pairs:
        """Pair each of these triangles with the matching corner of the box."""
        anchor = self.corners[corners]
        pairs = _new_pairs(triangles, anchor, obstacle, node_count=3, radius=self.radius)
        pairs.weight_rates[:] = [[-1, 1, 0], [-1, 0, 1]]
        return _closest(pairs, x, _TRIANGLE)

    def _edge_pairs(
        self, x: Array, edges: Indices, search_radius: float, bias: float, obstacle: int
    ) -> Pairs:
        """Pair the body's edges with those of the box whose lines pass near them."""
        start = self.edges[:, 0]
        along = self.edges[:, 1] - self.edges[:, 0]
        direction = along / np.linalg.norm(along, axis=1)[:, None]
        from_line = np.linalg.norm(np.cross(x[edges[:, :1]] - start, direction), axis=2)
        body_edge, box_edge = np.nonzero(from_line < search_radius)
        # The radius takes off the most that the fourth coordinate can add, so that the distance is
        # never too long.
        radius = self.radius + bias / 2
        nodes = edges[body_edge][:, [0, 1, 1]]
        pairs = _new_pairs(nodes, start[box_edge], obstacle, node_count=2, radius=radius)
        pairs.weight_rates[:, 0] = [-1, 1, 0]
        pairs.anchor_rates[:, 1, :3] = along[box_edge]
        pairs.anchor_rates[:, 0, 3] = bias
        pairs.anchor[:, 3] = -bias / 2
        return _closest(pairs, x, _SQUARE)


@dataclass(frozen=True, eq=False)
class Obstacle:
    """A rigid shape that may move without turning.

    Attributes:
        friction: Its coefficient of friction with the body.
        path: Rows of a time and an offset. It moves in a straight line between them.
    """

    name: str
    shape: Shape
    friction: float
    path: Array


def _padded(vectors: Array) -> Array:
    """Add a fourth coordinate of zero."""
    return np.concatenate([vectors, np.zeros((*vectors.shape[:-1], 1))], axis=-1)


def _new_pairs(
    nodes: Indices, anchor: Array, obstacle: int, node_count: int, radius: float = 0.0
) -> Pairs:
    """Return pairs whose point on the body is at their first node, and which cannot yet slide."""
    count = len(nodes)
    weights = np.zeros((count, 3))
    weights[:, 0] = 1.0
    node_mask = np.zeros((count, 3))
    node_mask[:, :node_count] = 1.0
    return Pairs(
        nodes=nodes,
        weights=weights,
        weight_rates=np.zeros((count, 2, 3)),
        anchor=_padded(anchor),
        anchor_rates=np.zeros((count, 2, 4)),
        radius=np.full(count, radius),
        node_mask=node_mask,
        obstacle=np.full(count, obstacle),
    )


def _closest(pairs: Pairs, x: Array, polygon: Array) -> Pairs:
    """Slide each pair to its least distance, with u inside the polygon."""
    gaps = pairs.gaps(x)
    rates = pairs.gap_rates(x)

    # First find the best point on the polygon's boundary.
    sides = np.roll(polygon, -1, axis=0) - polygon
    starts = gaps[:, None] + polygon @ rates
    spans = sides @ rates
    along = (-(starts * spans).sum(-1) / np.square(spans).sum(-1)).clip(0, 1)
    side = np.square(starts + along[..., None] * spans).sum(-1).argmin(axis=1)
    along = np.take_along_axis(along, side[:, None], 1)
    u = polygon[side] + along * sides[side]
    free_directions = np.zeros((len(gaps), 2, 2))
    free_directions[:, 0] = sides[side] * ((along > 0) & (along < 1))

    # The unconstrained minimum replaces it where that is inside the polygon.
    gram = rates @ rates.swapaxes(1, 2)
    gram += 1e-14 * np.trace(gram, axis1=1, axis2=2)[:, None, None] * np.eye(2)
    unconstrained = -np.linalg.solve(gram, rates @ gaps[..., None])[..., 0]
    offsets = unconstrained[:, None] - polygon
    inside = (sides[:, 0] * offsets[..., 1] > sides[:, 1] * offsets[..., 0]).all(axis=1)
    u[inside] = unconstrained[inside]
    free_directions[inside] = np.eye(2)

    return replace(
        pairs,
        weights=pairs.weights + np.einsum("pk,pka->pa", u, pairs.weight_rates),
        anchor=pairs.anchor + np.einsum("pk,pki->pi", u, pairs.anchor_rates),
        weight_rates=free_directions @ pairs.weight_rates,
        anchor_rates=free_directions @ pairs.anchor_rates,
    )
