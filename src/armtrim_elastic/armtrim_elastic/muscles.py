"""Muscle fibres. Axes: M segments, E elements.

A segment with activation a in (-1, 1) has the tension mu (exp(gain a) - 1), which shortens free
flesh to exp(-gain a / 3) of its length. No activation can cancel the shear modulus mu, so a step's
energy always has a minimum. The tension reaches an element with the weight exp(-g^2 / reach^2),
g being their distance through the body.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from torch import Tensor

from armtrim.arrays import Array
from armtrim_elastic.body import Body, Linear
from armtrim_elastic.mesh import Mesh

FARTHEST = 3.0  # in reaches; the weight there is 1e-4
SAMPLES = 9  # along a segment


@dataclass(frozen=True, eq=False)
class Segment:
    name: str
    ends: Array  # (2, 3)
    reach_m: float
    shortening: float  # of free flesh, at full activation


def divide(path: Array, count: int) -> Array:
    """A polyline as `count` segments of equal length: (count, 2, 3)."""
    travelled = np.append(0, np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1)))
    marks = np.linspace(0, travelled[-1], count + 1)
    points = np.column_stack([np.interp(marks, travelled, x) for x in path.T])
    return np.stack([points[:-1], points[1:]], axis=1)


def geodesic_weights(mesh: Mesh, segments: Sequence[Segment]) -> Array:
    """(M, E). Paths run between the centres of elements that share a node, and start straight
    from the segment to the elements around it."""
    centres, count = mesh.nodes[mesh.elements].mean(axis=1), len(mesh.elements)
    uses = sparse.csr_array((np.ones(4 * count), mesh.elements.ravel(), 4 * np.arange(count + 1)))
    touching, tree = (uses @ uses.T).tocsr(), KDTree(centres)
    rows, columns = touching.nonzero()
    links = [(np.linalg.norm(centres[rows] - centres[columns], axis=1), rows, columns)]
    for index, (start, end) in enumerate(segment.ends for segment in segments):
        near = np.unique(touching[tree.query(np.linspace(start, end, SAMPLES))[1]].indices)
        along = (centres[near] - start) @ (end - start) / np.square(end - start).sum()
        closest = start + along.clip(0, 1)[:, None] * (end - start)
        lengths = np.linalg.norm(centres[near] - closest, axis=1) + 1e-12
        links.append((lengths, np.full(len(near), count + index), near))
    lengths, rows, columns = map(np.concatenate, zip(*links, strict=True))
    places = (rows.astype(np.int32), columns.astype(np.int32))
    graph = sparse.csr_array((lengths, places), (count + len(segments),) * 2)
    weights = np.zeros((len(segments), count))
    for index, segment in enumerate(segments):
        distance = dijkstra(graph, indices=count + index, limit=FARTHEST * segment.reach_m)
        weights[index] = np.exp(-np.square(distance[:count] / segment.reach_m))
    return weights


class Muscles:
    def __init__(self, body: Body, segments: Sequence[Segment]) -> None:
        self.names = tuple(segment.name for segment in segments)
        weights = geodesic_weights(body.mesh, segments)
        self.weights = weights / np.maximum(weights.sum(axis=0), 1.0)  # they share crowded flesh
        spans = np.array([np.diff(segment.ends, axis=0) for segment in segments]).reshape(-1, 3)
        along = spans / np.linalg.norm(spans, axis=1, keepdims=True)
        pulls = body.material.mu * (along[:, :, None] * along[:, None]).reshape(-1, 9)
        spread = sparse.vstack([sparse.csr_array(self.weights.T * pull) for pull in pulls.T])
        self._spread = Linear(spread, 3, 3, -1)
        fibres = np.array([name.rpartition(".")[0] for name in self.names])
        self._fibres = [np.flatnonzero(fibres == fibre) for fibre in np.unique(fibres)]
        self._gains = torch.from_numpy(-3 * np.log1p([-x.shortening for x in segments]))

    def passed_on(self, values: Tensor, places: int) -> Tensor:
        """(M,), with each fibre's values rolled along it."""
        rolled = values.clone()
        for fibre in self._fibres:
            rolled[fibre] = values[np.roll(fibre, places)]
        return rolled

    def tension(self, activations: Tensor) -> Tensor:
        """(M,) -> (3, 3, E)."""
        return self._spread((self._gains * activations).expm1())
