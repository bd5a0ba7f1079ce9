"""Covers a link's shapes with a few spheres, which leave no part of their surface out.

The candidates are balls that lie inside a solid. Each is grown by an allowed overhang, and a greedy
set cover chooses a few that contain a sample of the surface. The chosen ones are then given the
radii that they need to contain all of the surface.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from armtrim.arrays import Array, Mask
from armtrim.errors import InputError
from armtrim_motion.geometry.shapes import Shape, triangles_of

MAX_SPHERES = 24
MAX_LINK_M = 10.0
_PATCHES_ALONG_LINK = 40
_PATCHES_PER_BLOCK = 4096
_GRID_CELLS = 32
_GRID_SAMPLES = 40_000


class Fit(NamedTuple):
    """How closely spheres are fitted.

    Attributes:
        spheres: The most spheres for one link.
        overhang_m: How far they may stick out of the surface. It grows until the spheres suffice.
        surface_samples: The number of surface points by which the spheres are chosen.
    """

    spheres: int
    overhang_m: float
    surface_samples: int


COARSE = Fit(spheres=MAX_SPHERES, overhang_m=0.012, surface_samples=1200)
FINE = Fit(spheres=96, overhang_m=0.006, surface_samples=2400)


def spheres_around(shapes: Sequence[Shape], fit: Fit = COARSE) -> Array:
    """Return spheres that cover the shapes, as (S, 4) centres and radii.

    Shapes that are spheres already stay as they are.
    """
    spheres = np.zeros((0, 4))
    given = [np.append(shape.pose[:3, 3], shape.size) for shape in shapes if shape.kind == "sphere"]
    if given:
        spheres = np.array(given)
    solids = [triangles_of(shape) for shape in shapes if shape.kind != "sphere"]
    if solids:
        spheres = np.vstack([spheres, _fit_spheres(solids, fit)])
    return spheres


def _fit_spheres(solids: list[Array], fit: Fit) -> Array:
    """Return spheres that cover the triangles of all the solids."""
    from scipy.spatial.distance import cdist

    random = np.random.default_rng(0)
    size_m = np.ptp(np.concatenate(solids), axis=(0, 1)).max()
    if size_m > MAX_LINK_M:
        raise InputError(f"its geometry is {size_m:.0f} m long: is it in millimetres?")
    edge_m = max(size_m / _PATCHES_ALONG_LINK, fit.overhang_m / 2)
    patches = np.concatenate([_subdivide(solid, edge_m) for solid in solids])
    samples = _one_in_each_cell(patches.reshape(-1, 3), edge_m, random)[: fit.surface_samples]

    inner_balls = np.concatenate([_balls_inside(solid, random) for solid in solids])
    inner_balls = random.permutation(inner_balls)[: fit.surface_samples // 2]
    surface_balls = np.column_stack([samples, np.zeros(len(samples))])[::8]
    candidates = np.vstack([inner_balls, surface_balls])

    needed_overhang_m = (cdist(samples, candidates[:, :3]) - candidates[:, 3]).astype(np.float32)
    overhang_m = min(fit.overhang_m, max(size_m / 10, 1e-4))
    while True:
        chosen = _greedy_cover(needed_overhang_m < overhang_m, fit.spheres)
        if chosen is not None:
            return _grow_to_contain(candidates[chosen], patches)
        overhang_m *= 1.2


def _grow_to_contain(balls: Array, patches: Array) -> Array:
    """Give each patch to the ball that must grow least for it, and return the balls that got any.

    A ball is convex, so it contains a patch if it contains the patch's corners.
    """
    from scipy.spatial.distance import cdist

    centres = balls[:, :3]
    radii = np.full(len(balls), -1.0)
    for block in np.array_split(patches, len(patches) // _PATCHES_PER_BLOCK + 1):
        farthest = np.maximum.reduce([cdist(block[:, corner], centres) for corner in range(3)])
        owner = np.argmin(farthest - balls[:, 3], axis=1)
        np.maximum.at(radii, owner, farthest[np.arange(len(block)), owner])
    return np.column_stack([centres, radii])[radii >= 0]


def _subdivide(triangles: Array, edge_m: float) -> Array:
    """Split triangles across their longest edges, until no edge is longer than `edge_m`."""
    finished = []
    while len(triangles):
        lengths = np.linalg.norm(triangles - np.roll(triangles, -1, axis=1), axis=2)
        small = lengths.max(axis=1) <= edge_m
        finished.append(triangles[small])
        # Reorder the corners so that the longest edge runs from a to b.
        order = (lengths[~small].argmax(axis=1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(triangles[~small], order[..., None], axis=1).swapaxes(0, 1)
        middle = (a + b) / 2
        triangles = np.concatenate([np.stack([a, middle, c], 1), np.stack([middle, b, c], 1)])
        if len(triangles) > 50_000:  # slivers would multiply without end
            edge_m *= 1.3
    return np.concatenate(finished)


def _one_in_each_cell(points: Array, cell_m: float, random: np.random.Generator) -> Array:
    """Thin points out to one in each cell of a grid, and return them in random order."""
    cells = ((points - points.min(axis=0)) / cell_m).astype(int)
    keys = cells @ [1, 2**10, 2**20]
    _, firsts = np.unique(keys, return_index=True)
    return points[random.permutation(firsts)]


def _balls_inside(triangles: Array, random: np.random.Generator) -> Array:
    """Return balls, (N, 4), along the medial axis of a solid, as found on a grid."""
    from scipy.ndimage import binary_erosion, distance_transform_edt

    edges = triangles[:, 1:] - triangles[:, :1]
    areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
    if not areas.any():
        return np.zeros((0, 4))
    drawn = np.repeat(triangles, random.multinomial(_GRID_SAMPLES, areas / areas.sum()), axis=0)
    points = np.einsum("pc,pci->pi", random.dirichlet(np.ones(3), _GRID_SAMPLES), drawn)

    rotation = _grid_axes(points)
    local = rotation.T @ points.T
    lower = local.min(axis=1)
    cell_m = np.maximum(np.ptp(local, axis=1), 1e-6) / (_GRID_CELLS - 3)
    indices = np.rint((local - lower[:, None]) / cell_m[:, None]).astype(int) + 1
    surface = np.zeros((_GRID_CELLS, _GRID_CELLS, _GRID_CELLS), bool)
    surface[tuple(indices)] = True

    # The surface runs through the middles of the outermost cells, so those are eroded.
    depth_m = distance_transform_edt(binary_erosion(_filled(surface)), cell_m)
    on_ridge = depth_m > 0
    for axis in range(3):
        for shift in (-1, 1):
            on_ridge &= np.roll(depth_m, shift, axis) < depth_m + cell_m[axis] / 2
    centres = (lower + (np.argwhere(on_ridge) - 1) * cell_m) @ rotation.T
    return np.column_stack([centres, depth_m[on_ridge]])


def _grid_axes(points: Array) -> Array:
    """Return the link's own axes or the points' principal axes, whichever gives the smaller box.

    A slanted rod fills little of its grid, unless the grid is rotated with it.
    """
    _, principal_axes = np.linalg.eigh(np.cov(points.T))

    def box_volume(axes: Array) -> float:
        return np.ptp(axes.T @ points.T, axis=1).prod()

    return min(np.eye(3), principal_axes, key=box_volume)


def _filled(surface: Mask) -> Mask:
    """Return the cells that are on or inside a surface.

    Manufacturers' meshes are hollow, open, and wound either way. So a cell counts as inside when
    there is surface on both sides of it along two of the three axes.
    """
    enclosing_axes = np.zeros(surface.shape, int)
    for axis in range(3):
        crossed = np.cumsum(surface, axis=axis)
        enclosing_axes += (crossed > 0) & (crossed < crossed.max(axis=axis, keepdims=True))
    return (enclosing_axes >= 2) | surface


def _greedy_cover(covers: Mask, max_columns: int) -> list[int] | None:
    """Return columns that together are true in every row, or None if it takes too many."""
    gains = covers.sum(axis=0)
    uncovered = np.ones(len(covers), bool)
    chosen = []
    for _ in range(max_columns):
        column = int(np.argmax(gains))
        chosen.append(column)
        rows = np.flatnonzero(uncovered & covers[:, column])
        uncovered[rows] = False
        if not uncovered.any():
            return chosen
        gains -= covers[rows].sum(axis=0)
    return None
