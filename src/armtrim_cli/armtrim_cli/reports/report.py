"""The report of `armtrim report`: a log's tracking error, and the same with the trim off and on."""

import numpy as np
from matplotlib.figure import Figure

from armtrim.arrays import Array, Mask, rms
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import BLUE, GREY, Section, legend_above, stacked_panels
from armtrim_learn.evaluation.tracking import AFTER_REVERSAL_S, SETTLE_S, Tracking
from armtrim_learn.evaluation.tracking_summary import Envelope, TrimSummary

_PLOTTED_BINS = 2000
_PLOTTED_PAIRS = 4000
_LONGEST_WITH_TARGET_S = 600.0  # In a longer plot, the target would only hide the error.
_SAME_RATIO = 1.05  # errors within this factor of each other count as the same
_WORSE_RATIO = 1.2  # a joint is named if the trim multiplies its error by more


def overall_rms_rad(metrics: dict[str, Tracking]) -> float:
    """Return the RMS tracking error over all joints, from each joint's metrics."""
    return float(np.sqrt(np.mean([joint.rms_rad**2 for joint in metrics.values()])))


def tracking_verdict(metrics: dict[str, Tracking]) -> str:
    """Return a sentence with the overall error and the joint that tracks worst."""
    worst = max(metrics, key=lambda joint: metrics[joint].rms_rad)
    return f"RMS tracking error is {1e3 * overall_rms_rad(metrics):.3g} mrad; {worst} has the most."


def tracking_grid(metrics: dict[str, Tracking]) -> Grid:
    """Return each joint's tracking metrics, with a dash for those that its motion does not show."""
    rows = []
    for joint, found in metrics.items():
        rows.append(
            [
                joint,
                _in_thousandths(found.rms_rad),
                _in_thousandths(found.peak_rad),
                _in_thousandths(found.lag_s),
                _in_thousandths(found.rms_without_lag_rad),
                _in_thousandths(found.reversal_rad),
            ]
        )
    return Grid(["Error, mrad", "RMS", "Peak", "Lag, ms", "RMS less lag", "Reversal"], rows)


def tracking_section(metrics: dict[str, Tracking]) -> Section:
    """Return the table of tracking metrics, with what they mean."""
    text = (
        "Lag is the delay of the target that fits the motion best. Reversal error is the largest "
        f"error within {AFTER_REVERSAL_S:g} s after the target turns back, with the lag taken "
        "out; the table has the median of all reversals. Friction and backlash cause most of it."
    )
    return Section("By joint", text, tracking_grid(metrics))


def over_time_section(joints: tuple[str, ...], envelope: Envelope, alternated: bool) -> Section:
    """Return a plot of each joint's error and target, shaded where the trim was switched off."""
    time = envelope.time - envelope.time[0]
    target = envelope.target
    errors = envelope.errors
    shows_target = time[-1] <= _LONGEST_WITH_TARGET_S
    text = "The error is blue, and the target grey."
    if not shows_target:
        text = "The band runs from the least to the greatest error at each time."
    shaded: Array = np.zeros((0, 2))
    if alternated:
        shaded = _intervals(time, envelope.trim_is_off)
        text += " The trim is off in the shaded parts."

    # Each bin is drawn from the least to the greatest of its samples, so that no peak is lost.
    bin_starts = np.arange(0, len(time), 2 * (1 + len(time) // (2 * _PLOTTED_BINS)))
    least_mrad = 1e3 * np.minimum.reduceat(errors, bin_starts)
    greatest_mrad = 1e3 * np.maximum.reduceat(errors, bin_starts)
    bin_time = time[bin_starts]
    figure, plots = stacked_panels(len(joints), 1.3)
    for joint, axes in enumerate(plots):
        axes.fill_between(
            bin_time, least_mrad[:, joint], greatest_mrad[:, joint], color=BLUE, lw=0.8
        )
        axes.set(title=joints[joint], ylabel="error, mrad", xmargin=0)
        for start, end in shaded:
            axes.axvspan(start, end, color=GREY, alpha=0.15, lw=0)
        if shows_target:
            target_axes = axes.twinx()
            target_axes.plot(bin_time, target[bin_starts, joint], color=GREY, lw=0.7)
            target_axes.set_ylabel("target, rad", color=GREY)
            target_axes.grid(False)
    return Section("Over time", text, figure=figure)


def trim_verdict(joints: tuple[str, ...], paired: TrimSummary) -> str:
    """Return sentences on what the trim did to the error, and on any joint that it made worse."""
    off_rad = float(rms(paired.off.rms))
    on_rad = float(rms(paired.on.rms))
    gain = off_rad / max(on_rad, 1e-12)
    if 1 / _SAME_RATIO < gain < _SAME_RATIO:
        change = "about the same"
    elif gain > 1:
        change = f"{gain:.1f} times lower"
    else:
        change = f"{1 / max(gain, 1e-9):.1f} times higher"
    off_by_turn, on_by_turn = paired.turns.T
    sentences = [
        f"With the trim, RMS tracking error is {change}: {1e3 * on_rad:.3g} mrad against "
        f"{1e3 * off_rad:.3g}, over {paired.paired_s:.1f} s of the same motion.",
        f"It was lower in {np.sum(on_by_turn < off_by_turn)} of {len(paired.turns)} turns.",
    ]
    for joint, ratio in _worse_joints(joints, paired).items():
        sentences.append(f"But {joint} is {ratio:.1f} times worse.")
    return " ".join(sentences)


def trim_record(joints: tuple[str, ...], paired: TrimSummary) -> dict:
    """Return the errors with the trim off and on for JSON, overall and for each joint."""
    by_joint = {joint: _off_and_on(paired, [index]) for index, joint in enumerate(joints)}
    return {
        **_off_and_on(paired, list(range(len(joints)))),
        "paired_s": paired.paired_s,
        "turns": len(paired.turns),
        "joints": by_joint,
    }


def trim_grid(joints: tuple[str, ...], paired: TrimSummary) -> Grid:
    """Return the errors with the trim off and on, for each joint and for all together."""
    record = trim_record(joints, paired)
    worse = _worse_joints(joints, paired)
    rows = [_trim_row(joint, record["joints"][joint], joint in worse) for joint in joints]
    rows.append(_trim_row("all", record, is_worse=False))
    return Grid(["Error, mrad", "RMS off", "RMS on", "Peak off", "Peak on", "Off / on"], rows)


def trim_sections(joints: tuple[str, ...], paired: TrimSummary) -> list[Section]:
    """Return the table and the plot that compare the trim off and on."""
    method = (
        "Each moment with the trim on is paired with one where the target was at the same place "
        "and speed with it off. Moments without such a match, rests, the fades and the "
        f"{SETTLE_S:g} s after each are left out."
    )
    return [
        Section("By joint", method, trim_grid(joints, paired)),
        Section(
            "The same motion, off and on",
            "The paired moments are drawn one after another.",
            figure=_paired_figure(joints, paired),
        ),
    ]


def _in_thousandths(value: float | None) -> str:
    return "-" if value is None else f"{1e3 * value:.2f}"


def _intervals(time: Array, mask: Mask) -> Array:
    """Return the start and end times of each run of True in `mask`, (runs, 2)."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return time[edges.clip(max=len(time) - 1)].reshape(-1, 2)


def _worse_joints(joints: tuple[str, ...], paired: TrimSummary) -> dict[str, float]:
    """Return the joints that track notably worse with the trim, each with the ratio on / off."""
    ratios = paired.on.rms / np.maximum(paired.off.rms, 1e-9)
    return {
        joint: float(ratio)
        for joint, ratio in zip(joints, ratios, strict=True)
        if ratio > _WORSE_RATIO
    }


def _off_and_on(paired: TrimSummary, joints: list[int]) -> dict[str, float]:
    return {
        "off_rms_rad": float(rms(paired.off.rms[joints])),
        "on_rms_rad": float(rms(paired.on.rms[joints])),
        "off_peak_rad": float(paired.off.peak[joints].max()),
        "on_peak_rad": float(paired.on.peak[joints].max()),
    }


def _trim_row(name: str, errors: dict, is_worse: bool) -> list[str]:
    ratio = f"{errors['off_rms_rad'] / errors['on_rms_rad']:.1f}" if errors["on_rms_rad"] else "-"
    if is_worse:
        ratio += ": worse"
    return [
        name,
        _in_thousandths(errors["off_rms_rad"]),
        _in_thousandths(errors["on_rms_rad"]),
        _in_thousandths(errors["off_peak_rad"]),
        _in_thousandths(errors["on_peak_rad"]),
        ratio,
    ]


def _paired_figure(joints: tuple[str, ...], paired: TrimSummary) -> Figure:
    off = np.concatenate(paired.off.kept)
    on = np.concatenate(paired.on.kept)
    stride = 1 + len(on) // _PLOTTED_PAIRS
    time = np.linspace(0, paired.paired_s, len(on))[::stride]
    figure, plots = stacked_panels(len(joints), 1.3, "paired time, s")
    for joint, axes in enumerate(plots):
        axes.plot(time, 1e3 * off[::stride, joint], color=GREY, label="trim off")
        axes.plot(time, 1e3 * on[::stride, joint], color=BLUE, label="trim on")
        axes.set(title=joints[joint], ylabel="error, mrad", xmargin=0)
    legend_above(figure)
    return figure
