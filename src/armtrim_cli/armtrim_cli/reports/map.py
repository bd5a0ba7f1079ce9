"""The picture of a distance map."""

import numpy as np
from matplotlib.colors import LogNorm, TwoSlopeNorm
from matplotlib.figure import Figure

from armtrim.arrays import Array
from armtrim_cli.reports.page import INK, RED, Section, panels, render
from armtrim_motion.mapping.esdf import Field

_ACROSS = ((1, 2), (0, 2), (0, 1))  # the axes that remain, looking along x, y and z
_COLOURED_M = 0.5


def map_report(name: str, field: Field, path: Array, summary: list[str]) -> str:
    values, grid = field.values[..., : field.grid.cells[2]], field.grid
    surface = field.at_surface()
    things = _without_walls(surface)
    surfaces, slices = _row(field), _row(field)
    scale = TwoSlopeNorm(0, -_COLOURED_M / 5, _COLOURED_M)
    for axis, (a, b) in enumerate(_ACROSS):
        extent = [
            grid.lower[k] + grid.cell_m * (n - 0.5) for k in (a, b) for n in (0, grid.cells[k])
        ]
        place: dict = {"origin": "lower", "extent": extent}
        axes, counts = surfaces.axes[axis], surface.sum(axis=axis).T
        axes.imshow(counts, cmap="Greys", norm=LogNorm(0.5, max(counts.max(), 2)), **place)
        axes.plot(path[:, a], path[:, b], ".", color=RED, ms=3, scalex=False, scaley=False)
        axes.set_title(f"Along {'xyz'[axis]}")
        cells = np.cumsum(things.sum(axis=(a, b)))
        middle = int(np.searchsorted(cells, cells[-1] / 2))
        axes, plane = slices.axes[axis], values.take(middle, axis).T
        image = axes.imshow(plane, cmap="RdBu", norm=scale, **place)
        if plane.min() < 0 < plane.max():
            axes.contour(plane, [0], colors=INK, linewidths=0.5, **place)
        axes.set_title(f"At {'xyz'[axis]} = {grid.lower[axis] + middle * grid.cell_m:.2f} m")
    bar: dict = {"label": "distance, m", "ticks": np.array([-0.2, -0.1, 0, 0.5, 1]) * _COLOURED_M}
    slices.colorbar(image, ax=slices.axes, shrink=0.7, extend="both", **bar)
    sections = [
        Section("Surfaces", "Seen through: darker is more. Cameras are red.", figure=surfaces),
        Section(
            "Distance", "Red is inside, or in a shadow. Other unseen space is free.", figure=slices
        ),
    ]
    return render(f"A map of {name}", "From depth images", summary, sections)


def _without_walls(surface: np.ndarray) -> np.ndarray:
    """Slices go through what is left, since one along a floor shows nothing."""
    rest = surface.copy()
    for across in _ACROSS:
        rest &= surface.mean(axis=across, keepdims=True) < 0.5
    return rest if rest.any() else surface


def _row(field: Field) -> Figure:
    sides = field.grid.upper - field.grid.lower
    shapes = [float(np.clip(sides[a] / sides[b], 0.3, 3)) for a, b in _ACROSS]
    figure, _ = panels(1, 3, min(8 / sum(shapes), 4))
    figure.axes[0].get_gridspec().set_width_ratios(shapes)  # type: ignore[union-attr]
    for axes, (a, b) in zip(figure.axes, _ACROSS, strict=True):
        axes.set(xlabel=f"{'xyz'[a]}, m", ylabel=f"{'xyz'[b]}, m")
        axes.grid(False)
        axes.locator_params(nbins=4)
    return figure
