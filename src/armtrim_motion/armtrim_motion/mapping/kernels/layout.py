"""The constants that say how a map's blocks, voxels and cells are stored."""

import numpy as np

# Voxels are stored in cubic blocks. The kernels' shifts and masks assume this size.
BLOCK_SIDE = 8
BLOCK_VOXELS = BLOCK_SIDE**3

# The block table holds a row of the pool, or one of these for a block that needs no memory.
EMPTY = -1
SOLID = -2

# `sdf` is the signed distance, with SDF_UNIT counts to a voxel. `hit` is scratch space during
# fusion: one more than the quantised distance to the frame's nearest point in the voxel.
VOXEL = np.dtype([("sdf", np.int16), ("weight", np.uint8), ("hit", np.uint8)])
SDF_UNIT = 4096
TRUNCATION = 4.0
SURFACE = 0.9  # Every point lies within 0.87 voxels of some voxel's centre.

# A site is a cell at the surface. Its code holds its own signed distance, from -1 to 1 cell.
CODES = 64
NO_SITE = 255
MAX_DIAGONAL = 4096  # In cells. CODES times its square fits in 30 bits.
LANES = 16  # Cells to one SIMD instruction. The field's last axis is padded to a multiple.

# The label of a cell.
INSIDE = 1
OUTSIDE = -1

# A cell's votes are the sum of the first labels that it meets in the six axis directions.
ENCLOSED = 4  # With at least this many votes, a cell is inside.
CERTAIN = 6

# The visibility of a cell. Above VISITED it was seen free, and the more recently, the higher.
UNSEEN = 0
HIDDEN = 1
VISITED = 2  # The arm has been there, and no camera has seen it free since.
FREE = 255
