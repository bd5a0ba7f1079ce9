"""Turns known shapes into the blocks of a map's geometry channel."""

from collections.abc import Sequence

import numpy as np

from armtrim.arrays import Array
from armtrim_motion.geometry.shapes import Shape, triangles_of
from armtrim_motion.mapping.blocks import Blocks
from armtrim_motion.mapping.grid import Grid
from armtrim_motion.mapping.kernels.layout import BLOCK_SIDE, BLOCK_VOXELS, SDF_UNIT, SOLID
from armtrim_motion.mapping.kernels.mesh import rasterise

_BAND = 1.0  # The truncation, in voxels. Distances are exact here, so a surface needs no more.


def voxelise(grid: Grid, shapes: Sequence[Shape]) -> Blocks:
    """Return the union of the shapes. A block wholly inside is marked SOLID, and takes no memory.

    To bound the memory, it works on one slab at a time, which is one block thick along x.
    """
    blocks = Blocks(grid.blocks)
    nx, ny, nz = grid.blocks
    grid_shapes = [_GridShape(grid, shape) for shape in shapes]
    for slab in range(nx):
        first = slab * BLOCK_SIDE
        stop = first + BLOCK_SIDE
        near = [shape for shape in grid_shapes if shape.low[0] < stop and first < shape.high[0]]
        if not near:
            continue
        sdf = np.full((BLOCK_SIDE, ny * BLOCK_SIDE, nz * BLOCK_SIDE), _BAND, np.float32)
        for shape in near:
            box = sdf[:, shape.low[1] : shape.high[1], shape.low[2] : shape.high[2]]
            if box.size:
                corner = np.array([first, shape.low[1], shape.low[2]])
                np.minimum(box, shape.distances(corner, box.shape), out=box)

        by_block = sdf.reshape(BLOCK_SIDE, ny, BLOCK_SIDE, nz, BLOCK_SIDE).transpose(1, 3, 0, 2, 4)
        voxels = by_block.reshape(-1, BLOCK_VOXELS)
        solid = voxels.max(axis=1) <= -_BAND
        at_surface = np.flatnonzero(~solid & (voxels.min(axis=1) < _BAND))
        blocks.table[slab].reshape(-1)[solid] = SOLID
        rows = blocks.allocate(slab * ny * nz + at_surface)
        blocks.pool["sdf"][rows] = np.round(np.maximum(voxels[at_surface], -_BAND) * SDF_UNIT)
        blocks.pool["weight"][rows] = 1
    return blocks


class _GridShape:
    """One shape in a grid's voxel coordinates. It affects the voxels from `low` up to `high`."""

    def __init__(self, grid: Grid, shape: Shape) -> None:
        self._kind = shape.kind
        self._size = shape.size / grid.voxel_m
        self._rotation = shape.pose[:3, :3]
        self._centre = (shape.pose[:3, 3] - grid.lower) / grid.voxel_m
        if shape.kind == "sphere":
            lower = self._centre - self._size
            upper = self._centre + self._size
        else:
            self._triangles = (triangles_of(shape) - grid.lower) / grid.voxel_m
            self._least_x = self._triangles[..., 0].min(axis=1)
            self._most_x = self._triangles[..., 0].max(axis=1)
            lower = self._triangles.min(axis=(0, 1))
            upper = self._triangles.max(axis=(0, 1))
        self.low = np.maximum(np.floor(lower - _BAND), 0).astype(int)
        self.high = np.maximum(np.ceil(upper + _BAND) + 1, 0).astype(int)

    def distances(self, corner: Array, counts: tuple[int, ...]) -> Array:
        """Return the signed distance on a box of `counts` voxels that starts at `corner`."""
        if self._kind == "mesh":
            return self._mesh_distances(corner, counts)
        offset = corner - self._centre
        i = np.arange(counts[0])[:, None, None] + offset[0]
        j = np.arange(counts[1])[:, None] + offset[1]
        k = np.arange(counts[2]) + offset[2]
        x, y, z = (i * axis[0] + j * axis[1] + k * axis[2] for axis in self._rotation.T)
        if self._kind == "sphere":
            return np.sqrt(x * x + y * y + z * z) - self._size[0]
        if self._kind == "cylinder":
            height, radius = self._size
            beyond = np.array([np.hypot(x, y) - radius, np.abs(z) - height / 2])
        else:
            beyond = np.abs([x, y, z]) - self._size[:, None, None, None] / 2
        return np.linalg.norm(np.maximum(beyond, 0), axis=0) + np.minimum(beyond.max(axis=0), 0)

    def _mesh_distances(self, corner: Array, counts: tuple[int, ...]) -> Array:
        near = (self._least_x < corner[0] + BLOCK_SIDE + _BAND) & (self._most_x > corner[0] - _BAND)
        distances = np.full(counts, _BAND)
        entries = np.zeros((counts[0], counts[1], counts[2] + 1), np.int32)
        rasterise(self._triangles[near] - corner, _BAND, distances, entries)
        # A voxel is inside where its ray has entered more often than it has left. A ray that does
        # not leave as often in all has met an open mesh, which has no inside.
        winding = entries.cumsum(axis=2)
        inside = (winding[..., :-1] > 0) & (winding[..., -1:] == 0)
        return np.where(inside, -distances, distances)
