"""The exact Euclidean distance transform, one axis at a time.

A key is CODES * d^2 + the code of the site, so taking minima carries the nearest site's code along.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from armtrim._arrays import Array
from armtrim_motion._kernels.compiling import inner, kernel
from armtrim_motion._kernels.tables import Table
from armtrim_motion._map.kernels.layout import CODES, ENCLOSED, LANES, MAX_DIAGONAL, NO_SITE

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
