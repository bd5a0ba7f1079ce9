"""Writes a graph as LLVM IR, in which every scalar is a vector with one sample in each lane.

    void kernel(i64 first, i64 stop, ptr inputs..., ptr outputs...)

works through rows `first` to `stop` of C-ordered arrays. Lanes past the end repeat the last row,
so any count of rows takes the same path and nothing outside them is touched.
"""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from armtrim_dynamics.compiled.graph import Node, Scalar, Symbols, needed_for

# These two add up to 2 pi. The first has so few bits that its multiples are exact.
_TWO_PI_HIGH = 6.28125
_TWO_PI_LOW = 1.9353071795864769253e-3
# With this many terms, a Taylor series is exact to rounding up to a quarter turn.
_SERIES_TERMS = {"double": 11, "float": 7}
# These flags let LLVM fuse products into sums. NaN and infinity keep their meaning.
_FAST_MATH = "contract nsz"


@dataclass(frozen=True)
class Layout:
    """The layout of one of a kernel's arrays.

    Attributes:
        size: The number of entries in a row.
        shared: Whether one row serves every sample.
    """

    size: int
    shared: bool = False


def emit(inputs: Sequence[Layout], outputs: Sequence[Symbols], scalar: str, lanes: int) -> str:
    """Return the LLVM module that computes `outputs`. `scalar` is "float" or "double"."""
    # Each distinct result has one place in a buffer, from which the outputs are then copied.
    places: dict[Scalar, int] = {}
    for output in outputs:
        for value in output.flat:
            places.setdefault(value, len(places))
    output_layouts = [Layout(output.size) for output in outputs]
    writer = _ModuleWriter([*inputs, *output_layouts], scalar, lanes)

    stored = set()
    for node in needed_for(places):
        if node.operation == "input":
            continue
        writer.compute(node)
        if node in places:
            writer.store_result(node, places[node])
            stored.add(node)
    for value, place in places.items():
        if value not in stored:  # It is a constant or an input.
            writer.store_result(value, place)
    for slot, output in enumerate(outputs, len(inputs)):
        writer.scatter(slot, [places[value] for value in output.flat])
    return writer.module(len(places))


class _ModuleWriter:
    """Collects the instructions of a kernel's loop, which handles `lanes` rows in each pass."""

    def __init__(self, arrays: list[Layout], scalar: str, lanes: int) -> None:
        self._arrays = arrays
        self._scalar = scalar
        self._lanes = lanes
        self._vector = f"<{lanes} x {scalar}>"
        self._suffix = f"v{lanes}f{64 if scalar == 'double' else 32}"
        self._lines: list[str] = []
        self._tables: list[str] = []
        self._names: dict[Node, str] = {}
        self._sines_and_cosines: dict[Node, dict[str, str]] = {}
        self._row_pointers: list[list[str]] = [[] for _ in arrays]
        for lane in range(lanes):
            wanted = self._line(f"add i64 %row, {lane}")
            row = self._line(f"call i64 @llvm.smin.i64(i64 {wanted}, i64 %last)")
            for slot, layout in enumerate(arrays):
                start = self._line(f"mul i64 {row}, {0 if layout.shared else layout.size}")
                self._row_pointers[slot].append(self._offset(f"%array{slot}", start))

    def module(self, results: int) -> str:
        """Return the whole module, with a buffer for this many results."""
        arrays = "".join(f", ptr noalias %array{slot}" for slot in range(len(self._arrays)))
        vector = self._vector
        body = "\n".join(self._lines)
        tables = "\n".join(self._tables)
        return f"""{tables}
declare i64 @llvm.smin.i64(i64, i64)
declare {vector} @llvm.rint.{self._suffix}({vector})
define void @kernel(i64 %first, i64 %stop{arrays}) nounwind {{
entry:
  %results = alloca {vector}, i64 {results}
  %last = sub i64 %stop, 1
  br label %test
test:
  %row = phi i64 [%first, %entry], [%next, %advance]
  %more = icmp slt i64 %row, %stop
  br i1 %more, label %body, label %done
body:
{body}
  br label %advance
advance:
  %next = add i64 %row, {self._lanes}
  br label %test
done:
  ret void
}}"""

    def compute(self, node: Node) -> None:
        """Write the instructions for a node whose operands have been written."""
        operands = [self._value(operand) for operand in node.operands]
        match node.operation:
            case "add":
                name = self._arithmetic("fadd", *operands)
            case "multiply":
                name = self._arithmetic("fmul", *operands)
            case "negate":
                name = self._arithmetic("fneg", *operands)
            case "reciprocal":
                name = self._arithmetic("fdiv", self._value(1.0), *operands)
            case _:  # A sine and a cosine of the same angle are written together.
                angle = node.operands[0]
                if angle not in self._sines_and_cosines:
                    self._sines_and_cosines[angle] = self._sin_cos(operands[0])
                name = self._sines_and_cosines[angle][node.operation]
        self._names[node] = name

    def store_result(self, value: Scalar, place: int) -> None:
        """Store a value in the buffer of results."""
        vector = self._value(value)
        pointer = self._offset("%results", place * self._lanes)
        self._lines.append(f"  store {self._vector} {vector}, ptr {pointer}")

    def scatter(self, slot: int, places: list[int]) -> None:
        """Copy results to an output's rows, in a loop, as LLVM is slow on thousands of stores."""
        entries = ", ".join(f"i32 {place * self._lanes}" for place in places)
        self._tables.append(f"@table{slot} = private constant [{len(places)} x i32] [{entries}]")
        self._lines.append(f"""  br label %open{slot}
open{slot}:
  br label %copy{slot}
copy{slot}:
  %entry{slot} = phi i64 [0, %open{slot}], [%following{slot}, %copy{slot}]""")
        pointer = self._line(f"getelementptr i32, ptr @table{slot}, i64 %entry{slot}")
        narrow_place = self._line(f"load i32, ptr {pointer}")
        place = self._line(f"zext i32 {narrow_place} to i64")
        source = self._offset("%results", place)
        for lane, row in enumerate(self._row_pointers[slot]):
            value = self._line(f"load {self._scalar}, ptr {self._offset(source, lane)}")
            target = self._offset(row, f"%entry{slot}")
            self._lines.append(f"  store {self._scalar} {value}, ptr {target}")
        self._lines.append(f"""  %following{slot} = add i64 %entry{slot}, 1
  %unfinished{slot} = icmp slt i64 %following{slot}, {len(places)}
  br i1 %unfinished{slot}, label %copy{slot}, label %copied{slot}
copied{slot}:""")

    def _value(self, value: Scalar) -> str:
        """Return a node's register, or a constant as a vector literal."""
        if isinstance(value, Node):
            if value not in self._names:  # Inputs load at their first use, to spare registers.
                slot, index = value.operands
                self._names[value] = self._load(slot, index)
            return self._names[value]
        if self._scalar == "float":
            value = float(np.float32(value))
        entry = f"{self._scalar} 0x{struct.pack('>d', value).hex()}"
        return f"<{', '.join([entry] * self._lanes)}>"

    def _load(self, slot: int, index: int) -> str:
        """Gather one entry of each lane's row into a vector."""
        vector = "undef"
        for lane, row in enumerate(self._row_pointers[slot]):
            if lane == 0 or not self._arrays[slot].shared:
                entry = self._line(f"load {self._scalar}, ptr {self._offset(row, index)}")
            operands = f"{self._vector} {vector}, {self._scalar} {entry}, i32 {lane}"
            vector = self._line(f"insertelement {operands}")
        return vector

    def _sin_cos(self, angle: str) -> dict[str, str]:
        """Write an angle's sine and cosine, with no branch and no table.

        Whole turns are taken off, and both then follow from the series for half the angle.
        """
        turns = self._multiply(angle, self._value(1 / math.tau))
        turns = self._line(f"call {self._vector} @llvm.rint.{self._suffix}({self._vector} {turns})")
        for part in (_TWO_PI_HIGH, _TWO_PI_LOW):
            angle = self._multiply_add(turns, self._value(-part), angle)
        square = self._multiply(angle, angle)
        chord = self._multiply(angle, self._half_angle_series(square, 1))  # 2 sin(angle / 2)
        half_chord = self._multiply(chord, self._value(-0.5))
        cos = self._multiply_add(half_chord, chord, self._value(1.0))
        sin = self._multiply(chord, self._half_angle_series(square, 0))
        return {"sin": sin, "cos": cos}

    def _half_angle_series(self, square: str, first_power: int) -> str:
        """Write cos(x / 2) for a first power of 0, or sin(x / 2) / (x / 2) for 1, from x^2."""
        powers = range(first_power, 2 * _SERIES_TERMS[self._scalar] - 1, 2)
        coefficients = [(-0.25) ** (power // 2) / math.factorial(power) for power in powers]
        total = self._value(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):  # This is Horner's scheme.
            total = self._multiply_add(total, square, self._value(coefficient))
        return total

    def _multiply(self, left: str, right: str) -> str:
        return self._arithmetic("fmul", left, right)

    def _multiply_add(self, left: str, right: str, addend: str) -> str:
        return self._arithmetic("fadd", self._multiply(left, right), addend)

    def _arithmetic(self, operation: str, *operands: str) -> str:
        return self._line(f"{operation} {_FAST_MATH} {self._vector} {', '.join(operands)}")

    def _offset(self, pointer: str, index: int | str) -> str:
        return self._line(f"getelementptr {self._scalar}, ptr {pointer}, i64 {index}")

    def _line(self, instruction: str) -> str:
        """Append an instruction, and return the register that holds its result."""
        name = f"%v{len(self._lines)}"
        self._lines.append(f"  {name} = {instruction}")
        return name
