"""Fuses one depth image."""

import math

from armtrim._arrays import Array
from armtrim_motion._kernels.compiling import inlined, kernel
from armtrim_motion._kernels.tables import Row, Table
from armtrim_motion._map.kernels.camera import apply, behind, below, nearest, outline, past_border
from armtrim_motion._map.kernels.layout import (
    BLOCK,
    FREE,
    HIDDEN,
    SIDE,
    SURFACE,
    TRUNCATION,
    UNIT,
)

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
