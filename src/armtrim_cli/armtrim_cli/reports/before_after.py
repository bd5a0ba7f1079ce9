"""The sections that compare tracking with the trim off and on."""

import numpy as np
from matplotlib.figure import Figure

from armtrim.arrays import Array, rms
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import BLUE, GREY, Section, legend_above, panels
from armtrim_learn.evaluation.tracking import SETTLE_S, Paired

_PLOTTED_POINTS = 4000
_SAME, _WORSE = 1.05, 1.2


def verdict(joints: tuple[str, ...], paired: Paired) -> str:
    ratio, (off, on) = paired.ratio, paired.turns.T
    change = f"{ratio:.1f} times lower" if ratio > 1 else f"{1 / max(ratio, 1e-9):.1f} times higher"
    change = "about the same" if 1 / _SAME < ratio < _SAME else change
    worse = [
        f" But {name} is {factor:.1f} times worse."
        for name, factor in _worse(joints, paired).items()
    ]
    return (
        f"With the trim, RMS tracking error is {change}: {1e3 * rms(paired.on):.3g} mrad against "
        f"{1e3 * rms(paired.off):.3g}, over {paired.paired_s:.1f} s of the same motion. It was "
        f"lower in {np.sum(on < off)} of {len(on)} turns.{''.join(worse)}"
    )


def _worse(joints: tuple[str, ...], paired: Paired) -> dict[str, float]:
    factors = rms(paired.on, axis=0) / np.maximum(rms(paired.off, axis=0), 1e-9)
    return {name: float(k) for name, k in zip(joints, factors, strict=True) if k > _WORSE}


def summary(joints: tuple[str, ...], paired: Paired) -> dict:
    def figures(off: Array, on: Array) -> dict[str, float]:
        return {
            **{f"{k}_rms_rad": float(rms(e)) for k, e in (("off", off), ("on", on))},
            **{f"{k}_peak_rad": float(np.abs(e).max()) for k, e in (("off", off), ("on", on))},
        }

    return {
        **figures(paired.off, paired.on),
        "paired_s": paired.paired_s,
        "turns": len(paired.turns),
        "joints": dict(zip(joints, map(figures, paired.off.T, paired.on.T), strict=True)),
    }


def trim_grid(joints: tuple[str, ...], paired: Paired) -> Grid:
    whole = summary(joints, paired)
    rows = []
    for name, f in (*whole["joints"].items(), ("all", whole)):
        keys = ("off_rms_rad", "on_rms_rad", "off_peak_rad", "on_peak_rad")
        ratio = f"{f['off_rms_rad'] / f['on_rms_rad']:.1f}" if f["on_rms_rad"] else "-"
        ratio += ": worse" * (name in _worse(joints, paired))
        rows.append([name, *(f"{1e3 * f[key]:.2f}" for key in keys), ratio])
    return Grid(["Error, mrad", "RMS off", "RMS on", "Peak off", "Peak on", "Off / on"], rows)


def trim_sections(joints: tuple[str, ...], paired: Paired) -> list[Section]:
    method = (
        "Each moment with the trim on is paired with one where the target was at the same place "
        "and speed with it off. Moments without a twin, rests, the fades and the "
        f"{SETTLE_S:g} s after each are left out."
    )
    text = "The paired moments, one after another."
    return [
        Section("By joint", method, trim_grid(joints, paired)),
        Section("The same motion, off and on", text, figure=_figure(joints, paired)),
    ]


def _figure(joints: tuple[str, ...], paired: Paired) -> Figure:
    figure, grid = panels(len(joints), 1, 1.3, sharex=True)
    rows = slice(None, None, 1 + len(paired.time) // _PLOTTED_POINTS)
    time = np.linspace(0, paired.paired_s, len(paired.time))[rows]
    for (axes,), name, off, on in zip(grid, joints, paired.off.T, paired.on.T, strict=True):
        axes.plot(time, 1e3 * off[rows], color=GREY, label="trim off")
        axes.plot(time, 1e3 * on[rows], color=BLUE, label="trim on")
        axes.set(ylabel="error, mrad", xmargin=0)
        axes.set_title(name)
    legend_above(figure)
    figure.supxlabel("paired time, s", fontsize="medium")
    return figure
