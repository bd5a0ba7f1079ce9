"""A pinhole camera. `lens` is fx, fy, cx, cy, a transform is (3, 4), and lengths are in metres."""

import math
from typing import TypeAlias

import numpy as np

from armtrim.arrays import Array
from armtrim_motion.kernels.simd import inlined, inner, kernel
from armtrim_motion.kernels.tables import Row, Table

_MAX_SLOPE = 3.0  # 72 degrees from facing the camera
_MAX_BEND = 1.5  # a step in depth reads up to 2, however deep
_NEAREST_M = 1e-3
_PROBES = 12  # across a window, at most


@inlined
def apply(transform: Array, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        transform[0, 0] * x + transform[0, 1] * y + transform[0, 2] * z + transform[0, 3],
        transform[1, 0] * x + transform[1, 1] * y + transform[1, 2] * z + transform[1, 3],
        transform[2, 0] * x + transform[2, 1] * y + transform[2, 2] * z + transform[2, 3],
    )


@inlined
def behind(depth: Array, lens: Array, x: float, y: float, z: float) -> float:
    """How far the surface lies behind a point in the camera's frame. NaN: no reading."""
    if z > _NEAREST_M:
        inverse = 1 / z
        u, v = lens[0] * x * inverse + lens[2] + 0.5, lens[1] * y * inverse + lens[3] + 0.5
        if 0 <= u < depth.shape[1] and 0 <= v < depth.shape[0]:
            reading = depth[int(v), int(u)]
            return reading - z if reading > 0 else math.nan
    return math.nan


@inlined
def outline(
    depth: Array, lens: Array, x: float, y: float, z: float, radius: float
) -> tuple[int, int, int, int]:
    """The ranges of columns and rows that may show a sphere."""
    near, far = max(z - radius, _NEAREST_M), z + radius
    if far < near:
        return 0, 0, 0, 0
    left = lens[0] * min((x - radius) / near, (x - radius) / far) + lens[2]
    right = lens[0] * max((x + radius) / near, (x + radius) / far) + lens[2]
    top = lens[1] * min((y - radius) / near, (y - radius) / far) + lens[3]
    bottom = lens[1] * max((y + radius) / near, (y + radius) / far) + lens[3]
    height, width = depth.shape
    return (
        max(int(left), 0),
        min(int(right + 2), width),
        max(int(top), 0),
        min(int(bottom + 2), height),
    )


@inner
def past_border(depth: Array, lens: Array, x: float, y: float, z: float, reach_m: float) -> float:
    """As `behind`, for a point up to `reach_m` outside the view, if the surface at the image's
    border goes on straight. Over a plane, the inverse of depth is linear in the pixel."""
    height, width = depth.shape
    if z < _NEAREST_M:
        return math.nan
    u, v = lens[0] * x / z + lens[2], lens[1] * y / z + lens[3]
    column, row = min(max(u, 0.0), width - 1.0), min(max(v, 0.0), height - 1.0)
    outside_m = z * math.hypot((u - column) / lens[0], (v - row) / lens[1])
    u, v = 2 * column - u + 0.5, 2 * row - v + 0.5
    if not (0 < outside_m < reach_m and 0 <= u < width and 0 <= v < height):
        return math.nan
    border, within = depth[int(row + 0.5), int(column + 0.5)], depth[int(v), int(u)]
    if border - z > _MAX_SLOPE * reach_m:
        return border - z
    if border > 0 and within > 0 and abs(border - within) < _MAX_SLOPE * outside_m:
        return 1 / (2 / border - 1 / within) - z
    return math.nan


@inlined
def _inverse(depth: Array, lens: Array, x: float, y: float, z: float) -> float:
    """One over the reading that a point's pixel has."""
    return 1 / (z + behind(depth, lens, x, y, z))


@inner
def below(
    depth: Array, lens: Array, x: float, y: float, z: float, hidden_m: float, reach_m: float
) -> float:
    """How far a hidden point lies below the plane through the readings around it. NaN near the
    surface's outline, where the point is as likely to be beside the object as inside it.

    That plane is normal . point = 1, so the inverse of depth is linear over it at any angle.
    """
    r, middle = min(hidden_m, reach_m), 1 / (z - hidden_m)
    left, right = _inverse(depth, lens, x - r, y, z), _inverse(depth, lens, x + r, y, z)
    above, under = _inverse(depth, lens, x, y - r, z), _inverse(depth, lens, x, y + r, z)
    a, b = (right - left) * z / (2 * r), (under - above) * z / (2 * r)
    per_normal = 1 / math.sqrt(a * a + b * b + (middle - (a * x + b * y) / z) ** 2)
    bend = max(abs(left + right - 2 * middle), abs(above + under - 2 * middle)) * z * per_normal
    return (middle * z - 1) * per_normal if bend < _MAX_BEND * r else math.nan


@inner
def nearest(depth: Array, lens: Array, x: float, y: float, z: float, reach_m: float) -> float:
    """The distance to the nearest reading, of those that show within `reach_m` of a point."""
    left, right, top, bottom = outline(depth, lens, x, y, z, reach_m)
    least = math.inf
    for v in range(top, bottom, 1 + max(bottom - top, 0) // _PROBES):
        for u in range(left, right, 1 + max(right - left, 0) // _PROBES):
            d = depth[v, u]
            if d > 0 and abs(d - z) < reach_m:
                a, b = (u - lens[2]) / lens[0] * d - x, (v - lens[3]) / lens[1] * d - y
                least = min(least, a * a + b * b + (d - z) * (d - z))
    return math.sqrt(least)


@kernel
def mask(depth: Array, lens: Array, spheres: Array, masked: Table) -> None:
    """Marks the pixels whose points lie in `spheres`, (S, 4) in the camera's frame."""
    for s in range(len(spheres)):
        x, y, z, radius = spheres[s, 0], spheres[s, 1], spheres[s, 2], spheres[s, 3]
        left, right, top, bottom = outline(depth, lens, x, y, z, radius)
        for v in range(top, bottom):
            for u in range(left, right):
                d = depth[v, u]
                if not masked[v, u] and d > 0 and abs(d - z) < radius:
                    a, b = (u - lens[2]) / lens[0] * d - x, (v - lens[3]) / lens[1] * d - y
                    masked[v, u] = a * a + b * b + (d - z) * (d - z) < radius * radius


# MERGED: How a map's values are coded.

SIDE = 8  # voxels along a block
BLOCK = SIDE**3
EMPTY, SOLID = -1, -2  # in the table of blocks, in place of a row of the pool

# `sdf` is in UNITs of a voxel. `hit` is scratch: one more than how near a frame's nearest point is.
VOXEL = np.dtype([("sdf", np.int16), ("weight", np.uint8), ("hit", np.uint8)])
UNIT = 4096
TRUNCATION = 4.0
SURFACE = 0.9  # every point lies within 0.87 voxels of a voxel's centre

# A site is a cell at the surface. Its code holds its own signed distance, from -1 to 1 cell.
CODES, NO_SITE = 64, 255
MAX_DIAGONAL = 4096  # cells: CODES times its square fits 30 bits
LANES = 16  # cells to an instruction; the field's last axis is padded to a multiple

# A cell's label, and the sum of the first labels that its six axes meet.
INSIDE, OUTSIDE = 1, -1
ENCLOSED, CERTAIN = 4, 6

# What is known of a cell's visibility. Above HIDDEN it was seen free, the more lately the higher.
UNSEEN, HIDDEN, FREE = 0, 1, 255


# MERGED: Fuses one depth image.

# The weight of a guess behind a surface, of a line of sight, and of a point inside the voxel.
# A point counts for much, since a missed obstacle costs more than a false one.
_GUESS, _SIGHT, _POINT, _MAX_WEIGHT = 1, 4, 96, 255
_HIT_STEPS = 256
_PAST_BORDER = 3.0  # a surface does not end where the view does
_GRAZING = 10.0  # the way along a ray over the way across a surface, at 84 degrees
_BLOCK_RADIUS = 0.87 * SIDE


@inlined
def _is_speck(depth: Array, v: int, u: int, tolerance_m: float) -> bool:
    for row in range(max(v - 1, 0), min(v + 2, depth.shape[0])):
        for column in range(max(u - 1, 0), min(u + 2, depth.shape[1])):
            if (row != v or column != u) and abs(depth[row, column] - depth[v, u]) < tolerance_m:
                return False
    return True


@kernel
def locate(
    depth: Array, lens: Array, to_grid: Array, voxel_m: float, wanted: Table, hits: Table
) -> int:
    """Marks the blocks within half a block of any point, lists each point's voxel in `hits`, and
    returns their number. A pixel that no neighbour agrees with loses its reading."""
    nx, ny, nz = wanted.shape
    count, last, across = 0, -1, 1 / lens[0]
    for v in range(depth.shape[0]):
        down = (v - lens[3]) / lens[1]
        for u in range(depth.shape[1]):
            d = depth[v, u]
            if not 0 < d < math.inf:
                continue
            tolerance_m = max(2 * voxel_m, 0.03 * d)
            agreed = u > 0 and abs(depth[v, u - 1] - d) < tolerance_m
            if not agreed and _is_speck(depth, v, u, tolerance_m):
                depth[v, u] = 0
                continue
            x, y, z = apply(to_grid, (u - lens[2]) * across * d, down * d, d)
            x, y, z = x + 0.5, y + 0.5, z + 0.5
            if not (0 <= x < nx * SIDE and 0 <= y < ny * SIDE and 0 <= z < nz * SIDE):
                continue
            i, j, k = int(x), int(y), int(z)
            x, y, z = x - i - 0.5, y - j - 0.5, z - k - 0.5
            steps = 1 + int(_HIT_STEPS * math.sqrt(x * x + y * y + z * z))
            block = ((i >> 3) * ny + (j >> 3)) * nz + (k >> 3)
            voxel = block * BLOCK + ((i & 7) << 6 | (j & 7) << 3 | k & 7)
            if voxel == last:
                hits[count - 1] = min(hits[count - 1], voxel * _HIT_STEPS + steps)
                continue
            hits[count], count, last = voxel * _HIT_STEPS + steps, count + 1, voxel
            for corner in range(8):
                wanted[
                    min(max(i - 4 + 8 * (corner & 1), 0) >> 3, nx - 1),
                    min(max(j - 4 + 4 * (corner & 2), 0) >> 3, ny - 1),
                    min(max(k - 4 + 2 * (corner & 4), 0) >> 3, nz - 1),
                ] = 1
    return count


@inlined
def _update(
    voxel: Row, depth: Array, lens: Array, x: float, y: float, z: float, voxel_m: float, keep: float
) -> None:
    """Averages in what a frame says of the voxel at (x, y, z). Where the camera cannot see there
    are only guesses, which yield to any sight and never wear a surface away."""
    per_m, old = 1 / voxel_m, float(voxel.weight) if voxel.weight > _GUESS else 0.0
    sdf, weight = behind(depth, lens, x, y, z) * per_m, _GUESS
    if voxel.hit:  # whatever its centre sees: that alone would miss things thinner than a voxel
        bound = (voxel.hit - 1) / _HIT_STEPS
        sdf = max(sdf, -bound) if sdf < bound else bound
        weight, old, voxel.hit = _POINT, old * keep, 0
    elif sdf > -1:
        if sdf > 1 and old and abs(voxel.sdf) < SURFACE * UNIT:
            # Two views seldom agree to a voxel, and would erase each other's edges.
            sdf = min(sdf, nearest(depth, lens, x, y, z, 2 * voxel_m) * per_m)
        weight, old = _SIGHT, old * keep
    elif sdf > -_GRAZING * TRUNCATION:
        if voxel.weight and not (keep < 1 and voxel.sdf > SURFACE * UNIT):
            return
        sdf = -below(depth, lens, x, y, z, -sdf * voxel_m, TRUNCATION * voxel_m) * per_m
        if not sdf >= -TRUNCATION:
            return
        sdf = min(sdf, -1.0)
    elif math.isnan(sdf) and not old:
        sdf = past_border(depth, lens, x, y, z, _PAST_BORDER * voxel_m) * per_m
        if not sdf > -TRUNCATION:
            return
    else:
        return
    voxel.sdf = (voxel.sdf * old + min(sdf, TRUNCATION) * UNIT * weight) / (old + weight)
    voxel.weight = min(old + weight, _MAX_WEIGHT)


@kernel
def fuse(
    depth: Array,
    lens: Array,
    to_camera: Array,
    voxel_m: float,
    keep: float,
    hits: Table,
    table: Table,
    pool: Table,
    wanted: Table,
) -> None:
    """Each voxel in view reads its own pixel. Where it is seen anew, its weight is first
    multiplied by `keep`. A block in view that is left with no surface gets `wanted` = -1."""
    nx, ny, nz = table.shape
    for hit in hits:
        block, steps = hit // (_HIT_STEPS * BLOCK), hit % _HIT_STEPS
        row = table[block // (ny * nz), block // nz % ny, block % nz]
        voxel = pool[row, hit // _HIT_STEPS % BLOCK]
        voxel.hit = min(voxel.hit, steps) if voxel.hit else steps
    for a in range(nx):
        for b in range(ny):
            for c in range(nz):
                row = table[a, b, c]
                if row < 0:
                    continue
                x, y, z = apply(to_camera, a * SIDE + 3.5, b * SIDE + 3.5, c * SIDE + 3.5)
                radius_m = (_BLOCK_RADIUS + _PAST_BORDER) * voxel_m
                left, right, top, bottom = outline(depth, lens, x, y, z, radius_m)
                needed = wanted[a, b, c] > 0
                if not (needed or (left < right and top < bottom)):
                    continue
                for n in range(BLOCK):
                    voxel = pool[row, n]
                    i, j, k = a * SIDE + (n >> 6), b * SIDE + (n >> 3 & 7), c * SIDE + (n & 7)
                    x, y, z = apply(to_camera, i, j, k)
                    _update(voxel, depth, lens, x, y, z, voxel_m, keep)
                    needed |= voxel.weight > 0 and voxel.sdf < (TRUNCATION - 1) * UNIT
                if not needed:
                    wanted[a, b, c] = -1


@kernel
def shade(
    depth: Array,
    lens: Array,
    to_camera: Array,
    cell_m: float,
    shadow_m: float,
    keep: float,
    seen: Table,
) -> None:
    """Updates each cell's visibility. `to_camera` takes cells here, not voxels."""
    for i in range(seen.shape[0]):
        for j in range(seen.shape[1]):
            for k in range(seen.shape[2]):
                x, y, z = apply(to_camera, i, j, k)
                gap_m = behind(depth, lens, x, y, z)
                if gap_m > 0:
                    seen[i, j, k] = FREE
                elif -shadow_m < gap_m < -cell_m:
                    seen[i, j, k] = max(seen[i, j, k] * keep, HIDDEN)


# MERGED: A mesh's distance and its inside, on a box of voxels.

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
