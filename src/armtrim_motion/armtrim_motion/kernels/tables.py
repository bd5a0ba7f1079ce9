"""The record layouts that describe an arm and its scene to the kernels.

A table is a NumPy record array. Each row has constants, which all lanes have in common, and
working values, which hold one number for each lane and are overwritten by the kernels.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from armtrim.arrays import Array

LANES = 4
_REGISTER_BYTES = 8 * LANES

Table: TypeAlias = NDArray[Any]
Row: TypeAlias = Any


def declare_row(whole: str, constants: dict[str, int], working: dict[str, int]) -> np.dtype:
    """Return the dtype of a table's row, padded to a whole number of SIMD registers.

    Args:
        whole: The names of the integer fields, separated by spaces.
        constants: The width of each constant field.
        working: The width of each working value. These come first in the row, so that they lie
            on register boundaries.
    """
    fields: list[tuple] = []
    for name, width in working.items():
        fields.append((name, float, (width, LANES)))
    for name, width in constants.items():
        shape = (width,) if width > 1 else ()
        fields.append((name, float, shape))
    for name in whole.split():
        fields.append((name, np.int64))
    padding_bytes = -np.dtype(fields).itemsize % _REGISTER_BYTES
    for index in range(padding_bytes // 8):
        fields.append((f"unused{index}", float))
    return np.dtype(fields, align=True)


# Row 0 is the world. Each body's frame is rotated so that its joint's axis is z, and the joint's
# position is ratio * q[driver] + offset. Spatial vectors are expressed in the base's frame.
BODY = declare_row(
    "parent driver prismatic",
    constants={
        "placement": 12,  # the pose in the parent's frame, with the joint at zero
        "ratio": 1,
        "offset": 1,
        "gravity": 3,  # only in row 0
        "mass": 1,
        "first_moment": 3,  # the mass times the centre of mass
        "inertia": 12,  # about the body's origin, stored like a frame
    },
    working={
        "frame": 12,
        "screw": 6,  # the joint's axis, as a twist
        "push": 6,  # the gradient of the collision cost, as a wrench on the body
        "velocity": 6,
        "acceleration": 6,
        "force": 6,
        "virtual_velocity": 6,
        "grad_velocity": 6,
        "grad_acceleration": 6,
    },
)

JOINT = declare_row(
    "",
    constants={
        "lower": 1,
        "upper": 1,
        "lever": 1,  # a bound on how far any sphere moves for each unit of the joint's travel
        "max_torque": 1,
        "rotor": 1,
        "viscous": 1,
        "bias": 1,
        "load_friction": 1,
        "reserve": 1,  # the torque that is set aside for dry friction and ripple
        "max_rates": 3,  # the limits on velocity, acceleration and jerk
    },
    working={
        "q": 1,
        "v": 1,
        "a": 1,
        "rigid_torque": 1,
        "usage": 1,  # the motor's torque, as a fraction of `max_torque`
        "grad_q": 1,  # a cost's gradient with respect to q, and likewise for the next three
        "grad_v": 1,
        "grad_a": 1,
        "grad_rigid_torque": 1,
        "jacobian": 6,  # the joint's column of a tool's Jacobian
    },
)

# `offset` is a sphere's centre in its body's frame, and `centre` the same in the base's frame.
SPHERE = declare_row("", constants={"offset": 3, "radius": 1}, working={"centre": 3})

# A link has the spheres from `first` to `stop`, and one bounding sphere around them. `touching`
# records a detected contact, as the obstacle's owner or as the bitwise complement of a link's row.
LINK = declare_row(
    "body first stop touching", constants={"offset": 3, "radius": 1}, working={"centre": 3}
)

# Obstacles form a bounding volume hierarchy in depth-first order: a BOUNDS row is a box around the
# rows up to its `subtree_end`. `owner` is the index of the scene's object. Every shape is grown by
# `padding`, so a sphere is a box of zero size.
#
# A TRIANGLE's `pose` holds its three corners and its normal. A FIELD's `pose` holds four vectors:
# the position of its first cell, the index of its last cell, the strides of `Tables.cells`, and
# the number of cells in a metre. Two of a field's distances may disagree by up to `slack`.
OBSTACLE = declare_row(
    "kind subtree_end owner",
    constants={"pose": 12, "half_size": 3, "padding": 1, "slack": 1},
    working={},
)
BOUNDS, BOX, CYLINDER, TRIANGLE, FIELD = range(5)

# An item is a link together with another link, or with one of the scene's objects. Its spheres
# count as `allowance` further apart than they are. `gap` is their distance without that. Two
# links approach each other at least `slowness` times more slowly than the joints' levers imply.
ITEM = declare_row("", constants={"allowance": 1, "slowness": 1}, working={"gap": 1})

# A frame for inverse kinematics. `turn_weight` converts its orientation error to metres, in m/rad.
TOOL = declare_row("body", constants={"placement": 12, "target": 12, "turn_weight": 1}, working={})

# One entry of a matrix that differs from lane to lane.
CELL = declare_row("", constants={}, working={"value": 1})


class Tables(NamedTuple):
    """Everything that a kernel knows about one arm and its scene.

    Attributes:
        pairs: (P, 2), the rows of the links that must not touch each other.
        exempt: (links, owners), true where a link may touch one of the scene's objects.
        items: (links, links + owners). A pair of links has the row of its first link.
        cells: The flattened distances of the FIELD obstacle, of which there is at most one.
    """

    bodies: Table
    joints: Table
    spheres: Table
    links: Table
    pairs: Table
    obstacles: Table
    exempt: Table
    items: Table
    cells: Table = np.zeros(0, np.float32)


def new_table(row: np.dtype, count: int) -> Table:
    """Return a table of zeros that starts on a register boundary."""
    size = count * row.itemsize
    memory = np.zeros(size + _REGISTER_BYTES, np.uint8)
    first = -memory.ctypes.data % _REGISTER_BYTES
    return memory[first : first + size].view(row)


def flatten_pose(pose: Array) -> Array:
    """Convert transforms, (..., 4, 4), to frames, (..., 12): the three axes, then the origin."""
    columns = np.swapaxes(pose[..., :3, :], -1, -2)
    return columns.reshape(*pose.shape[:-2], 12)
