"""`armtrim inspect` describes a recording, and says what is wrong with it."""

import numpy as np
from typer import Typer

from armtrim.logs.log import SIGNALS
from armtrim.logs.read import MAX_STEP_S, read_recording
from armtrim.logs.repair import Recording, repair, typical_step_s
from armtrim_cli.console import Grid, show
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
    recording = read_recording(log_path, columns=columns, topic=topic)
    had_effort = "effort" in recording.signals
    repair(recording)
    rate_hz = 1 / typical_step_s(recording.time)
    duration_s = float(recording.time[-1] - recording.time[0])
    signals = [signal for signal in SIGNALS if signal in recording.signals]

    warnings = list(recording.warnings)
    if not had_effort:
        warnings.append("There is no effort: inertias and friction cannot be identified.")
    warnings += _motion_warnings(recording)
    if rate_hz < 1 / MAX_STEP_S:
        warnings.append(f"Samples are {1 / rate_hz:g} s apart; is the time in milliseconds?")
    elif rate_hz < MIN_RATE_HZ:
        warnings.append(f"{rate_hz:.3g} Hz is too slow to show delay, backlash or gear ripple.")

    result = {
        "joints": recording.joints,
        "samples": recording.samples,
        "duration_s": duration_s,
        "rate_hz": rate_hz,
        "topic": recording.topic,
        "signals": signals,
        "simulated": recording.simulated,
        "left_out": sorted(recording.lost),
        "warnings": warnings,
    }
    samples = "simulated samples" if recording.simulated else "samples"
    headline = (
        f"{recording.topic or log_path.name}: {recording.samples} {samples} over "
        f"{duration_s:.2f} s at {rate_hz:.4g} Hz, with {', '.join(signals)}"
    )
    show(result, as_json, headline, _range_grid(recording), *warnings)


def _range_grid(recording: Recording) -> Grid:
    position = recording.signals["position"]
    columns = {"Lowest": position.min(axis=0), "Highest": position.max(axis=0)}
    for signal in ("velocity", "effort"):
        if signal in recording.signals:
            columns[f"Peak {signal}"] = np.abs(recording.signals[signal]).max(axis=0)
    return Grid.of_numbers("Joint", recording.joints, columns, decimals=3)


def _motion_warnings(recording: Recording) -> list[str]:
    """Return warnings about joints that move too little or implausibly far."""
    position = recording.signals["position"]
    joints = np.array(recording.joints)
    rises = (position - np.minimum.accumulate(position)).max(axis=0) > MIN_TRAVEL_RAD
    falls = (np.maximum.accumulate(position) - position).max(axis=0) > MIN_TRAVEL_RAD
    too_far = np.ptp(position, axis=0) > MAX_TRAVEL_RAD
    problems = {
        "Never moves": joints[~rises & ~falls],
        "Moves one way only": joints[rises != falls],
        "Spans over two turns, so may be in degrees or counts": joints[too_far],
    }
    return [f"{problem}: {', '.join(names)}." for problem, names in problems.items() if len(names)]
