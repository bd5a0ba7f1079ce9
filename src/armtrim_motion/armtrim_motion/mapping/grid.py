"""Where a map's voxels and cells lie, and how many there may be."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from armtrim.arrays import Array, frozen
from armtrim.errors import InputError
from armtrim_motion.arguments import MAX_SIZE_M, numbers, require_number
from armtrim_motion.mapping.kernels.layout import BLOCK_SIDE, LANES, MAX_DIAGONAL

MAX_CELLS = 2**26
MIN_VOXEL_M = 1e-4
MAX_VOXEL_M = 1.0
_STEPS = (1, 2, 4)  # The widths that a cell may have, in voxels.
_BYTES_PER_CELL = 7  # While a field is being computed.


@dataclass(frozen=True, eq=False)
class Grid:
    """The voxels into which depth is fused, and the cells of the dense distance field.

    Voxel (i, j, k) is centred at lower + voxel_m (i, j, k). A cell is centred on every `step`th.
    """

    lower: Array
    upper: Array
    voxel_m: float
    step: int

    @property
    def cell_m(self) -> float:
        """The width of a cell."""
        return self.voxel_m * self.step

    @property
    def error_m(self) -> float:
        """The most by which a field on this grid may overstate the distance to a measured point.

        The worst case is a speck between cells. Where cells are larger than voxels, its voxel is
        rounded to a cell as well.
        """
        rounding_m = 0.5 * self.voxel_m if self.step > 1 else 0.0
        return 1.5 * self.cell_m + rounding_m

    @property
    def cells(self) -> np.ndarray:
        """The number of cells along each axis, (3,), which is enough to reach `upper`."""
        intervals = np.ceil((self.upper - self.lower) / self.cell_m - 1e-4)
        return np.maximum(intervals, 1).astype(int) + 1

    @property
    def padded(self) -> tuple[int, int, int]:
        """The shape of a dense array of cells, whose last axis is padded for SIMD instructions."""
        nx, ny, nz = self.cells.tolist()
        return nx, ny, math.ceil(nz / LANES) * LANES

    @property
    def blocks(self) -> tuple[int, ...]:
        """The number of blocks of voxels along each axis."""
        return tuple(math.ceil(count * self.step / BLOCK_SIDE) for count in self.cells.tolist())

    def fits(self) -> bool:
        """Return whether a dense field on this grid is within the size limits."""
        return math.prod(self.padded) <= MAX_CELLS and math.hypot(*self.padded) < MAX_DIAGONAL


def make_grid(lower: ArrayLike, upper: ArrayLike, voxel_m: float, field_m: float | None) -> Grid:
    """Check a workspace and return its grid, by default with the finest cells that fit."""
    low = _checked_corner("lower", lower)
    high = _checked_corner("upper", upper)
    if not (low < high).all():
        raise InputError(f"the workspace's lower corner {low} should be below its upper, {high}")
    voxel_m = require_number("voxel size, in metres,", voxel_m, MIN_VOXEL_M, MAX_VOXEL_M)
    steps: tuple[int, ...] = _STEPS
    if field_m is not None:
        ratio = require_number("field's cell size", field_m, 0, math.inf) / voxel_m
        steps = tuple(step for step in _STEPS if abs(ratio - step) < 1e-3)
        if not steps:
            raise InputError(f"the field's cells should be 1, 2 or 4 voxels wide, not {ratio:.4g}")
    for step in steps:
        grid = Grid(low, high, voxel_m, step)
        if grid.fits():
            return grid
    raise _too_large(grid)


def _too_large(grid: Grid) -> InputError:
    sides = " x ".join(f"{side:.4g}" for side in grid.upper - grid.lower)
    count = math.prod(grid.padded)
    if count <= MAX_CELLS:
        return InputError(
            f"the workspace of {sides} m is too large: over {MAX_DIAGONAL} cells from corner to "
            "corner. Are it and the cameras' poses in metres?"
        )
    return InputError(
        f"the workspace of {sides} m is too large for memory: a field of {grid.cell_m:g} m cells "
        f"would have {count:.3g} of them and take {count * _BYTES_PER_CELL / 1e9:.3g} GB. "
        f"The limit is {MAX_CELLS:.3g} cells: give a smaller workspace, in metres, or larger voxels"
    )


def _checked_corner(name: str, values: ArrayLike) -> Array:
    corner = numbers(f"workspace's {name} corner", values)
    if corner.shape != (3,) or not np.isfinite(corner).all():
        raise InputError(f"the workspace's {name} corner should be three finite numbers")
    if np.abs(corner).max() > MAX_SIZE_M:
        cause = f"reaches beyond {MAX_SIZE_M:g} m, and is too large: is it in millimetres?"
        raise InputError(f"the workspace {cause}")
    return frozen(corner)
