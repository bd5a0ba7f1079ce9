"""Fuses one depth image into the blocks of a truncated signed distance field (TSDF)."""

import math

from armtrim.arrays import Array
from armtrim_motion.kernels.simd import inlined, kernel
from armtrim_motion.kernels.tables import Row, Table
from armtrim_motion.mapping.kernels.layout import (
    BLOCK_SIDE,
    BLOCK_VOXELS,
    FREE,
    HIDDEN,
    SDF_UNIT,
    SURFACE,
    TRUNCATION,
    VISITED,
)
from armtrim_motion.mapping.kernels.pinhole import (
    depth_below_plane,
    distance_to_readings,
    extrapolated_distance,
    projective_distance,
    sphere_window,
    transform_point,
)

# The weights of a guess behind a surface, of a line of sight, and of a point inside the voxel.
# A point counts for much, since a missed obstacle costs more than a false one.
_GUESS_WEIGHT = 1
_SIGHT_WEIGHT = 4
_POINT_WEIGHT = 96
_MAX_WEIGHT = 255

_HIT_STEPS = 256  # Steps to a voxel, in which a point's distance from its centre is counted.
_PAST_BORDER = 3.0  # A surface does not end where the view does, so it is extended this far.
_GRAZING = 10.0  # The distance along a ray over the distance across a surface, at 84 degrees.
_BLOCK_RADIUS = 0.87 * BLOCK_SIDE


@inlined
def _is_lone_pixel(depth: Array, v: int, u: int, tolerance_m: float) -> bool:
    """Return whether none of a pixel's eight neighbours has about the same reading."""
    for row in range(max(v - 1, 0), min(v + 2, depth.shape[0])):
        for column in range(max(u - 1, 0), min(u + 2, depth.shape[1])):
            if (row != v or column != u) and abs(depth[row, column] - depth[v, u]) < tolerance_m:
                return False
    return True


@kernel
def locate_points(
    depth: Array, lens: Array, to_grid: Array, voxel_m: float, wanted: Table, hits: Table
) -> int:
    """List the voxels that hold the image's points in `hits`, and return their number.

    A hit is the voxel's flat index times _HIT_STEPS, plus the point's distance from its centre.
    Blocks within half a block of any point get `wanted` = 1. A pixel that no neighbour agrees with
    loses its reading.
    """
    nx, ny, nz = wanted.shape
    count = 0
    last_voxel = -1
    per_fx = 1 / lens[0]
    for v in range(depth.shape[0]):
        ray_y = (v - lens[3]) / lens[1]
        for u in range(depth.shape[1]):
            reading = depth[v, u]
            if not 0 < reading < math.inf:
                continue
            tolerance_m = max(2 * voxel_m, 0.03 * reading)
            left_agrees = u > 0 and abs(depth[v, u - 1] - reading) < tolerance_m
            if not left_agrees and _is_lone_pixel(depth, v, u, tolerance_m):
                depth[v, u] = 0
                continue

            ray_x = (u - lens[2]) * per_fx
            x, y, z = transform_point(to_grid, ray_x * reading, ray_y * reading, reading)
            x += 0.5
            y += 0.5
            z += 0.5
            if not (
                0 <= x < nx * BLOCK_SIDE and 0 <= y < ny * BLOCK_SIDE and 0 <= z < nz * BLOCK_SIDE
            ):
                continue
            i = int(x)
            j = int(y)
            k = int(z)
            dx = x - i - 0.5
            dy = y - j - 0.5
            dz = z - k - 0.5
            steps = 1 + int(_HIT_STEPS * math.sqrt(dx * dx + dy * dy + dz * dz))
            block = ((i >> 3) * ny + (j >> 3)) * nz + (k >> 3)
            voxel = block * BLOCK_VOXELS + ((i & 7) << 6 | (j & 7) << 3 | k & 7)
            hit = voxel * _HIT_STEPS + steps
            if voxel == last_voxel:
                hits[count - 1] = min(hits[count - 1], hit)
                continue
            hits[count] = hit
            count += 1
            last_voxel = voxel

            # The corners of a cube of one block's size around the point.
            for corner in range(8):
                a = min(max(i - 4 + 8 * (corner & 1), 0) >> 3, nx - 1)
                b = min(max(j - 4 + 4 * (corner & 2), 0) >> 3, ny - 1)
                c = min(max(k - 4 + 2 * (corner & 4), 0) >> 3, nz - 1)
                wanted[a, b, c] = 1
    return count


@inlined
def _update_voxel(
    voxel: Row, depth: Array, lens: Array, x: float, y: float, z: float, voxel_m: float, keep: float
) -> None:
    """Average in what a frame says of the voxel at (x, y, z) in the camera's frame.

    Where the camera cannot see there are only guesses. They yield to any observation, and never
    wear a surface away.
    """
    per_m = 1 / voxel_m
    old_weight = float(voxel.weight) if voxel.weight > _GUESS_WEIGHT else 0.0
    sdf = projective_distance(depth, lens, x, y, z) * per_m
    weight = _GUESS_WEIGHT
    if voxel.hit:
        # It holds a point. Its centre's pixel alone would miss things thinner than a voxel.
        bound = (voxel.hit - 1) / _HIT_STEPS
        sdf = max(sdf, -bound) if sdf < bound else bound
        weight = _POINT_WEIGHT
        old_weight *= keep
        voxel.hit = 0
    elif sdf > -1:
        # It is in sight.
        if sdf > 1 and old_weight and abs(voxel.sdf) < SURFACE * SDF_UNIT:
            # Two views seldom agree to a voxel, and would erase each other's edges.
            sdf = min(sdf, distance_to_readings(depth, lens, x, y, z, 2 * voxel_m) * per_m)
        weight = _SIGHT_WEIGHT
        old_weight *= keep
    elif sdf > -_GRAZING * TRUNCATION:
        # It is hidden, but may be just below the surface.
        if voxel.weight and not (keep < 1 and voxel.sdf > SURFACE * SDF_UNIT):
            return
        sdf = -depth_below_plane(depth, lens, x, y, z, -sdf * voxel_m, TRUNCATION * voxel_m) * per_m
        if not sdf >= -TRUNCATION:  # NaN fails too.
            return
        sdf = min(sdf, -1.0)
    elif math.isnan(sdf) and not old_weight:
        # It has never been observed, and may be just outside the view.
        sdf = extrapolated_distance(depth, lens, x, y, z, _PAST_BORDER * voxel_m) * per_m
        if not sdf > -TRUNCATION:  # NaN fails too.
            return
    else:
        return
    total_weight = old_weight + weight
    voxel.sdf = (voxel.sdf * old_weight + min(sdf, TRUNCATION) * SDF_UNIT * weight) / total_weight
    voxel.weight = min(total_weight, _MAX_WEIGHT)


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
    """Update each voxel in view from its own pixel.

    Where a voxel is seen again, its weight is first multiplied by `keep`. A block in view that is
    left with no surface gets `wanted` = -1.
    """
    nx, ny, nz = table.shape
    for hit in hits:
        block = hit // (_HIT_STEPS * BLOCK_VOXELS)
        steps = hit % _HIT_STEPS
        row = table[block // (ny * nz), block // nz % ny, block % nz]
        voxel = pool[row, hit // _HIT_STEPS % BLOCK_VOXELS]
        voxel.hit = min(voxel.hit, steps) if voxel.hit else steps

    radius_m = (_BLOCK_RADIUS + _PAST_BORDER) * voxel_m
    for a in range(nx):
        for b in range(ny):
            for c in range(nz):
                row = table[a, b, c]
                if row < 0:
                    continue
                x, y, z = transform_point(
                    to_camera, a * BLOCK_SIDE + 3.5, b * BLOCK_SIDE + 3.5, c * BLOCK_SIDE + 3.5
                )
                left, right, top, bottom = sphere_window(depth, lens, x, y, z, radius_m)
                needed = wanted[a, b, c] > 0
                if not (needed or (left < right and top < bottom)):
                    continue
                for n in range(BLOCK_VOXELS):
                    voxel = pool[row, n]
                    i = a * BLOCK_SIDE + (n >> 6)
                    j = b * BLOCK_SIDE + (n >> 3 & 7)
                    k = c * BLOCK_SIDE + (n & 7)
                    x, y, z = transform_point(to_camera, i, j, k)
                    _update_voxel(voxel, depth, lens, x, y, z, voxel_m, keep)
                    needed |= voxel.weight > 0 and voxel.sdf < (TRUNCATION - 1) * SDF_UNIT
                if not needed:
                    wanted[a, b, c] = -1


@kernel
def update_visibility(
    depth: Array,
    lens: Array,
    to_camera: Array,
    cell_m: float,
    shadow_m: float,
    keep: float,
    visibility: Table,
) -> None:
    """Mark the cells in front of the readings as free, and fade those in their shadow to hidden.

    Here `to_camera` takes the indices of cells, not of voxels.
    """
    for i in range(visibility.shape[0]):
        for j in range(visibility.shape[1]):
            for k in range(visibility.shape[2]):
                x, y, z = transform_point(to_camera, i, j, k)
                gap_m = projective_distance(depth, lens, x, y, z)
                if gap_m > 0:
                    visibility[i, j, k] = FREE
                elif -shadow_m < gap_m < -cell_m and visibility[i, j, k] != VISITED:
                    faded = int(visibility[i, j, k] * keep)
                    visibility[i, j, k] = faded if faded > VISITED else HIDDEN


@kernel
def mark_visited(spheres: Array, visibility: Table) -> None:
    """Mark the hidden and unseen cells within `spheres`, (S, 4) in units of cells, as visited."""
    nx, ny, nz = visibility.shape
    for sphere in range(len(spheres)):
        x = spheres[sphere, 0]
        y = spheres[sphere, 1]
        z = spheres[sphere, 2]
        radius = spheres[sphere, 3]
        for i in range(max(int(x - radius), 0), min(int(x + radius) + 1, nx)):
            for j in range(max(int(y - radius), 0), min(int(y + radius) + 1, ny)):
                for k in range(max(int(z - radius), 0), min(int(z + radius) + 1, nz)):
                    inside = (i - x) ** 2 + (j - y) ** 2 + (k - z) ** 2 <= radius * radius
                    if inside and visibility[i, j, k] < VISITED:
                        visibility[i, j, k] = VISITED
