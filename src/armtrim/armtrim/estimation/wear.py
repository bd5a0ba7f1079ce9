"""How far an arm has drifted from its state when it was identified, and the history of that."""

import csv
import io
import os
import time as wall
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Literal

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import ArmtrimError, error_at
from armtrim.estimation.priors import knows_friction
from armtrim.files import MEGABYTE, spreadsheet_text, write_atomically
from armtrim.logs.csv import NoHeaderError, read_table
from armtrim.model.dynamics import Physics, motor_torque, torque_scale
from armtrim.model.friction import BACKLASH, PRESLIDING_WIDTHS_RAD
from armtrim.model.version import Version
from armtrim.registry.store import ModelStore
from armtrim.robot.robot import Robot
from armtrim.signals import Motion

# Friction is compared at this speed, and under this fraction of the torque limit.
REFERENCE_SPEED_RAD_S = 0.5
REFERENCE_LOAD = 0.1
FRICTION_RISE = 1.35  # A gearbox's friction changes by about a quarter as it warms up.
FRICTION_FLOOR = 0.003  # as a fraction of the torque limit
BACKLASH_RISE = 2.0
BACKLASH_FLOOR_RAD = 2e-4

HISTORY_FILE = "history.csv"
HISTORY_FORMAT = 1
MAX_ROWS = 2000
MAX_BYTES = 32 * MEGABYTE  # A full history of a six-joint arm takes about 1 MB.
FIRST_ROW_S = 30.0  # of motion, before the first row
ROW_S = 300.0  # of motion, between later rows
_LATEST_DATE_S = 1e11


@dataclass(frozen=True)
class Wear:
    """A rise in one joint's friction or backlash, with a line of text for people to read."""

    joint: str
    quantity: Literal["friction", "backlash"]
    text: str


def reference_friction(robot: Robot, physics: Physics) -> Array:
    """Return each motor's friction in N m at one speed and load, (n,).

    In a fit the single terms of friction trade against each other, but their sum does not.
    """
    scale = torque_scale(robot)
    # The first row moves forward, and the second backward.
    direction = np.outer([1.0, -1.0], np.ones(len(robot.joints)))
    zeros = np.zeros_like(direction)
    motors = Motion(np.array([0.0, 1.0]), zeros, REFERENCE_SPEED_RAD_S * direction, zeros)
    presliding = np.repeat(direction[..., None], len(PRESLIDING_WIDTHS_RAD), axis=-1)
    load = np.tile(REFERENCE_LOAD * scale, (2, 1))
    (forward, backward), _ = motor_torque(physics.actuators, motors, load, scale, presliding)
    return (forward - backward) / 2


def when_new(robot: Robot, version: Version) -> Array | None:
    """Return the friction and backlash, (n, 2), against which wear is measured.

    There are none for a model that knows no friction yet.
    """
    physics = version.physics
    if version.when_new is None and knows_friction(robot, physics):
        backlash = physics.actuators.coefficients[:, BACKLASH]
        return np.column_stack([reference_friction(robot, physics), backlash])
    return version.when_new


def find_wear(robot: Robot, new: Array, physics: Physics) -> list[Wear]:
    """Return where `physics` has much more friction or backlash than `new`, from `when_new`."""
    friction = reference_friction(robot, physics)
    backlash = physics.actuators.coefficients[:, BACKLASH]
    floor = FRICTION_FLOOR * torque_scale(robot)
    found = []
    for index, joint in enumerate(robot.joints):
        new_friction, new_backlash = new[index]
        if friction[index] > FRICTION_RISE * new_friction + floor[index]:
            sizes = f"{new_friction:.3g} to {friction[index]:.3g} N m"
            found.append(Wear(joint, "friction", f"{joint}: friction has risen from {sizes}"))
        measured = new_backlash > 0
        if measured and backlash[index] > max(BACKLASH_RISE * new_backlash, BACKLASH_FLOOR_RAD):
            sizes = f"{1e3 * new_backlash:.2f} to {1e3 * backlash[index]:.2f} mrad"
            found.append(Wear(joint, "backlash", f"{joint}: backlash has risen from {sizes}"))
    return found


class History:
    """Named estimates over time, in bounded memory, and the CSV file that keeps them.

    When it is full, the rows that are nearest to their neighbours go, so the whole span stays.
    """

    def __init__(self, most_rows: int = MAX_ROWS) -> None:
        self._most_rows = most_rows
        self._rows: list[tuple[float, Mapping[str, float]]] = []

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, time: float, values: Mapping[str, float]) -> None:
        """Insert a row in the order of time. It replaces a row of the same time."""
        first = bisect_left(self._rows, time, key=itemgetter(0))
        end = bisect_right(self._rows, time, key=itemgetter(0))
        self._rows[first:end] = [(time, values)]
        if len(self._rows) > self._most_rows:
            self._thin()

    def _thin(self) -> None:
        """Drop the more crowded half of the odd rows."""
        time = self.time
        spans = np.abs(time[2::2] - time[:-2:2])  # around each odd row
        most_crowded = np.argsort(spans, kind="stable")[: len(spans) // 2 + 1]
        dropped = set((2 * most_crowded + 1).tolist())
        self._rows = [row for index, row in enumerate(self._rows) if index not in dropped]

    @property
    def time(self) -> Array:
        """The time of each row."""
        return np.array([time for time, _ in self._rows])

    @property
    def names(self) -> list[str]:
        """The name of every estimate, in the order of first appearance."""
        return list(dict.fromkeys(name for _, values in self._rows for name in values))

    def column(self, name: str) -> Array:
        """Return one estimate in each row. It is NaN where it was not estimated."""
        return np.array([values.get(name, np.nan) for _, values in self._rows])

    def save(self, path: Path) -> None:
        """Replace the CSV file at `path` atomically."""
        names = self.names
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["time", "format", *map(spreadsheet_text, names)])
        for time, values in self._rows:
            cells = [f"{values[name]:.5g}" if name in values else "" for name in names]
            writer.writerow([f"{time:.3f}", HISTORY_FORMAT, *cells])
        write_atomically(path, text.getvalue())

    @staticmethod
    def load(path: Path) -> "History":
        """Read a CSV file. Raise `InputError` if it holds anything that `save` would drop."""
        foreign = f"is not a history in format {HISTORY_FORMAT}, with columns 'time' and 'format'"
        try:
            table = read_table(path, "time", lambda _: True, MAX_BYTES)
        except NoHeaderError:
            raise error_at(path, None, foreign) from None
        time = table.columns.pop("time")
        formats = table.columns.pop("format", None)
        if formats is None or (formats != HISTORY_FORMAT).any():
            raise error_at(path, None, foreign)
        if table.lost:
            line, cause = next(iter(table.lost.items()))
            raise error_at(path, line, cause)

        columns = {}
        for name, values in table.columns.items():
            if "." not in name:
                raise error_at(path, None, f"column {table.spelling[name]!r:.100} is no estimate")
            # The reader normalises names, but a joint's name must stay as it was spelled.
            joint = table.spelling[name].rpartition(".")[0]
            term = name.rpartition(".")[2]
            columns[f"{joint}.{term}"] = values
        bad_lines = table.lines[~((time >= 0) & (time <= _LATEST_DATE_S))]
        if len(bad_lines):
            raise error_at(path, int(bad_lines[0]), "'time' should be in seconds since 1970")

        history = History()
        for row, date_s in enumerate(time.tolist()):
            cells = {name: float(values[row]) for name, values in columns.items()}
            history.add(date_s, {name: cell for name, cell in cells.items() if np.isfinite(cell)})
        return history


def add_history_row(path: Path, date_s: float, values: Mapping[str, float]) -> str:
    """Add a row to a history file. Return why that failed, or an empty string."""
    try:
        history = History.load(path) if os.path.lexists(path) else History()
        history.add(round(date_s, 3), values)
        history.save(path)
    except ArmtrimError as error:
        return str(error)
    return ""


class HistoryWriter:
    """Keeps a running arm's history in its model folder, dated by the computer's clock.

    It writes nothing without a model folder, or into a shipped one.

    Attributes:
        writer: The thread that writes, so that a slow disk cannot delay collision detection.
    """

    def __init__(self, model: str | None) -> None:
        self.writer = ThreadPoolExecutor(1)
        self._path: Path | None = None
        self._due_s = FIRST_ROW_S
        self._problem = ""
        if model:
            store = ModelStore.for_reading(model)
            if not store.is_shipped():
                self._path = store.path / HISTORY_FILE

    def note(self, motion_s: float, values: Mapping[str, float]) -> str:
        """Add a row if one is due. Return why the last one failed, or an empty string."""
        self._due_s = min(self._due_s, motion_s + ROW_S)  # The estimator may have started again.
        if self._path and motion_s >= self._due_s:
            self._due_s = motion_s + ROW_S
            self.writer.submit(self._append, self._path, values)
        return self._problem

    def _append(self, path: Path, values: Mapping[str, float]) -> None:
        self._problem = add_history_row(path, wall.time(), values)
