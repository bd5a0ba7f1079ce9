"""armtrim inspect"""

from pathlib import Path

import numpy as np
from typer import Typer

from armtrim.logs.log import SIGNALS
from armtrim.logs.read import MAX_STEP_S, read_recording
from armtrim.logs.repair import Recording, repair, typical_step_s
from armtrim_cli.console import Grid, show
from armtrim_cli.options import (
    Columns,
    Json,
    LogIn,
    Topic,
)

app = Typer(add_completion=False)

MIN_TRAVEL_RAD = 0.01
MAX_TRAVEL_RAD = 4 * np.pi + 1
MIN_RATE_HZ = 50.0


def run_inspect(path: Path, columns: Path | None, topic: str | None, as_json: bool) -> None:
    r = read_recording(path, columns=columns, topic=topic)
    had_effort = "effort" in r.signals
    repair(r)
    if not had_effort:
        r.warnings.append("There is no effort: inertias and friction cannot be identified.")
    position, rate_hz = r.signals["position"], 1 / typical_step_s(r.time)
    low, high = position.min(axis=0), position.max(axis=0)
    warnings = [*r.warnings, *_findings(r, rate_hz)]
    signals = [signal for signal in SIGNALS if signal in r.signals]
    duration_s = float(r.time[-1] - r.time[0])
    result = {
        "joints": r.joints,
        "samples": r.samples,
        "duration_s": duration_s,
        "rate_hz": rate_hz,
        "topic": r.topic,
        "signals": signals,
        "simulated": r.simulated,
        "left_out": sorted(r.lost),
        "warnings": warnings,
    }
    cells = {"Lowest": low, "Highest": high}
    for signal in ("velocity", "effort"):
        if signal in r.signals:
            cells[f"Peak {signal}"] = np.abs(r.signals[signal]).max(axis=0)
    numbers = zip(r.joints, *cells.values(), strict=True)
    rows = [[joint, *(f"{value:.3f}" for value in values)] for joint, *values in numbers]
    headline = (
        f"{r.topic or path.name}: {r.samples} {'simulated ' * r.simulated}samples over "
        f"{duration_s:.2f} s at {rate_hz:.4g} Hz, with {', '.join(signals)}"
    )
    show(result, as_json, headline, Grid(["Joint", *cells], rows), *warnings)


def _findings(r: Recording, rate_hz: float) -> list[str]:
    position, joints = r.signals["position"], np.array(r.joints)
    rises = (position - np.minimum.accumulate(position)).max(axis=0) > MIN_TRAVEL_RAD
    falls = (np.maximum.accumulate(position) - position).max(axis=0) > MIN_TRAVEL_RAD
    by_joint = {
        "Never moves": ~rises & ~falls,
        "Moves one way only": rises != falls,
        "Spans over two turns, so may be in degrees or counts": (
            np.ptp(position, axis=0) > MAX_TRAVEL_RAD
        ),
    }
    found = [f"{text}: {', '.join(joints[hit])}." for text, hit in by_joint.items() if hit.any()]
    if rate_hz < 1 / MAX_STEP_S:
        found.append(f"Samples are {1 / rate_hz:g} s apart; is the time in milliseconds?")
    elif rate_hz < MIN_RATE_HZ:
        found.append(f"{rate_hz:.3g} Hz is too slow to show delay, backlash or gear ripple.")
    return found


@app.command()
def command(
    log: LogIn, columns: Columns = None, topic: Topic = None, as_json: Json = False
) -> None:
    """Say what a recording holds, and what is wrong with it."""
    run_inspect(log, columns, topic, as_json)
