"""Lays a scene's shapes, and its distance field, out as the kernels' table of obstacles."""

from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from armtrim._arrays import Array
from armtrim_motion._arguments import MAX_SIZE_M
from armtrim_motion._kernels import tables
from armtrim_motion._kernels.tables import Table, flat, new_table
from armtrim_motion._shapes import Shape, triangles_of

if TYPE_CHECKING:
    from armtrim_motion._map.field import Field

_LEAF = 4


@lru_cache(maxsize=1)  # a map changes many times a second, and the shapes beside it do not
def table_of(shapes: tuple[tuple[int, Shape], ...]) -> Table:
    """Each shape comes with the number of the object that owns it."""
    if not shapes:
        return new_table(tables.OBSTACLE, 0)
    rows, lower, upper = map(np.concatenate, zip(*(_rows(*s) for s in shapes), strict=True))
    return _hierarchy(rows, lower, upper)


def with_field(table: Table, distances: "Field", owner: int, beyond: int) -> Table:
    mapped = _field_rows(distances, owner, beyond)
    mapped["after"] = len(table) + np.arange(len(mapped)) + 1
    return np.concatenate([table, mapped], dtype=tables.OBSTACLE)


def box_around(shape: Shape) -> tuple[Array, Array]:
    _, lower, upper = _rows(0, shape)
    return lower.min(axis=0), upper.max(axis=0)


def _field_rows(distances: "Field", owner: int, beyond: int) -> Table:
    """The field, grown by its error, and six boxes that wall its workspace in."""
    grid, rows, (_, ny, nz) = distances.grid, np.zeros(7, tables.OBSTACLE), distances.values.shape
    rows["kind"], rows["owner"] = [tables.FIELD, *[tables.BOX] * 6], [owner, *[beyond] * 6]
    rows["pose"][0] = *grid.lower, *grid.cells - 1, ny * nz, nz, 1, *[1 / grid.cell_m] * 3
    rows["padding"][0], rows["slack"][0] = distances.error_m, 2 * distances.error_m
    away = np.diag((grid.upper - grid.lower) / 2 + MAX_SIZE_M)
    rows["pose"][1:, :9], rows["half"][1:] = np.eye(3).ravel(), MAX_SIZE_M
    rows["pose"][1:, 9:] = (grid.lower + grid.upper) / 2 + np.r_[away, -away]
    return rows


def _rows(owner: int, shape: Shape) -> tuple[Table, Array, Array]:
    """A shape's rows, and the corners of a box around each."""
    if shape.kind == "mesh":
        corners = triangles_of(shape)
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-20)
        rows = np.zeros(len(corners), tables.OBSTACLE)
        rows["kind"], rows["owner"] = tables.TRIANGLE, owner
        rows["pose"] = np.c_[corners.reshape(-1, 9), normals]
        return rows, corners.min(axis=1), corners.max(axis=1)
    rows = np.zeros(1, tables.OBSTACLE)
    rows["kind"], rows["owner"], rows["pose"] = tables.BOX, owner, flat(shape.pose)
    if shape.kind == "box":
        rows["half"] = shape.size / 2
    elif shape.kind == "cylinder":
        rows["kind"] = tables.CYLINDER
        rows["half"] = shape.size[1], shape.size[1], shape.size[0] / 2
    else:
        rows["padding"] = shape.size[0]
    extent = rows["half"] @ np.abs(shape.pose[:3, :3]).T + rows["padding"]
    return rows, shape.pose[:3, 3] - extent, shape.pose[:3, 3] + extent


def _hierarchy(rows: Table, lower: Array, upper: Array) -> Table:
    """The rows, depth first under boxes that halve them along their longest side."""
    order: list[int] = []
    boxes: list[tuple[int, int, Array, Array]] = []
    middle = (lower + upper) / 2

    def add(members: np.ndarray) -> None:
        at = len(order)
        order.append(0)
        if len(members) <= _LEAF:
            order.extend(members)
        else:
            places = middle[members]
            members = members[np.argsort(places[:, np.ptp(places, axis=0).argmax()])]
            add(members[: len(members) // 2])
            add(members[len(members) // 2 :])
        boxes.append((at, len(order), lower[members].min(axis=0), upper[members].max(axis=0)))

    add(np.arange(len(rows)))
    table = new_table(tables.OBSTACLE, len(order))
    table[:] = rows[order]
    table["after"] = np.arange(len(order)) + 1
    at, after, low, high = map(np.array, zip(*boxes, strict=True))
    table["kind"][at], table["after"][at], table["padding"][at] = tables.BOUNDS, after, 0.0
    table["pose"][at] = np.c_[np.tile(np.eye(3).ravel(), (len(at), 1)), (low + high) / 2]
    table["half"][at] = (high - low) / 2
    return table
