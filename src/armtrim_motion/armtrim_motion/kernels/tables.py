"""What the kernels know of an arm and its scene. A row has constants and working values."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from armtrim.arrays import Array

LANES = 4
Table: TypeAlias = NDArray[Any]
Row: TypeAlias = Any
_REGISTER_BYTES = 8 * LANES


def declare_row(whole: str, constants: dict[str, int], working: dict[str, int]) -> np.dtype:
    """Fields by their width. Working values come first, so that they lie on register boundaries."""
    fields: list[tuple] = [(name, float, (width, LANES)) for name, width in working.items()]
    fields += [(name, float, (width,) * (width > 1)) for name, width in constants.items()]
    fields += [(name, np.int64) for name in whole.split()]
    spare = -np.dtype(fields).itemsize % _REGISTER_BYTES // 8
    return np.dtype(fields + [(f"spare{k}", float) for k in range(spare)], align=True)


# Row 0 is the world. Each body's frame is turned so that its joint's axis is z.
BODY = declare_row(
    "parent driver prismatic",
    {"placement": 12, "ratio": 1, "offset": 1, "gravity": 3, "mass": 1, "moment": 3, "inertia": 12},
    {"frame": 12}
    | dict.fromkeys(["screw", "push", "velocity", "acceleration", "force"], 6)
    | dict.fromkeys(["virtual", "by_velocity", "by_acceleration"], 6),
)
# `lever` bounds how far any sphere moves for each unit of the joint's travel.
JOINT = declare_row(
    "",
    dict.fromkeys(["lower", "upper", "lever", "max_torque"], 1)
    | dict.fromkeys(["rotor", "viscous", "bias", "load_friction", "reserve"], 1)
    | {"max_rates": 3},  # velocity, acceleration and jerk
    dict.fromkeys(["q", "v", "a", "rigid", "usage", "by_q", "by_v", "by_a", "by_rigid"], 1)
    | {"column": 6},
)
SPHERE = declare_row("", {"offset": 3, "radius": 1}, {"centre": 3})
# A link's spheres, `first` to `stop`, inside one more. `touching` is an obstacle, or ~link.
LINK = declare_row("body first stop touching", {"offset": 3, "radius": 1}, {"centre": 3})
# Depth first: a BOUNDS row is a box around the rows up to `after`. A TRIANGLE's `pose` holds its
# three corners and its normal. Every shape is grown by `padding`, so a sphere is a box of no size.
# A FIELD's holds four vectors: its first cell's place, its last cell's index, the strides of
# `Tables.cells`, and the cells to a metre. Two of its distances may disagree by `slack`.
OBSTACLE = declare_row("kind after owner", {"pose": 12, "half": 3, "padding": 1, "slack": 1}, {})
BOUNDS, BOX, CYLINDER, TRIANGLE, FIELD = range(5)
TOOL = declare_row("body", {"placement": 12, "target": 12, "turn_weight": 1}, {})
CELL = declare_row("", {}, {"value": 1})


class Tables(NamedTuple):
    bodies: Table
    joints: Table
    spheres: Table
    links: Table
    pairs: Table  # (P, 2): the links that must not touch
    obstacles: Table
    exempt: Table  # (links, owners): true where a link may touch an obstacle
    cells: Table = np.zeros(0, np.float32)  # the distances of the one FIELD


def new_table(row: np.dtype, count: int) -> Table:
    memory = np.zeros(count * row.itemsize + _REGISTER_BYTES, np.uint8)
    first = -memory.ctypes.data % _REGISTER_BYTES
    return memory[first : first + count * row.itemsize].view(row)


def flat(pose: Array) -> Array:
    """(..., 4, 4) -> (..., 12), as the kernels hold a frame."""
    return np.swapaxes(pose[..., :3, :], -1, -2).reshape(*pose.shape[:-2], 12)
