"""The estimator's values over time, for `armtrim history` and `armtrim adapt`."""

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from armtrim.estimation.wear import REFERENCE_LOAD, REFERENCE_SPEED_RAD_S, History
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import INK, Quantity, Section, legend_above, stacked_panels

DAY_S = 86400.0
# An estimate is called `<joint>.<key>`, or `payload.mass_kg`.
QUANTITIES = {
    "friction_nm": Quantity("Friction, N m"),
    "coulomb_nm": Quantity("Coulomb, N m"),
    "viscous_nms": Quantity("Viscous, N m s/rad"),
    "backlash_rad": Quantity("Backlash, mrad", 1e3),
    "delay_s": Quantity("Delay, ms", 1e3),
    "compliance_rad_nm": Quantity("Compliance, mrad/N m", 1e3),
    "lag_s": Quantity("Lag, ms", 1e3),
    "play_rad": Quantity("Servo backlash, mrad", 1e3),
    "mass_kg": Quantity("Payload, kg"),
}
_PAYLOAD = "mass_kg"
_PARTS_OF_FRICTION = ("coulomb_nm", "viscous_nms")  # only their sum is followed over time
_MOST_MARKED_POINTS = 29


def history_grid(history: History) -> Grid:
    """Return the first and the latest value of each estimate."""
    rows = []
    for key, names in _names_by_key(history).items():
        quantity = QUANTITIES[key]
        for name in names:
            values = quantity.scale * history.column(name)
            known = values[np.isfinite(values)]
            if len(known) == 0:
                continue
            title = quantity.title if key == _PAYLOAD else f"{_joint_of(name)}: {quantity.title}"
            rows.append([title, f"{known[0]:.3g}", f"{known[-1]:.3g}"])
    return Grid(["Estimate", "First", "Latest"], rows)


def history_section(history: History, start_s: float | None = None) -> Section:
    """Return a plot of each estimate, against seconds from `start_s`, or else against the date."""
    names_by_key = _names_by_key(history)
    rows = max(len(names_by_key), 1)
    if start_s is None:
        time = history.time / DAY_S  # matplotlib's dates are days since 1970
        figure, plots = stacked_panels(rows, 1.7, "date, UTC")
    else:
        time = history.time - start_s
        figure, plots = stacked_panels(rows, 1.7)

    marker = "." if len(time) <= _MOST_MARKED_POINTS else ""
    for axes, (key, names) in zip(plots, names_by_key.items(), strict=False):
        quantity = QUANTITIES[key]
        for name in names:
            values = quantity.scale * history.column(name)
            if key == _PAYLOAD:
                axes.plot(time, values, marker=marker, color=INK)
            else:
                axes.plot(time, values, marker=marker, label=_joint_of(name))
        axes.set_title(quantity.title)
    if start_s is None:
        locator = AutoDateLocator()
        plots[-1].xaxis.set_major_locator(locator)
        plots[-1].xaxis.set_major_formatter(ConciseDateFormatter(locator))
    if any(key != _PAYLOAD for key in names_by_key):
        legend_above(figure)

    text = ""
    if "friction_nm" in names_by_key:
        condition = f"{REFERENCE_SPEED_RAD_S:g} rad/s and {REFERENCE_LOAD:.0%} load"
        text = f"Friction is the sum of all terms at {condition}."
    return Section("Over time", text, figure=figure)


def _names_by_key(history: History) -> dict[str, list[str]]:
    """Return the estimates to show, by quantity. One that stayed zero everywhere is left out."""
    shown = {}
    for key in QUANTITIES:
        if key in _PARTS_OF_FRICTION:
            continue
        names = [name for name in history.names if name.endswith(f".{key}")]
        if any(np.nansum(np.abs(history.column(name))) > 0 for name in names):
            shown[key] = names
    return shown


def _joint_of(name: str) -> str:
    return name.rpartition(".")[0]
