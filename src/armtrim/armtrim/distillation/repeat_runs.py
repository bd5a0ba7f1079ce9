"""Cuts the controller's record of its tracking into runs: one for each move of the reference."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from armtrim.arrays import Array, resample
from armtrim.control.setpoints import Tracking
from armtrim.model.repeats import LEAD_S, STEP_S, starts_and_ends
from armtrim.robot.robot import Robot

SHORTEST_MOVE_S = 0.2
LONGEST_MOVE_S = 60.0
TAIL_S = 0.4  # a correction goes on for this long into the rest after its move
HISTORY_S = 3.0  # before a run, for the integral of the error
MARGIN_S = 0.2  # after it, for the filters
# Tracking is interrupted if a gap between two cycles is longer than both of these.
MAX_GAP_CYCLES = 3
MAX_GAP_S = 0.03
_SEARCH_STEP_S = 0.005
_SAME_START_S = 0.02  # a start that is found again is this near to where it was found before


@dataclass(frozen=True, eq=False)
class Run:
    """The cycles of one move, with some before and after it. Signals are (cycles, n).

    Attributes:
        time: The cycles' stamps. The next six are the other fields of `Tracking`.
        began_s: The time of the move's first row.
        moving_s: For how long the reference moved.
        rows: How many rows the move has, with the rest that followed it.
    """

    time: Array
    position: Array
    velocity: Array
    error: Array
    feedforward: Array
    correction: Array
    payload_kg: Array
    began_s: float
    moving_s: float
    rows: int

    @property
    def row_time(self) -> Array:
        """The time of each row of the move."""
        return self.began_s + STEP_S * np.arange(self.rows)

    @property
    def payload_range_kg(self) -> tuple[float, float]:
        """The least and the most payload during the move."""
        payload_kg = np.interp(self.row_time, self.time, self.payload_kg)
        return float(payload_kg.min()), float(payload_kg.max())

    def on_rows(self, signal: Array) -> Array:
        """Return one of the signals at the move's rows, (rows, n)."""
        return resample(self.row_time, self.time, signal)

    def path(self) -> Array:
        """Return the reference's position at the move's rows, exactly even on a slow arm."""
        spline = CubicHermiteSpline(self.time - self.began_s, self.position, self.velocity)
        return spline(np.clip(self.row_time, self.time[0], self.time[-1]) - self.began_s)


class RunCutter:
    """Collects cycles, and hands over each move once the rest after it has been seen.

    A move that was interrupted, by a fault or by a gap in the states, is never handed over.
    """

    def __init__(self, robot: Robot) -> None:
        self._max_gap_s = max(MAX_GAP_CYCLES * robot.drive.period_s, MAX_GAP_S)
        self._pieces: list[Tracking] = []
        self._handed_over_s = -np.inf  # the start of the last move that was

    def add(self, tracking: Tracking) -> None:
        """Take some more cycles. What came before a gap is forgotten."""
        before_s = self._pieces[-1].time[-1] if self._pieces else -np.inf
        steps_s = np.diff(tracking.time, prepend=before_s)
        rows = steps_s != 0  # a state may come twice
        gaps = np.flatnonzero((steps_s < 0) | (steps_s > self._max_gap_s))
        if len(gaps):
            self._pieces = []
            self._handed_over_s = -np.inf
            rows[: gaps[-1]] = False
        if rows.any():
            self._pieces.append(Tracking._make(signal[rows] for signal in tracking))

    def cut(self) -> list[Run]:
        """Return the runs that have become complete since the last call."""
        if len(self._pieces) < 2:
            return []
        signals = [np.concatenate(field) for field in zip(*self._pieces, strict=True)]
        time = signals[0]
        starts_s, ends_s = _moves_in(time, velocity=signals[2])

        runs = []
        needed_from_s = time[-1]
        for index, start_s in enumerate(starts_s):
            if start_s < self._handed_over_s + _SAME_START_S:
                continue
            end_s = min(ends_s[ends_s > start_s], default=np.inf)
            next_start_s = min(starts_s[index + 1 :], default=np.inf)
            last_row_s = max(min(end_s + TAIL_S, next_start_s), end_s)
            if last_row_s + MARGIN_S > time[-1]:
                needed_from_s = max(start_s, time[-1] - LONGEST_MOVE_S)
                break
            self._handed_over_s = start_s
            if end_s - start_s >= SHORTEST_MOVE_S:
                runs.append(_run(signals, start_s, end_s, last_row_s))
        first = np.searchsorted(time, needed_from_s - LEAD_S - HISTORY_S)
        self._pieces = [Tracking._make(signal[first:] for signal in signals)]
        return runs


def _moves_in(time: Array, velocity: Array) -> tuple[Array, Array]:
    even_time = time[0] + np.arange(0.0, time[-1] - time[0] + _SEARCH_STEP_S, _SEARCH_STEP_S)
    even_velocity = resample(even_time, time, velocity)
    acceleration = np.gradient(even_velocity, _SEARCH_STEP_S, axis=0)
    return starts_and_ends(even_time, even_velocity, acceleration)


def _run(signals: list[Array], start_s: float, end_s: float, last_row_s: float) -> Run:
    began_s = float(start_s - LEAD_S)
    first, stop = np.searchsorted(signals[0], [began_s - HISTORY_S, last_row_s + MARGIN_S])
    time, position, velocity, error, feedforward, correction, payload_kg = (
        signal[first:stop] for signal in signals
    )
    return Run(
        time=time,
        position=position,
        velocity=velocity,
        error=error,
        feedforward=feedforward,
        correction=correction,
        payload_kg=payload_kg,
        began_s=began_s,
        moving_s=float(end_s - start_s),
        rows=int((last_row_s - began_s) / STEP_S) + 1,
    )
