"""The tables and the report of `armtrim evaluate`."""

from matplotlib.figure import Figure

from armtrim.arrays import rms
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
    single_panel,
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


def simulation_source(testbed: Testbed) -> str:
    """Return the line that says which simulated arm the controllers ran on."""
    if testbed.is_twin:
        return (
            "Simulated, on a twin of the identified model. The twin has nothing that the model "
            "missed, so the real arm will do worse."
        )
    return f"Simulated, on {testbed.robot.source.stem}'s simulated arm."


def comparison_grids(robot: Robot, comparison: Comparison) -> tuple[Grid, Grid]:
    """Return every score on the new arm, and then the RMS error under the other conditions."""
    others = [condition for condition in comparison.scores if condition != "new"]
    new_rows = []
    other_rows = []
    for controller, score in comparison.scores["new"].items():
        new_rows.append([controller, *score_cells(robot, score)])
        row = [controller]
        for condition in others:
            rms_cell = score_cells(robot, comparison.scores[condition][controller])[0]
            row.append(rms_cell)
        other_rows.append(row)
    other_titles = [CONDITIONS[condition] for condition in others]
    return (
        Grid([CONDITIONS["new"], *score_header(robot)], new_rows),
        Grid(["RMS, mrad", *other_titles], other_rows),
    )


def findings(comparison: Comparison) -> list[str]:
    """Return sentences on the model beside the baselines, and on any run that stopped."""
    lines = _tracking_findings(comparison)
    if comparison.payload_change:
        lines += _payload_findings(comparison.payload_change)
    for condition, scores in comparison.scores.items():
        for controller, score in scores.items():
            if score.stopped:
                lines.append(f"{CONDITIONS[condition]}: {controller} stopped, as {score.stopped}.")
    return lines


def evaluate_report(testbed: Testbed, comparison: Comparison) -> str:
    """Return the HTML report of a comparison of controllers."""
    robot = testbed.robot
    sections = [
        Section(
            "The comparison",
            "Every controller has the same gains and follows the same unseen motion, with online "
            "learning off. A worn arm has 60 % more friction and three times the backlash.",
            figure=_bars_figure(comparison),
        ),
        Section(
            "Error along the motion",
            "This is the RMS over the joints, on the new arm.",
            figure=_error_figure(comparison),
        ),
    ]
    change = comparison.payload_change
    if change:
        text = (
            "This is the active version, with online learning. At time zero the payload goes from "
            f"{change.from_kg:.2g} to {change.to_kg:.2g} kg. Each point is the RMS over the "
            "second before it."
        )
        sections.append(Section("A change of payload", text, figure=_recovery_figure(change)))
    sections += [
        Section(
            "All results",
            "TCP is the RMS distance of the end of the last link from its reference. Chatter is "
            "the RMS change of the command from one cycle to the next.",
            _all_scores_grid(robot, comparison),
        ),
        Section(
            "The observer's tuning",
            "The disturbance observer is tuned on a motion of its own, with one bandwidth for all "
            "joints. It knows the true rotor inertias and delay.",
            _observer_grid(comparison),
        ),
    ]
    summary = findings(comparison) or ["No model was given."]
    return render(f"Controllers on the {robot.name}", simulation_source(testbed), summary, sections)


def _tracking_findings(comparison: Comparison) -> list[str]:
    scores = comparison.scores["new"]
    errors = {name: score.rms_rad for name, score in scores.items() if not score.stopped}
    if "identified+online" in errors:
        full_model = "identified+online"
    elif "identified+ddpg" in errors and not comparison.ddpg_declined:
        full_model = "identified+ddpg"
    else:
        full_model = "identified"

    lines = []
    for name in ("nominal+ddpg", full_model):
        if name in errors and "nominal" in errors and "observer" in errors:
            against_nominal = _against(errors, name, "nominal")
            against_observer = _against(errors, name, "observer")
            lines.append(f"{name} has {against_nominal} and {against_observer}.")
    if comparison.ddpg_declined:
        lines.append(
            "DDPG adds nothing: no policy passed its checks, so identified+ddpg is the model alone."
        )
    elif full_model != "identified" and "identified" in errors:
        change = errors[full_model] / errors["identified"] - 1
        verb = "raises" if change > 0 else "lowers"
        lines.append(
            f"On top of the identified model, the policy {verb} the error by {abs(change):.1%}."
        )
    return lines


def _against(errors: dict[str, float], name: str, baseline: str) -> str:
    if errors[name] <= errors[baseline]:
        return f"{errors[baseline] / errors[name]:.1f} times less error than {baseline}"
    return f"{errors[name] / errors[baseline]:.1f} times more error than {baseline}"


def _payload_findings(change: PayloadChange) -> list[str]:
    if change.recovered_s is None:
        stays = "does not stay"
    else:
        stays = f"stays, from {change.recovered_s:.1f} s on,"
    return [
        f"After {change.to_kg - change.from_kg:.2g} kg more payload, with online learning, the "
        f"error {stays} within {RECOVERED_RATIO:g} times its old level.",
        f"From {RECOVERY_S:g} s on it is {change.ratio:.2f} times its old level "
        f"({change.frozen_ratio:.2f} without).",
    ]


def _all_scores_grid(robot: Robot, comparison: Comparison) -> Grid:
    rows = []
    for condition, scores in comparison.scores.items():
        for controller, score in scores.items():
            rows.append([f"{CONDITIONS[condition]}: {controller}", *score_cells(robot, score)])
    return Grid(["Controller", *score_header(robot)], rows)


def _observer_grid(comparison: Comparison) -> Grid:
    rows = [
        [
            f"{trial['bandwidth_rad_s']:g}",
            f"{1e3 * trial['rms_rad']:.2f}",
            f"{trial['chatter']:.3g}",
            trial["verdict"],
        ]
        for trial in comparison.bandwidths_tried
    ]
    return Grid(["Bandwidth, rad/s", "RMS, mrad", "Chatter", ""], rows)


def _bars_figure(comparison: Comparison) -> Figure:
    figure, grid = panels(1, len(comparison.scores), 2.2, sharex=True, sharey=True)
    for axes, (condition, scores) in zip(grid[0], comparison.scores.items(), strict=True):
        errors_mrad = [0.0 if score.stopped else 1e3 * score.rms_rad for score in scores.values()]
        labels = [f"{error:.2f}" if error else "stopped" for error in errors_mrad]
        bars = axes.barh(list(scores), errors_mrad, color=[COLOURS[name] for name in scores])
        axes.bar_label(bars, labels, padding=2)
        axes.set(title=CONDITIONS[condition], xlabel="RMS error, mrad", xmargin=0.25)
        axes.grid(False, axis="y")
    grid[0, 0].invert_yaxis()
    return figure


def _error_figure(comparison: Comparison) -> Figure:
    figure, axes = single_panel(3.0)
    for name, log in comparison.logs.items():
        error_mrad = 1e3 * rms(joint_errors(log), axis=1)
        # The offset keeps an error of zero on the logarithmic axis.
        axes.semilogy(log.time - log.time[0], error_mrad + 1e-3, color=COLOURS[name], label=name)
    axes.set(xlabel="time, s", ylabel="error, mrad")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
    legend_above(figure)
    return figure


def _recovery_figure(change: PayloadChange) -> Figure:
    figure, axes = single_panel(2.4)
    limit_label = f"{RECOVERED_RATIO:g} times that, or its RMS"
    axes.plot(change.time, 1e3 * change.before_rad, color=GREY, label="the same motion, before")
    axes.plot(change.time, 1e3 * change.limit_rad, ":", color=GREY, label=limit_label)
    axes.plot(change.time, 1e3 * change.after_rad, color=BLUE, label="after")
    axes.plot(change.time, 1e3 * change.frozen_rad, color=RED, label="after, with learning stopped")
    axes.axvline(RECOVERY_S, color=INK, linewidth=0.6)
    axes.set(xlabel="time, s", ylabel="error, mrad", ylim=(0, None))
    legend_above(figure)
    return figure
