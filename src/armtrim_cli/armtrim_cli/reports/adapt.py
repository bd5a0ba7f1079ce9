"""The table and the report of `armtrim adapt`."""

import numpy as np
from matplotlib.figure import Figure

from armtrim.arrays import Array
from armtrim.distillation.from_log import Adaptation
from armtrim.estimation.estimator import Estimator
from armtrim.logs.log import Log
from armtrim.model.rigid_body import centre_m
from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid
from armtrim_cli.reports.history import QUANTITIES, history_section
from armtrim_cli.reports.page import BLUE, GREY, RED, Section, render, source_line, stacked_panels

# A payload's centre means something only if its mass is this many standard deviations from zero.
_SIGNIFICANT_DEVIATIONS = 4


def payload_record(estimator: Estimator, weighed: Array | None) -> dict | None:
    """Return the payload's mass, standard deviation and centre for JSON, if it was estimated.

    `weighed` is the new version's payload, if that did not come from the estimator.
    """
    if not estimator.motion_s or "payload.mass_kg" not in estimator.deviations:
        return None
    payload = estimator.physics.payload if weighed is None else weighed
    mass_kg = float(payload[0])
    deviation_kg = estimator.deviations["payload.mass_kg"]
    centre = None
    if abs(mass_kg) > _SIGNIFICANT_DEVIATIONS * deviation_kg:
        centre = centre_m(payload).tolist()
    return {"mass_kg": mass_kg, "deviation_kg": deviation_kg, "centre_m": centre}


def payload_text(record: dict) -> str:
    """Return a sentence on the result of `payload_record`."""
    text = f"Payload: {record['mass_kg']:.3f} ± {record['deviation_kg']:.3f} kg beyond the links"
    if record["centre_m"]:
        centre_mm = ", ".join(f"{1e3 * coordinate:.0f}" for coordinate in record["centre_m"])
        text += f", centred at ({centre_mm}) mm in the last joint's frame"
    return f"{text}."


def estimates_grid(robot: Robot, estimator: Estimator) -> Grid:
    """Return each joint's present estimates, with their standard deviations."""
    values = estimator.summary
    deviations = estimator.deviations
    keys = [key for key in QUANTITIES if f"{robot.joints[0]}.{key}" in deviations]
    rows = []
    for joint in robot.joints:
        row = [joint]
        for key in keys:
            name = f"{joint}.{key}"
            scale = QUANTITIES[key].scale
            row.append(f"{scale * values[name]:.2f} ± {scale * deviations[name]:.2f}")
        rows.append(row)
    titles = [QUANTITIES[key].title for key in keys]
    return Grid(["Joint", *titles], rows)


def adapt_report(
    robot: Robot, adaptation: Adaptation, log: Log, start_s: float, summary: list[str]
) -> str:
    """Return the HTML report of what online learning found in a log that begins at `start_s`."""
    sections = []
    if adaptation.estimator.motion_s:
        text = "These are the values at the end of the log, each with its standard deviation."
        sections.append(Section("Estimates", text, estimates_grid(robot, adaptation.estimator)))
        sections.append(history_section(adaptation.history, start_s))
    if len(adaptation.external):
        text = (
            "This comes from the momentum observer. The grey band is what friction or the model's "
            "error could explain, and collisions are red."
        )
        figure = _external_torque_figure(robot, adaptation, start_s)
        sections.append(Section("External torque", text, figure=figure))
    source = source_line(log.source, log.simulated)
    return render(f"Adapting the {robot.name}", source, summary, sections)


def _external_torque_figure(robot: Robot, adaptation: Adaptation, start_s: float) -> Figure:
    time = adaptation.external.time - start_s
    events = adaptation.estimator.events.latest
    collisions = [event for event in events if event.kind == "collision"]
    figure, plots = stacked_panels(len(robot.joints), 1.1)
    for axes, joint in zip(plots, robot.joints, strict=True):
        threshold = adaptation.external.column(f"{joint}.threshold_nm")
        torque = adaptation.external.column(f"{joint}.external_nm")
        axes.fill_between(time, -threshold, threshold, color=GREY, alpha=0.2, linewidth=0)
        axes.plot(time, torque, color=BLUE)
        for event in collisions:
            axes.axvspan(event.start_s - start_s, event.end_s - start_s, color=RED, alpha=0.2)
        top = 1.2 * max(np.abs(torque).max(), 1.5 * np.median(threshold))
        axes.set(title=joint, ylabel="N m", ylim=(-top, top), xmargin=0)
    return figure
