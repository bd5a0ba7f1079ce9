"""A recording from CSV: `time` and `<joint>.<signal>` columns, or those that a map names."""

from pathlib import Path

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import located, suggestion
from armtrim._logs.column_map import read_column_map, to_si
from armtrim._logs.recording import Recording
from armtrim._logs.table import Table, read_table


def read_csv(
    path: Path, joints: tuple[str, ...] | None, signals: tuple[str, ...], columns: Path | None
) -> Recording:
    signals = tuple(dict.fromkeys(("position", *signals)))
    if columns is not None:
        return _read_mapped(path, joints, signals, columns)
    lowered = {joint.lower() for joint in joints or ()}

    def wanted(name: str) -> bool:
        joint, _, signal = name.rpartition(".")
        known = bool(joint) and (joints is None or joint in lowered)
        return name in ("time", "simulated") or (known and signal in signals)

    table = read_table(path, "time", wanted)
    positions = (name for name in table.columns if name.endswith(".position"))
    logged = dict.fromkeys(name.rpartition(".")[0] for name in positions)
    if joints is None:
        if not logged:
            cause = "has no '<joint>.position' column; other layouts need a column map (--columns)"
            raise located(path, None, cause)
        joints = tuple(table.spelling[f"{name}.position"][: len(name)] for name in logged)
    joints = tuple(joint for joint in joints if joint.lower() in logged)
    found = {}
    for signal in signals:
        names = [f"{joint}.{signal}".lower() for joint in joints]
        if any(name in table.columns for name in names):
            found[signal] = take(table, signal, names)
    return _recording(table, joints, take(table, "time", ["time"])[:, 0], found)


def take(table: Table, signal: str, names: list[str]) -> Array:
    """Moves columns out of the table, into SI from any unit that the header states."""
    values = np.empty((len(table.lines), len(names)))
    for index, name in enumerate(names):
        try:
            factor = to_si(signal, table.units.get(name, ""))
        except ValueError as error:
            hint = "a column map (--columns) can state a scale"
            raise located(table.path, None, f"column '{name}': {error} ({hint})") from None
        values[:, index] = factor * table.columns.pop(name, np.nan)
    return values


def _read_mapped(
    path: Path, joints: tuple[str, ...] | None, signals: tuple[str, ...], columns: Path
) -> Recording:
    layout = read_column_map(columns)
    entries = {k: v for k, v in layout.entries.items() if k in ("time", *signals)}
    needed = [name for entry in entries.values() for name in entry.columns]
    key = layout.time.columns[0]
    table = read_table(path, None if key.isdecimal() else key, {*needed, "simulated"}.__contains__)
    for name in needed:
        if name not in table.columns:
            width = f"it has {len(table.header)}"
            hint = width if name.isdecimal() else suggestion(name, table.header)
            raise located(path, None, f"has no column '{name}', which {columns} names; {hint:.300}")
    count = len(layout.position.columns)
    if not layout.joints and joints and len(joints) != count:
        cause = f"maps {count} joints and the robot has {len(joints)}; say which with 'joints'"
        raise located(columns, None, cause)
    names = layout.joints or joints or tuple(f"joint_{k + 1}" for k in range(count))
    lowered = [name.lower() for name in names]
    joints = tuple(joint for joint in joints or names if joint.lower() in lowered)
    order, found = [lowered.index(joint.lower()) for joint in joints], {}
    for signal, entry in entries.items():
        cells = entry.convert(signal, np.column_stack([table.columns[k] for k in entry.columns]))
        if not entry.model_fields_set & {"unit", "scale"}:
            cells *= [_header_factor(table, signal, name) for name in entry.columns]
        found[signal] = cells[:, 0] if signal == "time" else cells[:, order]
        for name in entry.columns:
            needed.remove(name)
            if name not in needed:
                del table.columns[name]
    recording = _recording(table, joints, found.pop("time"), found)
    recording.others = tuple(f"{name}.position" for name in names)
    return recording


def _header_factor(table: Table, signal: str, name: str) -> float:
    """For a map that states no unit. Effort may stay in the driver's: a profile scales that."""
    try:
        return to_si(signal, table.units[name])
    except ValueError as error:
        if signal == "effort":
            return 1.0
        hint = "state its 'unit' or 'scale' in the column map"
        raise located(table.path, None, f"column '{name}': {error} ({hint})") from None


def _recording(
    table: Table, joints: tuple[str, ...], time: Array, signals: dict[str, Array]
) -> Recording:
    return Recording(
        table.path,
        joints,
        time,
        signals,
        table.lines,
        samples=len(time) + len(table.lost),
        simulated=bool(np.nansum(table.columns.get("simulated", 0.0))),
        others=tuple(table.header),
        lost=table.lost,
    )
