"""Finds the distance to a triangle mesh, and the mesh's inside, on a box of voxels."""

import math
from typing import TypeAlias

from armtrim.arrays import Array
from armtrim_motion.kernels.simd import inlined, inner, kernel
from armtrim_motion.kernels.tables import Table

Point: TypeAlias = tuple[float, float, float]
_RAY_OFFSET = (1.2345e-6, 2.7183e-6)  # So that no ray runs exactly through an edge.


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
def _distance_to_triangle(a: Point, b: Point, c: Point, normal: Point, point: Point) -> float:
    """Return the distance to the face if the point lies over it, or else to the nearest edge."""
    over_face = _dot(normal, normal) > 0
    least_square = math.inf
    for _ in range(3):
        edge = _minus(b, a)
        offset = _minus(point, a)
        along = min(max(_dot(offset, edge) / (_dot(edge, edge) + 1e-30), 0.0), 1.0)
        away = _minus(offset, (edge[0] * along, edge[1] * along, edge[2] * along))
        least_square = min(least_square, _dot(away, away))
        over_face &= _dot(_cross(edge, offset), normal) > 0
        a, b, c = b, c, a  # Rotate the corners to take the next edge.
    if over_face:
        return abs(_dot(_minus(point, a), normal)) / math.sqrt(_dot(normal, normal))
    return math.sqrt(least_square)


@inlined
def _indices_near(a: float, b: float, c: float, band: float, count: int) -> range:
    """Return the indices along one axis that lie within `band` of three coordinates' extent."""
    first = max(math.ceil(min(a, b, c) - band), 0)
    stop = min(int(max(a, b, c) + band) + 1, count)
    return range(first, stop)


@kernel
def rasterise(triangles: Array, band: float, distances: Array, entries: Table) -> None:
    """Lower `distances` within `band` of the triangles, and count where rays cross them.

    Where a ray up the last axis enters the mesh, the next voxel's `entries` rises by one, and where
    it leaves, it falls by one. That array is one longer, for all that lies above the box.
    """
    nx, ny, nz = distances.shape
    for corners in triangles:
        a = (corners[0, 0], corners[0, 1], corners[0, 2])
        b = (corners[1, 0], corners[1, 1], corners[1, 2])
        c = (corners[2, 0], corners[2, 1], corners[2, 2])
        normal = _cross(_minus(b, a), _minus(c, a))
        scaled_band = band * math.sqrt(_dot(normal, normal))
        for i in _indices_near(a[0], b[0], c[0], band, nx):
            for j in _indices_near(a[1], b[1], c[1], band, ny):
                for k in _indices_near(a[2], b[2], c[2], band, nz):
                    point = (float(i), float(j), float(k))
                    if abs(_dot(_minus(point, a), normal)) <= scaled_band:
                        distance = _distance_to_triangle(a, b, c, normal, point)
                        distances[i, j, k] = min(distances[i, j, k], distance)

                # The ray crosses the triangle if its barycentric coordinates share one sign.
                ray = (i + _RAY_OFFSET[0], j + _RAY_OFFSET[1], 0.0)
                to_a = _minus(a, ray)
                to_b = _minus(b, ray)
                to_c = _minus(c, ray)
                u = _cross(to_b, to_c)[2]
                v = _cross(to_c, to_a)[2]
                w = _cross(to_a, to_b)[2]
                if u * v > 0 and v * w > 0:
                    height = (u * a[2] + v * b[2] + w * c[2]) / (u + v + w)
                    entries[i, j, min(max(math.ceil(height), 0), nz)] += 1 if u < 0 else -1
