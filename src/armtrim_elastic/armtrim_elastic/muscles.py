"""Muscle fibres, which are divided into M segments and act on a body of E elements.

A segment with activation a in (-1, 1) has the tension mu (exp(gain a) - 1), which shortens unloaded
material to exp(-gain a / 3) of its length. No activation can cancel the shear modulus mu, so a
step's energy always has a minimum. The tension reaches an element with the weight
exp(-g^2 / reach^2), g being their distance through the body.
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
from armtrim_elastic.body import Body
from armtrim_elastic.matrices import SparseOperator
from armtrim_elastic.mesh import Mesh

CUTOFF_REACHES = 3.0  # At this many times its reach, a segment's weight is 1e-4.
SAMPLES_PER_SEGMENT = 9


@dataclass(frozen=True, eq=False)
class Segment:
    """A straight part of a muscle fibre, which has an activation of its own.

    Attributes:
        name: The fibre's name, a dot, and the segment's number.
        ends: Its two ends, (2, 3).
        reach_m: The distance through the body at which its weight falls to 1 / e.
        shortening: The fraction by which full activation shortens unloaded material.
    """

    name: str
    ends: Array
    reach_m: float
    shortening: float


def divide(polyline: Array, count: int) -> Array:
    """Divide a polyline into `count` parts of equal length. Return their ends, (count, 2, 3)."""
    arc_lengths = np.append(0, np.cumsum(np.linalg.norm(np.diff(polyline, axis=0), axis=1)))
    cuts = np.linspace(0, arc_lengths[-1], count + 1)
    points = np.column_stack([np.interp(cuts, arc_lengths, axis) for axis in polyline.T])
    return np.stack([points[:-1], points[1:]], axis=1)


def geodesic_weights(mesh: Mesh, segments: Sequence[Segment]) -> Array:
    """Return each segment's weight in each element, (M, E)."""
    count = len(mesh.elements)
    graph = _distance_graph(mesh, segments)
    weights = np.zeros((len(segments), count))
    for index, segment in enumerate(segments):
        distance = dijkstra(graph, indices=count + index, limit=CUTOFF_REACHES * segment.reach_m)
        weights[index] = np.exp(-np.square(distance[:count] / segment.reach_m))
    return weights


def _distance_graph(mesh: Mesh, segments: Sequence[Segment]) -> sparse.csr_array:
    """Return a graph whose vertices are the elements and then the segments.

    Its edges run between the centres of elements that share a node, and straight from each segment
    to the elements around it.
    """
    count = len(mesh.elements)
    centres = mesh.nodes[mesh.elements].mean(axis=1)
    row_starts = 4 * np.arange(count + 1)
    incidence = sparse.csr_array((np.ones(4 * count), mesh.elements.ravel(), row_starts))
    adjacent = (incidence @ incidence.T).tocsr()
    rows, columns = adjacent.nonzero()
    sources = [rows]
    targets = [columns]
    lengths = [np.linalg.norm(centres[rows] - centres[columns], axis=1)]

    tree = KDTree(centres)
    for index, segment in enumerate(segments):
        start, end = segment.ends
        _, nearest = tree.query(np.linspace(start, end, SAMPLES_PER_SEGMENT))
        around = np.unique(adjacent[nearest].indices)
        along = (centres[around] - start) @ (end - start) / np.square(end - start).sum()
        closest = start + along.clip(0, 1)[:, None] * (end - start)
        sources.append(np.full(len(around), count + index))
        targets.append(around)
        lengths.append(np.linalg.norm(centres[around] - closest, axis=1) + 1e-12)
    indices = (np.concatenate(sources).astype(np.int32), np.concatenate(targets).astype(np.int32))
    size = count + len(segments)
    return sparse.csr_array((np.concatenate(lengths), indices), (size, size))


class Muscles:
    """All the muscle segments of a body.

    Attributes:
        names: The segments' names.
        weights: Each segment's weight in each element, (M, E). An element's sum to at most 1.
    """

    def __init__(self, body: Body, segments: Sequence[Segment]) -> None:
        self.names = tuple(segment.name for segment in segments)
        weights = geodesic_weights(body.mesh, segments)
        self.weights = weights / np.maximum(weights.sum(axis=0), 1.0)

        spans = np.array([np.diff(segment.ends, axis=0) for segment in segments]).reshape(-1, 3)
        directions = spans / np.linalg.norm(spans, axis=1, keepdims=True)
        tensors = body.material.mu * (directions[:, :, None] * directions[:, None]).reshape(-1, 9)
        blocks = [sparse.csr_array(self.weights.T * entry) for entry in tensors.T]
        self._to_elements = SparseOperator(sparse.vstack(blocks), (3, 3, -1))
        self._gains = torch.from_numpy(-3 * np.log1p([-segment.shortening for segment in segments]))

        fibre_names = np.array([name.rpartition(".")[0] for name in self.names])
        self._fibres = [np.flatnonzero(fibre_names == name) for name in np.unique(fibre_names)]

    def roll_along_fibres(self, values: Tensor, shift: int) -> Tensor:
        """Return the segments' values, (M,), with each fibre's rolled by `shift` segments."""
        rolled = values.clone()
        for fibre in self._fibres:
            rolled[fibre] = values[np.roll(fibre, shift)]
        return rolled

    def tension(self, activations: Tensor) -> Tensor:
        """Return the elements' tension, (3, 3, E), for the segments' activations, (M,)."""
        return self._to_elements((self._gains * activations).expm1())
