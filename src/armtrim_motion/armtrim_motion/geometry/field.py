"""What planning needs of a map, stated as protocols so that it does not import the mapping code."""

from typing import Protocol

import numpy as np

from armtrim.arrays import Array, Mask


class FieldGrid(Protocol):
    """A regular grid of cubic cells over a box-shaped workspace."""

    @property
    def lower(self) -> Array:
        """The workspace's lower corner, (3,), which is the centre of the first cell."""

    @property
    def upper(self) -> Array:
        """The workspace's upper corner, (3,)."""

    @property
    def cell_m(self) -> float:
        """The size of a cell."""

    @property
    def cells(self) -> np.ndarray:
        """The number of cells along each axis, (3,)."""


class DistanceField(Protocol):
    """A dense signed distance field, which never changes."""

    @property
    def grid(self) -> FieldGrid:
        """Where the cells lie."""

    @property
    def values(self) -> Array:
        """The distance at each cell, in metres, as float32. The last axis may be padded."""

    @property
    def error_m(self) -> float:
        """The most by which the field may overstate the distance to a measured point."""

    @property
    def hollow(self) -> bool:
        """Whether some of the space behind the measured surfaces reads as free."""

    @property
    def unseen(self) -> Mask | None:
        """The cells that read as free only because no camera has seen them, if that is known."""

    def is_unseen(self, points: Array) -> Mask:
        """Return whether the cell that is nearest to each point, (..., 3), is one of those."""

    def at_nearest_cell(self, points: Array) -> Array:
        """Return the distance at the cell that is nearest to each point, (N, 3)."""

    def surface(self) -> Array:
        """Return the centres, (N, 3), of the cells that a surface runs through."""


class FieldSource(Protocol):
    """A map from which a distance field can be computed, such as a `DistanceMap`."""

    @property
    def has_readings(self) -> bool:
        """Whether any depth reading has been fused."""

    @property
    def geometry_channel(self) -> object | None:
        """The known shapes, or None if there are none."""

    def distance_field(self) -> DistanceField:
        """Return the field of the map as it is now."""


def point_text(point: Array) -> str:
    """Format a point for a message, to the centimetre."""
    x, y, z = point.round(2) + 0.0  # adding zero turns -0.0 into 0.0
    return f"({x:.2f}, {y:.2f}, {z:.2f})"
