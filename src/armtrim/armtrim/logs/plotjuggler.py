"""Reads PlotJuggler's CSV or Parquet export, in which a row holds one topic's message.

A joint state's series are `<topic>/<joint>/position` and so on. Other arrays are numbered, as in
`<topic>/reference/positions[0]`, and their joints' names are not exported.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import error_at
from armtrim.logs.bag_streams import POINT_ENDINGS, Bag
from armtrim.logs.binary_tables import binary_kind, column_names, read_binary_table
from armtrim.logs.csv import Lines, Table, header_names, tables
from armtrim.logs.decoding import CONTROLLER_STATE, JOINT_STATE
from armtrim.logs.mapped import PLOTJUGGLER_TIME, without_cut_line
from armtrim.logs.query import Query
from armtrim.logs.repair import Recording
from armtrim.logs.series import at_times
from armtrim.logs.topics import recordings_of, wanted_fields

_FIELD = r"(?P<field>position|velocit|effort)(?:s|y|ies)?"
_INDEX = r"(?:\[|\.)(?P<joint>\d+)\]?"
_POINT = r"(?P<point>reference|desired|feedback|actual|output)"
_SERIES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<topic>.+)/{_POINT}/{_FIELD}{_INDEX}",
        rf"(?P<topic>.*joint_states)/{_FIELD}{_INDEX}",
        rf"(?P<topic>.*joint_states|.+(?=/[^/]+/[^/]+$))/(?P<joint>.+)/{_FIELD}",
    )
]
_OLD_POINTS = {"desired": "reference", "actual": "feedback"}
_STAMP = re.compile(r".+/header/stamp(/sec|/nanosec)?")
_SAME_JOINT_RAD = 0.005  # how near a controller's feedback is to the joint states

Series = dict[str, dict[str, Array]]  # by the field, and then by the joint or its index


def is_plotjuggler(path: Path, lines: Lines | None) -> bool:
    """Return whether a table is an export. The time's column is `__time` or, lately, `time`."""
    if lines is None:
        names = column_names(path, "Parquet") if binary_kind(path) == "Parquet" else []
    else:
        names = header_names(lines, PLOTJUGGLER_TIME) or header_names(lines, "time")
    return PLOTJUGGLER_TIME in names or ("time" in names and any(map(_match, names)))


def read_plotjuggler(path: Path, lines: Lines | None, query: Query) -> Iterator[Recording]:
    """Yield the one recording in an export, which has no `lines` if it is a Parquet file."""

    def is_wanted(name: str) -> bool:
        return name in (PLOTJUGGLER_TIME, "time") or bool(_match(name) or _STAMP.fullmatch(name))

    if lines is None:
        table = read_binary_table(path, "Parquet", is_wanted)
    else:
        key = PLOTJUGGLER_TIME if header_names(lines, PLOTJUGGLER_TIME) else "time"
        (table,) = map(without_cut_line, tables(lines, key, is_wanted, takes_arrays=False))
    if PLOTJUGGLER_TIME not in table.columns:
        if "time" not in table.columns:
            raise error_at(path, None, "has no numbers in its column of times")
        table.columns[PLOTJUGGLER_TIME] = table.columns["time"]
        table.spelling[PLOTJUGGLER_TIME] = "time"
    topics = _topics(table)
    if not topics:
        cause = "has no series such as '/joint_states/<joint>/position'"
        raise error_at(table.path, None, f"{cause}; others need a column map (--columns)")
    bag = Bag(table.path)
    states = [points[""] for points in topics.values() if "" in points]
    for topic, points in topics.items():
        kind = JOINT_STATE if "" in points else CONTROLLER_STATE
        names = None
        if kind == CONTROLLER_STATE and states:
            names = _controller_joints(table, points.get("feedback", {}), states)
            if names is None:
                warning = f"{topic} is not used: nothing tells which of its series is which joint."
                bag.warnings.append(f"{warning} Export its feedback too, or write a column map.")
                continue
        bag.kinds[topic] = kind
        for point, fields in wanted_fields(topic, kind, query).items():
            _add_series(bag, table, topic, point, points.get(point, {}), fields, names)
    for recording in recordings_of(bag, (), query):
        recording.lost |= table.lost
        yield recording


def _match(title: str) -> re.Match[str] | None:
    return next(filter(None, (pattern.fullmatch(title) for pattern in _SERIES)), None)


def _topics(table: Table) -> dict[str, dict[str, Series]]:
    """Sort the columns by topic, and then by the point of a controller's state or ""."""
    topics: dict[str, dict[str, Series]] = {}
    for name, values in table.columns.items():
        found = _match(table.spelling[name])
        if found is None or np.isnan(values).all():
            continue
        point = found.groupdict().get("point", "").lower()
        field = found["field"].lower().replace("velocit", "velocity")
        series = topics.setdefault(found["topic"], {}).setdefault(_OLD_POINTS.get(point, point), {})
        joint = found["joint"] if found.re is _SERIES[-1] else f"[{int(found['joint']):04}]"
        series.setdefault(field, {})[joint] = values
    return topics


def _controller_joints(table: Table, feedback: Series, states: list[Series]) -> list[str] | None:
    """Return the joint of each index of a controller's arrays, by comparing its feedback."""
    time = table.columns[PLOTJUGGLER_TIME]
    measured = {
        name: values for each in states for name, values in each.get("position", {}).items()
    }
    names = []
    for _, values in sorted(feedback.get("position", {}).items()):
        rows = ~np.isnan(values)
        distances = {}
        for name, theirs in measured.items():
            known = ~np.isnan(theirs)
            at_rows, _ = at_times(time[rows], time[known], theirs[known, None])
            distances[name] = float(np.mean(np.abs(at_rows[:, 0] - values[rows])))
        near = [
            name
            for name in distances
            if distances[name] < _SAME_JOINT_RAD + np.std(values[rows]) / 10
        ]
        free = [name for name in near if name not in names]
        if not free:
            return None
        names.append(min(free, key=distances.__getitem__))
    return names or None


def _add_series(
    bag: Bag,
    table: Table,
    topic: str,
    point: str,
    series: Series,
    fields: tuple[str, ...],
    names: list[str] | None,
) -> None:
    """Add one point's series to the bag, as messages that name the joints which each row has."""
    present = [field for field in fields if field in series]
    joints = list(dict.fromkeys(joint for field in present for joint in series[field]))
    if not joints:
        return
    is_numbered = joints[0].startswith("[")
    if is_numbered:
        joints.sort()
    nothing = np.full(len(table.lines), np.nan)
    values = {
        field: np.column_stack([series[field].get(joint, nothing) for joint in joints])
        for field in present
    }
    filled = np.any([~np.isnan(array) for array in values.values()], axis=0)
    times = np.column_stack([table.lines, _stamps(table, topic), table.columns[PLOTJUGGLER_TIME]])
    if is_numbered:
        filled[:] = filled.any(axis=1, keepdims=True)
        joints = names if names and len(names) == len(joints) else [""] * len(joints)
    for pattern in np.unique(filled[filled.any(axis=1)], axis=0):
        rows = (filled == pattern).all(axis=1)
        own = {field: array[rows][:, pattern] for field, array in values.items()}
        own_joints = [joint for joint, has in zip(joints, pattern, strict=True) if has]
        bag.add(topic + POINT_ENDINGS[point], own_joints, "", times[rows], own)


def _stamps(table: Table, topic: str) -> Array:
    """Return a topic's own stamps if they were exported in full, and otherwise the rows' times."""
    columns = table.columns
    stamp = f"{topic}/header/stamp".lower()
    if f"{stamp}/sec" in columns and f"{stamp}/nanosec" in columns:
        return columns[f"{stamp}/sec"] + columns[f"{stamp}/nanosec"] / 1e9
    return columns.get(stamp, columns[PLOTJUGGLER_TIME])
