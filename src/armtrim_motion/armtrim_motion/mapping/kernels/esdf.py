"""From sparse voxels to the dense cells at which a field starts. A cell is `step` voxels wide."""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from armtrim.arrays import Array
from armtrim_motion.kernels.simd import inlined, inner, kernel
from armtrim_motion.kernels.tables import Table
from armtrim_motion.mapping.kernels.tsdf import (
    BLOCK,
    CODES,
    EMPTY,
    ENCLOSED,
    INSIDE,
    LANES,
    MAX_DIAGONAL,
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


# MERGED: The exact Euclidean distance transform, one axis at a time.
#
# A key is CODES * d^2 + the code of the site, so taking minima carries the nearest site's code along.

_FAR = CODES * MAX_DIAGONAL**2
_WORD = ir.IntType(32)
_WORDS = ir.VectorType(_WORD, LANES)


@intrinsic
def _least(_: Any, source: Any, target: Any, column: Any, row: Any, first: Any, last: Any) -> Any:
    """target[row] = the least source[r] + CODES (r - row)^2, for r from `first` to `last`, in
    LANES columns at once. Returns the lowest and the highest r that any of them chose."""
    result = types.UniTuple(types.intp, 2)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        column, row, first, last = values[2:]

        def address(argument: int, index: Any) -> Any:
            kind = signature.args[argument]
            array = context.make_array(kind)(context, builder, values[argument])
            at = cgutils.get_item_pointer(context, builder, kind, array, [index, column])
            return builder.bitcast(at, _WORDS.as_pointer())

        def spread(number: Any) -> Any:
            one = builder.insert_element(_WORDS(None), builder.trunc(number, _WORD), _WORD(0))
            return builder.shuffle_vector(one, one, _WORDS(None))

        def reduce(name: str, words: Any) -> Any:
            kind, name = ir.FunctionType(_WORD, [_WORDS]), f"llvm.vector.reduce.{name}.v{LANES}i32"
            function = cgutils.get_or_insert_function(builder.module, kind, name)
            return builder.sext(builder.call(function, [words]), row.type)

        least = cgutils.alloca_once_value(builder, spread(row.type(2**31 - 1)))
        chosen = cgutils.alloca_once_value(builder, spread(first))
        stop = builder.add(last, row.type(1))
        with cgutils.for_range(builder, stop, start=first) as loop:
            away = builder.sub(loop.index, row)
            rise = spread(builder.mul(builder.mul(away, away), row.type(CODES)))
            key = builder.add(builder.load(address(0, loop.index), align=4), rise)
            better = builder.icmp_signed("<", key, builder.load(least))
            builder.store(builder.select(better, key, builder.load(least)), least)
            builder.store(builder.select(better, spread(loop.index), builder.load(chosen)), chosen)
        builder.store(builder.load(least), address(1, row), align=4)
        ends = [reduce(name, builder.load(chosen)) for name in ("smin", "smax")]
        return context.make_tuple(builder, result, ends)

    return result(source, target, *[types.intp] * 4), lower


@inner
def _envelope(source: Table, target: Table, count: int, chosen: Table) -> None:
    """Down each column, the lower envelope of `count` parabolas.

    The best row never falls as the row rises, so halving leaves each row few candidates. Unlike the
    usual stack of parabolas, that lets neighbouring columns share their instructions.
    """
    top = 1
    while 2 * top <= count:
        top *= 2
    chosen[0, 0], chosen[count + 1, 1] = 0, count - 1
    for column in range(0, source.shape[1], LANES):
        gap = top
        while gap:
            for at in range(gap, count + 1, 2 * gap):
                first, last = chosen[at - gap, 0], chosen[min(at + gap, count + 1), 1]
                chosen[at, 0], chosen[at, 1] = _least(source, target, column, at - 1, first, last)
            gap >>= 1


@inner
def _along_line(sites: Table, keys: Table) -> None:
    key = _FAR
    for k in range(len(keys)):
        key = key + CODES if sites[k] == NO_SITE else sites[k]
        keys[k] = key
    if key < _FAR:
        for k in range(len(keys) - 1, -1, -1):
            key = min(key + CODES, keys[k])
            keys[k] = key
    for k in range(len(keys)):
        cells = min(keys[k] >> 6, MAX_DIAGONAL)
        keys[k] = min(cells * cells * CODES + (keys[k] & CODES - 1), _FAR)


@kernel
def propagate(
    sites: Table,
    votes: Table,
    cell_m: float,
    limit_m: float,
    keys: Table,
    values: Array,  # the same memory as `keys`
    planes: Table,
    chosen: Table,
) -> None:
    """Fills `values` with signed distances, up to `limit_m`."""
    nx, ny, nz = sites.shape
    source, target = planes[0], planes[1]
    for i in range(nx):
        for j in range(ny):
            _along_line(sites[i, j], source[j])
        _envelope(source, keys[i], ny, chosen)
    size, limit = np.float32(cell_m), np.float32(limit_m)
    for j in range(ny):
        for i in range(nx):
            line, copy = keys[i, j], source[i]
            for k in range(nz):
                copy[k] = line[k]
        _envelope(source, target, nx, chosen)
        for i in range(nx):
            line, total, out = target[i], votes[i, j], values[i, j]
            for k in range(nz):
                cells = math.sqrt(np.float32(np.int32(line[k] >> 6)))
                offset = np.float32(np.int32((line[k] & CODES - 1) - CODES // 2))
                cells = -cells if total[k] >= ENCLOSED else cells
                signed = (cells + offset * np.float32(2 / CODES)) * size
                out[k] = max(min(signed, limit), -limit)


# MERGED: Reads a dense field between its cells.


@kernel
def sample(values: Array, last: Array, cell_m: float, points: Array, found: Array) -> None:
    """Trilinear distance and its gradient, (N, 4), at `points` in cells.

    Every surface lies within the grid. So from outside, the way to the grid and the way on from
    there make at least a right angle.
    """
    for n in range(len(points)):
        x = min(max(points[n, 0], 0.0), last[0])
        y = min(max(points[n, 1], 0.0), last[1])
        z = min(max(points[n, 2], 0.0), last[2])
        out_x, out_y, out_z = points[n, 0] - x, points[n, 1] - y, points[n, 2] - z
        i, j, k = int(min(x, last[0] - 1)), int(min(y, last[1] - 1)), int(min(z, last[2] - 1))
        x, y, z = x - i, y - j, z - k
        distance = by_x = by_y = by_z = 0.0
        for corner in range(8):
            a, b, c = corner >> 2, corner >> 1 & 1, corner & 1
            value = values[i + a, j + b, k + c] / cell_m
            u, v, w = x if a else 1 - x, y if b else 1 - y, z if c else 1 - z
            distance += value * u * v * w
            by_x += value * (2 * a - 1) * v * w
            by_y += value * u * (2 * b - 1) * w
            by_z += value * u * v * (2 * c - 1)
        beyond = math.sqrt(out_x * out_x + out_y * out_y + out_z * out_z)
        if beyond:
            whole = math.hypot(distance, beyond) if distance > 0 else distance + beyond
            inner, outer = (distance / whole, 1 / whole) if distance > 0 else (1.0, 1 / beyond)
            by_x = out_x * outer if out_x else by_x * inner
            by_y = out_y * outer if out_y else by_y * inner
            by_z = out_z * outer if out_z else by_z * inner
            distance = whole
        found[n, 0], found[n, 1], found[n, 2], found[n, 3] = distance * cell_m, by_x, by_y, by_z
