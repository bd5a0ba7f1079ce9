"""From sparse voxels to the dense cells at which a field starts. A cell is `step` voxels wide."""

import math

import numpy as np

from armtrim_motion._kernels.compiling import inlined, inner, kernel
from armtrim_motion._kernels.tables import Table
from armtrim_motion._map.kernels.layout import (
    BLOCK,
    CODES,
    EMPTY,
    ENCLOSED,
    INSIDE,
    NO_SITE,
    OUTSIDE,
    SIDE,
    SOLID,
    SURFACE,
    TRUNCATION,
    UNIT,
)

_STEEP = 2.0  # a voxel that reads more is not beside a surface, at any angle that a camera can use
# The way from a far cell to the surface seldom leads through its site, so the site's own distance
# counts only in part. Outside, that part is small enough that the field tends to understate.
_MIN_OFFSET, _MAX_OFFSET = -0.5, 0.25


@kernel
def label(table: Table, pool: Table, step: int, labels: Table) -> None:
    """Gives each cell the sign of the voxel at its centre, if that has one.

    The surface counts as inside: from outside, free space would have been met before it.
    """
    nx, ny, nz = labels.shape
    side = SIDE // step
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
                                voxel = pool[row, ((i * SIDE + j) * SIDE + k) * step]
                                sign = INSIDE if voxel.sdf < SURFACE * UNIT else OUTSIDE
                                sign *= voxel.weight > 0
                            labels[a * side + i, b * side + j, c * side + k] = sign


@inner
def _overlay(line: Table, met: Table) -> bool:
    """Whether the line has any label."""
    known = np.int8(0)
    for k in range(len(line)):
        own, before = line[k], met[k]
        met[k], known = own if own else before, np.int8(known | own)
    return known != 0


@kernel
def poll(labels: Table, votes: Table, met: Table) -> None:
    """Adds up the first label that each cell meets, its own included, along each of six axes.

    A cell that meets the backs of surfaces all round is enclosed, even if some side was never
    seen, or lies beyond the workspace. `met` is scratch, the size of one plane.
    """
    nx, ny, nz = labels.shape
    for backward in range(2):
        for j in range(ny):
            for k in range(nz):
                met[j + 1, k] = 0
        for x in range(nx):
            i = nx - 1 - x if backward else x
            along_y = met[0]
            for k in range(nz):
                along_y[k] = 0
            for y in range(ny):
                j = ny - 1 - y if backward else y
                line, total, along_x = labels[i, j], votes[i, j], met[j + 1]
                known = _overlay(line, along_x) and _overlay(line, along_y)
                for k in range(nz):
                    total[k] += along_x[k] + along_y[k]
                if known and not backward:
                    up = down = 0
                    for k in range(nz):
                        up = line[k] if line[k] else up
                        total[k] += up
                    for k in range(nz - 1, -1, -1):
                        down = line[k] if line[k] else down
                        total[k] += down


@inlined
def _crossing(table: Table, pool: Table, i: int, j: int, k: int, sdf: float) -> float:
    """The signed way to the nearest zero, if that is nearer than to the next voxel. Else `sdf`.

    At a grazing angle a voxel beside the surface reads far more than its distance.
    """
    nearest = sdf
    for side in range(6):
        axis, sign = side >> 1, 2 * (side & 1) - 1
        x, y, z = i + sign * (axis == 0), j + sign * (axis == 1), k + sign * (axis == 2)
        nx, ny, nz = table.shape
        if not (0 <= x < nx * SIDE and 0 <= y < ny * SIDE and 0 <= z < nz * SIDE):
            continue
        row = table[x >> 3, y >> 3, z >> 3]
        if row >= 0:
            voxel = pool[row, (x & 7) << 6 | (y & 7) << 3 | z & 7]
            other = voxel.sdf / UNIT
            # One at the truncation is beyond an outline, and no surface lies between the two.
            if voxel.weight and other * sdf < 0 and abs(sdf) <= abs(other) < TRUNCATION - 0.5:
                way = sdf / abs(other - sdf)
                nearest = way if abs(way) < abs(nearest) else nearest
    return nearest


@kernel
def seed(table: Table, pool: Table, step: int, votes: Table, sites: Table) -> None:
    """Makes a site of the cell nearest to each voxel at the surface."""
    nx, ny, nz = sites.shape
    shift, half = step >> 1, (step - 1) >> 1  # for steps of 1, 2 and 4
    for a in range(table.shape[0]):
        for b in range(table.shape[1]):
            for c in range(table.shape[2]):
                row = table[a, b, c]
                if row < 0:
                    continue
                for n in range(BLOCK):
                    voxel = pool[row, n]
                    if voxel.weight == 0 or abs(voxel.sdf) > _STEEP * UNIT:
                        continue
                    i, j, k = a * SIDE + (n >> 6), b * SIDE + (n >> 3 & 7), c * SIDE + (n & 7)
                    sdf = voxel.sdf / UNIT
                    if abs(sdf) > SURFACE:
                        sdf = _crossing(table, pool, i, j, k, sdf)
                    x, y, z = (i + half) >> shift, (j + half) >> shift, (k + half) >> shift
                    if abs(sdf) > SURFACE or x >= nx or y >= ny or z >= nz:
                        continue
                    i, j, k = i - x * step, j - y * step, k - z * step
                    if i or j or k:
                        sign = -1 if votes[x, y, z] >= ENCLOSED else 1
                        sdf = sign * max(math.sqrt(i * i + j * j + k * k) + sign * sdf, 0.0)
                    offset = min(max(sdf / step, _MIN_OFFSET), _MAX_OFFSET)
                    code, old = int((offset + 1) * (CODES // 2)), sites[x, y, z]
                    if old == NO_SITE or abs(code - CODES // 2) < abs(int(old) - CODES // 2):
                        sites[x, y, z] = code
