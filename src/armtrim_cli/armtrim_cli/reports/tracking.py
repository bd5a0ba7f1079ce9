"""The table and the plot of a log's tracking error."""

import numpy as np
from matplotlib.figure import Figure

from armtrim.arrays import Array, Mask
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import BLUE, GREY, Section, panels
from armtrim_learn.evaluation.tracking import AFTER_REVERSAL_S, Tracking

_PLOTTED_POINTS = 2000


def by_joint(joints: dict[str, Tracking]) -> Section:
    method = (
        "Lag is the delay of the target that fits the motion best. Reversal error is the largest "
        f"error within {AFTER_REVERSAL_S:g} s after the target turns back, with the lag taken "
        "out; the median of all reversals. Friction and backlash cause most of it."
    )
    return Section("By joint", method, tracking_grid(joints))


def over_time(
    joints: tuple[str, ...], time: Array, target: Array, errors: tuple, off: Mask | None
) -> Section:
    """`off` marks the rows with the trim off, in a log that alternated."""
    figure = _figure(joints, time - time[0], target, errors)
    text = "The error is blue, and the target grey."
    if off is not None:
        _shade(figure, time - time[0], off)
        text += " Shaded: the trim is off."
    return Section("Over time", text, figure=figure)


def tracking_grid(joints: dict[str, Tracking]) -> Grid:
    header = ["Error, mrad", "RMS", "Peak", "Lag, ms", "RMS less lag", "Reversal"]
    rows = []
    for name, t in joints.items():
        values = (t.rms_rad, t.peak_rad, t.lag_s, t.rms_without_lag_rad, t.reversal_rad)
        rows.append([name, *("-" if v is None else f"{1e3 * v:.2f}" for v in values)])
    return Grid(header, rows)


def _figure(joints: tuple[str, ...], time: Array, target: Array, errors: tuple) -> Figure:
    figure, grid = panels(len(joints), 1, 1.3, sharex=True)
    starts = np.arange(0, len(time), 1 + len(time) // _PLOTTED_POINTS)
    for (axes,), name, wanted, error in zip(grid, joints, target.T, errors, strict=True):
        # Each point spans the extremes of the samples that it stands for, so no peak is lost.
        band = (1e3 * extreme.reduceat(error, starts) for extreme in (np.minimum, np.maximum))
        axes.fill_between(time[starts], *band, color=BLUE, lw=0.8)
        axes.set(ylabel="error, mrad", xmargin=0)
        axes.set_title(name)
        twin = axes.twinx()
        twin.plot(time[starts], wanted[starts], color=GREY, lw=0.7)
        twin.set_ylabel("target, rad", color=GREY)
        twin.grid(False)
    figure.supxlabel("time, s", fontsize="medium")
    return figure


def _shade(figure: Figure, time: Array, off: Mask) -> None:
    edges = np.flatnonzero(np.diff(off, prepend=False, append=False)).clip(max=len(time) - 1)
    for axes in figure.axes[: len(figure.axes) // 2]:  # the others are their twins
        for start, end in time[edges].reshape(-1, 2):
            axes.axvspan(start, end, color=GREY, alpha=0.15, lw=0)
