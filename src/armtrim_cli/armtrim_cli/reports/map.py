"""The report of `armtrim map`, which shows a distance map's surfaces and three slices of it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, TwoSlopeNorm
from matplotlib.figure import Figure

from armtrim.arrays import Array, Mask
from armtrim_cli.reports.page import AXIS_LABELS, INK, RED, Section, panels, render
from armtrim_motion.mapping.esdf import Field

_PLANES = ((1, 2), (0, 2), (0, 1))  # the coordinates that remain, looking along x, y and z
_DEEPEST_COLOURED_M = -0.1
_FURTHEST_COLOURED_M = 0.5
_COLOUR_TICKS_M = [-0.1, -0.05, 0.0, 0.25, 0.5]


def map_report(name: str, field: Field, camera_positions: Array, summary: list[str]) -> str:
    """Return the HTML report of the map that was made from the bag or folder called `name`."""
    surface = field.at_surface()
    sections = [
        Section(
            "Surfaces",
            "Each view looks through the map, and is darker where it meets more surface. The "
            "cameras are red.",
            figure=_surfaces_figure(field, surface, camera_positions),
        ),
        Section(
            "Distance",
            "Red is inside an obstacle, or hidden behind one. Space out of view is free.",
            figure=_slices_figure(field, surface),
        ),
    ]
    return render(f"A map of {name}", "From depth images", summary, sections)


def _surfaces_figure(field: Field, surface: Mask, camera_positions: Array) -> Figure:
    figure, plots = _three_views(field)
    for axis, (across, up) in enumerate(_PLANES):
        counts = surface.sum(axis=axis).T
        plots[axis].imshow(
            counts,
            cmap="Greys",
            norm=LogNorm(0.5, max(counts.max(), 2)),
            origin="lower",
            extent=_extent(field, across, up),
        )
        x = camera_positions[:, across]
        y = camera_positions[:, up]
        plots[axis].plot(x, y, ".", color=RED, ms=3, scalex=False, scaley=False)
        plots[axis].set_title(f"Along {'xyz'[axis]}")
    return figure


def _slices_figure(field: Field, surface: Mask) -> Figure:
    """Draw the distance in three planes, each of which halves the surface that is no wall."""
    grid = field.grid
    distances = field.values[..., : grid.cells[2]]
    objects = _without_walls(surface)
    colours = TwoSlopeNorm(0, _DEEPEST_COLOURED_M, _FURTHEST_COLOURED_M)
    figure, plots = _three_views(field)
    for axis, (across, up) in enumerate(_PLANES):
        cells_so_far = np.cumsum(objects.sum(axis=(across, up)))
        middle = int(np.searchsorted(cells_so_far, cells_so_far[-1] / 2))
        plane = distances.take(middle, axis).T
        extent = _extent(field, across, up)
        axes = plots[axis]
        image = axes.imshow(plane, cmap="RdBu", norm=colours, origin="lower", extent=extent)
        if plane.min() < 0 < plane.max():
            axes.contour(plane, [0], colors=INK, linewidths=0.5, origin="lower", extent=extent)
        axes.set_title(f"At {'xyz'[axis]} = {grid.lower[axis] + middle * grid.cell_m:.2f} m")
    figure.colorbar(
        image, ax=plots, shrink=0.7, extend="both", label="distance, m", ticks=_COLOUR_TICKS_M
    )
    return figure


def _extent(field: Field, across: int, up: int) -> tuple[float, float, float, float]:
    """Return the left, right, bottom and top edges of the field's cells in one view, in m."""
    grid = field.grid
    low = grid.lower - grid.cell_m / 2
    high = low + grid.cell_m * np.array(grid.cells)
    return low[across], high[across], low[up], high[up]


def _without_walls(surface: Mask) -> Mask:
    """Leave out the planes that are mostly surface, since a slice along a floor shows nothing."""
    rest = surface.copy()
    for plane in _PLANES:
        rest &= surface.mean(axis=plane, keepdims=True) < 0.5
    return rest if rest.any() else surface


def _three_views(field: Field) -> tuple[Figure, list[Axes]]:
    """Return a figure with an empty plot for each of `_PLANES`, in the field's proportions."""
    sides = field.grid.upper - field.grid.lower
    widths = [float(np.clip(sides[across] / sides[up], 0.3, 3)) for across, up in _PLANES]
    figure, grid = panels(1, 3, min(8 / sum(widths), 4), width_ratios=widths)
    for axes, (across, up) in zip(grid[0], _PLANES, strict=True):
        axes.set(xlabel=AXIS_LABELS[across], ylabel=AXIS_LABELS[up])
        axes.grid(False)
        axes.locator_params(nbins=4)
    return figure, list(grid[0])
