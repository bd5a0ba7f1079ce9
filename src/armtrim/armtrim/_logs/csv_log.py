"""Logs as CSV: `time`, then `<joint>.<signal>` columns."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import located, suggestion
from armtrim._files import write_atomically
from armtrim._logs.log import SIGNALS, Log
from armtrim._logs.table import Table, read_table
from armtrim._robot.robot import Robot

MAX_STEP_S = 0.2
MIN_STEP_S = 2e-5
MAX_VALUE = 1e6
_PAST_LIMIT = 0.5
_UNIT_FACTOR = 5.0  # below the 9.5 between rpm and rad/s, far above any filter's loss
_MIN_UNIT_ROWS = 50


def read_log(path: Path, robot: Robot, signals: tuple[str, ...] = SIGNALS) -> Log:
    """Positions and `signals` of `robot`'s joints; for a bare URDF, of those that the log has.

    Other columns are not parsed, so nothing in them can spoil the log.
    """
    names = {f"{joint}.{s}".lower() for joint in robot.joints for s in ("position", *signals)}
    table = read_table(path, "time", {"time", "simulated", *names}.__contains__)
    joints = _joints(table, robot)
    time = table.columns["time"]
    for row in np.flatnonzero(~np.isfinite(time)):
        raise table.error(row, "'time' is empty or not finite")
    for row in np.flatnonzero(np.diff(time) < 0):
        raise table.error(row + 1, f"time runs back, from {time[row]} to {time[row + 1]}")
    found = {signal: _signal(table, joints, signal) for signal in SIGNALS}
    position = found.pop("position")
    assert position is not None
    simulated = bool(np.nansum(table.columns.get("simulated", 0.0)))
    log = Log(path, joints, time, position, **found, simulated=simulated)
    _check_units(log, table, robot)
    _check_velocity_unit(log)
    return log


def write_log(
    path: Path, joints: tuple[str, ...], time: Array, signals: Mapping[str, Array], simulated: bool
) -> None:
    """A simulated arm's log says so in every row, so that a model fitted on it is marked too."""
    names = [f"{joint}.{signal}" for signal in signals for joint in joints]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["time", *names, *["simulated"] * simulated])
    for stamp, row in zip(time.tolist(), np.hstack(list(signals.values())), strict=True):
        writer.writerow([stamp, *(f"{value:.9g}" for value in row.tolist()), *[1] * simulated])
    write_atomically(path, text.getvalue())


def _joints(table: Table, robot: Robot) -> tuple[str, ...]:
    logged = [name.removesuffix(".position") for name in table.header if name.endswith(".position")]
    present = tuple(joint for joint in robot.joints if joint.lower() in logged)
    absent = [joint for joint in robot.joints if joint not in present]
    known = {joint.lower() for joint in robot.joints} | {b.joint.lower() for b in robot._bodies}
    strangers = [name for name in logged if name not in known]
    # A log may leave out a bare URDF's gripper, but a joint beside a stranger is a misspelling.
    if absent and (robot._profile.joints or strangers or not present):
        others = [name for name in table.header if name.rpartition(".")[0] not in known]
        column = f"{absent[0]}.position"
        hint = suggestion(column, others).replace("valid:", "other columns:")
        raise located(table.path, None, f"has no column '{column}'; {hint:.300}")
    return present


def _signal(table: Table, joints: tuple[str, ...], signal: str) -> Array | None:
    names = [f"{joint}.{signal}".lower() for joint in joints]
    columns = [table.columns.get(name, np.full(len(table.lines), np.nan)) for name in names]
    values = np.column_stack(columns)
    if signal != "position" and np.isnan(values).all(axis=0).any():
        return None
    for row, joint in np.argwhere(~(np.abs(values) < MAX_VALUE)):
        problem = "is empty or NaN" if np.isnan(values[row, joint]) else "is impossibly large"
        raise table.error(row, f"'{joints[joint]}.{signal}' {problem}")
    # Drivers that do not measure velocity or effort often fill it with zeros.
    return values if signal in ("position", "target") or values.any() else None


def _check_units(log: Log, table: Table, robot: Robot) -> None:
    if len(log.time) > 1 and log.time[-1] == log.time[0]:
        raise located(log.source, None, "every row has the same time")
    if not MIN_STEP_S <= log.step_s <= MAX_STEP_S:
        cause = f"rows are {log.step_s:g} apart in time, which should be in seconds"
        raise located(log.source, None, f"{cause} and step by {MIN_STEP_S:g} to {MAX_STEP_S:g}")
    order = [robot.joints.index(joint) for joint in log.joints]
    lower, upper = robot._limits.lower[order], robot._limits.upper[order]
    outside = (log.position < lower - _PAST_LIMIT) | (log.position > upper + _PAST_LIMIT)
    for row, joint in np.argwhere(outside & (lower < upper)):
        raise table.error(
            row,
            f"'{log.joints[joint]}.position' is {log.position[row, joint]:g}, far outside its "
            f"limits of {lower[joint]:.3g} to {upper[joint]:.3g}; is it in degrees, not radians?",
        )


def _check_velocity_unit(log: Log) -> None:
    """Refuse a velocity that has the shape of the position's rate, but another size."""
    steps = np.diff(log.time)
    even = np.flatnonzero((steps > 0) & (steps < 2 * log.step_s))
    if log.velocity is None or len(even) < _MIN_UNIT_ROWS:
        return
    rates = np.diff(log.position, axis=0)[even] / steps[even, None]
    for joint, rate, stated in zip(log.joints, rates.T, log.velocity[even].T, strict=True):
        shared = rate @ stated
        if shared**2 > 0.8 * (rate @ rate) * (stated @ stated):
            factor = shared / (rate @ rate)
            if not 1 / _UNIT_FACTOR < factor < _UNIT_FACTOR:
                cause = f"'{joint}.velocity' is {factor:.3g} times the rate of '{joint}.position'"
                raise located(log.source, None, f"{cause}; check its unit and sign")
