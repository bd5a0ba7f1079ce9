"""A dense signed distance field at one moment: what the planner takes from a map."""

import math
import struct
from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim.logs.bag_files import zstd
from armtrim_motion.mapping.grid import Blocks, Grid, grid_of
from armtrim_motion.mapping.kernels.esdf import label, poll, propagate, seed
from armtrim_motion.mapping.kernels.tsdf import CERTAIN, CODES, HIDDEN, INSIDE, NO_SITE, OUTSIDE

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


# MERGED: From a channel's blocks to a dense field: signs, then sites, then distances.


def from_depth(grid: Grid, blocks: Blocks, seen: np.ndarray | None) -> Array:
    labels, votes = _labels(grid, blocks), np.zeros(grid.padded, np.int8)
    poll(labels, votes, np.empty((grid.padded[1] + 1, grid.padded[2]), np.int8))
    sites = _sites(grid, blocks, votes)
    if seen is not None:
        hidden = seen == HIDDEN
        votes[(seen > HIDDEN) & (labels != INSIDE)] = CERTAIN * OUTSIDE
        votes[hidden] = CERTAIN * INSIDE
        # A shadow ends halfway between its last cell and the next.
        sites[hidden & _beside((votes < CERTAIN) & (sites == NO_SITE))] = CODES // 4
    return distances(grid, sites, votes)


def from_geometry(grid: Grid, blocks: Blocks) -> Array:
    votes = _labels(grid, blocks) * np.int8(CERTAIN)
    return distances(grid, _sites(grid, blocks, votes), votes)


def distances(grid: Grid, sites: np.ndarray, votes: np.ndarray) -> Array:
    """With no site at all, every cell reads the workspace's diagonal."""
    keys, longest = np.empty(sites.shape, np.int32), max(sites.shape[:2])
    planes = np.empty((2, longest, sites.shape[2]), np.int32)
    limit_m = float(np.linalg.norm(grid.upper - grid.lower))
    values, chosen = keys.view(np.float32), np.empty((longest + 2, 2), np.int64)
    propagate(sites, votes, grid.cell_m, limit_m, keys, values, planes, chosen)
    return values


def _labels(grid: Grid, blocks: Blocks) -> np.ndarray:
    labels = np.zeros(grid.padded, np.int8)
    label(blocks.table, blocks.pool, grid.step, labels)
    return labels


def _sites(grid: Grid, blocks: Blocks, votes: np.ndarray) -> np.ndarray:
    sites = np.full(grid.padded, NO_SITE, np.uint8)
    seed(blocks.table, blocks.pool, grid.step, votes, sites)
    sites[..., grid.cells[2] :] = NO_SITE
    return sites


def _beside(cells: np.ndarray) -> np.ndarray:
    found = np.zeros_like(cells)
    for axis in range(3):
        source, target = np.moveaxis(cells, axis, 0), np.moveaxis(found, axis, 0)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    return found
