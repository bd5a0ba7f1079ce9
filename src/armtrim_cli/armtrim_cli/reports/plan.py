"""The picture of a planned motion."""

import numpy as np
from matplotlib.collections import EllipseCollection, PolyCollection
from matplotlib.figure import Figure

from armtrim.arrays import Array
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
from armtrim_motion import Plan
from armtrim_motion.geometry.shapes import Shape, triangles_of
from armtrim_motion.planning.collision_model import CollisionModel

_VIEWS = {"From the side": (0, 2), "From the front": (1, 2), "From above": (0, 1)}
_GHOSTS, _MAX_ROWS = 9, 600


def plan_report(arm: CollisionModel, plan: Plan, summary: list[str], peaks: Grid) -> str:
    rows = np.unique(np.linspace(0, len(plan.time) - 1, _MAX_ROWS).astype(int))
    speed, torque = arm.joints["max_rates"][:, 0], arm.joints["max_torque"]
    curves = {"speed, % of the limit": 100 * plan.velocity / speed}
    if np.isfinite(torque).all():
        curves["torque, % of the limit"] = 100 * plan.torque / torque
    else:
        curves["torque, N m"] = plan.torque
    figure, grid = panels(2, 1, 1.9, sharex=True)
    for (axes,), (label, values) in zip(grid, curves.items(), strict=True):
        axes.plot(plan.time[rows], values[rows], label=np.squeeze(arm.robot.joints).tolist())
        axes.set(ylabel=label, xmargin=0)
        if "%" in label:
            axes.hlines([-100, 100], 0, plan.time[-1], color=INK, lw=0.6, ls="--")
    grid[-1, 0].set(xlabel="time, s")
    _set_margins(figure, bottom=0.1, top=max(0.96 - 0.045 * legend_above(figure), 0.5))
    legend = (
        "The arm is green at the start, red at the goal, and blue between. Obstacles are grey, and "
        "the black line is the way of the last joint."
    )
    sections = [
        Section("The motion", legend, figure=_views(arm, plan.position[rows])),
        Section("Speed and torque", "Torque includes gravity and the payload.", peaks, figure),
    ]
    return render(f"A motion of the {arm.robot.name}", "Planned, not yet run", summary, sections)


def _set_margins(figure: Figure, bottom: float, top: float) -> None:
    """Finding them takes matplotlib longer than drawing does."""
    figure.set_layout_engine(None)
    figure.subplots_adjust(0.07, bottom, 0.99, top, wspace=0.3, hspace=0.12)


def _views(arm: CollisionModel, poses: Array) -> Figure:
    stills = poses[np.linspace(0, len(poses) - 1, _GHOSTS).astype(int)]
    centres, joints = arm.centres(stills), arm.frames(stills)[..., 3]
    widths, tip = 2 * arm.tables.spheres["radius"], arm.frames(poses)[:, -1, :, 3]
    parents, places = arm.tree.bodies["parent"], np.concatenate([centres, joints], axis=1)
    middle = (places.min(axis=(0, 1)) + places.max(axis=(0, 1))) / 2
    half = 0.65 * np.ptp(places, axis=(0, 1)).max() + widths.max(initial=0.1)
    low, high = middle - half, middle + half
    shapes = [shape for parts in arm.scene.objects.values() for shape in parts]
    mapped = arm.scene.distance_field.surface() if arm.scene.distance_field else np.zeros((0, 3))
    styles = [(k, BLUE, 0.07) for k in range(1, _GHOSTS - 1)] + [(0, GREEN, 0.4), (-1, RED, 0.4)]
    figure, (row,) = panels(1, 3, 2.7)
    _set_margins(figure, bottom=0.12, top=0.93)
    for axes, (title, view) in zip(row, _VIEWS.items(), strict=True):
        outlines = [polygon for shape in shapes for polygon in _outline(shape, view)]
        axes.add_collection(PolyCollection(outlines, color=GREY, alpha=0.25, lw=0.4))
        if len(mapped):
            cells, counts = np.unique(mapped[:, view], axis=0, return_counts=True)
            opacity = np.minimum(0.1 + counts / 20, 0.8)
            axes.scatter(*cells.T, s=4, marker="s", color=GREY, alpha=opacity, lw=0)
        for still, colour, alpha in styles:
            place = {"offsets": centres[still][:, view], "offset_transform": axes.transData}
            style = {"color": colour, "alpha": alpha, "lw": 0}
            axes.add_collection(EllipseCollection(widths, widths, 0, units="xy", **place, **style))
            if not len(widths):
                ends = np.array([joints[still], joints[still, parents]])[..., view]
                axes.plot(*ends.transpose(2, 0, 1), color=colour, alpha=min(2.5 * alpha, 1), lw=2)
        axes.plot(*tip[:, view].T, color=INK, lw=0.8)
        (a, b), names = view, [f"{'xyz'[k]}, m" for k in view]
        axes.set(xlim=(low[a], high[a]), ylim=(low[b], high[b]), aspect="equal")
        axes.locator_params(nbins=4)
        axes.set(title=title, xlabel=names[0], ylabel=names[1])
    return figure


def _outline(shape: Shape, view: tuple[int, int]) -> list[Array]:
    if shape.kind == "sphere":
        angles = np.linspace(0, 2 * np.pi, 40)
        return [shape.pose[view, 3] + shape.size[0] * np.c_[np.cos(angles), np.sin(angles)]]
    triangles = triangles_of(shape)[..., view]
    if shape.kind == "mesh":
        return list(triangles)
    # A convex shadow's corners are the points that lead in some direction.
    points, angles = triangles.reshape(-1, 2), np.linspace(0.001, 2 * np.pi, 360)
    return [points[np.argmax(points @ np.array([np.cos(angles), np.sin(angles)]), axis=0)]]
