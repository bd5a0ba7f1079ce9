"""A mesh's distance and its inside, on a box of voxels."""

import math
from typing import TypeAlias

from armtrim._arrays import Array
from armtrim_motion._kernels.compiling import inlined, inner, kernel
from armtrim_motion._kernels.tables import Table

Point: TypeAlias = tuple[float, float, float]
_ASKEW = (1.2345e-6, 2.7183e-6)  # so that no ray runs through an edge


@inlined
def _dot(a: Point, b: Point) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def _minus(a: Point, b: Point) -> Point:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inlined
def _cross(a: Point, b: Point) -> Point:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inner
def _distance(a: Point, b: Point, c: Point, normal: Point, point: Point) -> float:
    above, to_edge = _dot(normal, normal) > 0, math.inf
    for _ in range(3):
        edge, arm = _minus(b, a), _minus(point, a)
        along = min(max(_dot(arm, edge) / (_dot(edge, edge) + 1e-30), 0.0), 1.0)
        away = _minus(arm, (edge[0] * along, edge[1] * along, edge[2] * along))
        to_edge = min(to_edge, _dot(away, away))
        above &= _dot(_cross(edge, arm), normal) > 0
        a, b, c = b, c, a
    if above:
        return abs(_dot(_minus(point, a), normal)) / math.sqrt(_dot(normal, normal))
    return math.sqrt(to_edge)


@inlined
def _span(a: float, b: float, c: float, band: float, count: int) -> range:
    return range(max(math.ceil(min(a, b, c) - band), 0), min(int(max(a, b, c) + band) + 1, count))


@kernel
def rasterise(triangles: Array, band: float, distances: Array, entries: Table) -> None:
    """Lowers `distances` within `band` of the triangles.

    Where a ray up the last axis enters the mesh, the next voxel's `entries` rises by one, and where
    it leaves it falls. That array is one longer, for all that lies above.
    """
    nx, ny, nz = distances.shape
    for t in triangles:
        a, b, c = (
            (t[0, 0], t[0, 1], t[0, 2]),
            (t[1, 0], t[1, 1], t[1, 2]),
            (t[2, 0], t[2, 1], t[2, 2]),
        )
        normal = _cross(_minus(b, a), _minus(c, a))
        slab = band * math.sqrt(_dot(normal, normal))
        for i in _span(a[0], b[0], c[0], band, nx):
            for j in _span(a[1], b[1], c[1], band, ny):
                for k in _span(a[2], b[2], c[2], band, nz):
                    point = (float(i), float(j), float(k))
                    if abs(_dot(_minus(point, a), normal)) <= slab:
                        found = _distance(a, b, c, normal, point)
                        distances[i, j, k] = min(distances[i, j, k], found)
                foot = (i + _ASKEW[0], j + _ASKEW[1], 0.0)
                p, q, r = _minus(a, foot), _minus(b, foot), _minus(c, foot)
                u, v, w = _cross(q, r)[2], _cross(r, p)[2], _cross(p, q)[2]
                if u * v > 0 and v * w > 0:
                    height = (u * a[2] + v * b[2] + w * c[2]) / (u + v + w)
                    entries[i, j, min(max(math.ceil(height), 0), nz)] += 1 if u < 0 else -1
