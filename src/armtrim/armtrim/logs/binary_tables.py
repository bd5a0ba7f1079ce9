"""Reads tables from Parquet, MATLAB and Excel files, with the usual library for each."""

import contextlib
import csv
import io
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError, InputError, error_at, require_extra
from armtrim.files import MEGABYTE, too_large
from armtrim.logs.csv import Lines, Table
from armtrim.logs.repair import MAX_ROWS

Kind = Literal["Parquet", "MATLAB", "MATLAB 7.3", "Excel"]

MAX_MATLAB_BYTES = 2048 * MEGABYTE
MAX_EXCEL_BYTES = 256 * MEGABYTE
_MAX_VALUES = 40 * MAX_ROWS
_STARTS: dict[bytes, Kind] = {
    b"PAR1": "Parquet",
    b"MATLAB 7.3": "MATLAB 7.3",
    b"MATLAB ": "MATLAB",
    b"PK\3\4": "Excel",
}
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_MATLAB_HEADER_BYTES = 128


def binary_kind(path: Path) -> Kind | None:
    """Return what kind of table a file is by its first bytes, or None if it may be text."""
    if not os.path.isfile(path):  # noqa: PTH113 (never raises); a pipe can be read only once
        return None
    try:
        with path.open("rb") as file:
            start = file.read(_MATLAB_HEADER_BYTES)
    except OSError:
        return None
    if start.startswith(_OLD_EXCEL):
        raise error_at(path, None, "is in Excel's old format; save it as .xlsx or as CSV")
    if start.startswith(b"MATLAB ") and b"MAT-file" not in start:
        return None
    return next((kind for magic, kind in _STARTS.items() if start.startswith(magic)), None)


def read_binary_table(
    path: Path, kind: Kind, wanted: Callable[[str], bool], label: str | None = None
) -> Table:
    """Read the wanted columns of a Parquet file, or the wanted variables of a MATLAB file.

    A column is also known by its number, where each element of an array counts as a column.
    `label` names a column of text, as in `armtrim.logs.csv.tables`.
    """
    labels: list[str] = []
    by_number = any(wanted(str(number)) for number in range(1, 1000))
    with _as_damage(path, kind):
        if kind == "Parquet":
            titles, arrays = _read_parquet(path, bool if by_number else wanted, label, labels)
        else:
            arrays = _read_matlab(path, kind)
            titles = list(arrays)
    named = {title.lower(): values for title, values in arrays.items()}
    header = [title.lower() for title in titles]
    columns = {name: values for name, values in named.items() if wanted(name)}
    rows = max((len(values) for values in (columns or named).values()), default=0)
    if not rows:
        raise error_at(path, None, "has no rows of numbers")
    if by_number:
        full = np.column_stack([values for values in named.values() if len(values) == rows])
        header = [str(number + 1) for number in range(full.shape[1])]
        columns = {name: full[:, index] for index, name in enumerate(header) if wanted(name)}
    for name, values in columns.items():
        if len(values) != rows and values.ndim == 2 and values.shape[1] == rows:
            columns[name] = values.T
        elif len(values) != rows:
            raise error_at(path, None, f"'{name}' has {len(values)} rows, and others have {rows}")
    spelling = {name: name for name in columns} | {title.lower(): title for title in titles}
    units = dict.fromkeys(columns, "")
    return Table(path, header, columns, np.arange(1.0, rows + 1), units, spelling, {}, labels)


def column_names(path: Path, kind: Kind) -> list[str]:
    """Return the names of a Parquet file's columns or a MATLAB file's variables, in lower case."""
    with _as_damage(path, kind):
        titles = _parquet_file(path).schema_arrow.names if kind == "Parquet" else None
        return [title.lower() for title in titles or _read_matlab(path, kind)]


@contextlib.contextmanager
def open_excel(path: Path) -> Iterator[Lines]:
    """Open the largest sheet of a workbook as lines of CSV."""
    require_extra("tables", "openpyxl")
    import openpyxl

    if path.stat().st_size > MAX_EXCEL_BYTES:
        raise too_large(path, MAX_EXCEL_BYTES)

    def lines(file: Any) -> Iterator[str]:
        with _as_damage(path, "Excel"):
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            sheet = max(sheets, key=lambda each: (each.max_row or 0) * (each.max_column or 0))
            width = 0
            for row in sheet.iter_rows(values_only=True):
                text = io.StringIO()
                cells = ["" if cell is None else " ".join(str(cell).split()) for cell in row]
                width = max(width, len(cells))  # A row may stop at its last value.
                cells += [""] * (width - len(cells))
                csv.writer(text, delimiter="\t", lineterminator="\n").writerow(cells)
                yield text.getvalue()

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
        yield Lines(path, lines(file))


@contextlib.contextmanager
def _as_damage(path: Path, kind: Kind) -> Iterator[None]:
    try:
        yield
    except ArmtrimError:
        raise
    except Exception as error:  # the libraries' errors have no common root
        raise InputError(f"{path}: cannot be read as a {kind} file: {error!s:.200}") from None


def _parquet_file(path: Path) -> Any:
    require_extra("tables", "pyarrow")
    from pyarrow import parquet

    return parquet.ParquetFile(path)


def _read_parquet(
    path: Path, wanted: Callable[[str], bool], label: str | None, labels: list[str]
) -> tuple[list[str], dict[str, Array]]:
    """Return every column's title, and the wanted ones that hold numbers. Fill in `labels`."""
    file = _parquet_file(path)
    from pyarrow import types

    if file.metadata.num_rows > MAX_ROWS:
        raise error_at(path, None, f"has more than the limit of {MAX_ROWS} rows")
    arrays = {}
    for field in file.schema_arrow:
        is_label = field.name.lower() == label
        is_list = hasattr(field.type, "value_field")
        element = field.type.value_type if is_list else field.type
        if not (is_label or (wanted(field.name.lower()) and types.is_primitive(element))):
            continue
        column = file.read([field.name]).column(0).combine_chunks()
        values = (column.flatten() if is_list else column).to_numpy(zero_copy_only=False)
        if is_label:
            labels += dict.fromkeys(map(str, values))
            numbers = {name: number for number, name in enumerate(labels)}
            values = np.array([numbers[str(name)] for name in values])
        elif values.dtype.kind in "mM":  # dates or durations
            values = (values - np.zeros(1, values.dtype)) / np.timedelta64(1, "s")
        if is_list:
            lengths = set(map(len, column.to_numpy(zero_copy_only=False)))
            if len(lengths) > 1:
                raise error_at(path, None, f"the arrays in '{field.name}' differ in length")
            values = values.reshape(len(column), max(lengths, default=0))
        arrays[field.name] = values.astype(float)
    return file.schema_arrow.names, arrays


def _read_matlab(path: Path, kind: Kind) -> dict[str, Array]:
    """Return the numeric vectors and matrices, with time along the longer side of each.

    A field of a struct is called as in MATLAB: "log.q".
    """
    if path.stat().st_size > MAX_MATLAB_BYTES:
        raise too_large(path, MAX_MATLAB_BYTES)
    if kind == "MATLAB":
        from scipy.io import loadmat

        return dict(_variables(path, loadmat(path, simplify_cells=True), ""))
    require_extra("tables", "h5py")
    import h5py

    with h5py.File(path) as file:
        return dict(_variables(path, file, ""))


def _variables(path: Path, group: Any, prefix: str) -> Iterator[tuple[str, Array]]:
    for name, value in group.items():
        if name.startswith(("__", "#")):  # the file's own bookkeeping
            continue
        if hasattr(value, "items"):
            yield from _variables(path, value, f"{prefix}{name}.")
        elif hasattr(value, "dtype") and value.dtype.kind in "fiu":
            if value.size > _MAX_VALUES:
                raise error_at(path, None, f"'{name}' has over the limit of {_MAX_VALUES} numbers")
            values = np.squeeze(np.asarray(value, dtype=float))
            if values.ndim in (1, 2):
                yield prefix + name, values.T if values.shape[-1] > len(values) else values
