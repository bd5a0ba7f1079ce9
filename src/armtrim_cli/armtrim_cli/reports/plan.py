"""The report of `armtrim plan`, which shows a planned motion among its obstacles."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection, PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from armtrim.arrays import Array
from armtrim_cli.console import Grid
from armtrim_cli.reports.page import (
    AXIS_LABELS,
    BLUE,
    GREEN,
    GREY,
    INK,
    PROJECTIONS,
    RED,
    Section,
    legend_above,
    panels,
    render,
)
from armtrim_motion import Plan
from armtrim_motion.geometry.shapes import Shape, triangles_of
from armtrim_motion.planning.collision_model import CollisionModel

_STILLS = 9  # the poses at which the whole arm is drawn
_PLOTTED_ROWS = 600


def plan_report(arm: CollisionModel, plan: Plan, summary: list[str], peaks: Grid) -> str:
    """Return the HTML report of a plan. `peaks` is the table of how near it comes to the limits."""
    rows = np.unique(np.linspace(0, len(plan.time) - 1, _PLOTTED_ROWS).astype(int))
    sections = [
        Section(
            "The motion",
            "The arm is green at the start, red at the goal, and blue between. Obstacles are grey, "
            "and the black line is the path of the last joint.",
            figure=_views_figure(arm, plan.position[rows]),
        ),
        Section(
            "Speed and torque",
            "Torque includes gravity and the payload.",
            peaks,
            _speed_and_torque_figure(arm, plan, rows),
        ),
    ]
    return render(f"A motion of the {arm.robot.name}", "Planned, not yet run", summary, sections)


def _set_margins(figure: Figure, bottom: float, top: float) -> None:
    """Set the margins by hand, because finding them takes matplotlib longer than drawing does."""
    figure.set_layout_engine(None)
    figure.subplots_adjust(left=0.07, bottom=bottom, right=0.99, top=top, wspace=0.3, hspace=0.12)


def _speed_and_torque_figure(arm: CollisionModel, plan: Plan, rows: np.ndarray) -> Figure:
    max_speed = arm.joints["max_rates"][:, 0]
    max_torque = arm.joints["max_torque"]
    time = plan.time[rows]

    def plot(axes: Axes, values: Array, label: str) -> None:
        for index, joint in enumerate(arm.robot.joints):
            axes.plot(time, values[rows, index], label=joint)
        axes.set(ylabel=label, xmargin=0)

    def plot_percent(axes: Axes, values: Array, limits: Array, name: str) -> None:
        plot(axes, 100 * values / limits, f"{name}, % of the limit")
        axes.hlines([-100, 100], 0, plan.time[-1], color=INK, lw=0.6, ls="--")

    figure, grid = panels(2, 1, 1.9, sharex=True)
    speed_axes, torque_axes = grid[:, 0]
    plot_percent(speed_axes, plan.velocity, max_speed, "speed")
    if np.isfinite(max_torque).all():
        plot_percent(torque_axes, plan.torque, max_torque, "torque")
    else:
        plot(torque_axes, plan.torque, "torque, N m")
    torque_axes.set(xlabel="time, s")
    legend_rows = legend_above(figure)
    _set_margins(figure, bottom=0.1, top=max(0.96 - 0.045 * legend_rows, 0.5))
    return figure


def _views_figure(arm: CollisionModel, poses: Array) -> Figure:
    """Draw the obstacles and the arm along its path, from three sides."""
    stills = poses[np.linspace(0, len(poses) - 1, _STILLS).astype(int)]
    centres = arm.centres(stills)
    origins = arm.frames(stills)[..., 3]
    last_joint_path = arm.frames(poses)[:, -1, :, 3]

    points = np.concatenate([centres, origins], axis=1)
    middle = (points.min(axis=(0, 1)) + points.max(axis=(0, 1))) / 2
    largest_diameter = max(2 * arm.tables.spheres["radius"].max(initial=0.0), 0.1)
    half_width = 0.65 * np.ptp(points, axis=(0, 1)).max() + largest_diameter
    low = middle - half_width
    high = middle + half_width

    shapes = [shape for parts in arm.scene.objects.values() for shape in parts]
    field = arm.scene.distance_field
    mapped_surface = field.surface() if field else np.zeros((0, 3))

    figure, grid = panels(1, len(PROJECTIONS), 2.7)
    _set_margins(figure, bottom=0.12, top=0.93)
    for axes, (title, view) in zip(grid[0], PROJECTIONS.items(), strict=True):
        outlines = [polygon for shape in shapes for polygon in _outline(shape, view)]
        axes.add_collection(PolyCollection(outlines, color=GREY, alpha=0.25, lw=0.4))
        _draw_mapped_surface(axes, mapped_surface[:, view])

        flat_centres = centres[..., view]
        flat_origins = origins[..., view]
        for still in range(1, _STILLS - 1):
            _draw_arm(axes, arm, flat_centres[still], flat_origins[still], BLUE, alpha=0.07)
        _draw_arm(axes, arm, flat_centres[0], flat_origins[0], GREEN, alpha=0.4)
        _draw_arm(axes, arm, flat_centres[-1], flat_origins[-1], RED, alpha=0.4)

        across, up = view
        axes.plot(last_joint_path[:, across], last_joint_path[:, up], color=INK, lw=0.8)
        axes.set(xlim=(low[across], high[across]), ylim=(low[up], high[up]), aspect="equal")
        axes.locator_params(nbins=4)
        axes.set(title=title, xlabel=AXIS_LABELS[across], ylabel=AXIS_LABELS[up])
    return figure


def _draw_mapped_surface(axes: Axes, points: Array) -> None:
    """Draw a distance map's projected cells, darker where more of them lie behind each other."""
    if len(points) == 0:
        return
    cells, counts = np.unique(points, axis=0, return_counts=True)
    colours = np.tile(to_rgba(GREY), (len(cells), 1))
    colours[:, 3] = np.minimum(0.1 + counts / 20, 0.8)
    axes.scatter(cells[:, 0], cells[:, 1], s=4, marker="s", c=colours, lw=0)


def _draw_arm(
    axes: Axes, arm: CollisionModel, centres: Array, origins: Array, colour: str, alpha: float
) -> None:
    """Draw one projected pose as its collision spheres, or without any as lines between joints."""
    diameters = 2 * arm.tables.spheres["radius"]
    if len(diameters) == 0:
        ends = np.array([origins, origins[arm.tree.bodies["parent"]]])
        axes.plot(ends[..., 0], ends[..., 1], color=colour, alpha=min(2.5 * alpha, 1), lw=2)
        return
    discs = EllipseCollection(
        widths=diameters,
        heights=diameters,
        angles=0,
        units="xy",
        offsets=centres,
        offset_transform=axes.transData,
        color=colour,
        alpha=alpha,
        lw=0,
    )
    axes.add_collection(discs)


def _outline(shape: Shape, view: tuple[int, int]) -> list[Array]:
    """Return polygons that cover a shape's projection on the two coordinates in `view`."""
    if shape.kind == "sphere":
        angles = np.linspace(0, 2 * np.pi, 40)
        circle = np.column_stack([np.cos(angles), np.sin(angles)])
        return [shape.pose[view, 3] + shape.size[0] * circle]
    triangles = triangles_of(shape)[..., view]
    if shape.kind == "mesh":
        return list(triangles)
    # The corners of a convex outline are the points that are furthest in some direction.
    points = triangles.reshape(-1, 2)
    angles = np.linspace(0.001, 2 * np.pi, 360)
    directions = np.array([np.cos(angles), np.sin(angles)])
    return [points[np.argmax(points @ directions, axis=0)]]
