"""A signed distance field from Open3D's block-sparse TSDF and SciPy's distance transform."""

import numpy as np
from scipy.ndimage import distance_transform_edt

from armtrim.arrays import Array, Mask

BLOCK_SIDE = 8  # In voxels.
BLOCKS = 10_000
TRUNCATION = 4.0  # In voxels. The TSDF's values are fractions of it.
SURFACE_VOXELS = 0.9  # A voxel that is nearer to the surface than this is part of it.
DEPTH_SCALE = 1.0  # The images are in metres.
MAX_DEPTH_M = 10.0


class Open3dMap:
    """A distance map on `VoxelBlockGrid`, Open3D's newer TSDF, with no colour."""

    def __init__(self, lower: Array, upper: Array, voxel_m: float) -> None:
        import open3d

        self._open3d = open3d
        self._voxel_m = voxel_m
        names = ("tsdf", "weight")
        types = (open3d.core.float32, open3d.core.float32)
        channels = (1, 1)
        self._grid = open3d.t.geometry.VoxelBlockGrid(
            names, types, channels, voxel_m, BLOCK_SIDE, BLOCKS
        )
        self._first_cell = np.floor(lower / voxel_m).astype(int)
        self._shape = np.ceil(upper / voxel_m).astype(int) - self._first_cell
        self._field: Array | None = None

    def add_depth(self, depth_m: Array, intrinsics: Array, camera_to_world: Array) -> None:
        """Fuse a depth image into the TSDF."""
        tensor = self._open3d.core.Tensor
        image = self._open3d.t.geometry.Image(tensor.from_numpy(depth_m))
        lens = tensor(intrinsics)
        world_to_camera = tensor(np.linalg.inv(camera_to_world))
        blocks = self._grid.compute_unique_block_coordinates(
            image, lens, world_to_camera, DEPTH_SCALE, MAX_DEPTH_M, TRUNCATION
        )
        self._grid.integrate(
            blocks, image, lens, world_to_camera, DEPTH_SCALE, MAX_DEPTH_M, TRUNCATION
        )

    def update_field(self) -> None:
        """Take one distance transform from the voxels at the surface, with the TSDF's signs."""
        table = self._grid.hashmap()
        blocks = table.active_buf_indices().numpy()
        corners = table.key_tensor().numpy()[blocks] * BLOCK_SIDE - self._first_cell
        tsdf = self._grid.attribute("tsdf").numpy()[blocks, ..., 0]
        weight = self._grid.attribute("weight").numpy()[blocks, ..., 0]

        def dense_index(chosen: Mask) -> tuple:
            """Return the index into the dense grid of the chosen voxels that have been seen."""
            block, z, y, x = np.nonzero(chosen & (weight > 0))
            cells = corners[block] + np.column_stack([x, y, z])
            inside = ((cells >= 0) & (cells < self._shape)).all(axis=1)
            return tuple(cells[inside].T)

        free = np.ones(self._shape, bool)
        free[dense_index(np.abs(tsdf) < SURFACE_VOXELS / TRUNCATION)] = False
        field = distance_transform_edt(free)
        field *= self._voxel_m
        field[dense_index(tsdf < 0)] *= -1
        self._field = field

    def distance(self, points: Array) -> Array:
        """Return the last updated field's value at the voxel that is nearest to each point."""
        assert self._field is not None
        cells = np.round(points / self._voxel_m).astype(int) - self._first_cell
        return self._field[tuple(np.clip(cells, 0, self._shape - 1).T)]
