"""Reads bench logs: BAM's JSON, `t,target_pos,actual_pos` CSV, or any log of a single joint."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from armtrim.arrays import Array
from armtrim.documents import read_object, validated
from armtrim.errors import error_at, suggestion
from armtrim.files import MEGABYTE
from armtrim.logs.bag_files import is_bag
from armtrim.logs.csv import NoHeaderError, Table, read_table, take
from armtrim.logs.read import read_recording
from armtrim.logs.repair import Recording, repair, typical_step_s

MAX_JSON_BYTES = 64 * MEGABYTE
MAX_DURATION_S = 3600.0
MAX_STEP_S = 0.5
MAX_ANGLE_RAD = 40.0
GRAVITY = 9.80665
_SHORT_NAMES = {"position": "actual_pos", "target": "target_pos"}


class Rig(BaseModel):
    """A pendulum that hangs down at zero: a weight at the end of an even rod.

    Attributes:
        mass: Of the weight, in kg.
        arm_mass: Of the rod, in kg.
        length: Of the rod, in m.
        kp: The proportional gain that the servo's firmware was given, if known.
        vin: The supply voltage, if known.
        motor: The servo's name.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    mass: float = Field(default=0.0, ge=0, le=1e6)
    arm_mass: float = Field(default=0.0, ge=0, le=1e6)
    length: float = Field(default=0.0, ge=0, le=1e3)
    kp: float | None = Field(default=None, gt=0)
    vin: float | None = Field(default=None, gt=0)
    motor: str = ""

    @property
    def inertia(self) -> float:
        """The pendulum's inertia about the shaft, in kg m^2."""
        return (self.mass + self.arm_mass / 3) * self.length**2

    @property
    def weight_nm(self) -> float:
        """The torque of gravity when the pendulum is level."""
        return (self.mass + self.arm_mass / 2) * self.length * GRAVITY


class _Entry(BaseModel):
    """One sample of a BAM log."""

    timestamp: float
    goal_position: float
    position: float | None = None
    torque_enable: bool = True


class _BamLog(Rig):
    """A BAM log, which states its rig beside its samples."""

    entries: list[_Entry] = Field(min_length=2, fail_fast=True)


@dataclass(frozen=True, eq=False)
class BenchLog:
    """One recording of an actuator on its rig. Arrays are (T,)."""

    source: Path
    rig: Rig
    stamps: Array  # as in the file
    time: Array
    target: Array
    position: Array
    powered: Array  # 1 or 0
    effort: Array | None = None
    warnings: tuple[str, ...] = ()

    @cached_property
    def step_s(self) -> float:
        """The typical time between rows."""
        return typical_step_s(self.time)


def read_bench_log(
    path: Path, rig: Rig, columns: Path | None = None, measured: bool = True
) -> BenchLog:
    """Read a log of one joint's target and position.

    Args:
        path: The file or bag.
        rig: The rig to assume where the file states none.
        columns: A column map, for a CSV of another layout.
        measured: If false, only the first position is read, and no effort.
    """
    if path.suffix.lower() == ".json":
        recording, rig = _read_bam(path)
    else:
        recording = _read_csv_or_bag(path, columns)
    if len(recording.joints) != 1 or "target" not in recording.signals:
        found = f"it has {', '.join(recording.signals)} of {len(recording.joints)} joint(s)"
        raise error_at(path, None, f"should hold the position and target of one joint; {found}")
    if not measured:
        recording.signals["position"][1:] = recording.signals["position"][0]
        recording.signals.pop("effort", None)
    repair(recording)
    if "target" not in recording.signals:
        raise error_at(path, None, "the target is empty or NaN")
    signals = {name: np.ascontiguousarray(x[:, 0]) for name, x in recording.signals.items()}
    log = BenchLog(
        source=path,
        rig=rig,
        stamps=recording.stamps,
        time=recording.time,
        target=signals["target"],
        position=signals["position"],
        powered=signals.get("powered", np.ones(len(recording.time))),
        effort=signals.get("effort"),
        warnings=tuple(recording.warnings),
    )
    _require_seconds_and_radians(log)
    return log


def _require_seconds_and_radians(log: BenchLog) -> None:
    duration_s = np.ptp(log.time)
    if not (0 < duration_s <= MAX_DURATION_S and log.step_s <= MAX_STEP_S):
        cause = f"lasts {duration_s:g} in steps of {log.step_s:g}; time should be in seconds"
        raise error_at(log.source, None, f"{cause}, and last up to {MAX_DURATION_S:g}")
    for name, angles in (("target", log.target), ("position", log.position)):
        largest = np.abs(angles).max()
        if largest > MAX_ANGLE_RAD:
            advice = "give degrees or counts a column map (--columns)"
            raise error_at(log.source, None, f"the {name} reaches {largest:g}; {advice}")


def _read_bam(path: Path) -> tuple[Recording, Rig]:
    document = read_object(path, MAX_JSON_BYTES)
    document.setdefault("arm_mass", document.get("arm-mass", 0.0))
    for key in ("entries", "mass", "length"):
        if key not in document:
            raise error_at(path, None, f"is not a BAM log: it has no '{key}'")
    log = validated(_BamLog, document, path)
    rows = [(e.timestamp, e.position, e.goal_position, e.torque_enable) for e in log.entries]
    time, position, target, powered = np.array(rows, float).T
    signals = {
        "position": position[:, None],
        "target": target[:, None],
        "powered": powered[:, None],
    }
    entry_numbers = np.arange(len(time)) + 1.0
    recording = Recording(path, ("servo",), time, signals, entry_numbers, len(time), "entries")
    return recording, Rig(**log.model_dump(exclude={"entries"}))


def _read_csv_or_bag(path: Path, columns: Path | None) -> Recording:
    if columns is None and not is_bag(path):
        time_column, table = _read_short_table(path)
        # A "time" column with neither of the short names beside it is armtrim's usual layout.
        if time_column == "t" or len(table.columns) > 1:
            return _short_recording(path, time_column, table)
    return read_recording(path, signals=("target", "effort"), columns=columns)


def _read_short_table(path: Path) -> tuple[str, Table]:
    """Return the name of the time column, and a table of it and the short names' columns."""
    for time_column in ("t", "time"):
        wanted = {time_column, *_SHORT_NAMES.values()}
        try:
            return time_column, read_table(path, time_column, wanted.__contains__)
        except NoHeaderError:
            continue
    cause = "has no 't,target_pos,actual_pos' header; other layouts need a column map (--columns)"
    raise error_at(path, None, cause)


def _short_recording(path: Path, time_column: str, table: Table) -> Recording:
    for name in _SHORT_NAMES.values():
        if name not in table.columns:
            raise error_at(path, None, f"has no '{name}'; {suggestion(name, table.header):.300}")
    time = take(table, "time", [time_column])[:, 0]
    signals = {signal: take(table, signal, [name]) for signal, name in _SHORT_NAMES.items()}
    row_count = len(time) + len(table.lost)
    return Recording(path, ("servo",), time, signals, table.lines, row_count, lost=table.lost)
