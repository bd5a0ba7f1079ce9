"""`armtrim inspect` describes a recording, and says what is wrong with it."""

import numpy as np
from typer import Typer

from armtrim.arrays import Array
from armtrim.logs.log import SIGNALS
from armtrim.logs.query import Query
from armtrim.logs.read import MAX_STEP_S, read_recording_pieces
from armtrim.logs.repair import Recording, typical_step_s
from armtrim_cli.console import Grid, progress_if_long, show
from armtrim_cli.options import Columns, Json, LogIn, Topic

MIN_TRAVEL_RAD = 0.01  # less counts as standing still
MAX_TRAVEL_RAD = 4 * np.pi + 1  # more suggests another unit than radians
MIN_RATE_HZ = 50.0

app = Typer(add_completion=False)


@app.command()
def run_inspect(
    log_path: LogIn, columns: Columns = None, topic: Topic = None, as_json: Json = False
) -> None:
    """Say what a recording holds, and what is wrong with it."""
    summary = None
    with progress_if_long(f"Reading {log_path.name}") as report_progress:
        query = Query(columns=columns, topic=topic)
        for recording in read_recording_pieces(log_path, query, report_progress):
            summary = summary or _Summary(recording)
            summary.add(recording)
    assert summary is not None
    rate_hz = 1 / float(np.median(summary.steps_s))
    duration_s = float(recording.time[-1] - summary.start_s)
    signals = [signal for signal in SIGNALS if signal in summary.peaks]

    warnings = list(recording.warnings)
    if not summary.has_effort_column:
        warnings.append("There is no effort: inertias and friction cannot be identified.")
    if recording.unknown_unit:
        warnings.append(f"Positions are shown as they were recorded: {recording.unknown_unit}.")
    warnings += summary.motion_warnings(units_are_known=not recording.unknown_unit)
    if rate_hz < 1 / MAX_STEP_S:
        warnings.append(f"Samples are {1 / rate_hz:g} s apart; is the time in milliseconds?")
    elif round(rate_hz) < MIN_RATE_HZ:
        warnings.append(f"{rate_hz:.3g} Hz is too slow to show delay, backlash or gear ripple.")

    result = {
        "joints": recording.joints,
        "samples": summary.samples,
        "duration_s": duration_s,
        "rate_hz": rate_hz,
        "topic": recording.topic,
        "signals": signals,
        "simulated": recording.simulated,
        "episodes": len(summary.episodes) or None,
        "left_out": sorted(recording.lost),
        "warnings": warnings,
    }
    samples = "simulated samples" if recording.simulated else "samples"
    if summary.episodes:
        samples += f" in {len(summary.episodes)} episode(s)"
    headline = (
        f"{recording.topic or log_path.name}: {summary.samples} {samples} over "
        f"{duration_s:.2f} s at {rate_hz:.4g} Hz, with {', '.join(signals)}"
    )
    show(result, as_json, headline, summary.range_grid(), *warnings)


class _Summary:
    """The extent of a log's signals, gathered piece by piece from its `first` on."""

    def __init__(self, first: Recording) -> None:
        self.start_s = float(first.time[0])
        self.samples = 0
        self.steps_s: list[float] = []
        self.episodes: set[int] = set()
        self.peaks: dict[str, Array] = {}
        self.has_effort_column = False
        self._joints = np.array(first.joints)
        self._lowest = first.signals["position"][0].copy()
        self._highest = self._lowest
        self._rises = np.zeros(len(self._joints), bool)
        self._falls = self._rises

    def add(self, piece: Recording) -> None:
        """Take in the next piece."""
        self.samples += piece.samples
        self.steps_s.append(typical_step_s(piece.time))
        self.has_effort_column |= "effort" in piece.signals or "effort" in piece.unmeasured
        if piece.episode is not None:
            self.episodes.update(np.unique(piece.episode).tolist())
        for signal, values in piece.signals.items():
            peak = np.abs(values).max(axis=0)
            self.peaks[signal] = np.fmax(self.peaks.get(signal, peak), peak)
        position = piece.signals["position"]
        lowest_yet = np.minimum(np.minimum.accumulate(position), self._lowest)
        highest_yet = np.maximum(np.maximum.accumulate(position), self._highest)
        self._rises = self._rises | ((position - lowest_yet).max(axis=0) > MIN_TRAVEL_RAD)
        self._falls = self._falls | ((highest_yet - position).max(axis=0) > MIN_TRAVEL_RAD)
        self._lowest = lowest_yet[-1].copy()
        self._highest = highest_yet[-1].copy()

    def range_grid(self) -> Grid:
        """Return each joint's range and peaks, with a dash for what was not measured."""
        columns = {"Lowest": self._lowest, "Highest": self._highest}
        for signal in ("velocity", "effort"):
            if signal in self.peaks:
                columns[f"Peak {signal}"] = self.peaks[signal]
        rows = []
        for index, joint in enumerate(self._joints.tolist()):
            numbers = [values[index] for values in columns.values()]
            rows.append([joint, *("-" if np.isnan(x) else f"{x:.3f}" for x in numbers)])
        return Grid(["Joint", *columns], rows)

    def motion_warnings(self, units_are_known: bool) -> list[str]:
        """Return warnings about joints that move too little or implausibly far."""
        problems = {
            "Never moves": ~self._rises & ~self._falls,
            "Moves one way only": self._rises != self._falls,
        }
        if units_are_known:
            too_far = self._highest - self._lowest > MAX_TRAVEL_RAD
            problems["Spans over two turns, so may be in degrees or counts"] = too_far
        return [
            f"{problem}: {', '.join(self._joints[which])}."
            for problem, which in problems.items()
            if which.any()
        ]
