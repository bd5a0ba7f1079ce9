"""A signed distance field from Open3D's block-sparse TSDF and SciPy's distance transform."""

import numpy as np
from scipy.ndimage import distance_transform_edt

from armtrim.arrays import Array

SIDE, TRUNCATION, MAX_DEPTH_M, BLOCKS = 8, 4.0, 10.0, 10_000


class Rival:
    """`VoxelBlockGrid`, Open3D's newer TSDF, with no colour."""

    def __init__(self, lower: Array, upper: Array, voxel_m: float) -> None:
        import open3d

        self._open3d, self._voxel_m, single = open3d, voxel_m, open3d.core.float32
        attributes = (("tsdf", "weight"), (single, single), (1, 1))
        self._grid = open3d.t.geometry.VoxelBlockGrid(*attributes, voxel_m, SIDE, BLOCKS)
        self._first = np.floor(lower / voxel_m).astype(int)
        self._shape = np.ceil(upper / voxel_m).astype(int) - self._first

    def add_depth(self, depth_m: Array, intrinsics: Array, camera_to_world: Array) -> None:
        tensor = self._open3d.core.Tensor
        image = self._open3d.t.geometry.Image(tensor.from_numpy(depth_m))
        view = (image, tensor(intrinsics), tensor(np.linalg.inv(camera_to_world)))
        sizes = (1.0, MAX_DEPTH_M, TRUNCATION)
        blocks = self._grid.compute_unique_block_coordinates(*view, *sizes)
        self._grid.integrate(blocks, *view, *sizes)

    def field(self) -> Array:
        """One transform, from the voxels at the surface, with the TSDF's signs."""
        table = self._grid.hashmap()
        rows = table.active_buf_indices().numpy()
        corners = table.key_tensor().numpy()[rows] * SIDE - self._first
        sdf, weight = (self._grid.attribute(x).numpy()[rows, ..., 0] for x in ("tsdf", "weight"))

        def cells(chosen: Array) -> tuple:
            block, z, y, x = np.nonzero(chosen & (weight > 0))
            found = corners[block] + np.c_[x, y, z]
            return tuple(found[((found >= 0) & (found < self._shape)).all(axis=1)].T)

        free = np.ones(self._shape, bool)
        free[cells(np.abs(sdf) < 0.9 / TRUNCATION)] = False
        distances = distance_transform_edt(free)
        distances *= self._voxel_m
        distances[cells(sdf < 0)] *= -1
        return distances

    def distance(self, field: Array, points: Array) -> Array:
        """At the nearest voxel."""
        cells = np.round(points / self._voxel_m).astype(int) - self._first
        return field[tuple(np.clip(cells, 0, self._shape - 1).T)]
