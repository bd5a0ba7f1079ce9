"""Turns sparse voxels into the dense signs and sites from which a field is computed.

A cell is `step` voxels wide, and a site is a cell at the surface.
"""

import math

import numpy as np

from armtrim_motion.kernels.simd import inlined, inner, kernel
from armtrim_motion.kernels.tables import Table
from armtrim_motion.mapping.kernels.layout import (
    BLOCK_SIDE,
    BLOCK_VOXELS,
    CODES,
    EMPTY,
    ENCLOSED,
    INSIDE,
    NO_SITE,
    OUTSIDE,
    SDF_UNIT,
    SOLID,
    SURFACE,
    TRUNCATION,
)

# A voxel that reads more than this is not beside a surface, at any angle that a camera can use.
_MAX_BESIDE_SURFACE = 2.0
# The shortest way from a far cell to the surface seldom leads through its site, so the site's own
# distance counts only in part. Outside, that part is small enough that the field tends to be low.
_MIN_OFFSET = -0.5
_MAX_OFFSET = 0.25


@kernel
def label_cells(table: Table, pool: Table, step: int, labels: Table) -> None:
    """Give each cell the sign of the voxel at its centre, if that voxel has any weight.

    The surface counts as inside: from outside, free space would have been met before it.
    """
    nx, ny, nz = labels.shape
    side = BLOCK_SIDE // step
    for a in range(table.shape[0]):
        for b in range(table.shape[1]):
            for c in range(table.shape[2]):
                row = table[a, b, c]
                if row == EMPTY:
                    continue
                for i in range(min(side, nx - a * side)):
                    for j in range(min(side, ny - b * side)):
                        for k in range(min(side, nz - c * side)):
                            sign = INSIDE
                            if row != SOLID:
                                voxel = pool[row, ((i * BLOCK_SIDE + j) * BLOCK_SIDE + k) * step]
                                sign = INSIDE if voxel.sdf < SURFACE * SDF_UNIT else OUTSIDE
                                sign = sign if voxel.weight > 0 else 0
                            labels[a * side + i, b * side + j, c * side + k] = sign


@inner
def _overlay(line: Table, latest: Table) -> bool:
    """Copy a line's labels over the latest ones, and return whether it has any."""
    labelled = np.int8(0)
    for k in range(len(line)):
        own = line[k]
        before = latest[k]
        latest[k] = own if own else before
        labelled = np.int8(labelled | own)
    return labelled != 0


@kernel
def count_votes(labels: Table, votes: Table, latest: Table) -> None:
    """Add up the first label that each cell meets, its own included, in the six axis directions.

    A cell that meets the backs of surfaces all round is enclosed, even if some side was never
    seen, or lies beyond the workspace. `latest` is scratch space of shape (ny + 1, nz).
    """
    nx, ny, nz = labels.shape
    for backward in range(2):
        for j in range(ny):
            for k in range(nz):
                latest[j + 1, k] = 0
        for x in range(nx):
            i = nx - 1 - x if backward else x
            along_y = latest[0]
            for k in range(nz):
                along_y[k] = 0
            for y in range(ny):
                j = ny - 1 - y if backward else y
                line = labels[i, j]
                total = votes[i, j]
                along_x = latest[j + 1]
                labelled = _overlay(line, along_x) and _overlay(line, along_y)
                for k in range(nz):
                    total[k] += along_x[k] + along_y[k]
                if labelled and not backward:
                    upward = 0
                    for k in range(nz):
                        upward = line[k] if line[k] else upward
                        total[k] += upward
                    downward = 0
                    for k in range(nz - 1, -1, -1):
                        downward = line[k] if line[k] else downward
                        total[k] += downward


@inlined
def _zero_crossing(table: Table, pool: Table, i: int, j: int, k: int, sdf: float) -> float:
    """Return the signed distance to a zero crossing within half a voxel, or else `sdf`.

    At a grazing angle, a voxel beside the surface reads far more than its true distance.
    """
    nx, ny, nz = table.shape
    nearest = sdf
    for side in range(6):
        axis = side >> 1
        direction = 1 if side & 1 else -1
        x = i + direction if axis == 0 else i
        y = j + direction if axis == 1 else j
        z = k + direction if axis == 2 else k
        if not (0 <= x < nx * BLOCK_SIDE and 0 <= y < ny * BLOCK_SIDE and 0 <= z < nz * BLOCK_SIDE):
            continue
        row = table[x >> 3, y >> 3, z >> 3]
        if row >= 0:
            voxel = pool[row, (x & 7) << 6 | (y & 7) << 3 | z & 7]
            other = voxel.sdf / SDF_UNIT
            # A neighbour at the truncation is beyond an outline, with no surface in between.
            if voxel.weight and other * sdf < 0 and abs(sdf) <= abs(other) < TRUNCATION - 0.5:
                crossing = sdf / abs(other - sdf)
                if abs(crossing) < abs(nearest):
                    nearest = crossing
    return nearest


@kernel
def seed_sites(table: Table, pool: Table, step: int, votes: Table, sites: Table) -> None:
    """Make a site of the cell that is nearest to each voxel at the surface."""
    nx, ny, nz = sites.shape
    # For steps of 1, 2 and 4, adding `half` and shifting rounds a voxel's index to a cell's.
    shift = step >> 1
    half = (step - 1) >> 1
    for a in range(table.shape[0]):
        for b in range(table.shape[1]):
            for c in range(table.shape[2]):
                row = table[a, b, c]
                if row < 0:
                    continue
                for n in range(BLOCK_VOXELS):
                    voxel = pool[row, n]
                    if voxel.weight == 0 or abs(voxel.sdf) > _MAX_BESIDE_SURFACE * SDF_UNIT:
                        continue
                    i = a * BLOCK_SIDE + (n >> 6)
                    j = b * BLOCK_SIDE + (n >> 3 & 7)
                    k = c * BLOCK_SIDE + (n & 7)
                    sdf = voxel.sdf / SDF_UNIT
                    if abs(sdf) > SURFACE:
                        sdf = _zero_crossing(table, pool, i, j, k, sdf)
                    x = (i + half) >> shift
                    y = (j + half) >> shift
                    z = (k + half) >> shift
                    if abs(sdf) > SURFACE or x >= nx or y >= ny or z >= nz:
                        continue

                    di = i - x * step
                    dj = j - y * step
                    dk = k - z * step
                    if di or dj or dk:  # The voxel is not at the cell's centre.
                        sign = -1 if votes[x, y, z] >= ENCLOSED else 1
                        sdf = sign * max(math.sqrt(di * di + dj * dj + dk * dk) + sign * sdf, 0.0)
                    offset = min(max(sdf / step, _MIN_OFFSET), _MAX_OFFSET)
                    code = int((offset + 1) * (CODES // 2))
                    old = sites[x, y, z]
                    if old == NO_SITE or abs(code - CODES // 2) < abs(int(old) - CODES // 2):
                        sites[x, y, z] = code
