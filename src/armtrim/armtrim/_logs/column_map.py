"""A column map: which columns of a CSV hold which signal, and in what unit."""

import math
import re
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from armtrim._arrays import Array
from armtrim._errors import located, suggestion
from armtrim._robot.profile import Number, Section
from armtrim._robot.profile_file import read_document

_ANGLES = {"rad": 1.0, "deg": math.pi / 180, "°": math.pi / 180, "rev": math.tau, "mrad": 1e-3}
_PLACES = {**_ANGLES, "m": 1.0, "mm": 1e-3}
_WORDS = {
    "second": "s",
    "sec": "s",
    "utc": "s",
    "millisecond": "ms",
    "radian": "rad",
    "degree": "deg",
}
_EFFORTS = {"nm": 1.0, "n": 1.0, "ncm": 1e-2, "nmm": 1e-3}
UNITS = {
    "time": {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9},
    "position": _PLACES,
    "velocity": {**{f"{unit}/s": k for unit, k in _PLACES.items()}, "rpm": math.tau / 60},
    "effort": _EFFORTS,
    "target": _PLACES,
    "command": {**_EFFORTS, **_PLACES},
    "authority": {"%": 0.01},
}


def to_si(signal: str, unit: str) -> float:
    """Raises ValueError for a unit that `signal` cannot have."""
    if "\N{REPLACEMENT CHARACTER}" in unit:
        raise ValueError(f"the unit '{unit}' is not Unicode; save the file as UTF-8")
    spelt = re.sub(r"[\s.*·]", "", unit.lower())
    spelt = _WORDS.get(spelt.removesuffix("s"), spelt)
    if spelt and spelt not in UNITS[signal]:
        raise ValueError(f"'{unit}' is not a unit of {signal}; {suggestion(spelt, UNITS[signal])}")
    return UNITS[signal].get(spelt, 1.0)


def _as_names(value: object) -> object:
    """Accepts one column, a list, or a range such as "2-7"."""
    if isinstance(value, str) and (ends := re.fullmatch(r"(\d{1,4}) ?- ?(\d{1,4})", value)):
        value = list(range(int(ends[1]), int(ends[2]) + 1))
    return [str(name).strip().lower() for name in (value if isinstance(value, list) else [value])]


class Columns(Section):
    """value in SI = (cell - zero) * scale * unit"""

    columns: Annotated[tuple[str, ...], BeforeValidator(_as_names), Field(min_length=1)]
    unit: str = ""
    scale: Number | tuple[Number, ...] = 1.0
    zero: Number | tuple[Number, ...] = 0.0

    def convert(self, signal: str, cells: Array) -> Array:
        """In place, on (T, columns)."""
        with np.errstate(over="ignore", invalid="ignore"):
            cells -= np.array(self.zero)
            cells *= np.array(self.scale) * to_si(signal, self.unit)
        return cells


class ColumnMap(Section):
    format: Literal[1] = 1
    joints: tuple[str, ...] | None = None
    time: Columns
    position: Columns
    velocity: Columns | None = None
    effort: Columns | None = None
    target: Columns | None = None
    command: Columns | None = None

    @property
    def entries(self) -> dict[str, Columns]:
        return {signal: entry for signal, entry in self if isinstance(entry, Columns)}


def read_column_map(path: Path) -> ColumnMap:
    found, source = read_document(path, ColumnMap, "column map", "time: {columns: 1, unit: s}")
    count = len(found.joints or found.position.columns)
    if found.joints and len(set(found.joints)) < count:
        raise source.error(["joints"], "'joints' names a joint twice")
    for signal, entry in found.entries.items():
        needed = 1 if signal == "time" else count
        for key in ("columns", "scale", "zero"):
            if isinstance(values := getattr(entry, key), tuple) and len(values) != needed:
                cause = f"'{signal}.{key}' has {len(values)} values, and should have {needed}"
                raise source.error([signal, key], cause)
        if not np.all(entry.scale):
            raise source.error([signal, "scale"], f"'{signal}.scale' must not be zero")
        try:
            to_si(signal, entry.unit)
        except ValueError as error:
            raise source.error([signal, "unit"], str(error)) from None
    if len({name.isdecimal() for entry in found.entries.values() for name in entry.columns}) > 1:
        raise located(path, None, "gives some columns by number and some by name; choose one way")
    return found
