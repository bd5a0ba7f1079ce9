"""The table, the warnings and the report of `armtrim retarget`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from armtrim.arrays import Array
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import (
    BLUE,
    GREY,
    INK,
    RED,
    Section,
    legend_above,
    panels,
    render,
    stacked_panels,
)
from armtrim_motion.whole_body.keypoints import ARM, LIMBS
from armtrim_motion.whole_body.retargeting import Retargeted

_POOR_ERROR_M = 0.1
_EXACT_M = 1e-6
_NOTABLY_BELOW_M = 0.01
_TURN_HINT = "In a --mapping, 'turn_deg' turns the arms' motion and 'reach' shrinks it."
_STILLS = 8
# The rows of each matrix are the directions to the right, upward and toward the viewer.
_VIEWS = {
    "from the side": np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]]),
    "from the front": np.array([[0.0, 1, 0], [0, 0, 1], [1, 0, 0]]),
}


def mean_error_m(motion: Retargeted) -> float:
    """Return the mean keypoint error, without those that cannot miss, such as a fixed shoulder."""
    can_miss = motion.errors_m.max(axis=0) > _EXACT_M
    if not can_miss.any():
        return 0.0
    return float(motion.errors_m[:, can_miss].mean())


def keypoint_records(motion: Retargeted) -> dict[str, dict]:
    """Return what each keypoint is in the clip and on the robot, and its errors, for JSON."""
    records = {}
    for index, (name, keypoint) in enumerate(motion.goals.marks.items()):
        errors_m = motion.errors_m[:, index]
        records[name] = {
            "source": motion.goals.sources[name],
            "link": keypoint.link,
            "mean_error_m": errors_m.mean(),
            "max_error_m": errors_m.max(),
        }
    return records


def keypoint_grid(motion: Retargeted) -> Grid:
    """Return the keypoints' records as a table."""
    rows = []
    for name, record in keypoint_records(motion).items():
        mean = f"{1e3 * record['mean_error_m']:.0f}"
        worst = f"{1e3 * record['max_error_m']:.0f}"
        rows.append([name, record["source"], record["link"], mean, worst])
    return Grid(["Keypoint", "In the clip", "On the robot", "Mean, mm", "Worst, mm"], rows)


def summary(motion: Retargeted) -> list[str]:
    """Return sentences on how close the motion is, and which limits it does and does not keep."""
    time = motion.goals.time
    base = "floating" if motion.goals.carrier else "fixed"
    limits = "Every joint is within its position and speed limits"
    pairs = motion.problem.body.pairs
    if pairs:
        limits += f", and {len(pairs)} pairs of links stay apart"
    peak_acceleration = np.abs(motion.acceleration).max(axis=0)
    briskest_joint = motion.joints[peak_acceleration.argmax()]
    return [
        f"{len(time)} frames in {time[-1]:.2f} s, on a {base} base. The keypoints are "
        f"{1e3 * mean_error_m(motion):.1f} mm from their goals on average.",
        f"{limits}.",
        f"Acceleration and torque are not limited: {briskest_joint} reaches "
        f"{peak_acceleration.max():.0f} rad/s². The motion need not start or end at rest.",
    ]


def warnings(motion: Retargeted) -> list[str]:
    """Return warnings about unchecked collisions, and about keypoints far from their goals."""
    body = motion.problem.body
    has_fixed_base = not motion.goals.carrier
    lines = body.unchecked_parts()
    gave_hint = False
    if has_fixed_base and not body.scene.objects:
        lines.append("There is no --scene, so nothing keeps the arm off its table.")
        depth_m = _depth_below_root_m(motion)
        if depth_m > _NOTABLY_BELOW_M:
            lines.append(f"An arm goes {depth_m:.2f} m below the root link. {_TURN_HINT}")
            gave_hint = True
    mean_errors_m = zip(motion.goals.marks, motion.errors_m.mean(axis=0), strict=True)
    poor = [name for name, error_m in mean_errors_m if error_m > _POOR_ERROR_M]
    if poor:
        lines.append(
            f"Over {_POOR_ERROR_M} m off on average: {', '.join(poor)}. The clip may be too fast "
            "(see --slow), out of range, or blocked."
        )
        if has_fixed_base and not gave_hint:
            lines.append(_TURN_HINT)
    return lines


def retarget_report(motion: Retargeted, clip: str, lines: list[str], keypoints: Grid) -> str:
    """Return the HTML report of a motion that was retargeted from the file called `clip`."""
    sections = [
        Section(
            "The motion",
            "The robot's keypoints are black, and their goals red. The grey line is z = 0.",
            figure=_stills_figure(motion),
        ),
        Section(
            "Error and speed",
            "Errors are measured against the person, scaled to the robot.",
            keypoints,
            _error_and_speed_figure(motion),
        ),
    ]
    title = f"{clip} on the {motion.problem.body.robot.name}"
    return render(title, "Retargeted, not yet run", lines, sections)


def _depth_below_root_m(motion: Retargeted) -> float:
    """Return how far the lowest keypoint of an arm goes below the root link, or zero."""
    heights_m = motion.problem.body.places(motion.poses, motion.problem.points)[..., 2]
    is_on_arm = [name.partition("_")[2] in ARM for name in motion.goals.marks]
    return -heights_m[:, is_on_arm].min(initial=0.0)


def _error_and_speed_figure(motion: Retargeted) -> Figure:
    time = motion.goals.time
    errors_mm = 1e3 * motion.errors_m
    speed_percent = 100 * motion.speed_fractions
    figure, (top, bottom) = stacked_panels(2, 1.6)
    top.plot(time, errors_mm.max(axis=1), color=GREY, label="the worst keypoint or joint")
    top.plot(time, errors_mm.mean(axis=1), color=BLUE, label="the mean")
    top.set(ylabel="keypoint error, mm", xmargin=0, ylim=0)
    bottom.plot(time, speed_percent.max(axis=1), color=GREY)
    bottom.plot(time, speed_percent.mean(axis=1), color=BLUE)
    bottom.axhline(100, color=INK, lw=0.6, ls="--")
    bottom.set(ylabel="speed, % of the limit", xmargin=0, ylim=(0, 105))
    legend_above(figure)
    return figure


def _stills_figure(motion: Retargeted) -> Figure:
    """Draw evenly spaced frames from two sides. The worst frame replaces the one nearest to it."""
    time = motion.goals.time
    frames = np.linspace(0, len(time) - 1, _STILLS).astype(int)
    worst = motion.errors_m.max(axis=1).argmax()
    frames[np.abs(frames - worst).argmin()] = worst
    points = _points_to_draw(motion, frames)
    diameters = 2 * motion.problem.body.tables.spheres["radius"]

    margin = diameters.max(initial=0.1) / 2
    low = points.min(axis=(0, 1)) - margin
    high = points.max(axis=(0, 1)) + margin
    low[2] = min(low[2], -0.02)  # keeps the floor, or an arm's table, in view
    width_m = (high - low)[:2].max()
    height_m = high[2] - low[2]

    figure, grid = panels(len(_VIEWS), _STILLS, min(1.2 * height_m / width_m, 3.0))
    for row, (title, view) in zip(grid, _VIEWS.items(), strict=True):
        middle = view[0] @ (low + high) / 2
        for axes, still in zip(row, points @ view.T, strict=True):
            keypoints, goals = np.split(still[len(diameters) :], 2)
            _draw_spheres(axes, still[: len(diameters)], diameters)
            _draw_limbs(axes, motion, keypoints, INK)
            _draw_limbs(axes, motion, goals, RED)
            axes.axhline(0, color=GREY, lw=0.8)
            axes.set(xlim=(middle - width_m / 2, middle + width_m / 2), ylim=(low[2], high[2]))
            axes.set(aspect="equal", xticks=[], yticks=[], frame_on=False)
        row[0].set(ylabel=f"{title}\n{height_m:.1f} m high")
    for axes, frame in zip(grid[0], frames, strict=True):
        label = f"{time[frame]:.2f} s"
        axes.set_title(f"worst\n{label}" if frame == worst else label, loc="center")
    return figure


def _points_to_draw(motion: Retargeted, frames: np.ndarray) -> Array:
    """Return the collision spheres' centres, then the keypoints, then their goals.

    The shape is (frames, points, 3). A robot with a floating base is drawn upright at its true
    height, and turned to face the same way in every frame.
    """
    problem = motion.problem
    poses = motion.poses[frames]
    centres = problem.body.centres(poses)
    keypoints = problem.body.places(poses, problem.points)
    points = np.concatenate([centres, keypoints, problem.places[frames]], axis=1)
    if not motion.goals.carrier:
        return points

    base_positions, base_rotations = motion.goals.carrier
    base_to_world = base_rotations[frames].as_matrix()
    left = base_to_world[:, :, 1] * [1, 1, 0] + 1e-9  # the base's y axis, levelled
    left /= np.linalg.norm(left, axis=1, keepdims=True)
    up = np.broadcast_to([0.0, 0.0, 1.0], left.shape)
    world_to_heading = np.stack([np.cross(left, up), left, up], axis=1)
    points = points @ (world_to_heading @ base_to_world).swapaxes(1, 2)
    points[..., 2] += base_positions[frames, 2:]
    return points


def _draw_limbs(axes: Axes, motion: Retargeted, points: Array, colour: str) -> None:
    """Join the points of each limb. `points` has a row for each of the motion's keypoints."""
    for limb in LIMBS:
        rows = [row for row, name in enumerate(motion.goals.marks) if name in limb]
        axes.plot(points[rows, 0], points[rows, 1], ".-", color=colour, ms=3)


def _draw_spheres(axes: Axes, centres: Array, diameters: Array) -> None:
    """Draw the collision spheres, with the nearer ones darker and on top."""
    if len(diameters) == 0:
        return
    nearness = centres[:, 2:]
    paleness = 0.85 - 0.55 * (nearness - nearness.min()) / (np.ptp(nearness) + 1e-9)
    colours = paleness + (1 - paleness) * to_rgb(BLUE)
    order = np.argsort(centres[:, 2] + diameters / 2)
    discs = EllipseCollection(
        widths=diameters[order],
        heights=diameters[order],
        angles=0,
        units="xy",
        offsets=centres[order, :2],
        offset_transform=axes.transData,
        color=colours[order],
        lw=0,
    )
    axes.add_collection(discs)
