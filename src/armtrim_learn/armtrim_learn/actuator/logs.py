"""Bench logs: BAM's JSON, `t,target_pos,actual_pos` CSV, or any log of a single joint."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from armtrim.arrays import Array
from armtrim.documents import read_object, validated
from armtrim.errors import error_at, suggestion
from armtrim.files import MEGABYTE
from armtrim.logs.bag_files import is_bag
from armtrim.logs.csv import NoHeaderError, read_table, take
from armtrim.logs.read import read_recording
from armtrim.logs.repair import Recording, repair, typical_step_s

MAX_JSON_BYTES = 64 * MEGABYTE
MAX_DURATION_S = 3600.0
MAX_STEP_S = 0.5
MAX_ANGLE_RAD = 40.0
GRAVITY = 9.80665
_SHORT_NAMES = {"position": "actual_pos", "target": "target_pos"}


class Rig(BaseModel):
    """A pendulum that hangs down at zero: a weight at the end of an even rod."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    mass: float = Field(default=0.0, ge=0, le=1e6)
    arm_mass: float = Field(default=0.0, ge=0, le=1e6)
    length: float = Field(default=0.0, ge=0, le=1e3)
    kp: float | None = Field(default=None, gt=0)
    vin: float | None = Field(default=None, gt=0)
    motor: str = ""

    @property
    def inertia(self) -> float:
        return (self.mass + self.arm_mass / 3) * self.length**2

    @property
    def weight_nm(self) -> float:
        return (self.mass + self.arm_mass / 2) * self.length * GRAVITY


class _Entry(BaseModel):
    timestamp: float
    goal_position: float
    position: float | None = None
    torque_enable: bool = True


class _BamLog(Rig):
    entries: list[_Entry] = Field(min_length=2, fail_fast=True)


@dataclass(frozen=True, eq=False)
class BenchLog:
    """Arrays are (T,)."""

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
        return typical_step_s(self.time)


def read_bench_log(
    path: Path, rig: Rig, columns: Path | None = None, measured: bool = True
) -> BenchLog:
    """`rig` serves where the file states none. Unless `measured`, one position is read."""
    if path.suffix.lower() == ".json":
        r, rig = _read_bam(path)
    else:
        r = _read_other(path, columns)
    if len(r.joints) != 1 or "target" not in r.signals:
        found = f"it has {', '.join(r.signals)} of {len(r.joints)} joint(s)"
        raise error_at(path, None, f"should hold the position and target of one joint; {found}")
    if not measured:
        r.signals["position"][1:] = r.signals["position"][0]
        r.signals.pop("effort", None)
    repair(r)
    if "target" not in r.signals:
        raise error_at(path, None, "the target is empty or NaN")
    signals = {name: np.ascontiguousarray(values[:, 0]) for name, values in r.signals.items()}
    powered = signals.get("powered", np.ones(len(r.time)))
    log = BenchLog(path, rig, r.stamps, r.time, signals["target"], signals["position"], powered)
    if not (0 < np.ptp(log.time) <= MAX_DURATION_S and log.step_s <= MAX_STEP_S):
        cause = f"lasts {np.ptp(log.time):g} in steps of {log.step_s:g}; time should be in seconds"
        raise error_at(path, None, f"{cause}, and last up to {MAX_DURATION_S:g}")
    for name in ("target", "position"):
        if (largest := np.abs(signals[name]).max()) > MAX_ANGLE_RAD:
            advice = "give degrees or counts a column map (--columns)"
            raise error_at(path, None, f"the {name} reaches {largest:g}; {advice}")
    return replace(log, effort=signals.get("effort"), warnings=tuple(r.warnings))


def _read_bam(path: Path) -> tuple[Recording, Rig]:
    document = read_object(path, MAX_JSON_BYTES)
    document.setdefault("arm_mass", document.get("arm-mass", 0.0))
    for key in ("entries", "mass", "length"):
        if key not in document:
            raise error_at(path, None, f"is not a BAM log: it has no '{key}'")
    log = validated(_BamLog, document, path)
    rows = [(e.timestamp, e.position, e.goal_position, e.torque_enable) for e in log.entries]
    time, *values = np.array(rows, float).T
    names, count = ("position", "target", "powered"), len(time)
    signals = {name: column[:, None] for name, column in zip(names, values, strict=True)}
    recording = Recording(path, ("servo",), time, signals, np.arange(count) + 1.0, count, "entries")
    return recording, Rig(**log.model_dump(exclude={"entries"}))


def _read_other(path: Path, columns: Path | None) -> Recording:
    if columns is None and not is_bag(path):
        for key in ("t", "time"):
            try:
                table = read_table(path, key, {key, *_SHORT_NAMES.values()}.__contains__)
            except NoHeaderError:
                continue
            if key == "time" and len(table.columns) == 1:
                break
            for name in set(_SHORT_NAMES.values()) - set(table.columns):
                raise error_at(
                    path, None, f"has no '{name}'; {suggestion(name, table.header):.300}"
                )
            time = take(table, "time", [key])[:, 0]
            signals = {signal: take(table, signal, [name]) for signal, name in _SHORT_NAMES.items()}
            count = len(time) + len(table.lost)
            return Recording(path, ("servo",), time, signals, table.lines, count, lost=table.lost)
        else:
            cause = "has no 't,target_pos,actual_pos' header; other layouts need a column map"
            raise error_at(path, None, f"{cause} (--columns)")
    return read_recording(path, signals=("target", "effort"), columns=columns)
