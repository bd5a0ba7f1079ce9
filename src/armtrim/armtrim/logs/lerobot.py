"""Reads a LeRobot data set of version 2 or 3, or one of its Parquet files.

`observation.state` is the position and `action` the target. A data set does not record their unit,
which may be -100 to 100 over each joint's calibrated range, degrees or radians.
"""

import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from armtrim.arrays import Array
from armtrim.documents import read_object
from armtrim.errors import error_at, suggestion
from armtrim.files import MEGABYTE
from armtrim.logs.binary_tables import binary_kind, column_names, read_binary_table
from armtrim.logs.column_map import ColumnMap, Columns, to_si
from armtrim.logs.csv import Table, recording_of
from armtrim.logs.mapped import MappedReader, narrow
from armtrim.logs.query import Query
from armtrim.logs.repair import MAX_ROWS, Recording, numbered_joints

STATE = "observation.state"
_INFO = "meta/info.json"
_MAX_JSON_BYTES = 16 * MEGABYTE
_TIME = "timestamp"
_EPISODE = "episode_index"
_FEATURES = {  # with the signal that an element has, unless its name ends otherwise
    STATE: "position",
    "observation.velocity": "velocity",
    "observation.effort": "effort",
    "action": "target",
}
_ENDINGS = {"vel": "velocity", "torque": "effort", "effort": "effort", "current": "effort"}
_COUNTS = 4096  # in a turn of the Feetech and Dynamixel servos that LeRobot's arms are built of
_SERVO_ARMS = ("so100", "so101", "so_", "bi_so", "koch", "lekiwi", "omx", "moss")
_DEGREE_STEP = 360 / _COUNTS
_MIN_LEVELS = 8  # of a joint's position, to tell its encoder's step
_MAX_RADIANS = 2 * math.pi + 0.5
_STATE_THE_UNIT = "state 'calibration', 'ranges' or 'unit' in a column map (--columns)"


def is_lerobot(path: Path) -> bool:
    """Return whether a path is a data set's folder, or a Parquet file with its columns."""
    if os.path.isfile(path / _INFO):  # noqa: PTH113 (never raises)
        return True
    return binary_kind(path) == "Parquet" and STATE in column_names(path, "Parquet")


def read_lerobot(path: Path, column_map: ColumnMap, query: Query) -> Recording:
    """Read all episodes as one recording. The map may be empty, or give only names and units."""
    if column_map.position:
        if not (column_map.time or column_map.rate_hz):
            time = Columns.model_construct(columns=(_TIME,))
            column_map = column_map.model_copy(update={"time": time})
        reader = MappedReader(column_map, query)
        needed = {name.partition("[")[0] for name in reader.needed(list(reader.entries))}
        table = _read_files(path, needed)
        recording = reader.recording(table, list(reader.entries))
        if column_map.calibration or column_map.ranges or column_map.unit:
            _convert(recording, {}, column_map, query)
    else:
        table = _read_files(path, {_TIME, *_FEATURES})
        recording = _own_recording(table, _read_info(path), column_map, query)
    if _EPISODE in table.columns:
        recording.episode = np.nan_to_num(table.columns[_EPISODE]).astype(int)
    return recording


def _read_info(path: Path) -> dict:
    """Return the description of the data set that a path is or lies in, or else an empty one."""
    for folder in (path, *path.resolve().parents[:3]):
        if os.path.isfile(folder / _INFO):  # noqa: PTH113 (never raises)
            return read_object(folder / _INFO, _MAX_JSON_BYTES)
    return {}


def _read_files(path: Path, wanted: set[str]) -> Table:
    """Return one table of a data set's files: one for each episode in v2, and fewer in v3."""
    files = sorted(path.glob("data/**/[!.]*.parquet")) if path.is_dir() else [path]
    if not files:
        raise error_at(path, None, "is a LeRobot data set with no Parquet file under data/")
    parts: list[Table] = []
    rows = 0
    for file in files:
        part = read_binary_table(file, "Parquet", (wanted | {_EPISODE}).__contains__)
        if parts and _shapes(part) != _shapes(parts[0]):
            raise error_at(file, None, f"has other columns than {files[0].name}")
        parts.append(part)
        rows += len(part.lines)
        if rows > MAX_ROWS:
            raise error_at(path, None, f"has more than the limit of {MAX_ROWS} rows")
    first = parts[0]
    columns = {
        name: np.concatenate([part.columns[name] for part in parts]) for name in first.columns
    }
    return replace(first, path=path, columns=columns, lines=np.arange(1.0, rows + 1))


def _shapes(table: Table) -> dict[str, tuple[int, ...]]:
    return {name: values.shape[1:] for name, values in table.columns.items()}


def _own_recording(table: Table, info: dict, column_map: ColumnMap, query: Query) -> Recording:
    """Return the recording by the data set's own names, in SI units if those can be known."""
    for name in (STATE, _TIME):
        if name not in table.columns:
            raise error_at(table.path, None, f"has no '{name}'; {suggestion(name, table.header)}")
    warnings: list[str] = []
    series = _named_series(table, info, warnings)
    own_names = tuple(series["position"])
    joints = column_map.joints or own_names
    if len(joints) != len(own_names):
        cause = f"'joints' should rename all {len(own_names)} of {', '.join(own_names)}"
        raise error_at(query.columns, None, cause)
    is_numbered = joints == numbered_joints(len(joints))
    if is_numbered and query.joints and len(query.joints) == len(joints):
        joints = query.joints
    nothing = np.full(len(table.lines), np.nan)
    signals = {
        signal: np.column_stack([by_joint.get(name, nothing) for name in own_names])
        for signal, by_joint in series.items()
        if signal in query.all_signals
    }
    recording = recording_of(table, joints, table.columns[_TIME].ravel(), signals)
    recording.others = tuple(f"{joint}.position" for joint in joints)
    recording.warnings = warnings
    _convert(recording, info, column_map, query)
    narrow(recording, query.joints)
    return recording


def _named_series(table: Table, info: dict, warnings: list[str]) -> dict[str, dict[str, Array]]:
    """Return each element of the features, by its signal and its joint."""
    series: dict[str, dict[str, Array]] = {"position": {}}
    for feature, usual_signal in _FEATURES.items():
        if feature not in table.columns:
            continue
        values = np.column_stack([table.columns[feature]])
        names = _element_names(info, feature, values.shape[1])
        if names is None:
            joints = tuple(series["position"])
            if joints and len(joints) != values.shape[1]:
                continue
            names = joints or numbered_joints(values.shape[1])
        found = {}
        for name, column in zip(names, values.T, strict=True):
            joint, _, ending = name.rpartition(".")
            if ending not in ("pos", *_ENDINGS):
                joint = name
            # Version 2.0 puts the arm's name in front, and calls a single arm "main".
            found[_ENDINGS.get(ending, usual_signal), joint.removeprefix("main_")] = column
        if feature == "action":
            found = {key: column for key, column in found.items() if key[0] == "target"}
            if 2 * sum(joint in series["position"] for _, joint in found) <= len(found):
                warnings.append(
                    "The action names other joints than the state, so it is not taken for the "
                    "target; a column map (--columns) can pair them."
                )
                continue
        for (signal, joint), column in found.items():
            series.setdefault(signal, {})[joint] = column
    if not series["position"]:
        raise error_at(table.path, None, f"has no positions in '{STATE}'")
    return series


def _element_names(info: dict, feature: str, count: int) -> tuple[str, ...] | None:
    """Return the names of a feature's elements, which may stand in a list or under one key."""
    try:
        names = info["features"][feature]["names"]
    except (LookupError, TypeError):
        return None
    if isinstance(names, dict) and len(names) == 1:
        (names,) = names.values()
    if isinstance(names, list) and len(names) == 1 and isinstance(names[0], list):
        (names,) = names
    if not isinstance(names, list) or len(set(map(str, names))) != count or len(names) != count:
        return None
    return tuple(map(str, names))


def _convert(recording: Recording, info: dict, column_map: ColumnMap, query: Query) -> None:
    """Convert the angles to radians, or else say in the recording why that cannot be done."""
    position = recording.signals["position"]
    steps = np.array([_encoder_step(column) for column in position.T])
    largest = np.nanmax(np.abs(position), initial=0.0)
    measured_steps = steps[~np.isnan(steps)]
    is_degrees = largest > 100.001 or np.sum(np.abs(measured_steps / _DEGREE_STEP - 1) < 3e-4) > 1
    offset = np.zeros(len(steps))
    is_normalised = not is_degrees and column_map.unit is None
    if column_map.unit is not None:
        scale = np.full(len(steps), to_si("position", column_map.unit))
    elif column_map.ranges is not None:
        ranges = {joint.lower(): ends for joint, ends in column_map.ranges.items()}
        ends = [ranges.get(joint.lower(), (np.nan, np.nan)) for joint in recording.joints]
        low, high = np.array(ends).T
        scale = (high - low) / 200
        offset = (high + low) / 2
        is_normalised = True
    elif column_map.calibration is not None:
        assert query.columns is not None
        path = query.columns.parent / Path(column_map.calibration).expanduser()
        scale = _calibrated_scale(path, recording.joints, is_degrees)
    elif largest <= _MAX_RADIANS:
        return
    elif str(info.get("robot_type")).startswith(_SERVO_ARMS) and len(measured_steps):
        scale = 2 * np.pi / _COUNTS / steps
        if is_degrees:
            scale[np.isnan(scale)] = np.pi / 180
        recording.warnings.append(
            "The data set states no unit, so each joint's scale was found from its encoder's step."
        )
    elif is_degrees:
        scale = np.full(len(steps), np.pi / 180)
        recording.warnings.append("The data set states no unit; its angles were taken for degrees.")
    else:
        scale = np.full(len(steps), np.nan)

    needed = {joint.lower() for joint in query.joints or recording.joints}
    without = np.array(recording.joints)[np.isnan(scale)].tolist()
    unknown = [joint for joint in without if joint.lower() in needed]
    if unknown and query.joints is None and len(unknown) < len(scale):
        recording.warnings.append(f"Left out {', '.join(unknown)}, whose unit is not known.")
        recording.keep_joints([joint for joint in recording.joints if joint not in unknown])
        offset = offset[~np.isnan(scale)]
        scale = scale[~np.isnan(scale)]
    elif unknown:
        cause = f"the unit of {', '.join(unknown)} is not known; {_STATE_THE_UNIT}"
        recording.unknown_unit = cause
    if is_normalised and not recording.unknown_unit and "target" in recording.signals:
        # LeRobot sends no goal beyond the range, though it records what the leader asked for.
        recording.signals["target"] = recording.signals["target"].clip(-100, 100)
    scale = np.nan_to_num(scale, nan=1.0)
    for signal in recording.signals.keys() - {"effort"}:
        shift = 0.0 if signal == "velocity" else np.nan_to_num(offset)
        recording.signals[signal] = recording.signals[signal] * scale + shift


def _encoder_step(position: Array) -> float:
    """Return the step between a joint's values if all lie on one grid, and otherwise NaN."""
    levels = np.unique(position[np.isfinite(position)])
    if len(levels) < _MIN_LEVELS:
        return np.nan
    gaps = np.diff(levels)
    counts = np.round(gaps / gaps.min())
    if counts.sum() > 2 * _COUNTS:
        return np.nan
    step = gaps.sum() / counts.sum()
    return float(step) if np.abs(gaps / step - counts).max() < 0.05 else np.nan


def _calibrated_scale(path: Path, joints: tuple[str, ...], is_degrees: bool) -> Array:
    """Return the radians in one unit of each joint, or NaN for one that a calibration lacks."""
    calibration = read_object(path, _MAX_JSON_BYTES)
    scale = np.full(len(joints), np.nan)
    for index, joint in enumerate(joints):
        if joint not in calibration:
            continue
        try:
            counts = float(calibration[joint]["range_max"] - calibration[joint]["range_min"])
        except (LookupError, TypeError, OverflowError):
            counts = 0.0
        if not 0 < counts < math.inf:
            raise error_at(path, None, f"'{joint}' needs a 'range_min' below its 'range_max'")
        if "gripper" in joint:  # which runs from 0 to 100, whatever the others do
            counts_per_unit = counts / 100
        else:
            counts_per_unit = (_COUNTS - 1) / 360 if is_degrees else counts / 200
        scale[index] = counts_per_unit * 2 * np.pi / _COUNTS
    return scale
