"""A dense signed distance field at one moment: what the planner takes from a map."""

import math
import struct
from dataclasses import dataclass

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim._logs.containers import zstd
from armtrim_motion._map.grid import Grid, grid_of

WIRE_FORMAT = 1
_HEADER = struct.Struct("<H9d")
_STEPS = 4  # to a cell, on the wire


@dataclass(frozen=True, eq=False)
class Field:
    grid: Grid
    values: Array  # `grid.padded`, float32, in metres. It is never changed
    hollow: bool = False  # it has seen surfaces, and nothing fills the space behind them

    @property
    def error_m(self) -> float:
        """The most by which it may overstate the way to a measured point.

        That is for a speck between cells. In larger cells, its voxel is rounded to one as well.
        """
        grid = self.grid
        return 1.5 * grid.cell_m + (0.5 * grid.voxel_m if grid.step > 1 else 0.0)

    def at_nearest_cell(self, points: Array) -> Array:
        cells = np.round((points - self.grid.lower) / self.grid.cell_m).astype(int)
        return self.values[tuple(np.clip(cells, 0, self.grid.cells - 1).T)]

    def at_surface(self) -> np.ndarray:
        """For each cell, without the padding: whether a surface runs through it."""
        return np.abs(self.values[..., : self.grid.cells[2]]) <= 0.51 * self.grid.cell_m

    def surface(self) -> Array:
        """(N, 3): the centres of the cells that a surface runs through."""
        return self.grid.lower + self.grid.cell_m * np.argwhere(self.at_surface())

    def packed(self, stamp_s: float) -> bytes:
        """A byte for each cell. Distances are rounded down, and end at 32 cells."""
        grid, steps = self.grid, self.values * np.float32(_STEPS / self.grid.cell_m)
        codes = np.floor(np.clip(steps, -128, 127, out=steps), out=steps).astype(np.int8)
        sizes = grid.voxel_m, grid.cell_m
        header = _HEADER.pack(WIRE_FORMAT, stamp_s, *grid.lower, *grid.upper, *sizes)
        return header + zstd.compress(codes.tobytes(), 1)


def unpacked(content: bytes) -> tuple[float, Field]:
    """The stamp and the field."""
    try:
        version, stamp_s, *corners, voxel_m, cell_m = _HEADER.unpack_from(content)
        if version != WIRE_FORMAT:
            raise InputError(f"has format {version}; this armtrim reads {WIRE_FORMAT}")
        grid = grid_of(corners[:3], corners[3:], voxel_m, cell_m)
        plain = zstd.ZstdDecompressor().decompress(content[_HEADER.size :], math.prod(grid.padded))
    except (struct.error, zstd.ZstdError):
        raise InputError("is not a distance field") from None
    if len(plain) != math.prod(grid.padded):
        raise InputError("is cut short")
    codes = np.frombuffer(plain, np.int8).reshape(grid.padded)
    return stamp_s, Field(grid, codes * np.float32(cell_m / _STEPS))
