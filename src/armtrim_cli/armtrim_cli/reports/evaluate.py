"""The report of `armtrim evaluate`."""

import numpy as np
from matplotlib.figure import Figure

from armtrim.robot.robot import Robot
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import (
    BLUE,
    GREEN,
    GREY,
    INK,
    RED,
    Section,
    legend_above,
    panels,
    render,
)
from armtrim_cli.reports.train import score_cells, score_header
from armtrim_learn.evaluation.baselines import (
    RECOVERED_RATIO,
    RECOVERY_S,
    Comparison,
    PayloadChange,
)
from armtrim_learn.evaluation.testbed import EXTRA_DELAY_S, Testbed
from armtrim_sim.rollout import joint_errors

CONDITIONS = {
    "new": "New arm",
    "worn": "Worn arm",
    "payload": "Changed payload",
    "delayed": f"{1e3 * EXTRA_DELAY_S:g} ms more delay",
}
COLOURS = {
    "pid": "#c4c9cf",
    "nominal": GREY,
    "observer": RED,
    "nominal+ddpg": "#8a63b8",
    "identified": GREEN,
    "identified+ddpg": BLUE,
    "identified+online": BLUE,
}


def stand_source(stand: Testbed) -> str:
    if stand.is_twin:
        return (
            "Simulated, on a twin of the identified model. The twin has nothing that the model "
            "missed, so the real arm will do worse."
        )
    return f"Simulated, on {stand.robot.source.stem}'s simulated arm."


def ladder_grids(robot: Robot, ladder: Comparison) -> tuple[Grid, Grid]:
    """The new arm in full, and the RMS error on the others."""
    new, *others = ladder.scores.values()
    full = [[name, *score_cells(robot, score)] for name, score in new.items()]
    brief = [[name, *(score_cells(robot, arm[name])[0] for arm in others)] for name in new]
    first, *rest = CONDITIONS.values()
    return Grid([first, *score_header(robot)], full), Grid(["RMS, mrad", *rest], brief)


def findings(ladder: Comparison) -> list[str]:
    error = {name: s.rms_rad for name, s in ladder.scores["new"].items() if not s.stopped}
    lines = []
    top = next((name for name in error if name.startswith("identified+")), "identified")
    top = "identified" if ladder.ddpg_declined else top
    for name in ("nominal+ddpg", top):
        if {name, "nominal", "observer"} <= set(error):
            ratios = [
                _against(error[name], error[rival], rival) for rival in ("nominal", "observer")
            ]
            lines.append(f"{name} has {' and '.join(ratios)}.")
    if ladder.ddpg_declined:
        lines.append(
            "DDPG adds nothing: no policy passed its checks, so identified+ddpg is the model alone."
        )
    elif top != "identified" and "identified" in error:
        change = error[top] / error["identified"] - 1
        effect = f"{'raises' if change > 0 else 'lowers'} the error by {abs(change):.1%}"
        lines.append(f"On top of the identified model, the policy {effect}.")
    if payload := ladder.payload_change:
        step = f"After {payload.to_kg - payload.from_kg:.2g} kg more payload, with online learning"
        level = f"{payload.ratio:.2f} times its old level ({payload.frozen_ratio:.2f} without)"
        back = payload.recovered_s
        when = "does not stay" if back is None else f"stays, from {back:.1f} s on,"
        lines += [
            f"{step}, the error {when} within {RECOVERED_RATIO:g} times its old level.",
            f"From {RECOVERY_S:g} s on it is {level}.",
        ]
    for condition, scores in ladder.scores.items():
        stopped = ((name, score.stopped) for name, score in scores.items() if score.stopped)
        lines += [f"{CONDITIONS[condition]}: {name} stopped, as {why}." for name, why in stopped]
    return lines


def _against(error: float, other: float, rival: str) -> str:
    if error <= other:
        return f"{other / error:.1f} times less error than {rival}"
    return f"{error / other:.1f} times more error than {rival}"


def evaluate_report(stand: Testbed, ladder: Comparison) -> str:
    robot = stand.robot
    rows = [
        [f"{CONDITIONS[condition]}: {name}", *score_cells(robot, score)]
        for condition, scores in ladder.scores.items()
        for name, score in scores.items()
    ]
    tried = [
        [
            f"{row['bandwidth_rad_s']:g}",
            f"{1e3 * row['rms_rad']:.2f}",
            f"{row['chatter']:.3g}",
            row["verdict"],
        ]
        for row in ladder.bandwidths_tried
    ]
    sections = [
        Section(
            "The ladder",
            "The same gains and the same unseen motion throughout, with online learning off. "
            "A worn arm has 60 % more friction and three times the backlash.",
            figure=_bars(ladder),
        ),
        Section(
            "Error along the motion", "On the new arm, RMS over the joints.", figure=_traces(ladder)
        ),
    ]
    if change := ladder.payload_change:
        text = (
            f"The active version, with online learning. At time zero the payload goes from "
            f"{change.from_kg:.2g} to {change.to_kg:.2g} kg. RMS over the second before."
        )
        sections.append(Section("A change of payload", text, figure=_recovery(change)))
    sections += [
        Section(
            "All figures",
            "Tool is the RMS distance of the last link's tip from its reference. Chatter is the "
            "RMS change of the command from one cycle to the next.",
            Grid(["Controller", *score_header(robot)], rows),
        ),
        Section(
            "The observer's tuning",
            "On a motion of its own. It knows the true rotor inertias and delay. Joints share it.",
            Grid(["Bandwidth, rad/s", "RMS, mrad", "Chatter", ""], tried),
        ),
    ]
    summary = findings(ladder) or ["No model was given."]
    return render(f"Controllers on the {robot.name}", stand_source(stand), summary, sections)


def _bars(ladder: Comparison) -> Figure:
    figure, (axes,) = panels(1, len(ladder.scores), 2.2, sharex=True, sharey=True)
    for plot, (condition, scores) in zip(axes, ladder.scores.items(), strict=True):
        sizes = [0.0 if score.stopped else 1e3 * score.rms_rad for score in scores.values()]
        bars = plot.barh(list(scores), sizes, color=[COLOURS[name] for name in scores])
        plot.bar_label(bars, [f"{size:.2f}" if size else "stopped" for size in sizes], padding=2)
        plot.set(title=CONDITIONS[condition], xlabel="RMS error, mrad", xmargin=0.25)
        plot.grid(False, axis="y")
    axes[0].invert_yaxis()
    return figure


def _traces(ladder: Comparison) -> Figure:
    figure, ((plot,),) = panels(1, 1, 3.0)
    for name, log in ladder.logs.items():
        error = np.sqrt(np.square(joint_errors(log)).mean(axis=1))
        plot.semilogy(log.time - log.time[0], 1e3 * error + 1e-3, color=COLOURS[name], label=name)
    plot.set(xlabel="time, s", ylabel="error, mrad")
    plot.yaxis.set_major_formatter("{x:g}")
    plot.yaxis.set_minor_formatter("")
    legend_above(figure)
    return figure


def _recovery(change: PayloadChange) -> Figure:
    figure, ((plot,),) = panels(1, 1, 2.4)
    plot.plot(change.time, 1e3 * change.before_rad, color=GREY, label="the same motion, before")
    limit = f"{RECOVERED_RATIO:g} times that, or its RMS"
    plot.plot(change.time, 1e3 * change.limit_rad, ":", color=GREY, label=limit)
    plot.plot(change.time, 1e3 * change.after_rad, color=BLUE, label="after")
    plot.plot(change.time, 1e3 * change.frozen_rad, color=RED, label="after, with learning stopped")
    plot.axvline(RECOVERY_S, color=INK, linewidth=0.6)
    plot.set(xlabel="time, s", ylabel="error, mrad", ylim=(0, None))
    legend_above(figure)
    return figure
