"""Tells what kind of file a log is, and hands it to the reader for that kind."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from armtrim.errors import InputError, error_at
from armtrim.logs.bag import read_bag
from armtrim.logs.bag_files import is_bag
from armtrim.logs.binary_tables import binary_kind, column_names, read_binary_table
from armtrim.logs.column_map import ColumnMap, Columns, read_column_map
from armtrim.logs.csv import (
    Lines,
    Table,
    header_names,
    plain_columns,
    plain_recording,
    plain_signals,
    tables,
    take,
)
from armtrim.logs.echo import Echo
from armtrim.logs.lerobot import is_lerobot, read_lerobot
from armtrim.logs.log import SIGNALS
from armtrim.logs.mapped import MappedReader, open_table, without_cut_line
from armtrim.logs.plotjuggler import is_plotjuggler, read_plotjuggler
from armtrim.logs.query import Query
from armtrim.logs.repair import Recording
from armtrim.logs.rtde import rtde_map
from armtrim.logs.series import join

_MATLAB_NAMES = {  # what the textbooks call each signal
    "time": ("time", "t", "tout"),
    "position": ("position", "q"),
    "velocity": ("velocity", "dq", "qdot"),
    "effort": ("effort", "tau", "torque"),
}


def recordings(path: Path, query: Query) -> Iterator[Recording]:
    """Yield a log as it was recorded: whole or, if the query allows it, in pieces."""
    column_map = read_column_map(query.columns) if query.columns else ColumnMap()
    if any(entry.file for entry in column_map.entries.values()):
        yield from MappedReader(column_map, query).read_files(path)
    elif is_lerobot(path):
        yield read_lerobot(path, column_map, query)
    elif is_bag(path):
        yield from read_bag(path, query)
    elif column_map.calibration or column_map.ranges or column_map.unit:
        cause = "is no LeRobot data set, so the map's units belong under each signal"
        raise error_at(path, None, cause)
    else:
        with open_table(path, query.in_pieces) as lines:
            yield from _table_recordings(path, lines, column_map, query)


def holds_only_other_signals(path: Path) -> bool:
    """Return whether a file has `<joint>.<signal>` columns, but none with a position."""
    if not os.path.isfile(path) or is_bag(path):  # noqa: PTH113 (never raises)
        return False
    try:
        with open_table(path) as lines:
            names = [] if lines is None else header_names(lines, "time")
    except InputError:
        return False
    signals = {name.rpartition(".")[2] for name in names if "." in name}
    return "position" not in signals and not signals.isdisjoint(SIGNALS)


def join_file(recording: Recording, path: Path, query: Query) -> None:
    """Add the signals of a file that `holds_only_other_signals` to a recording, by their times."""
    with open_table(path) as lines:
        (table,) = _plain_tables(path, lines, replace(query, in_pieces=False))
    signals = plain_signals(table, recording.joints, query.signals)
    for signal in signals.keys() & recording.signals.keys():
        raise error_at(path, None, f"has no positions, and {recording.source} has its own {signal}")
    if table.lost:
        recording.warnings.append(f"Left out {len(table.lost)} bad line(s) of {path.name}.")
    if signals:
        join(recording, path, take(table, "time", ["time"])[:, 0], signals)


def _table_recordings(
    path: Path, lines: Lines | None, column_map: ColumnMap, query: Query
) -> Iterator[Recording]:
    if query.columns is None and is_plotjuggler(path, lines):
        return read_plotjuggler(path, lines, query)
    if query.target:
        raise error_at(path, None, "is not a bag, so it has no target topic")
    echo = None if lines is None else Echo(lines)
    if column_map.position:
        reader = MappedReader(column_map, query)
        names = {name for entry in reader.entries.values() for name in entry.columns}
        if echo is not None and names <= echo.columns().keys():
            return echo.read_mapped(reader)
        return reader.read(path, lines)
    if lines is None:
        own_map = _matlab_map(path, column_map)
    else:
        own_map = rtde_map(lines, query.joints, column_map)
    if own_map is not None:
        return MappedReader(own_map, query).read(path, lines)
    if query.columns:
        raise error_at(query.columns, None, "key 'position' is missing")
    if echo is not None and echo.is_recognised:
        return echo.read(query)
    found = _plain_tables(path, lines, query)
    return (plain_recording(table, query.joints, query.signals) for table in found)


def _plain_tables(path: Path, lines: Lines | None, query: Query) -> Iterator[Table]:
    wanted = plain_columns(query.joints, query.signals)
    if lines is not None:
        found = tables(lines, "time", wanted, query.piece_values, takes_arrays=False)
        yield from map(without_cut_line, found)
        return
    kind = binary_kind(path)
    assert kind is not None
    names = column_names(path, kind)
    table = read_binary_table(path, kind, wanted) if "time" in names else None
    if (
        table is None
        or "time" not in table.columns
        or any(values.ndim > 1 for values in table.columns.values())
    ):
        cause = f"is a {kind} file with {', '.join(names):.300}"
        raise error_at(path, None, f"{cause}; say which is what in a column map (--columns)")
    yield table


def _matlab_map(path: Path, stated: ColumnMap) -> ColumnMap | None:
    """Return the map of a MATLAB file whose variables have the usual names, or else None."""
    kind = binary_kind(path)
    if kind is None or kind == "Parquet":
        return None
    variables = column_names(path, kind)
    entries = {}
    for signal, usual in _MATLAB_NAMES.items():
        found = [name for name in usual if name in variables]
        if found and not (signal == "time" and stated.rate_hz):
            entries[signal] = Columns.model_construct(columns=(found[0],))
    if "position" not in entries or not ("time" in entries or stated.rate_hz):
        return None
    return stated.model_copy(update=entries)
