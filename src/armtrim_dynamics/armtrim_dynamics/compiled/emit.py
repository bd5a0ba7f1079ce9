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

_TURN_HEAD = 6.28125  # so few bits that its multiples are exact
_TURN_TAIL = 1.9353071795864769253e-3  # 2 pi - _TURN_HEAD
_SERIES_TERMS = {"double": 11, "float": 7}  # reach rounding error at a quarter turn
_RELAXED = "contract nsz"  # fuses products into sums; NaN and infinity keep their meaning


@dataclass(frozen=True)
class Layout:
    size: int  # of one row
    shared: bool = False  # one row serves every sample


def emit(inputs: Sequence[Layout], outputs: Sequence[Symbols], scalar: str, lanes: int) -> str:
    """`scalar` is "float" or "double"."""
    results = dict.fromkeys(value for output in outputs for value in output.flat)
    places = {value: place for place, value in enumerate(results)}
    writer = _Writer([*inputs, *(Layout(output.size) for output in outputs)], scalar, lanes)
    for node in needed_for(places):
        if node.operation != "input":
            writer.compute(node)
            if node in places:
                writer.keep(node, places[node])
                del results[node]
    for value in results:
        writer.keep(value, places[value])
    for slot, output in enumerate(outputs, len(inputs)):
        writer.scatter(slot, [places[value] for value in output.flat])
    return writer.module(len(places))


class _Writer:
    def __init__(self, arrays: list[Layout], scalar: str, lanes: int) -> None:
        self._arrays, self._scalar, self._lanes = arrays, scalar, lanes
        self._vector = f"<{lanes} x {scalar}>"
        self._suffix = f"v{lanes}f{64 if scalar == 'double' else 32}"
        self._lines: list[str] = []
        self._tables: list[str] = []
        self._names: dict[Node, str] = {}
        self._waves: dict[Node, dict[str, str]] = {}
        self._rows: list[list[str]] = [[] for _ in arrays]
        for lane in range(lanes):
            wanted = self._line(f"add i64 %row, {lane}")
            row = self._line(f"call i64 @llvm.smin.i64(i64 {wanted}, i64 %last)")
            for slot, layout in enumerate(arrays):
                start = self._line(f"mul i64 {row}, {0 if layout.shared else layout.size}")
                self._rows[slot].append(self._offset(f"%array{slot}", start))

    def module(self, results: int) -> str:
        arrays = "".join(f", ptr noalias %array{slot}" for slot in range(len(self._arrays)))
        vector, body, tables = self._vector, "\n".join(self._lines), "\n".join(self._tables)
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
            case wave:
                if (angle := node.operands[0]) not in self._waves:
                    self._waves[angle] = self._sin_cos(operands[0])
                name = self._waves[angle][wave]
        self._names[node] = name

    def keep(self, value: Scalar, place: int) -> None:
        vector, pointer = self._value(value), self._offset("%results", place * self._lanes)
        self._lines.append(f"  store {self._vector} {vector}, ptr {pointer}")

    def scatter(self, slot: int, places: list[int]) -> None:
        """Copies results to an output's rows. In a loop: LLVM chokes on thousands of stores."""
        entries = ", ".join(f"i32 {place * self._lanes}" for place in places)
        self._tables.append(f"@table{slot} = private constant [{len(places)} x i32] [{entries}]")
        self._lines.append(f"""  br label %open{slot}
open{slot}:
  br label %copy{slot}
copy{slot}:
  %entry{slot} = phi i64 [0, %open{slot}], [%following{slot}, %copy{slot}]""")
        pointer = self._line(f"getelementptr i32, ptr @table{slot}, i64 %entry{slot}")
        place = self._line(f"zext i32 {self._line(f'load i32, ptr {pointer}')} to i64")
        source = self._offset("%results", place)
        for lane, row in enumerate(self._rows[slot]):
            value = self._line(f"load {self._scalar}, ptr {self._offset(source, lane)}")
            target = self._offset(row, f"%entry{slot}")
            self._lines.append(f"  store {self._scalar} {value}, ptr {target}")
        self._lines.append(f"""  %following{slot} = add i64 %entry{slot}, 1
  %unfinished{slot} = icmp slt i64 %following{slot}, {len(places)}
  br i1 %unfinished{slot}, label %copy{slot}, label %copied{slot}
copied{slot}:""")

    def _value(self, value: Scalar) -> str:
        if isinstance(value, Node):
            if value not in self._names:  # inputs load at their first use, to spare registers
                self._names[value] = self._load(*value.operands)
            return self._names[value]
        if self._scalar == "float":
            value = float(np.float32(value))
        entry = f"{self._scalar} 0x{struct.pack('>d', value).hex()}"
        return f"<{', '.join([entry] * self._lanes)}>"

    def _load(self, slot: int, index: int) -> str:
        vector, entry = "undef", ""
        for lane, row in enumerate(self._rows[slot]):
            if not (entry and self._arrays[slot].shared):
                entry = self._line(f"load {self._scalar}, ptr {self._offset(row, index)}")
            operands = f"{self._vector} {vector}, {self._scalar} {entry}, i32 {lane}"
            vector = self._line(f"insertelement {operands}")
        return vector

    def _sin_cos(self, angle: str) -> dict[str, str]:
        """Series for half the angle, after whole turns are taken off: no branch and no table."""

        def fused(left: str, right: str, addend: str | None = None) -> str:
            product = self._arithmetic("fmul", left, right)
            return self._arithmetic("fadd", product, addend) if addend else product

        def series(square: str, first_power: int) -> str:
            powers = range(first_power, 2 * _SERIES_TERMS[self._scalar] - 1, 2)
            *factors, total = (self._value((-0.25) ** (p // 2) / math.factorial(p)) for p in powers)
            for factor in reversed(factors):
                total = fused(total, square, factor)
            return total

        turns = fused(angle, self._value(1 / math.tau))
        turns = self._line(f"call {self._vector} @llvm.rint.{self._suffix}({self._vector} {turns})")
        for part in (_TURN_HEAD, _TURN_TAIL):
            angle = fused(turns, self._value(-part), angle)
        square = fused(angle, angle)
        chord = fused(angle, series(square, 1))  # 2 sin(angle / 2)
        cos = fused(fused(chord, self._value(-0.5)), chord, self._value(1.0))
        return {"sin": fused(chord, series(square, 0)), "cos": cos}

    def _arithmetic(self, operation: str, *operands: str) -> str:
        return self._line(f"{operation} {_RELAXED} {self._vector} {', '.join(operands)}")

    def _offset(self, pointer: str, index: int | str) -> str:
        return self._line(f"getelementptr {self._scalar}, ptr {pointer}, i64 {index}")

    def _line(self, instruction: str) -> str:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"  {name} = {instruction}")
        return name
