"""The geometry channel: known shapes, stamped into blocks one slab at a time."""

from collections.abc import Sequence

import numpy as np

from armtrim._arrays import Array
from armtrim_motion._map.blocks import Blocks
from armtrim_motion._map.grid import Grid
from armtrim_motion._map.kernels.layout import BLOCK, SIDE, SOLID, UNIT
from armtrim_motion._map.kernels.meshes import rasterise
from armtrim_motion._shapes import Shape, triangles_of

_BAND = 1.0  # voxels. Distances are exact here, so the surface needs no more


def stamped(grid: Grid, shapes: Sequence[Shape]) -> Blocks:
    """Their union. A block that lies wholly inside is marked SOLID, and takes no memory."""
    blocks, (count, ny, nz) = Blocks(grid.blocks), grid.blocks
    stamps = [_Stamp(grid, shape) for shape in shapes]
    for slab in range(count):
        first = slab * SIDE
        if not (near := [it for it in stamps if it.low[0] < first + SIDE and first < it.high[0]]):
            continue
        sdf = np.full((SIDE, ny * SIDE, nz * SIDE), _BAND, np.float32)
        for stamp in near:
            part = sdf[:, stamp.low[1] : stamp.high[1], stamp.low[2] : stamp.high[2]]
            if part.size:
                corner = np.array([first, *stamp.low[1:]])
                np.minimum(part, stamp.distances(corner, part.shape), out=part)
        voxels = sdf.reshape(SIDE, ny, SIDE, nz, SIDE).transpose(1, 3, 0, 2, 4).reshape(-1, BLOCK)
        solid = voxels.max(axis=1) <= -_BAND
        mixed = np.flatnonzero(~solid & (voxels.min(axis=1) < _BAND))
        blocks.table[slab].reshape(-1)[solid] = SOLID
        rows = blocks.claim(slab * ny * nz + mixed)
        blocks.pool["sdf"][rows] = np.round(np.maximum(voxels[mixed], -_BAND) * UNIT)
        blocks.pool["weight"][rows] = 1
    return blocks


class _Stamp:
    """One shape, in voxels. It lies from `low` up to `high`."""

    def __init__(self, grid: Grid, shape: Shape) -> None:
        self._kind, self._size = shape.kind, shape.size / grid.voxel_m
        self._turn, self._middle = (
            shape.pose[:3, :3],
            (shape.pose[:3, 3] - grid.lower) / grid.voxel_m,
        )
        if shape.kind == "sphere":
            hull = self._middle + self._size * np.array([[[-1], [1]]])
        else:
            hull = self._triangles = (triangles_of(shape) - grid.lower) / grid.voxel_m
            self._from, self._to = hull[..., 0].min(axis=1), hull[..., 0].max(axis=1)
        self.low = np.maximum(np.floor(hull.min(axis=(0, 1)) - _BAND), 0).astype(int)
        self.high = np.maximum(np.ceil(hull.max(axis=(0, 1)) + _BAND) + 1, 0).astype(int)

    def distances(self, corner: Array, shape: tuple[int, ...]) -> Array:
        if self._kind == "mesh":
            return self._to_mesh(corner, shape)
        axes = np.ix_(
            *(np.arange(n) + x for n, x in zip(shape, corner - self._middle, strict=True))
        )
        x, y, z = (sum(a * k for a, k in zip(axes, column, strict=True)) for column in self._turn.T)
        if self._kind == "sphere":
            return np.sqrt(x * x + y * y + z * z) - self._size[0]
        if self._kind == "cylinder":
            beyond = np.array([np.hypot(x, y) - self._size[1], np.abs(z) - self._size[0] / 2])
        else:
            beyond = np.abs([x, y, z]) - self._size[:, None, None, None] / 2
        return np.linalg.norm(np.maximum(beyond, 0), axis=0) + np.minimum(beyond.max(axis=0), 0)

    def _to_mesh(self, corner: Array, shape: tuple[int, ...]) -> Array:
        """Inside is where a ray has entered more often than left, if it leaves as often in all."""
        near = (self._from < corner[0] + SIDE + _BAND) & (self._to > corner[0] - _BAND)
        distances, entries = np.full(shape, _BAND), np.zeros((*shape[:2], shape[2] + 1), np.int32)
        rasterise(self._triangles[near] - corner, _BAND, distances, entries)
        winding = entries.cumsum(axis=2)
        return np.where((winding[..., :-1] > 0) & (winding[..., -1:] == 0), -distances, distances)
