"""Covers a link's shapes with a few spheres, which leave no part of their surface out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array
from armtrim.errors import InputError
from armtrim_motion.geometry.shapes import Shape, triangles_of

MAX_SPHERES = 24
MAX_LINK_M = 10.0
_PATCHES_ALONG, _CELLS, _DRAWS, _BLOCK = 40, 32, 40_000, 4096


class Fit(NamedTuple):
    spheres: int  # for each link, at most; the overhang grows until they suffice
    overhang_m: float
    witnesses: int  # the points of the surface by which spheres are chosen


COARSE, FINE = Fit(MAX_SPHERES, 0.012, 1200), Fit(96, 0.006, 2400)


def spheres_around(shapes: Sequence[Shape], fit: Fit = COARSE) -> Array:
    """(S, 4): centre and radius. Shapes that are spheres stay as they are."""
    given = [[*shape.pose[:3, 3], shape.size[0]] for shape in shapes if shape.kind == "sphere"]
    solids = [triangles_of(shape) for shape in shapes if shape.kind != "sphere"]
    return np.vstack([np.reshape(given, (-1, 4)), *([_fitted(solids, fit)] if solids else [])])


def _fitted(solids: list[Array], fit: Fit) -> Array:
    """Greedy set cover, by balls that lie inside a solid and are then grown by the overhang."""
    from scipy.spatial.distance import cdist

    random = np.random.default_rng(0)
    size_m = np.ptp(np.concatenate(solids), axis=(0, 1)).max()
    if size_m > MAX_LINK_M:
        raise InputError(f"its geometry is {size_m:.0f} m long: is it in millimetres?")
    edge_m = max(size_m / _PATCHES_ALONG, fit.overhang_m / 2)
    patches = np.concatenate([_subdivided(solid, edge_m) for solid in solids])
    witnesses = _spread_out(patches.reshape(-1, 3), edge_m, random)[: fit.witnesses]
    inner = random.permutation(np.concatenate([_balls_inside(solid, random) for solid in solids]))
    balls = np.vstack([inner[: fit.witnesses // 2], np.c_[witnesses, 0 * witnesses[:, 0]][::8]])
    needed = (cdist(witnesses, balls[:, :3]) - balls[:, 3]).astype(np.float32)
    overhang_m = min(fit.overhang_m, max(size_m / 10, 1e-4))
    while (chosen := _cover(needed < overhang_m, fit.spheres)) is None:
        overhang_m *= 1.2
    # A ball is convex: with a patch's corners it holds the patch.
    centres, depths, radii = balls[chosen, :3], balls[chosen, 3], np.full(len(chosen), -1.0)
    for block in np.array_split(patches, len(patches) // _BLOCK + 1):
        farthest = np.maximum.reduce([cdist(block[:, corner], centres) for corner in range(3)])
        owner = np.argmin(farthest - depths, axis=1)
        np.maximum.at(radii, owner, farthest[np.arange(len(block)), owner])
    return np.c_[centres, radii][radii >= 0]


def _subdivided(triangles: Array, edge_m: float) -> Array:
    """Halves longest edges until none is longer than `edge_m`."""
    done = []
    while len(triangles):
        lengths = np.linalg.norm(triangles - np.roll(triangles, -1, axis=1), axis=2)
        small = lengths.max(axis=1) <= edge_m
        done.append(triangles[small])
        order = (lengths[~small].argmax(axis=1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(triangles[~small], order[..., None], axis=1).swapaxes(0, 1)
        middle = (a + b) / 2
        triangles = np.concatenate([np.stack([a, middle, c], 1), np.stack([middle, b, c], 1)])
        edge_m *= 1.3 if len(triangles) > 50_000 else 1.0  # slivers would multiply without end
    return np.concatenate(done)


def _spread_out(points: Array, cell_m: float, random: np.random.Generator) -> Array:
    cells = ((points - points.min(axis=0)) / cell_m).astype(int) @ [1, 1 << 10, 1 << 20]
    return points[random.permutation(np.unique(cells, return_index=True)[1])]


def _balls_inside(triangles: Array, random: np.random.Generator) -> Array:
    """(N, 4): balls along the solid's middle, from a grid.

    Makers' meshes are hollow, open, and wound either way. So a cell is inside when there is surface
    on both sides of it along two of the three axes.
    """
    from scipy.ndimage import binary_erosion, distance_transform_edt

    sides = triangles[:, 1:] - triangles[:, :1]
    areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1)
    if not areas.any():
        return np.zeros((0, 4))
    drawn = np.repeat(triangles, random.multinomial(_DRAWS, areas / areas.sum()), axis=0)
    points = np.einsum("pc,pci->pi", random.dirichlet(np.ones(3), _DRAWS), drawn)
    # A slanted rod fills little of its grid, unless that is turned with it.
    turns = (np.eye(3), np.linalg.eigh(np.cov(points.T))[1])
    turn = min(turns, key=lambda axes: np.ptp(axes.T @ points.T, axis=1).prod())
    local = turn.T @ points.T
    low, cell = local.min(axis=1), np.maximum(np.ptp(local, axis=1), 1e-6) / (_CELLS - 3)
    skin = np.zeros((_CELLS,) * 3, bool)
    skin[tuple(np.rint((local - low[:, None]) / cell[:, None]).astype(int) + 1)] = True
    counts = [np.cumsum(skin, axis=axis) for axis in range(3)]
    between = sum((x > 0) & (x < x.max(axis=k, keepdims=True)) for k, x in enumerate(counts))
    # The outermost cells have the surface through their middles.
    depth = distance_transform_edt(binary_erosion((between >= 2) | skin), cell)
    middle = depth > 0
    for axis, step in np.ndindex(3, 2):
        middle &= np.roll(depth, 2 * step - 1, axis) < depth + cell[axis] / 2
    return np.c_[(low + (np.argwhere(middle) - 1) * cell) @ turn.T, depth[middle]]


def _cover(covers: np.ndarray, most: int) -> list[int] | None:
    """Columns that together are true in every row, if `most` of them can be found."""
    gains, bare, chosen = covers.sum(axis=0), np.ones(len(covers), bool), []
    for _ in range(most):
        chosen.append(int(np.argmax(gains)))
        rows = np.flatnonzero(bare & covers[:, chosen[-1]])
        bare[rows] = False
        if not bare.any():
            return chosen
        gains -= covers[rows].sum(axis=0)
    return None
