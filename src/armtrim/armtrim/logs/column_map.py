"""Column maps, which say which columns of a table hold which signal, and in what unit."""

import math
import re
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from armtrim.arrays import Array
from armtrim.errors import error_at, suggestion
from armtrim.robot.profile import Number, Positive, Section
from armtrim.robot.profile_file import read_document

_POSITION_UNITS = {
    "rad": 1.0,
    "deg": math.pi / 180,
    "°": math.pi / 180,
    "rev": math.tau,
    "mrad": 1e-3,
    "m": 1.0,
    "mm": 1e-3,
}
_VELOCITY_UNITS = {f"{unit}/s": factor for unit, factor in _POSITION_UNITS.items()}
_EFFORT_UNITS = {"nm": 1.0, "n": 1.0, "ncm": 1e-2, "nmm": 1e-3}
UNITS = {  # the factor to SI, by signal and by unit in lower case
    "time": {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9},
    "position": _POSITION_UNITS,
    "velocity": _VELOCITY_UNITS | {"rpm": math.tau / 60},
    "effort": _EFFORT_UNITS,
    "target": _POSITION_UNITS,
    "command": _EFFORT_UNITS | _POSITION_UNITS,
    "authority": {"%": 0.01},
}
_SYMBOLS = {
    "second": "s",
    "sec": "s",
    "utc": "s",
    "millisecond": "ms",
    "radian": "rad",
    "degree": "deg",
}


def to_si(signal: str, unit: str) -> float:
    """Return the factor from `unit` to SI, which is 1 for an empty unit.

    Raises:
        ValueError: If `signal` cannot have that unit.
    """
    if "\N{REPLACEMENT CHARACTER}" in unit:
        raise ValueError(f"the unit '{unit}' is not Unicode; save the file as UTF-8")
    symbol = re.sub(r"[\s.*·]", "", unit.lower())
    symbol = _SYMBOLS.get(symbol.removesuffix("s"), symbol)
    if symbol and symbol not in UNITS[signal]:
        hint = suggestion(symbol, UNITS[signal])
        raise ValueError(f"'{unit}' is not a unit of {signal}; {hint}")
    return UNITS[signal].get(symbol, 1.0)


def _as_names(value: object) -> object:
    """Turn one column, a list, or a range such as "2-7" into a list of names."""
    ends = re.fullmatch(r"(\d{1,4}) ?- ?(\d{1,4})", value) if isinstance(value, str) else None
    if ends:
        return [str(number) for number in range(int(ends[1]), int(ends[2]) + 1)]
    names = value if isinstance(value, list) else [value]
    return [str(name).strip().lower() for name in names]


class Columns(Section):
    """The columns of one signal, whose value in SI is `(cell - zero) * scale * unit`.

    A column of arrays counts as several columns. `file` names the file that has the columns, if
    that is not the log itself but lies beside it.
    """

    columns: Annotated[tuple[str, ...], BeforeValidator(_as_names), Field(min_length=1)]
    unit: str = ""
    scale: Number | tuple[Number, ...] = 1.0
    zero: Number | tuple[Number, ...] = 0.0
    file: str | None = None

    def convert(self, signal: str, cells: Array) -> Array:
        """Convert cells of shape (T, columns) to SI in place, and return them."""
        with np.errstate(over="ignore", invalid="ignore"):
            cells -= np.array(self.zero)
            cells *= np.array(self.scale) * to_si(signal, self.unit)
        return cells


class ColumnMap(Section):
    """A column map file. Without `joints`, the columns are in the robot's order.

    A map without `position` completes a layout that is recognised by itself.

    Attributes:
        rate_hz: The rate of the rows, for a file that has no time.
        joint_column: The column that names each row's joint, in a file with a row for each joint.
        calibration: LeRobot's calibration file for the arm, relative to the map.
        ranges: For a LeRobot data set, each joint's angles in rad at -100 and at 100.
        unit: For a LeRobot data set, the unit of its positions.
    """

    format: Literal[1] = 1
    joints: tuple[str, ...] | None = None
    rate_hz: Positive | None = None
    joint_column: Annotated[tuple[str], BeforeValidator(_as_names)] | None = None
    calibration: str | None = None
    ranges: dict[str, tuple[Number, Number]] | None = None
    unit: str | None = None
    time: Columns | None = None
    position: Columns | None = None
    velocity: Columns | None = None
    effort: Columns | None = None
    target: Columns | None = None
    command: Columns | None = None

    @property
    def entries(self) -> dict[str, Columns]:
        """The columns of the time and of each signal that the map has, by name."""
        return {signal: entry for signal, entry in self if isinstance(entry, Columns)}


def wrong_length(signal: str, key: str, values: object, needed: int) -> str | None:
    """Return what is wrong if a map's list does not have `needed` values, and otherwise None."""
    if isinstance(values, tuple) and len(values) != needed:
        return f"'{signal}.{key}' has {len(values)} values, and should have {needed}"
    return None


def read_column_map(path: Path) -> ColumnMap:
    """Read a column map, and check that its lengths and units agree."""
    found, source = read_document(path, ColumnMap, "column map", "time: {columns: 1, unit: s}")
    if found.joints and len(set(found.joints)) < len(found.joints):
        raise source.error(["joints"], "'joints' names a joint twice")
    if found.time and found.rate_hz:
        raise source.error(["rate_hz"], "gives both 'time' and 'rate_hz'; choose one")
    if found.entries and not found.position:
        raise error_at(path, None, "key 'position' is missing")
    if sum(key is not None for key in (found.calibration, found.ranges, found.unit)) > 1:
        raise error_at(path, None, "should give only one of 'calibration', 'ranges' and 'unit'")
    try:
        to_si("position", found.unit or "")
    except ValueError as error:
        raise source.error(["unit"], str(error)) from None
    for signal, entry in found.entries.items():
        # One column may hold arrays, whose length only the log itself tells.
        if len(entry.columns) > 1:
            count = len(found.joints or (found.position or entry).columns)
            needed = 1 if signal == "time" else count
            for key in ("columns", "scale", "zero"):
                problem = wrong_length(signal, key, getattr(entry, key), needed)
                if problem and (found.joints or count > 1 or signal == "time"):
                    raise source.error([signal, key], problem)
        if not np.all(entry.scale):
            raise source.error([signal, "scale"], f"'{signal}.scale' must not be zero")
        try:
            to_si(signal, entry.unit)
        except ValueError as error:
            raise source.error([signal, "unit"], str(error)) from None
    by_number = [name.isdecimal() for entry in found.entries.values() for name in entry.columns]
    if any(by_number) and not all(by_number):
        raise error_at(path, None, "gives some columns by number and some by name; choose one way")
    return found
