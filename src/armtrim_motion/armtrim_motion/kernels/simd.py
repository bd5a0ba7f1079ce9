"""A SIMD number type for numba, so that kernels read as mathematics on one configuration.

A pack is 1, 3, 6 or 12 numbers (a scalar, vector, spatial vector or frame), each with one value in
each of LANES lanes. Arithmetic is by element, and scalars broadcast. A comparison gives 1 or 0.
"""

import contextlib
import functools
import hashlib
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from armtrim.files import cache_folder
from armtrim_motion.kernels.tables import LANES

Lanes: TypeAlias = Any
Vector: TypeAlias = Any
Spatial: TypeAlias = Any  # angular, then linear, about the base's origin
Frame: TypeAlias = Any  # the x, y and z axes, then the origin

_REGISTER = ir.VectorType(ir.DoubleType(), LANES)
_FUSE = ("contract",)


class Pack(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Pack{width}")


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: Pack) -> None:
        super().__init__(manager, pack, ir.ArrayType(_REGISTER, pack.width))


def _splat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_REGISTER(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _registers(context: Any, builder: Any, kind: Any, value: Any) -> list:
    if isinstance(kind, Pack):
        return [builder.extract_value(value, index) for index in range(kind.width)]
    return [_splat(builder, context.cast(builder, value, kind, types.float64))]


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[list]:
    pairs = zip(signature.args, values, strict=True)
    return [_registers(context, builder, kind, value) for kind, value in pairs]


def _widest(*kinds: Any) -> Pack:
    return Pack(max(getattr(kind, "width", 1) for kind in kinds))


def _by_element(emit: Callable) -> Callable:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature, values)
        rows = ([x[k % len(x)] for x in operands] for k in range(signature.return_type.width))
        return cgutils.pack_array(builder, [emit(builder, *row) for row in rows])

    return lower


def _operator(emit: Callable, *functions: Callable) -> None:
    def typer(a: Any, b: Any) -> Pack | None:
        return _widest(a, b) if isinstance(a, Pack) or isinstance(b, Pack) else None

    for function in functions:
        type_callable(function)(lambda _: typer)
        for kinds in ((Pack, Pack), (Pack, types.Number), (types.Number, Pack)):
            lower_builtin(function, *kinds)(_by_element(emit))


_operator(lambda b, x, y: b.fadd(x, y, flags=_FUSE), operator.add, operator.iadd)
_operator(lambda b, x, y: b.fsub(x, y, flags=_FUSE), operator.sub, operator.isub)
_operator(lambda b, x, y: b.fmul(x, y, flags=_FUSE), operator.mul, operator.imul)
_operator(lambda b, x, y: b.fdiv(x, y), operator.truediv)
_operator(lambda b, x, y: b.uitofp(b.fcmp_ordered("<", x, y), _REGISTER), operator.lt)
_operator(lambda b, x, y: b.uitofp(b.fcmp_ordered(">", x, y), _REGISTER), operator.gt)


def _from_llvm(name: str) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(_REGISTER, [_REGISTER])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
        return builder.call(function, [x])

    return intrinsic(lambda _, x: (x(x), _by_element(emit)))


def _chooser(comparison: str) -> Any:
    lower = _by_element(lambda b, x, y: b.select(b.fcmp_ordered(comparison, x, y), x, y))
    return intrinsic(lambda _, x, y: (_widest(x, y)(x, y), lower))


sqrt, absolute, rounded = map(_from_llvm, ("sqrt", "fabs", "rint"))
minimum, maximum = _chooser("<"), _chooser(">")


def _is_set(builder: Any, mask: Any) -> Any:
    return builder.fcmp_ordered("!=", mask, _REGISTER(None))


@intrinsic
def where(_: Any, mask: Any, x: Any, y: Any) -> Any:
    lower = _by_element(lambda b, mask, x, y: b.select(_is_set(b, mask), x, y))
    return _widest(x, y)(mask, x, y), lower


@intrinsic
def every(_: Any, number: Any) -> Any:
    """The same number in every lane."""
    return Pack(1)(number), _by_element(lambda _, x: x)


@intrinsic
def any_of(_: Any, mask: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = _is_set(builder, builder.extract_value(values[0], 0))
        return builder.icmp_unsigned(
            "!=", builder.bitcast(bits, ir.IntType(LANES)), ir.IntType(LANES)(0)
        )

    return types.boolean(mask), lower


@intrinsic
def lane(_: Any, x: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(builder.extract_value(values[0], 0), values[1])

    return types.float64(x, types.intp), lower


@intrinsic
def dot(_: Any, x: Any, y: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(*_operands(context, builder, signature, values), strict=True)
        total, *products = (builder.fmul(a, b, flags=_FUSE) for a, b in pairs)
        for product in products:
            total = builder.fadd(total, product, flags=_FUSE)
        return cgutils.pack_array(builder, [total])

    return Pack(1)(x, y), lower


@intrinsic
def split(_: Any, x: Any) -> Any:
    """A vector's three scalars, or the vectors of a spatial vector or a frame."""
    width = 1 if x.width == 3 else 3
    result = types.UniTuple(Pack(width), x.width // width)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (whole,) = _operands(context, builder, signature, values)
        parts = [whole[first : first + width] for first in range(0, len(whole), width)]
        return context.make_tuple(builder, result, [cgutils.pack_array(builder, p) for p in parts])

    return result(x), lower


@intrinsic
def join(_: Any, parts: Any) -> Any:
    """The reverse of `split`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(parts, cgutils.unpack_tuple(builder, values[0]), strict=True)
        whole = [x for kind, value in pairs for x in _registers(context, builder, kind, value)]
        return cgutils.pack_array(builder, whole)

    return Pack(sum(getattr(part, "width", 1) for part in parts))(parts), lower


def _addresses(context: Any, builder: Any, field: Any, value: Any) -> list:
    data = context.make_array(field)(context, builder, value).data
    data = builder.bitcast(data, _REGISTER.as_pointer()) if field.ndim == 2 else data
    return [builder.gep(data, [ir.IntType(32)(index)]) for index in range(field.shape[0])]


@intrinsic
def get(_: Any, field: Any) -> Any:
    """A table's field: a working value of shape (width, LANES), or a constant of (width,)."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found = [builder.load(at, align=8) for at in _addresses(context, builder, field, values[0])]
        registers = found if field.ndim == 2 else [_splat(builder, x) for x in found]
        return cgutils.pack_array(builder, registers)

    return Pack(field.shape[0])(field), lower


@intrinsic
def put(_: Any, field: Any, x: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        registers = _registers(context, builder, x, values[1])
        for index, address in enumerate(_addresses(context, builder, field, values[0])):
            builder.store(registers[index % len(registers)], address, align=8)
        return context.get_dummy_value()

    return types.none(field, x), lower


def _run_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _REGISTER.as_pointer())


@intrinsic
def get_run(_: Any, array: Any, first: Any) -> Any:
    """LANES numbers in a row, of a plain array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _run_address(context, builder, signature, values)
        return cgutils.pack_array(builder, [builder.load(address, align=8)])

    return Pack(1)(array, types.intp), lower


@intrinsic
def gather(_: Any, array: Any, index: Any) -> Any:
    """Each lane's own element of a plain array of float32."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        indices, found = builder.extract_value(values[1], 0), _REGISTER(None)
        for k in map(ir.IntType(32), range(LANES)):
            at = builder.fptosi(builder.extract_element(indices, k), ir.IntType(64))
            number = builder.fpext(builder.load(builder.gep(data, [at])), ir.DoubleType())
            found = builder.insert_element(found, number, k)
        return cgutils.pack_array(builder, [found])

    return Pack(1)(array, index), lower


@intrinsic
def put_run(_: Any, array: Any, first: Any, x: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _run_address(context, builder, signature, values)
        builder.store(builder.extract_value(values[2], 0), address, align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, x), lower


# MERGED: How kernels are compiled, and where the machine code is kept.

# Without reference counts, passing arrays about is free, and compiling takes half the time.
_COMMON = {
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
    "no_cfunc_wrapper": True,
}

inner: Callable[[Callable], Any] = numba.njit(no_cpython_wrapper=True, **_COMMON)
inlined: Callable[[Callable], Any] = numba.njit(
    no_cpython_wrapper=True, forceinline=True, **_COMMON
)


@functools.cache
def _cache_of(package: Path) -> Path:
    """numba notices a change to a kernel's own file, but not to the files of what it calls."""
    sources = sorted({*package.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return cache_folder() / f"motion-{digest[:16]}"


def kernel(function: Callable) -> Any:
    """A function that Python calls. Its machine code goes to the user's cache, by package."""
    compiled = numba.njit(nogil=True, **_COMMON)(function)
    theirs = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_of(Path(function.__code__.co_filename).parent))
    try:
        with contextlib.suppress(RuntimeError):  # nowhere to write: each start compiles anew
            compiled.enable_caching()
    finally:
        numba.config.CACHE_DIR = theirs
    return compiled


def is_cached() -> bool:
    return any(_cache_of(Path(__file__).parent).glob("*/trajopt*.nbc"))
