"""The picture of a retargeted motion."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from armtrim.arrays import Array
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import BLUE, GREY, INK, RED, Section, legend_above, panels, render
from armtrim_motion.whole_body.keypoints import LIMBS
from armtrim_motion.whole_body.retargeting import Retargeted

_STILLS = 8
_VIEWS = {
    "from the side": np.eye(3)[[0, 2, 1]] * [[1], [1], [-1]],
    "from the front": np.eye(3)[[1, 2, 0]],
}


def retarget_report(motion: Retargeted, clip: str, summary: list[str], keypoints: Grid) -> str:
    time, errors_mm = motion.goals.time, 1e3 * motion.errors_m
    figure, ((top,), (bottom,)) = panels(2, 1, 1.6, sharex=True)
    top.plot(time, errors_mm.max(axis=1), color=GREY, label="the worst keypoint or joint")
    top.plot(time, errors_mm.mean(axis=1), color=BLUE, label="the mean")
    top.set(ylabel="keypoint error, mm", xmargin=0, ylim=0)
    bottom.plot(time, 100 * motion.speed_shares.max(axis=1), color=GREY)
    bottom.plot(time, 100 * motion.speed_shares.mean(axis=1), color=BLUE)
    bottom.axhline(100, color=INK, lw=0.6, ls="--")
    bottom.set(ylabel="speed, % of the limit", xlabel="time, s", xmargin=0, ylim=(0, 105))
    legend_above(figure)
    legend = "The robot's keypoints are black, and their goals red. The grey line is z = 0."
    sections = [
        Section("The motion", legend, figure=_stills(motion)),
        Section("Error and speed", "Each error is from the scaled person.", keypoints, figure),
    ]
    title = f"{clip} on the {motion.problem.body.robot.name}"
    return render(title, "Retargeted, not yet run", summary, sections)


def _stills(motion: Retargeted) -> Figure:
    goals, body = motion.goals, motion.problem.body
    frames = np.linspace(0, len(goals.time) - 1, _STILLS).astype(int)
    worst = motion.errors_m.max(axis=1).argmax()
    frames[np.abs(frames - worst).argmin()] = worst
    poses, widths = motion.poses[frames], 2 * body.tables.spheres["radius"]
    ours = np.concatenate([body.centres(poses), body.places(poses, motion.problem.points)], axis=1)
    places = np.concatenate([ours, motion.problem.places[frames]], axis=1)
    if goals.carrier:  # upright, and turned to face the same way in every still
        turns = goals.carrier[1][frames].as_matrix()
        left = turns[:, :, 1] * [1, 1, 0] + 1e-9
        left /= np.linalg.norm(left, axis=1, keepdims=True)
        level = np.stack([np.cross(left, [0, 0, 1]), left, 0 * left + [0, 0, 1]], axis=1)
        places = places @ (level @ turns).swapaxes(1, 2)
        places[..., 2] += goals.carrier[0][frames, 2:]
    margin = widths.max(initial=0.1) / 2
    low, high = places.min(axis=(0, 1)) - margin, places.max(axis=(0, 1)) + margin
    low[2] = min(low[2], -0.02)  # the floor, or an arm's table, is in view
    across = (high - low)[:2].max()
    figure, grid = panels(2, _STILLS, min(1.2 * (high - low)[2] / across, 3.0))
    limbs = [[k for k, name in enumerate(goals.marks) if name in limb] for limb in LIMBS]
    for row, (title, view) in zip(grid, _VIEWS.items(), strict=True):
        middle = (view @ (low + high))[0] / 2
        for axes, still in zip(row, places @ view.T, strict=True):
            _spheres(axes, still[: len(widths)], widths)
            for marks, colour in zip(np.split(still[len(widths) :], 2), (INK, RED), strict=True):
                for limb in limbs:
                    axes.plot(*marks[limb, :2].T, ".-", color=colour, ms=3)
            axes.axhline(0, color=GREY, lw=0.8)
            axes.set(xlim=(middle - across / 2, middle + across / 2), ylim=(low[2], high[2]))
            axes.set(aspect="equal", xticks=[], yticks=[], frame_on=False)
        row[0].set(ylabel=f"{title}\n{(high - low)[2]:.1f} m high")
    for axes, frame in zip(grid[0], frames, strict=True):
        axes.set_title("worst\n" * int(frame == worst) + f"{goals.time[frame]:.2f} s", loc="center")
    return figure


def _spheres(axes: Axes, centres: Array, widths: Array) -> None:
    """The nearer ones are darker, and on top."""
    if len(widths):
        order, depth = np.argsort(centres[:, 2] + widths / 2), centres[:, 2:]
        pale = 0.85 - 0.55 * (depth - depth.min()) / (np.ptp(depth) + 1e-9)
        colours, sizes = pale + (1 - pale) * to_rgb(BLUE), widths[order]
        place = {"offsets": centres[order, :2], "offset_transform": axes.transData}
        axes.add_collection(
            EllipseCollection(sizes, sizes, 0, units="xy", color=colours[order], lw=0, **place)
        )
