"""How far an arm has drifted from what it was when it was identified."""

import csv
import io
import os
import time as wall
from bisect import bisect, bisect_left
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from pathlib import Path

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError, error_at
from armtrim.estimation.priors import knows_friction
from armtrim.files import MEGABYTE, write_atomically
from armtrim.logs.csv import NoHeaderError, read_table
from armtrim.model.dynamics import Physics, motor_torque, torque_scale
from armtrim.model.friction import BACKLASH, WIDTHS_RAD
from armtrim.model.version import Version
from armtrim.registry.store import ModelStore
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

SPEED_RAD_S, LOAD_SHARE = 0.5, 0.1  # where friction is compared
FRICTION_RISE = 1.35  # a gearbox's friction changes by about a quarter as it warms
BACKLASH_RISE, BACKLASH_FLOOR_RAD = 2.0, 2e-4
FRICTION_FLOOR = 0.003  # of the torque limit


def condition(robot: Robot, physics: Physics) -> Array:
    """(n, 2): each motor's friction in N m at one speed and load, and its backlash.

    The single terms of friction trade against each other; their sum does not.
    """
    scale, ways = torque_scale(robot), np.outer([1.0, -1.0], np.ones(len(robot.joints)))
    motors = Motion(np.array([0.0, 1.0]), 0 * ways, SPEED_RAD_S * ways, 0 * ways)
    slip = np.repeat(ways[..., None], len(WIDTHS_RAD), axis=-1)
    load = LOAD_SHARE * scale * np.abs(ways)
    forth, back = motor_torque(physics.actuators, motors, load, scale, slip)[0]
    return np.column_stack([(forth - back) / 2, physics.actuators.coefficients[:, BACKLASH]])


def when_new(robot: Robot, version: Version) -> Array | None:
    """None for a model that knows no friction yet."""
    if version.when_new is None and knows_friction(robot, version.physics):
        return condition(robot, version.physics)
    return version.when_new


def maintenance_warnings(robot: Robot, new: Array, now: Array) -> list[str]:
    warnings, floors = [], FRICTION_FLOOR * torque_scale(robot)
    for joint, before, after, floor in zip(robot.joints, new, now, floors, strict=True):
        if after[0] > FRICTION_RISE * before[0] + floor:
            warnings.append(
                f"{joint}: friction has risen from {before[0]:.3g} to {after[0]:.3g} N m"
            )
        # A backlash of zero was not measured.
        if before[1] > 0 and after[1] > max(BACKLASH_RISE * before[1], BACKLASH_FLOOR_RAD):
            sizes = f"{1e3 * before[1]:.2f} to {1e3 * after[1]:.2f} mrad"
            warnings.append(f"{joint}: backlash has risen from {sizes}")
    return warnings


# MERGED: The estimates over time, in bounded memory, and the CSV file that keeps them.

HISTORY_FILE, HISTORY_FORMAT = "history.csv", 1
MAX_ROWS = 2000
MAX_BYTES = 32 * MEGABYTE  # a full history of a six-joint arm takes about 1
FIRST_ROW_S, ROW_S = 30.0, 300.0
_LATEST_S = 1e11


class History:
    """When it is full, the row nearest in time to its neighbours goes, so the whole span stays."""

    def __init__(self, most_rows: int = MAX_ROWS) -> None:
        self._most_rows = most_rows
        self._rows: list[tuple[float, Mapping[str, float]]] = []

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, time: float, values: Mapping[str, float]) -> None:
        """In the order of time. A row of the same time is replaced."""
        first, end = (find(self._rows, time, key=itemgetter(0)) for find in (bisect_left, bisect))
        self._rows[first:end] = [(time, values)]
        if len(self._rows) > self._most_rows:
            time_s = self.time
            spans = np.abs(time_s[2::2] - time_s[:-2:2])  # around each odd row
            dropped = set(
                (2 * np.argsort(spans, kind="stable")[: len(spans) // 2 + 1] + 1).tolist()
            )
            self._rows = [row for index, row in enumerate(self._rows) if index not in dropped]

    @property
    def time(self) -> Array:
        return np.array([time for time, _ in self._rows])

    @property
    def names(self) -> list[str]:
        return list({name: None for _, values in self._rows for name in values})

    def column(self, name: str) -> Array:
        """NaN where it was not estimated."""
        return np.array([values.get(name, np.nan) for _, values in self._rows])

    def save(self, path: Path) -> None:
        text, names = io.StringIO(), self.names
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["time", "format", *names])
        for time, values in self._rows:
            cells = (f"{values[name]:.5g}" if name in values else "" for name in names)
            writer.writerow([f"{time:.3f}", HISTORY_FORMAT, *cells])
        write_atomically(path, text.getvalue())

    @staticmethod
    def load(path: Path) -> "History":
        foreign = f"is not a history in format {HISTORY_FORMAT}, with columns 'time' and 'format'"
        try:
            table, history = read_table(path, "time", lambda _: True, MAX_BYTES), History()
        except NoHeaderError:
            raise error_at(path, None, foreign) from None
        time, found = table.columns.pop("time"), table.columns.pop("format", None)
        if found is None or (found != HISTORY_FORMAT).any():
            raise error_at(path, None, foreign)
        # Saving it again would drop each of these.
        for line, cause in table.lost.items():
            raise error_at(path, line, cause)
        for name in (name for name in table.columns if "." not in name):
            raise error_at(path, None, f"column {table.spelling[name]!r:.100} is no estimate")
        for line in table.lines[~((time >= 0) & (time <= _LATEST_S))].tolist():
            raise error_at(path, int(line), "'time' should be in seconds since 1970")
        named = {
            table.spelling[name].rpartition(".")[0] + name[name.rindex(".") :]: values
            for name, values in table.columns.items()
        }
        for row, date_s in enumerate(time.tolist()):
            cells = {k: float(v[row]) for k, v in named.items() if np.isfinite(v[row])}
            history.add(date_s, cells)
        return history


class HistoryWriter:
    """Keeps the history of a running arm in its model folder, by the computer's date."""

    def __init__(self, model: str | None) -> None:
        folder = ModelStore.for_reading(model) if model else None
        self._path = folder.path / HISTORY_FILE if folder and not folder.is_shipped() else None
        self._due_s, self._problem = FIRST_ROW_S, ""
        self.writer = ThreadPoolExecutor(1)  # a slow disk must not delay the collision watch

    def note(self, motion_s: float, values: Mapping[str, float]) -> str:
        """Adds a row after each ROW_S of motion. Returns why the last could not be kept, if so."""
        self._due_s = min(self._due_s, motion_s + ROW_S)  # the estimator may have started afresh
        if self._path and motion_s >= self._due_s:
            self._due_s = motion_s + ROW_S
            self.writer.submit(self._append, self._path, values)
        return self._problem

    def _append(self, path: Path, values: Mapping[str, float]) -> None:
        self._problem = add_row(path, wall.time(), values)


def add_row(path: Path, date_s: float, values: Mapping[str, float]) -> str:
    """Returns why it could not be kept, if so."""
    try:
        history = History.load(path) if os.path.lexists(path) else History()
        history.add(round(date_s, 3), values)
        history.save(path)
    except ArmtrimError as error:
        return str(error)
    return ""
