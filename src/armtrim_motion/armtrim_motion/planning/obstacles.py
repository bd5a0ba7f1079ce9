"""Builds the kernels' table of obstacles from a scene's shapes and its distance field."""

from functools import lru_cache

import numpy as np

from armtrim.arrays import Array
from armtrim_motion.arguments import MAX_SIZE_M
from armtrim_motion.geometry.field import DistanceField
from armtrim_motion.geometry.shapes import Shape, triangles_of
from armtrim_motion.kernels.tables import (
    BOUNDS,
    BOX,
    CYLINDER,
    FIELD,
    OBSTACLE,
    TRIANGLE,
    Table,
    flatten_pose,
    new_table,
)

_LEAF_SIZE = 4
_NO_ROTATION = np.eye(3).ravel()


@lru_cache(maxsize=1)  # a map changes many times a second, and the shapes beside it do not
def shape_table(shapes: tuple[tuple[int, Shape], ...]) -> Table:
    """Return the obstacle table of shapes, each paired with the index of its object."""
    if not shapes:
        return new_table(OBSTACLE, 0)
    rows = []
    lower_corners = []
    upper_corners = []
    for owner, shape in shapes:
        shape_rows, lower, upper = _rows_of(shape)
        shape_rows["owner"] = owner
        rows.append(shape_rows)
        lower_corners.append(lower)
        upper_corners.append(upper)
    return _build_hierarchy(
        np.concatenate(rows), np.concatenate(lower_corners), np.concatenate(upper_corners)
    )


def append_field(table: Table, field: DistanceField, owner: int, walls_owner: int) -> Table:
    """Return the table with more rows: the field, and six boxes that wall its workspace in.

    The field's obstacles are grown by its error.
    """
    grid = field.grid
    _, ny, nz = field.values.shape
    strides = (ny * nz, nz, 1)
    cells_per_m = np.full(3, 1 / grid.cell_m)
    rows = np.zeros(7, OBSTACLE)
    rows["subtree_end"] = len(table) + np.arange(len(rows)) + 1

    mapped = rows[0]
    mapped["kind"] = FIELD
    mapped["owner"] = owner
    mapped["pose"] = np.concatenate([grid.lower, grid.cells - 1, strides, cells_per_m])
    mapped["padding"] = field.error_m
    mapped["slack"] = 2 * field.error_m

    walls = rows[1:]
    offsets = np.diag((grid.upper - grid.lower) / 2 + MAX_SIZE_M)
    walls["kind"] = BOX
    walls["owner"] = walls_owner
    walls["half_size"] = MAX_SIZE_M
    walls["pose"][:, :9] = _NO_ROTATION
    walls["pose"][:, 9:] = (grid.lower + grid.upper) / 2 + np.concatenate([offsets, -offsets])
    return np.concatenate([table, rows], dtype=OBSTACLE)


def bounding_box(shape: Shape) -> tuple[Array, Array]:
    """Return the lower and upper corners of an axis-aligned box around a shape."""
    _, lower, upper = _rows_of(shape)
    return lower.min(axis=0), upper.max(axis=0)


def _rows_of(shape: Shape) -> tuple[Table, Array, Array]:
    """Return a shape's rows, and the lower and upper corners of a box around each row."""
    if shape.kind == "mesh":
        corners = triangles_of(shape)
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-20)
        rows = np.zeros(len(corners), OBSTACLE)
        rows["kind"] = TRIANGLE
        rows["pose"] = np.column_stack([corners.reshape(-1, 9), normals])
        return rows, corners.min(axis=1), corners.max(axis=1)
    rows = np.zeros(1, OBSTACLE)
    rows["pose"] = flatten_pose(shape.pose)
    if shape.kind == "box":
        rows["kind"] = BOX
        rows["half_size"] = shape.size / 2
    elif shape.kind == "cylinder":
        height, radius = shape.size
        rows["kind"] = CYLINDER
        rows["half_size"] = (radius, radius, height / 2)
    else:
        rows["kind"] = BOX  # a sphere is a box of zero size, padded by its radius
        rows["padding"] = shape.size[0]
    extent = rows["half_size"] @ np.abs(shape.pose[:3, :3]).T + rows["padding"]
    centre = shape.pose[:3, 3]
    return rows, centre - extent, centre + extent


def _build_hierarchy(rows: Table, lower: Array, upper: Array) -> Table:
    """Arrange rows depth first, under bounding boxes that are halved along their longest side."""
    centres = (lower + upper) / 2
    sources: list[int] = []  # for each row of the result, the row from which it is copied
    node_rows = []
    node_ends = []
    node_lower = []
    node_upper = []

    def add_node(members: np.ndarray) -> None:
        node_row = len(sources)
        sources.append(0)  # any row will do, since the bounding box overwrites it
        if len(members) <= _LEAF_SIZE:
            sources.extend(members)
        else:
            longest_axis = np.ptp(centres[members], axis=0).argmax()
            members = members[np.argsort(centres[members, longest_axis])]
            add_node(members[: len(members) // 2])
            add_node(members[len(members) // 2 :])
        node_rows.append(node_row)
        node_ends.append(len(sources))
        node_lower.append(lower[members].min(axis=0))
        node_upper.append(upper[members].max(axis=0))

    add_node(np.arange(len(rows)))
    table = new_table(OBSTACLE, len(sources))
    table[:] = rows[sources]
    table["subtree_end"] = np.arange(len(sources)) + 1
    table["subtree_end"][node_rows] = node_ends
    table["kind"][node_rows] = BOUNDS
    table["padding"][node_rows] = 0.0
    table["pose"][node_rows, :9] = _NO_ROTATION
    table["pose"][node_rows, 9:] = np.add(node_lower, node_upper) / 2
    table["half_size"][node_rows] = np.subtract(node_upper, node_lower) / 2
    return table
