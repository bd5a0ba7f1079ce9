"""The language of the kernels: a SIMD number type for numba, and the decorators that compile it.

With this type a kernel reads as mathematics on one configuration, but computes LANES of them. A
pack is 1, 3, 6 or 12 numbers (a scalar, vector, spatial vector or frame), each with one value in
each lane. Arithmetic is elementwise, and scalars broadcast. A comparison gives 1 or 0.

Each `@intrinsic` below receives numba's typing context and the *types* of its arguments. It
returns a signature, and a function that emits the LLVM instructions.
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

Lanes: TypeAlias = Any  # a scalar
Vector: TypeAlias = Any
Spatial: TypeAlias = Any  # the angular part, then the linear part, about the base's origin
Frame: TypeAlias = Any  # the x, y and z axes, then the origin

_REGISTER = ir.VectorType(ir.DoubleType(), LANES)
_INT32 = ir.IntType(32)
_ALLOW_FMA = ("contract",)
_COMPILER_OPTIONS = {
    # Without reference counts, passing arrays is free, and compiling takes half the time.
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},
    "no_cfunc_wrapper": True,
}

# These compile functions that only other kernels call, with and without a call of their own.
inner: Callable[[Callable], Any] = numba.njit(no_cpython_wrapper=True, **_COMPILER_OPTIONS)
inlined: Callable[[Callable], Any] = numba.njit(
    no_cpython_wrapper=True, forceinline=True, **_COMPILER_OPTIONS
)


def kernel(function: Callable) -> Any:
    """Compile a function that Python calls, and keep its machine code in the user's cache."""
    compiled = numba.njit(nogil=True, **_COMPILER_OPTIONS)(function)
    package = Path(function.__code__.co_filename).parent
    previous_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(cache_folder_of(package))
    try:
        # With no folder to write to, every start compiles again.
        with contextlib.suppress(RuntimeError):
            compiled.enable_caching()
    finally:
        numba.config.CACHE_DIR = previous_folder
    return compiled


@functools.cache
def cache_folder_of(package: Path) -> Path:
    """Return the folder for a package's machine code, which is named by a digest of its sources.

    numba notices a change to a kernel's own file, but not to the files of what the kernel calls.
    """
    sources = set(package.glob("*.py")) | set(Path(__file__).parent.glob("*.py"))
    content = b"".join(path.read_bytes() for path in sorted(sources))
    digest = hashlib.sha256(content).hexdigest()
    return cache_folder() / f"motion-{digest[:16]}"


def is_cached() -> bool:
    """Return whether the planner's kernels are in the cache, so that they need no compiling."""
    return any(cache_folder_of(Path(__file__).parent).glob("*/lbfgs*.nbc"))


class Pack(types.Type):
    """The numba type of `width` numbers, each of which fills one SIMD register."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Pack{width}")


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    """Tells numba that a pack is an LLVM array of registers."""

    def __init__(self, manager: Any, pack: Pack) -> None:
        super().__init__(manager, pack, ir.ArrayType(_REGISTER, pack.width))


def _width(kind: Any) -> int:
    return kind.width if isinstance(kind, Pack) else 1


def _widest(first: Any, second: Any) -> Pack:
    return Pack(max(_width(first), _width(second)))


def _splat(builder: Any, number: Any) -> Any:
    """Emit a register that has the same number in every lane."""
    first_lane = builder.insert_element(_REGISTER(None), number, _INT32(0))
    all_from_first = ir.VectorType(_INT32, LANES)(None)
    return builder.shuffle_vector(first_lane, first_lane, all_from_first)


def _registers(context: Any, builder: Any, kind: Any, value: Any) -> list:
    """Emit the registers of a pack, or the one register of a plain number."""
    if isinstance(kind, Pack):
        return [builder.extract_value(value, index) for index in range(kind.width)]
    return [_splat(builder, context.cast(builder, value, kind, types.float64))]


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[list]:
    """Emit the registers of each argument."""
    arguments = zip(signature.args, values, strict=True)
    return [_registers(context, builder, kind, value) for kind, value in arguments]


def _elementwise(emit: Callable) -> Callable:
    """Return a code generator that calls `emit` with one register of each operand at a time."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _operands(context, builder, signature, values)
        results = []
        for index in range(signature.return_type.width):
            registers = [operand[index % len(operand)] for operand in operands]
            results.append(emit(builder, *registers))
        return cgutils.pack_array(builder, results)

    return lower


def _implements(*operators: Callable) -> Callable:
    """Return a decorator that registers its function as these binary operators on packs."""

    def result_type(left: Any, right: Any) -> Pack | None:
        if isinstance(left, Pack) or isinstance(right, Pack):
            return _widest(left, right)
        return None

    def register(emit: Callable) -> Callable:
        for function in operators:
            type_callable(function)(lambda _: result_type)
            lower_builtin(function, Pack, Pack)(_elementwise(emit))
            lower_builtin(function, Pack, types.Number)(_elementwise(emit))
            lower_builtin(function, types.Number, Pack)(_elementwise(emit))
        return emit

    return register


@_implements(operator.add, operator.iadd)
def _add(builder: Any, x: Any, y: Any) -> Any:
    return builder.fadd(x, y, flags=_ALLOW_FMA)


@_implements(operator.sub, operator.isub)
def _subtract(builder: Any, x: Any, y: Any) -> Any:
    return builder.fsub(x, y, flags=_ALLOW_FMA)


@_implements(operator.mul, operator.imul)
def _multiply(builder: Any, x: Any, y: Any) -> Any:
    return builder.fmul(x, y, flags=_ALLOW_FMA)


@_implements(operator.truediv)
def _divide(builder: Any, x: Any, y: Any) -> Any:
    return builder.fdiv(x, y)


@_implements(operator.lt)
def _less(builder: Any, x: Any, y: Any) -> Any:
    return builder.uitofp(builder.fcmp_ordered("<", x, y), _REGISTER)


@_implements(operator.gt)
def _greater(builder: Any, x: Any, y: Any) -> Any:
    return builder.uitofp(builder.fcmp_ordered(">", x, y), _REGISTER)


def _llvm_function(name: str) -> Callable:
    """Return a code generator that applies one of LLVM's own unary functions to each register."""

    def emit(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(_REGISTER, [_REGISTER])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
        return builder.call(function, [x])

    return _elementwise(emit)


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    """Return the square root of each element."""
    return x(x), _llvm_function("sqrt")


@intrinsic
def absolute(_: Any, x: Any) -> Any:
    """Return the absolute value of each element."""
    return x(x), _llvm_function("fabs")


@intrinsic
def rounded(_: Any, x: Any) -> Any:
    """Round each element to the nearest whole number."""
    return x(x), _llvm_function("rint")


def _first_if(comparison: str) -> Callable:
    """Return a code generator for `x if x <comparison> y else y`."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, x, y), x, y)

    return _elementwise(emit)


@intrinsic
def minimum(_: Any, x: Any, y: Any) -> Any:
    """Return the smaller of each pair of elements."""
    return _widest(x, y)(x, y), _first_if("<")


@intrinsic
def maximum(_: Any, x: Any, y: Any) -> Any:
    """Return the larger of each pair of elements."""
    return _widest(x, y)(x, y), _first_if(">")


def _is_set(builder: Any, mask: Any) -> Any:
    return builder.fcmp_ordered("!=", mask, _REGISTER(None))


@intrinsic
def where(_: Any, mask: Any, x: Any, y: Any) -> Any:
    """Return `x` in the lanes where `mask` is not zero, and `y` in the others."""

    def emit(builder: Any, condition: Any, if_set: Any, otherwise: Any) -> Any:
        return builder.select(_is_set(builder, condition), if_set, otherwise)

    return _widest(x, y)(mask, x, y), _elementwise(emit)


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    """Return a scalar that has the same number in every lane."""
    return Pack(1)(number), _elementwise(lambda _, register: register)


@intrinsic
def any_of(_: Any, mask: Any) -> Any:
    """Return whether a scalar is other than zero in any lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = _is_set(builder, builder.extract_value(values[0], 0))
        integer = ir.IntType(LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(bits, integer), integer(0))

    return types.boolean(mask), lower


@intrinsic
def lane(_: Any, x: Any, index: Any) -> Any:
    """Return one lane of a scalar, as a plain number."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(builder.extract_value(values[0], 0), values[1])

    return types.float64(x, types.intp), lower


@intrinsic
def dot(_: Any, x: Any, y: Any) -> Any:
    """Return the dot product of two packs of the same width."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = _operands(context, builder, signature, values)
        products = [_multiply(builder, a, b) for a, b in zip(left, right, strict=True)]
        total = products[0]
        for product in products[1:]:
            total = _add(builder, total, product)
        return cgutils.pack_array(builder, [total])

    return Pack(1)(x, y), lower


@intrinsic
def split(_: Any, x: Any) -> Any:
    """Return the three scalars of a vector, or the vectors of a spatial vector or a frame."""
    width = 1 if x.width == 3 else 3
    result = types.UniTuple(Pack(width), x.width // width)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        registers = _registers(context, builder, x, values[0])
        parts = []
        for first in range(0, len(registers), width):
            parts.append(cgutils.pack_array(builder, registers[first : first + width]))
        return context.make_tuple(builder, result, parts)

    return result(x), lower


@intrinsic
def join(_: Any, parts: Any) -> Any:
    """Concatenate a tuple of packs and numbers into one pack. It is the reverse of `split`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        registers = []
        for kind, value in zip(parts, cgutils.unpack_tuple(builder, values[0]), strict=True):
            registers += _registers(context, builder, kind, value)
        return cgutils.pack_array(builder, registers)

    width = sum(_width(part) for part in parts)
    return Pack(width)(parts), lower


def _is_working_value(field: Any) -> bool:
    return field.ndim == 2


def _field_addresses(context: Any, builder: Any, field: Any, value: Any) -> list:
    """Emit the address of each register of a working value, or of each number of a constant."""
    data = context.make_array(field)(context, builder, value).data
    if _is_working_value(field):
        data = builder.bitcast(data, _REGISTER.as_pointer())
    return [builder.gep(data, [_INT32(index)]) for index in range(field.shape[0])]


@intrinsic
def get(_: Any, field: Any) -> Any:
    """Load a table's field: a working value of shape (width, LANES), or a constant of (width,)."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses = _field_addresses(context, builder, field, values[0])
        loaded = [builder.load(address, align=8) for address in addresses]
        if not _is_working_value(field):
            loaded = [_splat(builder, number) for number in loaded]
        return cgutils.pack_array(builder, loaded)

    return Pack(field.shape[0])(field), lower


@intrinsic
def put(_: Any, field: Any, x: Any) -> Any:
    """Store a pack in a table's working value. A scalar or a plain number fills all of it."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        registers = _registers(context, builder, x, values[1])
        for index, address in enumerate(_field_addresses(context, builder, field, values[0])):
            builder.store(registers[index % len(registers)], address, align=8)
        return context.get_dummy_value()

    return types.none(field, x), lower


def _slice_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _REGISTER.as_pointer())


@intrinsic
def get_slice(_: Any, array: Any, first: Any) -> Any:
    """Load `array[first : first + LANES]` of a plain array, one number into each lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _slice_address(context, builder, signature, values)
        return cgutils.pack_array(builder, [builder.load(address, align=8)])

    return Pack(1)(array, types.intp), lower


@intrinsic
def put_slice(_: Any, array: Any, first: Any, x: Any) -> Any:
    """Store the lanes of a scalar in `array[first : first + LANES]` of a plain array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _slice_address(context, builder, signature, values)
        builder.store(builder.extract_value(values[2], 0), address, align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, x), lower


@intrinsic
def gather(_: Any, array: Any, index: Any) -> Any:
    """Load `array[index]` of a plain float32 array, where each lane has its own index."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        indices = builder.extract_value(values[1], 0)
        result = _REGISTER(None)
        for k in range(LANES):
            offset = builder.fptosi(builder.extract_element(indices, _INT32(k)), ir.IntType(64))
            number = builder.fpext(builder.load(builder.gep(data, [offset])), ir.DoubleType())
            result = builder.insert_element(result, number, _INT32(k))
        return cgutils.pack_array(builder, [result])

    return Pack(1)(array, index), lower
