"""Sparse storage: a pool of blocks of voxels, and a table that says where each lies."""

import numpy as np

from armtrim._errors import InputError
from armtrim._files import MEGABYTE
from armtrim_motion._map.kernels.layout import BLOCK, EMPTY, VOXEL

MAX_BYTES = 2048 * MEGABYTE
MAX_BLOCKS = MAX_BYTES // (BLOCK * VOXEL.itemsize)
_GROWTH = 1.05


class Blocks:
    """A place is an index into the flattened table. That takes 1/512 of a dense grid, and spares
    every look-up a hash."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.table = np.full(shape, EMPTY, np.int32)
        self.pool = np.zeros((0, BLOCK), VOXEL)
        self._spare = np.zeros(0, np.int32)

    def __len__(self) -> int:
        return len(self.pool) - len(self._spare)

    @property
    def nbytes(self) -> int:
        return self.table.nbytes + self.pool.nbytes + self._spare.nbytes

    def places(self) -> np.ndarray:
        return np.flatnonzero(self.table >= 0)

    def claim(self, places: np.ndarray) -> np.ndarray:
        """Their rows of the pool. Those that had none get one with no weight."""
        rows = self.table.reshape(-1)
        new, size = places[rows[places] < 0], len(self.pool)
        if len(self) + len(new) > MAX_BLOCKS:
            raise InputError(
                f"the map is too large for memory: its surfaces would pass {MAX_BYTES // MEGABYTE}"
                " MB. Give a smaller workspace or larger voxels"
            )
        if (lack := len(new) - len(self._spare)) > 0:
            grown = min(max(size + lack, int(size * _GROWTH)), MAX_BLOCKS)
            # In place, so that two pools never exist at once. Nothing keeps a view of it.
            self.pool.resize((grown, BLOCK), refcheck=False)
            self._spare = np.r_[self._spare, np.arange(size, grown, dtype=np.int32)]
        rows[new], self._spare = self._spare[: len(new)], self._spare[len(new) :].copy()
        return rows[places]

    def release(self, places: np.ndarray) -> None:
        rows = self.table.reshape(-1)[places]
        self.pool[rows] = 0
        self.table.reshape(-1)[places] = EMPTY
        self._spare = np.r_[rows, self._spare]
