"""The exact Euclidean distance transform, computed one axis at a time.

A key is CODES * d^2 plus the code of the site at the distance d, so taking minima carries the
nearest site's code along.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from armtrim.arrays import Array
from armtrim_motion.kernels.simd import inner, kernel
from armtrim_motion.kernels.tables import Table
from armtrim_motion.mapping.kernels.layout import CODES, ENCLOSED, LANES, MAX_DIAGONAL, NO_SITE

_FAR_KEY = CODES * MAX_DIAGONAL**2
_WORD = ir.IntType(32)
_WORDS = ir.VectorType(_WORD, LANES)


@intrinsic
def _minimise_row(
    _: Any, source: Any, target: Any, column: Any, row: Any, first: Any, last: Any
) -> Any:
    """Set target[row] to the least source[r] + CODES (r - row)^2, for r from `first` to `last`.

    It does so in LANES columns at once, and returns the lowest and the highest r that any chose.
    """
    result = types.UniTuple(types.intp, 2)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        column, row, first, last = values[2:]

        def address(argument: int, index: Any) -> Any:
            array_type = signature.args[argument]
            array = context.make_array(array_type)(context, builder, values[argument])
            item = cgutils.get_item_pointer(context, builder, array_type, array, [index, column])
            return builder.bitcast(item, _WORDS.as_pointer())

        def broadcast(number: Any) -> Any:
            one = builder.insert_element(_WORDS(None), builder.trunc(number, _WORD), _WORD(0))
            return builder.shuffle_vector(one, one, _WORDS(None))

        def reduce(operation: str, words: Any) -> Any:
            name = f"llvm.vector.reduce.{operation}.v{LANES}i32"
            function_type = ir.FunctionType(_WORD, [_WORDS])
            function = cgutils.get_or_insert_function(builder.module, function_type, name)
            return builder.sext(builder.call(function, [words]), row.type)

        least = cgutils.alloca_once_value(builder, broadcast(row.type(2**31 - 1)))
        chosen = cgutils.alloca_once_value(builder, broadcast(first))
        stop = builder.add(last, row.type(1))
        with cgutils.for_range(builder, stop, start=first) as loop:
            away = builder.sub(loop.index, row)
            rise = broadcast(builder.mul(builder.mul(away, away), row.type(CODES)))
            key = builder.add(builder.load(address(0, loop.index), align=4), rise)
            better = builder.icmp_signed("<", key, builder.load(least))
            builder.store(builder.select(better, key, builder.load(least)), least)
            choice = builder.select(better, broadcast(loop.index), builder.load(chosen))
            builder.store(choice, chosen)
        builder.store(builder.load(least), address(1, row), align=4)
        lowest = reduce("smin", builder.load(chosen))
        highest = reduce("smax", builder.load(chosen))
        return context.make_tuple(builder, result, [lowest, highest])

    return result(source, target, types.intp, types.intp, types.intp, types.intp), generate


@inner
def _lower_envelope(source: Table, target: Table, count: int, chosen: Table) -> None:
    """Find the lower envelope of `count` parabolas down each column.

    The best row never falls as the row rises, so bisection leaves each row few candidates. Unlike
    the usual stack of parabolas, that lets neighbouring columns share their instructions.
    `chosen[row + 1]` keeps the lowest and the highest row that were best for `row`.
    """
    widest_gap = 1
    while 2 * widest_gap <= count:
        widest_gap *= 2
    chosen[0, 0] = 0
    chosen[count + 1, 1] = count - 1
    for column in range(0, source.shape[1], LANES):
        gap = widest_gap
        while gap:
            for index in range(gap, count + 1, 2 * gap):
                first = chosen[index - gap, 0]
                last = chosen[min(index + gap, count + 1), 1]
                lowest, highest = _minimise_row(source, target, column, index - 1, first, last)
                chosen[index, 0] = lowest
                chosen[index, 1] = highest
            gap >>= 1


@inner
def _transform_line(sites: Table, keys: Table) -> None:
    """Give each cell of a line the key of the nearest site on that line."""
    key = _FAR_KEY
    for k in range(len(keys)):
        key = key + CODES if sites[k] == NO_SITE else sites[k]
        keys[k] = key
    if key < _FAR_KEY:
        for k in range(len(keys) - 1, -1, -1):
            key = min(key + CODES, keys[k])
            keys[k] = key
    # So far the keys hold the distance itself, and not its square.
    for k in range(len(keys)):
        cells = min(keys[k] >> 6, MAX_DIAGONAL)
        keys[k] = min(cells * cells * CODES + (keys[k] & (CODES - 1)), _FAR_KEY)


@kernel
def propagate(
    sites: Table,
    votes: Table,
    cell_m: float,
    limit_m: float,
    keys: Table,
    values: Array,
    planes: Table,
    chosen: Table,
) -> None:
    """Fill `values` with the signed distance to the nearest site in metres, up to `limit_m`.

    `values` is the same memory as `keys`. `planes` and `chosen` are scratch space.
    """
    nx, ny, nz = sites.shape
    source = planes[0]
    target = planes[1]
    for i in range(nx):
        for j in range(ny):
            _transform_line(sites[i, j], source[j])
        _lower_envelope(source, keys[i], ny, chosen)

    size = np.float32(cell_m)
    limit = np.float32(limit_m)
    for j in range(ny):
        for i in range(nx):
            line = keys[i, j]
            copy = source[i]
            for k in range(nz):
                copy[k] = line[k]
        _lower_envelope(source, target, nx, chosen)
        for i in range(nx):
            line = target[i]
            line_votes = votes[i, j]
            line_values = values[i, j]
            for k in range(nz):
                cells = math.sqrt(np.float32(np.int32(line[k] >> 6)))
                offset = np.float32(np.int32((line[k] & (CODES - 1)) - CODES // 2))
                cells = -cells if line_votes[k] >= ENCLOSED else cells
                signed = (cells + offset * np.float32(2 / CODES)) * size
                line_values[k] = max(min(signed, limit), -limit)
