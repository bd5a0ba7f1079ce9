"""From a channel's blocks to a dense field: signs, then sites, then distances."""

import numpy as np

from armtrim._arrays import Array
from armtrim_motion._map.blocks import Blocks
from armtrim_motion._map.grid import Grid
from armtrim_motion._map.kernels.layout import (
    CERTAIN,
    CODES,
    HIDDEN,
    INSIDE,
    NO_SITE,
    OUTSIDE,
)
from armtrim_motion._map.kernels.sites import label, poll, seed
from armtrim_motion._map.kernels.transform import propagate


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
