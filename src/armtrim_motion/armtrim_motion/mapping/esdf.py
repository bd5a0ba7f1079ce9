"""The dense Euclidean signed distance field (ESDF), which the planner takes from a map.

It is computed from a channel's blocks in three steps: the cells' signs, the sites at the surface,
and the distance transform.
"""

import math
import struct
from dataclasses import dataclass

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.errors import InputError
from armtrim.logs.bag_records import zstd
from armtrim_motion.mapping.blocks import Blocks
from armtrim_motion.mapping.grid import Grid, make_grid
from armtrim_motion.mapping.kernels.distance_transform import propagate
from armtrim_motion.mapping.kernels.layout import CERTAIN, CODES, HIDDEN, INSIDE, NO_SITE, OUTSIDE
from armtrim_motion.mapping.kernels.sites import count_votes, label_cells, seed_sites

WIRE_FORMAT = 1
_HEADER = struct.Struct("<H9d")  # The format, stamp, both corners, voxel size and cell size.
_WIRE_STEPS_PER_CELL = 4


@dataclass(frozen=True, eq=False)
class Field:
    """A map's signed distance at one moment, sampled at the cells of a grid.

    Attributes:
        grid: Where the cells lie.
        values: The distances in metres, as float32 of shape `grid.padded`. They never change.
        hollow: Whether it holds observed surfaces with too little to fill the space behind them.
        unseen: The cells that no camera has had in view and the arm has not been in, if known.
    """

    grid: Grid
    values: Array
    hollow: bool = False
    unseen: Mask | None = None

    @property
    def error_m(self) -> float:
        """The most by which the field may overstate the distance to a measured point."""
        return self.grid.error_m

    def at_nearest_cell(self, points: Array) -> Array:
        """Return the distance at the cell that is nearest to each of `points`, (N, 3)."""
        return self.values[self._nearest_cells(points)]

    def is_unseen(self, points: Array) -> Mask:
        """Return whether the cell that is nearest to each of `points`, (..., 3), is unseen."""
        if self.unseen is None:
            return np.zeros(points.shape[:-1], bool)
        return self.unseen[self._nearest_cells(points)]

    def at_surface(self) -> np.ndarray:
        """Return for each cell, without the padding, whether a surface runs through it."""
        return np.abs(self.values[..., : self.grid.cells[2]]) <= 0.51 * self.grid.cell_m

    def surface(self) -> Array:
        """Return the centres, (N, 3), of the cells that a surface runs through."""
        return self.grid.lower + self.grid.cell_m * np.argwhere(self.at_surface())

    def packed(self, stamp_s: float) -> bytes:
        """Serialise the field, a byte to a cell. Distances are rounded down and end at 32 cells.

        If the unseen cells are known, they follow with a bit to a cell.
        """
        grid = self.grid
        steps = self.values * np.float32(_WIRE_STEPS_PER_CELL / grid.cell_m)
        np.clip(steps, -128, 127, out=steps)
        np.floor(steps, out=steps)
        header = _HEADER.pack(
            WIRE_FORMAT, stamp_s, *grid.lower, *grid.upper, grid.voxel_m, grid.cell_m
        )
        plain = steps.astype(np.int8).tobytes()
        if self.unseen is not None:
            plain += np.packbits(self.unseen).tobytes()
        return header + zstd.compress(plain, 1)

    def _nearest_cells(self, points: Array) -> tuple[np.ndarray, ...]:
        cells = np.round((points - self.grid.lower) / self.grid.cell_m).astype(int)
        return tuple(np.moveaxis(np.clip(cells, 0, self.grid.cells - 1), -1, 0))


def unpack_field(content: bytes) -> tuple[float, Field]:
    """Return the stamp and the field that `Field.packed` serialised."""
    try:
        version, stamp_s, *corners, voxel_m, cell_m = _HEADER.unpack_from(content)
        if version != WIRE_FORMAT:
            raise InputError(f"has format {version}; this armtrim reads {WIRE_FORMAT}")
        grid = make_grid(corners[:3], corners[3:], voxel_m, cell_m)
        size = math.prod(grid.padded)
        plain = zstd.ZstdDecompressor().decompress(content[_HEADER.size :], size + size // 8)
    except (struct.error, zstd.ZstdError):
        raise InputError("is not a distance field") from None
    if len(plain) not in (size, size + size // 8):
        raise InputError("is cut short")
    steps = np.frombuffer(plain, np.int8, size).reshape(grid.padded)
    unseen = None
    if len(plain) > size:
        unseen = (
            np.unpackbits(np.frombuffer(plain[size:], np.uint8)).view(bool).reshape(steps.shape)
        )
    return stamp_s, Field(grid, steps * np.float32(cell_m / _WIRE_STEPS_PER_CELL), unseen=unseen)


def from_depth(grid: Grid, blocks: Blocks, visibility: np.ndarray | None) -> Array:
    """Return the distances to the depth channel's surfaces, and to its shadows if it has any."""
    labels = _labels(grid, blocks)
    votes = np.zeros(grid.padded, np.int8)
    count_votes(labels, votes, np.empty((grid.padded[1] + 1, grid.padded[2]), np.int8))
    sites = _sites(grid, blocks, votes)
    if visibility is not None:
        hidden = visibility == HIDDEN
        votes[(visibility > HIDDEN) & (labels != INSIDE)] = CERTAIN * OUTSIDE
        votes[hidden] = CERTAIN * INSIDE
        # A shadow ends halfway between its last cell and the next.
        free = (votes < CERTAIN) & (sites == NO_SITE)
        sites[hidden & _neighbours(free)] = CODES // 4
    return distances(grid, sites, votes)


def from_geometry(grid: Grid, blocks: Blocks) -> Array:
    """Return the distances to the geometry channel's shapes, whose signs are exact."""
    votes = _labels(grid, blocks) * np.int8(CERTAIN)
    return distances(grid, _sites(grid, blocks, votes), votes)


def distances(grid: Grid, sites: np.ndarray, votes: np.ndarray) -> Array:
    """Return each cell's signed distance to the nearest site, up to the workspace's diagonal."""
    longest = max(sites.shape[:2])
    keys = np.empty(sites.shape, np.int32)
    values = keys.view(np.float32)
    planes = np.empty((2, longest, sites.shape[2]), np.int32)
    chosen = np.empty((longest + 2, 2), np.int64)
    limit_m = float(np.linalg.norm(grid.upper - grid.lower))
    propagate(sites, votes, grid.cell_m, limit_m, keys, values, planes, chosen)
    return values


def _labels(grid: Grid, blocks: Blocks) -> np.ndarray:
    labels = np.zeros(grid.padded, np.int8)
    label_cells(blocks.table, blocks.pool, grid.step, labels)
    return labels


def _sites(grid: Grid, blocks: Blocks, votes: np.ndarray) -> np.ndarray:
    sites = np.full(grid.padded, NO_SITE, np.uint8)
    seed_sites(blocks.table, blocks.pool, grid.step, votes, sites)
    sites[..., grid.cells[2] :] = NO_SITE
    return sites


def _neighbours(cells: np.ndarray) -> np.ndarray:
    """Return the mask of the cells that share a face with one of `cells`."""
    neighbours = np.zeros_like(cells)
    for axis in range(3):
        source = np.moveaxis(cells, axis, 0)
        target = np.moveaxis(neighbours, axis, 0)
        target[1:] |= source[:-1]
        target[:-1] |= source[1:]
    return neighbours
