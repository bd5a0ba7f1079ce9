"""How a map's values are coded."""

import numpy as np

SIDE = 8  # voxels along a block
BLOCK = SIDE**3
EMPTY, SOLID = -1, -2  # in the table of blocks, in place of a row of the pool

# `sdf` is in UNITs of a voxel. `hit` is scratch: one more than how near a frame's nearest point is.
VOXEL = np.dtype([("sdf", np.int16), ("weight", np.uint8), ("hit", np.uint8)])
UNIT = 4096
TRUNCATION = 4.0
SURFACE = 0.9  # every point lies within 0.87 voxels of a voxel's centre

# A site is a cell at the surface. Its code holds its own signed distance, from -1 to 1 cell.
CODES, NO_SITE = 64, 255
MAX_DIAGONAL = 4096  # cells: CODES times its square fits 30 bits
LANES = 16  # cells to an instruction; the field's last axis is padded to a multiple

# A cell's label, and the sum of the first labels that its six axes meet.
INSIDE, OUTSIDE = 1, -1
ENCLOSED, CERTAIN = 4, 6

# What is known of a cell's visibility. Above HIDDEN it was seen free, the more lately the higher.
UNSEEN, HIDDEN, FREE = 0, 1, 255
