"""Covers a link's shapes with a few spheres, which leave no part of their surface out."""

from collections.abc import Sequence

import numpy as np

from armtrim._arrays import Array
from armtrim._errors import InputError
from armtrim_motion._shapes import Shape, triangles_of

MAX_SPHERES = 24  # for each link; the overhang grows until they suffice
OVERHANG_M = 0.012
MAX_LINK_M = 10.0
_PATCHES_ALONG, _WITNESSES, _CANDIDATES, _DRAWS = 40, 1200, 600, 3000


def spheres_around(shapes: Sequence[Shape]) -> Array:
    """(S, 4): centre and radius. Shapes that are spheres stay as they are."""
    given = [[*shape.pose[:3, 3], shape.size[0]] for shape in shapes if shape.kind == "sphere"]
    solids = [triangles_of(shape) for shape in shapes if shape.kind != "sphere"]
    return np.vstack([np.reshape(given, (-1, 4)), *([_fitted(solids)] if solids else [])])


def _fitted(solids: list[Array]) -> Array:
    """Greedy set cover, by balls that lie inside a solid and are then grown by the overhang."""
    from scipy.spatial.distance import cdist

    random = np.random.default_rng(0)
    size_m = np.ptp(np.concatenate(solids), axis=(0, 1)).max()
    if size_m > MAX_LINK_M:
        raise InputError(f"its geometry is {size_m:.0f} m long: is it in millimetres?")
    surfaces = [_subdivided(solid, max(size_m / _PATCHES_ALONG, 1e-4)) for solid in solids]
    patches = np.concatenate(surfaces)
    witnesses = _spread_out(patches.reshape(-1, 3), size_m / _PATCHES_ALONG / 2, random)
    inner = np.concatenate([_balls_inside(surface, random) for surface in surfaces])
    balls = np.vstack(
        [random.permutation(inner)[:_CANDIDATES], np.c_[witnesses, 0 * witnesses[:, 0]][::8]]
    )
    needed = cdist(balls[:, :3], witnesses) - balls[:, 3:]
    overhang_m = min(OVERHANG_M, max(size_m / 10, 1e-4))
    while (chosen := _cover(needed < overhang_m)) is None:
        overhang_m *= 1.2
    # A ball is convex: with a patch's corners it holds the patch.
    centres, depths = balls[chosen, :3], balls[chosen, 3]
    farthest = cdist(centres, patches.reshape(-1, 3)).reshape(len(centres), -1, 3).max(axis=2)
    owner = np.argmin(farthest - depths[:, None], axis=0)
    return np.array([[*centres[k], farthest[k, owner == k].max()] for k in np.unique(owner)])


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
    return points[random.permutation(np.unique(cells, return_index=True)[1])[:_WITNESSES]]


def _balls_inside(patches: Array, random: np.random.Generator) -> Array:
    """(N, 4): the largest empty balls that touch the surface from behind, by shrinking them."""
    from scipy.spatial import KDTree

    middles = patches.mean(axis=1)
    normals = np.cross(patches[:, 1] - patches[:, 0], patches[:, 2] - patches[:, 0])
    areas = np.linalg.norm(normals, axis=1)
    if not areas.any():
        return np.zeros((0, 4))
    facing = np.sign(np.sum((middles - middles.mean(axis=0)) * normals)) or 1.0  # by the volume
    rows = random.choice(len(patches), _CANDIDATES, p=areas / areas.sum())
    others = middles[random.choice(len(patches), _DRAWS, p=areas / areas.sum())]
    touch, inward = middles[rows], -facing * normals[rows] / areas[rows, None]
    radius = np.full(len(rows), np.ptp(middles, axis=0).min() / 2)
    tree = KDTree(others)
    for _ in range(6):
        distance, nearest = tree.query(touch + inward * radius[:, None])
        chord = others[nearest] - touch
        through = np.sum(chord**2, axis=1) / np.maximum(2 * np.sum(chord * inward, axis=1), 1e-12)
        radius = np.where(distance < 0.95 * radius, np.minimum(through, radius), radius)
    return np.c_[touch + inward * radius[:, None], radius]


def _cover(covers: np.ndarray) -> list[int] | None:
    """Rows that together are true in every column, if MAX_SPHERES of them can be found."""
    gains, bare, chosen = covers.astype(np.float32), np.ones(covers.shape[1], np.float32), []
    for _ in range(MAX_SPHERES):
        chosen.append(int(np.argmax(gains @ bare)))
        bare[covers[chosen[-1]]] = 0
        if not bare.any():
            return chosen
    return None
