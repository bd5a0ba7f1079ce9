"""What was found in the logs before the fit: the parts that were left out, and carried loads."""

import numpy as np
from matplotlib.figure import Figure

from armtrim.logs.log import Log
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import GREEN, RED, Section, legend_above, stacked_panels
from armtrim_learn.identification.examination import Examination
from armtrim_learn.identification.screening import LeftOut

_MAX_LISTED = 40
_MAX_NAMED = 3
_MAX_PLOTTED_LOGS = 6
_MAX_PLOTTED_ROWS = 4000


def left_out_records(examination: Examination) -> list[dict]:
    """Return the parts that were left out for JSON, timed from the start of their logs."""
    records = []
    for part in sorted(examination.left_out, key=lambda part: (part.log, part.start_s)):
        log = examination.logs[part.log]
        start_s, end_s = _within(log, part)
        name = log.source.name
        records.append({"log": name, "start_s": start_s, "end_s": end_s, "cause": part.cause})
    return records


def load_records(examination: Examination) -> list[dict]:
    """Return the mass of each load that comes and goes, and how often it is held, for JSON."""
    return [
        {"mass_kg": float(load.inertia[0]), "times_held": len(load.held)}
        for load in examination.loads
    ]


def examination_lines(examination: Examination) -> list[str]:
    """Return a sentence for each cause of leaving out, for each load and for each hint."""
    by_cause: dict[str, list[dict]] = {}
    for record in left_out_records(examination):
        by_cause.setdefault(record["cause"], []).append(record)
    lines = []
    for cause, records in by_cause.items():
        total_s = sum(record["end_s"] - record["start_s"] for record in records)
        places = [
            f"{record['log']} from {record['start_s']:.1f} to {record['end_s']:.1f} s"
            for record in records[:_MAX_NAMED]
        ]
        if len(records) > _MAX_NAMED:
            places.append(f"and {len(records) - _MAX_NAMED} more")
        lines.append(f"Left out {total_s:.1f} s ({cause}): {', '.join(places)}.")
    hints = [f"Check this: {hint}." for hint in examination.hints]
    return lines + load_lines(examination) + hints


def load_lines(examination: Examination) -> list[str]:
    """Return a sentence for each load that comes and goes."""
    return [
        f"A load of {load['mass_kg']:.2f} kg comes and goes, and is held {load['times_held']} "
        "time(s). The model is of the arm without it."
        for load in load_records(examination)
    ]


def examination_sections(examination: Examination) -> list[Section]:
    """Return a section that shows the parts which were left out, if there are any."""
    records = left_out_records(examination)
    if not records:
        return []
    rows = [
        [record["log"], f"{record['start_s']:.1f}", f"{record['end_s']:.1f}", record["cause"]]
        for record in records[:_MAX_LISTED]
    ]
    text = "The fit did not use the red parts."
    if examination.loads:
        text += " In the green parts the tool holds a load, which the fit allowed for."
    if len(records) > _MAX_LISTED:
        text += f" The table has the first {_MAX_LISTED} of {len(records)} parts."
    grid = Grid(["Log", "From, s", "To, s", "Cause"], rows)
    return [Section("Parts that were left out", text, grid, _figure(examination))]


def _within(log: Log, part: LeftOut) -> tuple[float, float]:
    times = np.clip([part.start_s, part.end_s], log.time[0], log.time[-1]) - log.time[0]
    return float(times[0]), float(times[1])


def _figure(examination: Examination) -> Figure:
    indices = sorted({part.log for part in examination.left_out})[:_MAX_PLOTTED_LOGS]
    figure, plots = stacked_panels(len(indices), 1.8)
    for index, axes in zip(indices, plots, strict=True):
        log = examination.logs[index]
        start_s = log.time[0]
        rows = slice(None, None, 1 + len(log.time) // _MAX_PLOTTED_ROWS)
        for joint, position in zip(log.joints, log.position[rows].T, strict=True):
            axes.plot(log.time[rows] - start_s, position, label=joint)
        for part in examination.left_out:
            if part.log == index:
                axes.axvspan(*_within(log, part), color=RED, alpha=0.25, linewidth=0)
        for load in examination.loads:
            for _, first_s, last_s in (held for held in load.held if held[0] == index):
                axes.axvspan(first_s - start_s, last_s - start_s, color=GREEN, alpha=0.12, lw=0)
        axes.set(title=log.source.name, ylabel="position, rad", xmargin=0)
    legend_above(figure)
    return figure
