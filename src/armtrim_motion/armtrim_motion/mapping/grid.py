"""Where a map's voxels and cells lie, and how many there may be."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array, frozen
from armtrim.errors import InputError
from armtrim.files import MEGABYTE
from armtrim_motion.arguments import MAX_SIZE_M, numbers, require_number
from armtrim_motion.mapping.kernels.tsdf import BLOCK, EMPTY, LANES, MAX_DIAGONAL, SIDE, VOXEL

MAX_CELLS = 2**26
MIN_VOXEL_M, MAX_VOXEL_M = 1e-4, 1.0
_STEPS = (1, 2, 4)
_BYTES_A_CELL = 7  # while a field is computed


@dataclass(frozen=True, eq=False)
class Grid:
    """Voxel (i, j, k) is centred at lower + voxel_m (i, j, k), and a cell on every `step`th."""

    lower: Array
    upper: Array
    voxel_m: float
    step: int

    @property
    def cell_m(self) -> float:
        return self.voxel_m * self.step

    @property
    def cells(self) -> np.ndarray:
        """(3,): enough to reach `upper`."""
        return (
            np.maximum(np.ceil((self.upper - self.lower) / self.cell_m - 1e-4), 1).astype(int) + 1
        )

    @property
    def padded(self) -> tuple[int, int, int]:
        """The shape of a dense array."""
        nx, ny, nz = self.cells.tolist()
        return nx, ny, -(-nz // LANES) * LANES

    @property
    def blocks(self) -> tuple[int, ...]:
        return tuple((-(-self.cells * self.step // SIDE)).tolist())

    def fits(self) -> bool:
        return math.prod(self.padded) <= MAX_CELLS and math.hypot(*self.padded) < MAX_DIAGONAL


def grid_of(lower: ArrayLike, upper: ArrayLike, voxel_m: float, field_m: float | None) -> Grid:
    """Without `field_m`, the finest field that fits."""
    low, high = _corner("lower", lower), _corner("upper", upper)
    if not (low < high).all():
        raise InputError(f"the workspace's lower corner {low} should be below its upper, {high}")
    voxel_m = require_number("voxel size, in metres,", voxel_m, MIN_VOXEL_M, MAX_VOXEL_M)
    steps: tuple[int, ...] = _STEPS
    if field_m is not None:
        ratio = require_number("field's cell size", field_m, 0, math.inf) / voxel_m
        if not (steps := tuple(step for step in _STEPS if abs(ratio - step) < 1e-3)):
            raise InputError(f"the field's cells should be 1, 2 or 4 voxels wide, not {ratio:.4g}")
    for step in steps:
        if (grid := Grid(low, high, voxel_m, step)).fits():
            return grid
    sides, count = " x ".join(f"{side:.4g}" for side in high - low), math.prod(grid.padded)
    if count <= MAX_CELLS:
        raise InputError(
            f"the workspace of {sides} m is too large: over {MAX_DIAGONAL} cells from corner to "
            "corner. Are it and the cameras' poses in metres?"
        )
    raise InputError(
        f"the workspace of {sides} m is too large for memory: a field of {grid.cell_m:g} m cells "
        f"would have {count:.3g} of them and take {count * _BYTES_A_CELL / 1e9:.3g} GB. "
        f"The limit is {MAX_CELLS:.3g} cells: give a smaller workspace, in metres, or larger voxels"
    )


def point_text(point: Array) -> str:
    return "({:.2f}, {:.2f}, {:.2f})".format(*point.round(2) + 0.0)


def _corner(name: str, values: ArrayLike) -> Array:
    corner = numbers(f"workspace's {name} corner", values)
    if corner.shape != (3,) or not np.isfinite(corner).all():
        raise InputError(f"the workspace's {name} corner should be three finite numbers")
    if np.abs(corner).max() > MAX_SIZE_M:
        cause = f"reaches beyond {MAX_SIZE_M:g} m, and is too large: is it in millimetres?"
        raise InputError(f"the workspace {cause}")
    return frozen(corner)


# MERGED: Sparse storage: a pool of blocks of voxels, and a table that says where each lies.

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
