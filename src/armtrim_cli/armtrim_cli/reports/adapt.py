"""The tables and plots of what online learning found."""

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from armtrim.distillation.in_process import Adaptation
from armtrim.estimation.estimator import Estimator
from armtrim.estimation.wear import LOAD_SHARE, SPEED_RAD_S, History
from armtrim.logs.log import Log
from armtrim.model.rigid_body import centre_m
from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import BLUE, GREY, INK, RED, Section, legend_above, panels

_SHOWN = {
    "friction_nm": ("Friction, N m", 1.0),
    "coulomb_nm": ("Coulomb, N m", 1.0),
    "viscous_nms": ("Viscous, N m s/rad", 1.0),
    "backlash_rad": ("Backlash, mrad", 1e3),
    "delay_s": ("Delay, ms", 1e3),
    "compliance_rad_nm": ("Sag, mrad/N m", 1e3),
    "lag_s": ("Lag, ms", 1e3),
    "play_rad": ("Play, mrad", 1e3),
    "mass_kg": ("Payload, kg", 1.0),
}
_PLOTTED = [key for key in _SHOWN if key not in ("coulomb_nm", "viscous_nms")]
DAY_S = 86400.0


def payload_record(estimator: Estimator) -> dict | None:
    if not estimator.motion_s or "payload.mass_kg" not in estimator.deviations:
        return None
    payload, deviation = estimator.physics.payload, estimator.deviations["payload.mass_kg"]
    centre = centre_m(payload).tolist() if abs(payload[0]) > 4 * deviation else None
    return {"mass_kg": float(payload[0]), "deviation_kg": deviation, "centre_m": centre}


def payload_text(estimator: Estimator) -> list[str]:
    if (record := payload_record(estimator)) is None:
        return []
    text = f"Payload: {record['mass_kg']:.3f} ± {record['deviation_kg']:.3f} kg beyond the links"
    if record["centre_m"]:
        place = ", ".join(f"{1e3 * x:.0f}" for x in record["centre_m"])
        text += f", centred at ({place}) mm in the last joint's frame"
    return [f"{text}."]


def estimates_grid(robot: Robot, estimator: Estimator) -> Grid:
    values, deviations = estimator.summary, estimator.deviations
    keys = [key for key in _SHOWN if f"{robot.joints[0]}.{key}" in deviations]

    def cell(name: str, unit: float) -> str:
        return f"{unit * values[name]:.2f} ± {unit * deviations[name]:.2f}"

    rows = [[j, *(cell(f"{j}.{key}", _SHOWN[key][1]) for key in keys)] for j in robot.joints]
    return Grid(["Joint", *(_SHOWN[key][0] for key in keys)], rows)


def history_grid(history: History) -> Grid:
    rows = []
    for key in _PLOTTED:
        for name in _named(history, key):
            values = _SHOWN[key][1] * history.column(name)
            if len(known := values[np.isfinite(values)]):
                title = f"{name.rpartition('.')[0]}: " * (key != "mass_kg") + _SHOWN[key][0]
                rows.append([title, f"{known[0]:.3g}", f"{known[-1]:.3g}"])
    return Grid(["Estimate", "First", "Latest"], rows)


def adapt_sections(robot: Robot, found: Adaptation, log: Log) -> list[Section]:
    sections, start_s = [], float(log.time[0])
    if found.estimator.motion_s:
        text = "At the end of the log, each with its standard deviation."
        sections.append(Section("Estimates", text, estimates_grid(robot, found.estimator)))
        sections.append(history_section(found.history, dated=False, start_s=start_s))
    if len(found.external):
        text = "From the momentum observer. Grey is what friction or the model's error could be."
        sections.append(Section("External torque", text, figure=_external(robot, found, start_s)))
    return sections


def history_section(history: History, dated: bool, start_s: float = 0.0) -> Section:
    keys = [key for key in _PLOTTED if _named(history, key)]
    figure, grid = panels(max(len(keys), 1), 1, 1.7, sharex=True)
    time = history.time / DAY_S if dated else history.time - start_s
    for axes, key in zip(grid.flat, keys, strict=False):
        (title, unit), names = _SHOWN[key], _named(history, key)
        for name in names:
            style = {"color": INK} if key == "mass_kg" else {"label": name.rpartition(".")[0]}
            axes.plot(time, unit * history.column(name), marker="." * (len(time) < 30), **style)
        axes.set_title(title)
    if dated:
        axes = grid.flat[-1].xaxis
        axes.set_major_locator(locator := AutoDateLocator())
        axes.set_major_formatter(ConciseDateFormatter(locator))
    if keys and keys != ["mass_kg"]:
        legend_above(figure)
    figure.supxlabel("date, UTC" if dated else "time, s", fontsize="medium")
    text = f"Friction is the sum of all terms at {SPEED_RAD_S:g} rad/s and {LOAD_SHARE:.0%} load."
    return Section("Over time", text * ("friction_nm" in keys), figure=figure)


def _named(history: History, key: str) -> list[str]:
    """Leaves out a quantity that stayed zero on every joint."""
    names = [name for name in history.names if name.endswith(f".{key}")]
    return names if any(np.nansum(np.abs(history.column(name))) for name in names) else []


def _external(robot: Robot, found: Adaptation, start_s: float) -> Figure:
    figure, grid = panels(len(robot.joints), 1, 1.1, sharex=True)
    time = found.external.time - start_s
    for axes, joint in zip(grid.flat, robot.joints, strict=True):
        limit = found.external.column(f"{joint}.threshold_nm")
        torque = found.external.column(f"{joint}.external_nm")
        axes.fill_between(time, -limit, limit, color=GREY, alpha=0.2, linewidth=0)
        axes.plot(time, torque, color=BLUE)
        for event in found.estimator.events.latest:
            if event.kind == "collision":
                axes.axvspan(event.start_s - start_s, event.end_s - start_s, color=RED, alpha=0.2)
        reach = 1.2 * max(np.abs(torque).max(), 1.5 * np.median(limit))
        axes.set(ylabel="N m", ylim=(-reach, reach), xmargin=0)
        axes.set_title(joint)
    figure.supxlabel("time, s; collisions are red", fontsize="medium")
    return figure
