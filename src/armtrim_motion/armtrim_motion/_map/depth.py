"""The depth channel: a truncated signed distance, fused from frames, which may fade."""

import numpy as np

from armtrim._arrays import Array
from armtrim_motion._map.blocks import Blocks
from armtrim_motion._map.frame import Frame
from armtrim_motion._map.grid import Grid
from armtrim_motion._map.kernels import camera, fusion
from armtrim_motion._map.kernels.layout import TRUNCATION, UNIT, UNSEEN

_FRINGE = 2  # pixels: those at an outline mix the arm's depth with the background's
_BLOCKS_AT_ONCE = 4096


class DepthChannel:
    def __init__(self, grid: Grid, view_decay: float, shadow_m: float) -> None:
        self._grid, self._keep, self._shadow_m = grid, 1 - view_decay, shadow_m
        self.blocks = Blocks(grid.blocks)
        self.seen = np.full(grid.padded, UNSEEN, np.uint8) if shadow_m else None

    def add(self, frame: Frame) -> None:
        grid, blocks, depth, lens = self._grid, self.blocks, frame.depth_m, frame.lens
        to_world = np.diag([*[grid.voxel_m] * 3, 1.0])
        to_world[:3, 3] = grid.lower
        to_grid = np.linalg.inv(to_world) @ frame.pose
        to_camera = np.linalg.inv(frame.pose) @ to_world
        wanted, hits = np.zeros(grid.blocks, np.int8), np.empty(depth.size, np.int64)
        hits = hits[: fusion.locate(depth, lens, to_grid, grid.voxel_m, wanted, hits)]
        blocks.claim(np.flatnonzero(wanted))
        storage = (blocks.table, blocks.pool, wanted)
        fusion.fuse(depth, lens, to_camera, grid.voxel_m, self._keep, hits, *storage)
        blocks.release(np.flatnonzero(wanted < 0))
        if self.seen is not None:
            to_camera[:, :3] *= grid.step
            fusion.shade(depth, lens, to_camera, grid.cell_m, self._shadow_m, self._keep, self.seen)

    def fade(self, keep: float) -> None:
        """Multiplies every weight, and recycles the blocks that are left with no surface."""
        blocks, places = self.blocks, self.blocks.places()
        faded = (np.arange(256) * keep).astype(np.uint8)
        for first in range(0, len(places), _BLOCKS_AT_ONCE):
            some = places[first : first + _BLOCKS_AT_ONCE]
            rows = blocks.table.ravel()[some]
            blocks.pool["weight"][rows] = weights = faded[blocks.pool["weight"][rows]]
            near = blocks.pool["sdf"][rows] < (TRUNCATION - 1) * UNIT
            blocks.release(some[~(near & (weights > 0)).any(axis=1)])


def mask_out(frame: Frame, spheres: Array) -> None:
    """Takes from the frame its readings within `spheres`, (S, 4) in the world, and their fringe."""
    local = np.c_[(spheres[:, :3] - frame.pose[:3, 3]) @ frame.pose[:3, :3], spheres[:, 3]]
    masked = np.zeros(frame.depth_m.shape, bool)
    camera.mask(frame.depth_m, frame.lens, local, masked)
    for view in (masked, masked.T) * _FRINGE:
        view[1:] |= view[:-1]
        view[:-1] |= view[1:]
    frame.depth_m[masked] = 0
