"""Sparse storage of voxels."""

import numpy as np

from armtrim.errors import InputError
from armtrim.files import MEGABYTE
from armtrim_motion.mapping.kernels.layout import BLOCK_VOXELS, EMPTY, VOXEL

MAX_BYTES = 2048 * MEGABYTE
MAX_BLOCKS = MAX_BYTES // (BLOCK_VOXELS * VOXEL.itemsize)
_GROWTH = 1.05


class Blocks:
    """A pool of blocks of voxels, and a dense table that gives each block's row in the pool.

    The table takes 1/512 of a dense grid, and saves every look-up a hash. A block's index is its
    position in the flattened table. The length is the number of blocks in use.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.table = np.full(shape, EMPTY, np.int32)
        self.pool = np.zeros((0, BLOCK_VOXELS), VOXEL)
        self._free_rows = np.zeros(0, np.int32)

    def __len__(self) -> int:
        return len(self.pool) - len(self._free_rows)

    @property
    def nbytes(self) -> int:
        """The memory that the table and the pool take."""
        return self.table.nbytes + self.pool.nbytes + self._free_rows.nbytes

    def allocated(self) -> np.ndarray:
        """Return the indices of the blocks that have a row in the pool."""
        return np.flatnonzero(self.table >= 0)

    def allocate(self, indices: np.ndarray) -> np.ndarray:
        """Return these blocks' rows in the pool. A block that had none gets one with no weight."""
        rows = self.table.reshape(-1)
        new = indices[rows[indices] < 0]
        if len(self) + len(new) > MAX_BLOCKS:
            raise InputError(
                f"the map is too large for memory: its surfaces would pass {MAX_BYTES // MEGABYTE}"
                " MB. Give a smaller workspace or larger voxels"
            )
        if len(new) > len(self._free_rows):
            self._grow(len(new) - len(self._free_rows))
        rows[new] = self._free_rows[: len(new)]
        self._free_rows = self._free_rows[len(new) :].copy()
        return rows[indices]

    def release(self, indices: np.ndarray) -> None:
        """Empty these blocks, and keep their rows to be used again."""
        rows = self.table.reshape(-1)[indices]
        self.pool[rows] = 0
        self.table.reshape(-1)[indices] = EMPTY
        self._free_rows = np.r_[rows, self._free_rows]

    def _grow(self, extra_rows: int) -> None:
        size = len(self.pool)
        new_size = min(max(size + extra_rows, int(size * _GROWTH)), MAX_BLOCKS)
        # In place, so that two pools never exist at once. Nothing keeps a view of the pool.
        self.pool.resize((new_size, BLOCK_VOXELS), refcheck=False)
        self._free_rows = np.r_[self._free_rows, np.arange(size, new_size, dtype=np.int32)]
